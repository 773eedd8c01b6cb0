"""A network of one aggregator, with the steps of a round apart so that each can be timed."""

import functools
import itertools
import pickle

from cora.aggregation.plan import Plan
from cora.aggregation.settings import MIN_CALIBRATION
from cora.benchmarks.timing import race
from cora.crypto import PrivateKey
from cora.crypto.engines import Decryptor
from cora.crypto.noise.shape import BATCH
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.nodes.fields import Field
from cora.nodes.node import Node, NodeState
from cora.replay.leaf import release
from cora.replay.network import wire
from cora.replay.options import Options
from cora.sources import Source

_ANOMALY = 0.2


class Rig:
    """Calibrated, and ready for rounds. `key` brings its noise table along; the slots are laid out for `room` nodes."""

    def __init__(self, key: PrivateKey, nodes: int, protocol: str, channels: int = 1, room: int = 0) -> None:
        self._key = key
        self._source, chosen = Source.of_field(Field(nodes, mean=20, bias=0.5), 1, channels), None
        if protocol == "fusion":
            model = gaussian_model(nodes)
            self._source, chosen = model_source(model, _ANOMALY, rounds=100, seed=0), fusion_protocol(model, _ANOMALY)
        options = functools.partial(
            Options, protocol=chosen or protocol, key_bits=key.public.bits, calibration=MIN_CALIBRATION, fanout=nodes
        )
        build = functools.partial(wire, self._source.channels, self._source.sensors, max_nodes=max(nodes, room))
        self.network = build(options(), key=Decryptor.of(key))
        self.station, self.plan, (self.leaf,) = self.network.station, self.network.plan, self.network.leaves
        if noise := self.plan.encryptor(bytes(key.public)).noise:
            # Batches end where a round does, so that each round pays for just the noise that it uses.
            full, rest = divmod((nodes + 2) * self.plan.layout.plaintexts, BATCH)
            batches = itertools.cycle([*[BATCH] * full, *[rest] * bool(rest)])
            noise.max_table_bytes, noise.supplier = 0, lambda: key.public.noise.make(next(batches))

        twin = build(options(engine="plain"))  # it learns the same, and much sooner
        for index in range(MIN_CALIBRATION + 1):
            twin.round(self._source.readings(index))
        self.leaf.memories = twin.memories()
        for estimator, learned in zip(self.station.estimators, twin.station.estimators, strict=True):
            estimator.state = learned.state

    def report(self) -> list[bytes]:
        """Announce a round, and have the nodes answer it."""
        return self.leaf.report(self.network.announce(), self._source.readings(self.station.round).tolist())

    @functools.cached_property
    def _lone_plan(self) -> Plan:
        copied: Plan = pickle.loads(pickle.dumps(self.plan))
        return copied

    def answer_alone(self, announcement: bytes) -> None:
        """As a node does on a device of its own: with its own plan, and no noise table."""
        if noise := self._lone_plan.read(announcement).encryptor.noise:
            noise.max_table_bytes = 0
        node = Node(self._lone_plan, "0", self.leaf.links["0"])
        node.step(NodeState(memory=self.leaf.memories[0]), announcement, self._source.readings(0)[0].tolist())

    def aggregate(self, reports: list[bytes]) -> bytes:
        return release(self.leaf.aggregator, reports, None, self.network.tally)

    def blinding_seconds(self) -> float:
        """The cost of the aggregator's own noise. It is made in the nodes' batch, so `aggregate` does not show it."""
        batch = race({"noise": functools.partial(self._key.public.noise.make, BATCH)}, 1, BATCH)
        return 2 * self.plan.layout.plaintexts * batch["noise"].median

    def round(self) -> None:
        results = self.station.conclude(self.aggregate(self.report()))
        assert all(result.count == len(self.leaf.nodes) for result in results)
