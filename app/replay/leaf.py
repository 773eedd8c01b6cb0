"""One leaf aggregator with its nodes: the unit of simulated work that can run in any process."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cora.aggregation.aggregator import Aggregator, AggregatorState
from cora.aggregation.halves import RandomBytes
from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Values
from cora.aggregation.receipts import NEVER, Ledger, Receipt
from cora.common.floats import Floats
from cora.crypto.links import Link, Signer
from cora.nodes.books import Books
from cora.nodes.dishonest import dishonest_report, repeated
from cora.nodes.node import Node, NodeState
from cora.nodes.seeds import byte_stream

Readings = Sequence[Sequence[Any]]  # by node and channel


class Mischief(NamedTuple):
    """What dishonest parties do in one round."""

    lies: Mapping[int, Mapping[int, Values]] = {}  # by node and channel: what is sent in place of the honest values
    passed_off: Mapping[int, Values] = {}  # by channel: the report that the root repeats in place of all


NO_MISCHIEF = Mischief()


class RoundCall(NamedTuple):
    """What the station sends down to open a round."""

    announcement: bytes
    roster: bytes
    ledger: Ledger | None = None  # for the nodes' receipts; the root is honest, so the station's serves for both


@dataclass
class RunTally:
    """What a run cost, and what the nodes noted for their owners."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # CPU, by role and "setup"
    sent: Counter[str] = field(default_factory=Counter)  # bytes by role
    reports: int = 0
    saturated: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # reports, by reason
    filtered: Counter[tuple[int, int]] = field(default_factory=Counter)  # rounds by (sensor, channel)

    def add(self, other: RunTally) -> None:
        for role, seconds in other.seconds.items():
            self.seconds[role] += seconds
        self.sent.update(other.sent)
        self.reports += other.reports
        self.saturated += other.saturated
        self.refused.update(other.refused)
        self.filtered.update(other.filtered)

    def charge(self, role: str, since: float) -> None:
        self.seconds[role] += time.thread_time() - since


class Branch(NamedTuple):
    """An aggregator's place in the tree."""

    name: str
    sensors: range
    upstream: Link
    root: bool
    signing_keys: Sequence[bytes]  # of its nodes, if there are proofs
    state: AggregatorState  # what a worker needs of its earlier rounds


def by_node(readings: Floats, plan: Plan) -> Readings:
    """From a source's sensors by channels (by entries)."""
    lengths = [channel.length for channel in plan.task.channels]
    if not any(lengths):
        return readings.tolist()  # type: ignore[no-any-return]
    return [[own if length else float(own[0]) for own, length in zip(node, lengths, strict=True)] for node in readings]


def new_link() -> Link:
    """Both ends of a simulated link are in one process, so they need no agreement on its key."""
    return Link(os.urandom(32))


def release(
    aggregator: Aggregator,
    messages: Sequence[bytes],
    seed: int | None,
    tally: RunTally,
    mischief: Mischief = NO_MISCHIEF,
) -> bytes:
    """Hand an aggregator its round's messages, and take its half-sums."""
    started = time.thread_time()
    for message in messages:
        aggregator.receive(message)
    split: RandomBytes = os.urandom if seed is None else byte_stream(seed, "split", aggregator.round, aggregator.name)
    if mischief.passed_off and aggregator.is_root:
        question = aggregator.plan.read(aggregator.state.announcement or b"")
        aggregator.seal(repeated(aggregator.collect(split), aggregator.plan, question, mischief.passed_off))
    released = aggregator.release(split)
    if aggregator.refused:
        tally.refused.update(aggregator.refused)
        aggregator.refused.clear()
    tally.charge("aggregator", started)
    tally.sent["aggregator"] += len(released)
    return released


class Leaf:
    def __init__(self, plan: Plan, branch: Branch, memories: list[Sequence[Any]], tally: RunTally) -> None:
        started = time.thread_time()
        self.sensors, self.memories, self.tally = branch.sensors, memories, tally
        self.books: dict[int, Books] = {}  # only with receipts; `memories` are then those to start from
        self.links = {str(sensor): new_link() for sensor in branch.sensors}
        signers = map(Signer, branch.signing_keys)
        self.nodes = [Node(plan, name, link, next(signers, None)) for name, link in self.links.items()]
        self.aggregator = Aggregator(
            plan, branch.name, branch.upstream, self.links, root=branch.root, state=branch.state
        )
        tally.charge("setup", started)

    def report(self, call: RoundCall, readings: Readings, mischief: Mischief = NO_MISCHIEF) -> list[bytes]:
        """Open the round, and have the nodes answer it."""
        announcement, ledger, lies = call.announcement, call.ledger, mischief.lies
        self.aggregator.open(announcement, call.roster)
        started, reports, memories, tally = time.thread_time(), [], self.memories, self.tally
        for index, (node, reading) in enumerate(zip(self.nodes, readings, strict=True)):
            if ledger is None:
                state, report = node.step(NodeState(memory=memories[index]), announcement, reading)
            else:
                before = NodeState(memory=memories[index], books=self.books.get(index))
                count = ledger.get(node.id, NEVER)
                state, report = node.step(before, announcement, reading, receipt=Receipt(count, count))
                self.books[index] = state.books or Books()
            if lies and self.sensors[index] in lies:
                report = dishonest_report(node, node.plan.read(announcement), lies[self.sensors[index]])
            if report is not None:
                reports.append(report)
                memories[index] = state.memory
                if state.saturated or state.filtered:
                    tally.saturated += state.saturated
                    tally.filtered.update((self.sensors[index], channel) for channel in state.filtered)
        tally.charge("node", started)
        tally.sent["node"] += sum(map(len, reports))
        tally.reports += len(reports)
        return reports


def latest_memories(memories: list[Sequence[Any]], books: dict[int, Books]) -> list[Sequence[Any]]:
    """Each node's, if its last report has counted."""
    latest = list(memories)
    for index, own in books.items():
        if own.unsettled:
            latest[index] = list(own.unsettled[max(own.unsettled)].after.statistics.values())
    return latest
