"""Whole rounds through the three roles, ready to be timed."""

import functools
import itertools

from cora.aggregation.aggregator import Aggregator
from cora.aggregation.plan import Plan
from cora.aggregation.task import Task
from cora.basestation.estimator import MIN_CALIBRATION, Settings
from cora.basestation.station import Station
from cora.benchmarks.timing import race
from cora.crypto import PrivateKey
from cora.crypto.engines import Decryptor
from cora.crypto.links import Signer
from cora.crypto.noise.shape import BATCH
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.nodes.fields import Field
from cora.nodes.node import Node, NodeState
from cora.protocols import resolve
from cora.replay.network import new_link
from cora.sources import Source


class Rig:
    """One aggregator and its nodes, with links set up. `key` brings its noise table along; without one, none encrypts.

    `room` is the roster that the slots are laid out for.
    """

    def __init__(self, key: PrivateKey | None, nodes: int, protocol: str, channels: int = 1, room: int = 0) -> None:
        self._key, self._case = key, (nodes, protocol, channels, room)
        if protocol == "fusion":
            model = gaussian_model(nodes)
            self._source, chosen = model_source(model, 0.2, rounds=100, seed=0), fusion_protocol(model, 0.2)
        else:
            self._source, chosen = Source.of_field(Field(nodes, mean=20, bias=0.5), 1, channels), resolve(protocol)
        signer, upstream = Signer(), new_link()
        task = Task(
            channels=self._source.channels,
            station=signer.public,
            max_nodes=max(nodes, room),
            protocol=protocol,
            engine="fast" if key else "plain",
            key_bits=key.public.bits if key else 2048,
        )
        self.plan, own = Plan(task, chosen.statistic), Plan(task, chosen.statistic)
        decryptor = Decryptor.of(key) if key else self.plan.generate_key()
        self.station = Station(
            own, signer, decryptor, upstream, Settings(calibration=MIN_CALIBRATION), chosen.estimator
        )
        if key and (noise := self.plan.encryptor(decryptor.public).noise):
            # Batches end where a round does, so that each round pays for just the noise that it uses.
            full, rest = divmod((nodes + 2) * self.plan.layout.plaintexts, BATCH)
            batches = itertools.cycle([*[BATCH] * full, *[rest] * bool(rest)])
            noise.max_table_bytes, noise.supplier = 0, lambda: key.public.noise.make(next(batches))
        self._links = {str(index): new_link() if key else upstream for index in range(nodes)}
        self._nodes = [Node(self.plan, name, link) for name, link in self._links.items()]
        self._states = [NodeState(memory=each) for each in chosen.memories(self._source.sensors, channels)]
        self.aggregator = Aggregator(self.plan, "root", upstream, self._links)

    def calibrate(self) -> "Rig":
        """Takes over what a twin has learned without encryption, which is the same and much quicker."""
        twin = Rig(None, *self._case)
        for _ in range(MIN_CALIBRATION + 1):
            twin.round()
        self._states = [NodeState(memory=state.memory) for state in twin._states]
        for estimator, learned in zip(self.station.estimators, twin.station.estimators, strict=True):
            estimator.state = learned.state
        return self

    def report(self) -> list[bytes]:
        """Announce a round, and have the nodes answer it."""
        announcement = self.station.announce()
        self.aggregator.open(announcement)
        readings, reports = self._source.readings(self.station.round).tolist(), []
        for index, node in enumerate(self._nodes):
            self._states[index], report = node.step(self._states[index], announcement, readings[index])
            assert report is not None
            reports.append(report)
        return reports

    def answer_alone(self, plan: Plan, announcement: bytes) -> None:
        """As a node does on a device of its own: with its own plan, and no noise table."""
        if noise := plan.read(announcement).encryptor.noise:
            noise.max_table_bytes = 0
        state = NodeState(memory=self._states[0].memory)
        Node(plan, "0", self._links["0"]).step(state, announcement, self._source.readings(0)[0].tolist())

    def aggregate(self, reports: list[bytes]) -> bytes:
        for report in reports:
            self.aggregator.receive(report)
        return self.aggregator.release()

    def blinding_seconds(self) -> float:
        """The cost of the aggregator's own noise. It is made in the nodes' batch, so `aggregate` does not show it."""
        assert self._key
        batch = race({"noise": functools.partial(self._key.public.noise.make, BATCH)}, 1, BATCH)
        return 2 * self.plan.layout.plaintexts * batch["noise"].median

    def round(self) -> None:
        results = self.station.conclude(self.aggregate(self.report()))
        assert all(result.count == len(self._nodes) for result in results)
