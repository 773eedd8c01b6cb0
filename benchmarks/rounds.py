"""A network of one aggregator, and the time that each role takes for a round."""

import copy
import functools
import itertools
from typing import NamedTuple

from msgspec.structs import replace

from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Protocol
from cora.aggregation.settings import MIN_CALIBRATION
from cora.aggregation.task import Channel
from cora.benchmarks.peer_worker import timed
from cora.crypto import PrivateKey
from cora.crypto.engines import Decryptor
from cora.crypto.randomisers.shape import BATCH
from cora.nodes.fields import Field
from cora.nodes.node import Node, NodeState
from cora.replay.leaf import release
from cora.replay.network import make_network
from cora.replay.options import Options
from cora.sources import Source

PUBLISHED = "cora"  # the paper's protocol, which releases two half-sums and no more
# A proof grows with the digits of a reading, so a live rig has those of a real sensor.
_LIVE = Channel("live", low=-50, high=150, resolution=0.01)


class TimedRound(NamedTuple):
    """The messages, and each role's CPU seconds."""

    announcement: bytes
    reports: list[bytes]
    release: bytes
    nodes: float
    aggregator: float
    station: float

    @property
    def seconds(self) -> float:
        return self.nodes + self.aggregator + self.station


def simulated(nodes: int, channels: int = 1) -> Source:
    return Source.of_field(Field(nodes, mean=20, bias=0.5), 1, channels)


class Rig:
    """Calibrated, and ready for rounds. The slots are laid out for `room` nodes.

    With `proofs` it works as a live task does, on a small table. Without, `key` brings its own table along.
    """

    def __init__(
        self, key: PrivateKey, source: Source, protocol: str | Protocol, room: int = 0, proofs: bool = False
    ) -> None:
        self._key, self._source, nodes = key, source, len(source.sensors)
        measured = [replace(_LIVE, name=each.name) if proofs else each for each in source.channels]
        options = functools.partial(
            Options, protocol=protocol, key_bits=key.public.bits, calibration=MIN_CALIBRATION, fanout=nodes
        )
        build = functools.partial(make_network, measured, self._source.sensors, max_nodes=max(nodes, room))
        self.network = build(options(proofs=proofs, cohorts=proofs), key=Decryptor.of(key))
        self.station, self.plan, (self.leaf,) = self.network.station, self.network.plan, self.network.leaves
        randomisers = self.plan.encryptor(bytes(key.public)).randomisers
        assert randomisers
        if proofs:
            randomisers.stay_small()
        else:
            # Batches end where a round does, so that each round pays for just the randomisers that it uses.
            full, rest = divmod((nodes + 2) * self.plan.layout.plaintexts, BATCH)
            batches = itertools.cycle([BATCH] * full + ([rest] if rest else []))
            randomisers.max_table_bytes, randomisers.supplier = 0, lambda: key.public.noise.make(next(batches))

        twin = build(options(engine="plain"))  # it learns the same, and much sooner
        for index in range(MIN_CALIBRATION + 1):
            twin.round(self._source.readings(index))
        self.leaf.memories = twin.memories()
        for estimator, learned in zip(self.station.estimators, twin.station.estimators, strict=True):
            estimator.state = learned.state
        self._devices, self._first_readings = self._on_devices(), self._source.readings(0).tolist()

    def _on_devices(self) -> list[Node]:
        """The nodes, each with a plan of its own. They have one small table between them, only to save memory."""
        shared = Plan(self.plan.task, self.plan.protocol)
        if randomisers := shared.encryptor(bytes(self._key.public)).randomisers:
            randomisers.stay_small()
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

    def time_round(self, *, on_devices: bool = False) -> TimedRound:
        """Unless they are `on_devices`, the nodes share one plan, so that only one reads the announcement."""
        announced = timed(self.network.announce)
        call, readings = announced.result, self._source.readings(self.station.round).tolist()

        def answer() -> list[bytes]:
            if not on_devices:
                return self.leaf.report(call, readings)
            self.leaf.aggregator.open(call.announcement, call.roster)
            return [self.answer_alone(call.announcement, index) for index in range(len(readings))]

        answered = timed(answer)
        released = timed(release, self.leaf.aggregator, answered.result, None, self.network.tally)
        concluded = timed(self.station.conclude, released.result)
        for result in concluded.result:
            if result.count != len(readings) or (on_devices and result.cause):
                raise RuntimeError(f"the round counted {result.count} of {len(readings)} nodes. {result.cause}")
        blinding = self._blinding_seconds()
        return TimedRound(
            call.announcement,
            answered.result,
            released.result,
            nodes=announced.cpu + answered.cpu - blinding,
            aggregator=released.cpu + blinding,
            station=concluded.cpu,
        )

    def _blinding_seconds(self) -> float:
        """Without proofs, the aggregator's own randomisers are made in the nodes' batch."""
        if self.plan.task.proofs:
            return 0.0
        return 2 * self.plan.layout.plaintexts * timed(self._key.public.noise.make, BATCH).cpu / BATCH
