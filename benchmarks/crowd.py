"""Many nodes in one process, for one round of a trial's real aggregator and station."""

import functools
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import NamedTuple

import loky
from msgspec.structs import replace

from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Slot
from cora.aggregation.settings import Settings
from cora.crypto.links import Identity, Signer
from cora.live.files.documents import write_toml
from cora.live.station.feeds import Wanted
from cora.live.station.service import StationService
from cora.live.trial import Trial
from cora.nodes.dishonest import dishonest_report
from cora.nodes.node import Node, NodeState
from cora.parties.cards import STATION

_REPORTS_PER_JOB = 1000


class _CrowdNode(NamedTuple):
    name: str
    reading: int
    link_secret: bytes
    signing_secret: bytes


class Crowd:
    """Joins the root's nodes, and opens a round for the time `at` in the folder of the station, which is not running.

    Proofs are bound to their announcement, so this is how they can be made before the round's time begins to run.
    """

    def __init__(self, live: Trial, size: int, at: float) -> None:
        root, station = live.folder("root"), live.folder(STATION)
        self._root_key, self._topics = root.card().keys[0], root.topics
        self._sensors = [_CrowdNode(f"n{number}", number, Identity().secret, Signer().secret) for number in range(size)]
        blank = live.folder("node-1").card()
        for sensor in self._sensors:
            keys, signing = (Identity(sensor.link_secret).public,), Signer(sensor.signing_secret).public
            card = replace(blank, name=sensor.name, keys=keys, signing=signing)
            write_toml(root.member_file(sensor.name), card)
            station.node_file(sensor.name).hardlink_to(root.member_file(sensor.name))
        service = StationService(station, str, Settings(), Wanted())
        with closing(service.store):
            service.configure()
            service.open_round(at)
            self._plan, self._announcement = service.plan, service.party.role.progress.announcement or b""
        self.tap = live.tap(self._topics.down("n0", "root"), self._topics.up(STATION, "root"))

    def reports(self) -> list[bytes]:
        """Node i reads i."""
        jobs = [self._sensors[at : at + _REPORTS_PER_JOB] for at in range(0, len(self._sensors), _REPORTS_PER_JOB)]
        make = functools.partial(_reports, self._plan, self._announcement, self._root_key)
        if len(jobs) == 1:
            return make(jobs[0])
        with loky.ProcessPoolExecutor() as pool:
            return [report for reports in pool.map(make, jobs) for report in reports]

    def forged(self, numbers: Collection[int]) -> dict[int, bytes]:
        """These nodes encrypt far more than their slots allow."""
        question, slots = self._plan.read(self._announcement), self._plan.statistics[0].slots()
        values = [2 * slot.high - slot.low if isinstance(slot, Slot) else None for slot in slots]
        nodes = {number: _node(self._plan, self._root_key, self._sensors[number]) for number in numbers}
        return {number: dishonest_report(node, question, {0: values}) for number, node in nodes.items()}

    def calls(self) -> int:
        """How often the root has called the first node."""
        return len(self.tap.heard("/down/"))

    def send(self, messages: Sequence[bytes]) -> None:
        """Returns once the broker has them all."""
        for message in messages:
            self.tap.connection.publish(self._topics.up("root", "crowd"), message)
        self.tap.connection.flush(60)


def _node(plan: Plan, root_key: bytes, sensor: _CrowdNode) -> Node:
    return Node(plan, sensor.name, Identity(sensor.link_secret).link_to(root_key), Signer(sensor.signing_secret))


def _reports(plan: Plan, announcement: bytes, root_key: bytes, sensors: Sequence[_CrowdNode]) -> list[bytes]:
    if randomisers := plan.read(announcement).encryptor.randomisers:
        randomisers.expect(2 * len(sensors))
    steps = (
        _node(plan, root_key, each).step(NodeState(), announcement, [each.reading], plan.read(announcement).time)
        for each in sensors
    )
    return [report or b"" for _, report in steps]
