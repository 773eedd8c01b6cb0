"""One leaf aggregator with its nodes: the unit of simulated work that can run in any process."""

import os
import pickle
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cora.aggregation.aggregator import Aggregator
from cora.aggregation.halves import RandomBytes
from cora.aggregation.plan import Plan
from cora.common.floats import Floats
from cora.crypto.links import Link
from cora.crypto.noise.source import Noise
from cora.nodes.node import Node, NodeState
from cora.nodes.seeds import byte_stream

_CACHED_NODES = 50_000  # per process; further subtrees are built for one round and dropped


@dataclass
class Tally:
    """What a run cost, and what the nodes noted for their owners."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # CPU, by role and "setup"
    sent: Counter[str] = field(default_factory=Counter)  # bytes by role
    reports: int = 0
    saturated: int = 0
    filtered: Counter[tuple[int, int]] = field(default_factory=Counter)  # rounds by (sensor, channel)

    def add(self, other: "Tally") -> None:
        for role, seconds in other.seconds.items():
            self.seconds[role] += seconds
        self.sent.update(other.sent)
        self.reports += other.reports
        self.saturated += other.saturated
        self.filtered.update(other.filtered)


class Branch(NamedTuple):
    """An aggregator's place in the tree."""

    name: str
    sensors: range
    upstream: Link
    root: bool


def split_source(seed: int | None, round_number: int, aggregator: str) -> RandomBytes:
    return os.urandom if seed is None else byte_stream(seed, "split", round_number, aggregator)


def prepare_noise(plan: Plan, key: bytes, encryptions: int, tally: Tally) -> None:
    started = time.thread_time()
    if noise := plan.encryptor(key).noise:
        noise.expect(encryptions)
    tally.seconds["setup"] += time.thread_time() - started


class Subtree:
    def __init__(self, plan: Plan, branch: Branch, tally: Tally) -> None:
        started = time.thread_time()
        # Both ends of a link live in this process, so they need no agreement on its fresh key.
        links = {str(sensor): Link(os.urandom(32)) for sensor in branch.sensors}
        self._branch = branch
        self._nodes = [Node(plan, name, link) for name, link in links.items()]
        self._aggregator = Aggregator(plan, branch.name, branch.upstream, links, root=branch.root)
        tally.seconds["setup"] += time.thread_time() - started

    def step(self, announcement: bytes, readings: Floats, memories: list[Any], seed: int | None, tally: Tally) -> bytes:
        """Run one round, updating each node's memory in place, and return the sealed half-sums."""
        started, reports, aggregator = time.thread_time(), [], self._aggregator
        for index, (node, reading) in enumerate(zip(self._nodes, readings.tolist(), strict=True)):
            state, report = node.step(NodeState(memory=memories[index]), announcement, reading)
            if report is not None:
                reports.append(report)
                memories[index] = state.memory
                if state.saturated or state.filtered:
                    tally.saturated += state.saturated
                    tally.filtered.update((self._branch.sensors[index], channel) for channel in state.filtered)
        reported = time.thread_time()
        aggregator.open(announcement)
        for report in reports:
            aggregator.receive(report)
        release = aggregator.release(split_source(seed, aggregator.round, self._branch.name))
        tally.seconds["node"] += reported - started
        tally.seconds["aggregator"] += time.thread_time() - reported
        tally.sent["node"] += sum(map(len, reports))
        tally.sent["aggregator"] += len(release)
        tally.reports += len(reports)
        return release


class Job(NamedTuple):
    """What a worker knows of a run. It holds no key of the station's but public ones."""

    plan: Plan
    key: bytes
    encryptions: int  # expected of each worker
    seed: int | None


class _Workplace:
    """What a worker process keeps between the calls of one run."""

    current: "_Workplace | None" = None
    _lock = threading.Lock()

    def __init__(self, job: Job, tally: Tally) -> None:
        self.plan = job.plan
        self.subtrees: dict[str, Subtree] = {}
        prepare_noise(job.plan, job.key, job.encryptions, tally)

    @classmethod
    def of(cls, job: Job, tally: Tally) -> "_Workplace":
        with cls._lock:  # a Dask worker may have several threads
            if cls.current is None or cls.current.plan.id != job.plan.id:
                cls.current = None  # free the last run's table first
                cls.current = cls(job, tally)
            return cls.current


def run_subtree(
    job: Job, branch: Branch, announcement: bytes, readings: Floats, memories: bytes
) -> tuple[bytes, bytes, Tally]:
    """One round of one subtree on a worker: its half-sums, its nodes' next memories, and its tally.

    No report leaves the worker. Memories stay pickled elsewhere, which takes a fifth of the space.
    """
    tally = Tally()
    workplace = _Workplace.of(job, tally)
    subtree = workplace.subtrees.get(branch.name) or Subtree(workplace.plan, branch, tally)
    if len(workplace.subtrees) * len(branch.sensors) < _CACHED_NODES:
        workplace.subtrees[branch.name] = subtree
    unpacked = pickle.loads(memories)
    release = subtree.step(announcement, readings, unpacked, job.seed, tally)
    return release, pickle.dumps(unpacked), tally


def make_noise(job: Job, count: int) -> tuple[list[Noise], Tally]:
    tally = Tally()
    source = _Workplace.of(job, tally).plan.encryptor(job.key).noise
    started = time.thread_time()
    made = source.make(count) if source else []
    tally.seconds["node"] += time.thread_time() - started
    return made, tally


def forget_run() -> None:
    _Workplace.current = None
