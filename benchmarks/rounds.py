"""A network of one aggregator, with the steps of a round apart so that each can be timed."""

import copy
import functools
import itertools

from msgspec.structs import replace

from cora import protocols
from cora.aggregation.plan import Plan
from cora.aggregation.settings import MIN_CALIBRATION
from cora.aggregation.task import Channel
from cora.benchmarks.timing import race
from cora.crypto import PrivateKey
from cora.crypto.engines import Decryptor
from cora.crypto.randomisers.shape import BATCH
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.nodes.fields import Field
from cora.nodes.node import Node, NodeState
from cora.replay.leaf import release
from cora.replay.network import wire
from cora.replay.options import Options
from cora.sources import Source

_ANOMALY = 0.2
# A proof grows with the digits of a reading, so a live rig has those of a real sensor.
_LIVE = Channel("live", low=-50, high=150, resolution=0.01)


class Rig:
    """Calibrated, and ready for rounds. The slots are laid out for `room` nodes.

    With `proofs` it works as a live task does, on a small noise table. Without, `key` brings its own table along.
    """

    def __init__(
        self, key: PrivateKey, nodes: int, protocol: str, channels: int = 1, room: int = 0, proofs: bool = False
    ) -> None:
        self._key = key
        self._source, chosen = Source.of_field(Field(nodes, mean=20, bias=0.5), 1, channels), None
        measured = [replace(_LIVE, name=each.name) if proofs else each for each in self._source.channels]
        if protocols.needs_model(protocol):
            model = gaussian_model(nodes)
            self._source, chosen = model_source(model, _ANOMALY, rounds=100, seed=0), fusion_protocol(model, _ANOMALY)
            measured = list(self._source.channels)
        options = functools.partial(
            Options, protocol=chosen or protocol, key_bits=key.public.bits, calibration=MIN_CALIBRATION, fanout=nodes
        )
        build = functools.partial(wire, measured, self._source.sensors, max_nodes=max(nodes, room))
        grain = (measured[0].grain or 0.0) if proofs else 0.0
        self.network = build(options(proofs=proofs, grain=grain), key=Decryptor.of(key))
        self.station, self.plan, (self.leaf,) = self.network.station, self.network.plan, self.network.leaves
        noise = self.plan.encryptor(bytes(key.public)).noise
        assert noise
        if proofs:
            noise.stay_small()
        else:
            # Batches end where a round does, so that each round pays for just the noise that it uses.
            full, rest = divmod((nodes + 2) * self.plan.layout.plaintexts, BATCH)
            batches = itertools.cycle([*[BATCH] * full, *[rest] * bool(rest)])
            noise.max_table_bytes, noise.supplier = 0, lambda: key.public.noise.make(next(batches))

        twin = build(options(engine="plain", grain=grain))  # it learns the same, and much sooner
        for index in range(MIN_CALIBRATION + 1):
            twin.round(self._source.readings(index))
        self.leaf.memories = twin.memories()
        for estimator, learned in zip(self.station.estimators, twin.station.estimators, strict=True):
            estimator.state = learned.state
        self._devices, self._first_readings = self._on_devices(), self._source.readings(0).tolist()

    def report(self) -> list[bytes]:
        """Announce a round, and have the nodes answer it. They share one plan, so only one reads the announcement."""
        return self.leaf.report(self.network.announce(), self._source.readings(self.station.round).tolist())

    def _on_devices(self) -> list[Node]:
        """The nodes, each with a plan of its own. They have one small table between them, only to save memory."""
        shared = Plan(self.plan.task, self.plan.protocol)
        if noise := shared.encryptor(bytes(self._key.public)).noise:
            noise.stay_small()
        devices = [copy.copy(node) for node in self.leaf.nodes]
        for device in devices:
            device.plan = Plan(self.plan.task, self.plan.protocol)
            device.plan.encryptor = shared.encryptor
        return devices

    def answer_alone(self, announcement: bytes, index: int = 0) -> bytes:
        """A node's whole work for a round on a device of its own, idle work included."""
        device = self._devices[index]
        device.prepare(device.plan.read(announcement))
        state = NodeState(memory=self.leaf.memories[index])
        _, report = device.step(state, announcement, self._first_readings[index])
        assert report is not None
        return report

    def aggregate(self, reports: list[bytes]) -> bytes:
        return release(self.leaf.aggregator, reports, None, self.network.tally)

    def blinding_seconds(self) -> float:
        """The cost of the aggregator's own noise. It is made in the nodes' batch, so `aggregate` does not show it."""
        if self.plan.task.proofs:
            return 0.0  # here the aggregator makes its own
        batch = race({"noise": functools.partial(self._key.public.noise.make, BATCH)}, 1, BATCH)
        return 2 * self.plan.layout.plaintexts * batch["noise"].median

    def round(self) -> None:
        results = self.station.conclude(self.aggregate(self.report()))
        assert all(result.count == len(self.leaf.nodes) for result in results)
