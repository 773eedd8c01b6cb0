"""Whole rounds through the three roles, ready to be timed."""

from cora.aggregation.aggregator import Aggregator
from cora.aggregation.plan import Plan
from cora.aggregation.task import Task
from cora.basestation.estimator import MIN_CALIBRATION, Settings
from cora.basestation.station import Station
from cora.crypto import PrivateKey
from cora.crypto.engines import Decryptor
from cora.crypto.links import Signer
from cora.network import new_link
from cora.nodes.fields import Field
from cora.nodes.node import Node, NodeState
from cora.sources import Source


class Rig:
    """One aggregator and its nodes, calibrated, with links set up. `key` brings its noise table along."""

    def __init__(self, key: PrivateKey, nodes: int, protocol: str, channels: int = 1, engine: str = "fast") -> None:
        self._source = Source.of_field(Field(nodes, mean=20, bias=0.5), rounds=1, channels=channels)
        self._batch = nodes // 16 + 1
        signer, upstream = Signer(), new_link()
        task = Task(
            channels=self._source.channels,
            station=signer.public,
            max_nodes=nodes,
            protocol=protocol,
            engine=engine,
            key_bits=key.public.bits,
        )
        self.plan = Plan(task)
        decryptor = Decryptor.of(key) if engine == "fast" else self.plan.generate_key()
        self.station = Station(Plan(task), signer, decryptor, upstream, Settings(calibration=MIN_CALIBRATION))
        if noise := self.plan.encryptor(decryptor.public).noise:
            noise.max_table_bytes, noise.supplier = 0, lambda: key.public.noise.make(self._batch)
        links = {str(index): new_link() for index in range(nodes)}
        self._nodes = [Node(self.plan, name, link) for name, link in links.items()]
        self._states = [NodeState()] * nodes
        self.aggregator = Aggregator(self.plan, "root", upstream, links)

    def calibrate(self) -> "Rig":
        for _ in range(MIN_CALIBRATION):
            self.round()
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

    def aggregate(self, reports: list[bytes]) -> bytes:
        for report in reports:
            self.aggregator.receive(report)
        return self.aggregator.release()

    def round(self) -> None:
        results = self.station.conclude(self.aggregate(self.report()))
        assert all(result.count == len(self._nodes) for result in results)
