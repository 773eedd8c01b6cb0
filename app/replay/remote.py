"""The calls that a worker process serves: a leaf's round, or randomisers for another process."""

import pickle
import threading
import time
from collections import deque
from concurrent.futures import Executor, Future
from typing import NamedTuple

from msgspec.structs import replace

from cora.aggregation.aggregator import AggregatorState
from cora.aggregation.plan import Plan
from cora.common.floats import Floats
from cora.crypto.randomisers.small import Randomiser
from cora.replay.leaf import Branch, Leaf, Mischief, RoundCall, RunTally, by_node, release

_CACHED_NODES = 50_000  # per process; further leaves are built for one round and dropped
_RANDOMISERS_PER_CHUNK = 256
_CHUNKS_AHEAD = 8  # per worker


class Job(NamedTuple):
    """What a worker knows of a run. It holds no key of the station's but public ones."""

    plan: Plan
    key: bytes
    encryptions: int  # expected of each worker
    seed: int | None

    def prepare_randomisers(self, tally: RunTally) -> None:
        started = time.thread_time()
        if randomisers := self.plan.encryptor(self.key).randomisers:
            randomisers.expect(self.encryptions)
        tally.charge("setup", started)


class _Workplace:
    """What a worker process keeps between the calls of one run."""

    current: _Workplace | None = None
    _lock = threading.Lock()

    def __init__(self, job: Job, tally: RunTally) -> None:
        self.plan = job.plan
        self.leaves: dict[str, Leaf] = {}
        job.prepare_randomisers(tally)

    @classmethod
    def of(cls, job: Job, tally: RunTally) -> _Workplace:
        with cls._lock:  # a Dask worker may have several threads
            if cls.current is None or cls.current.plan.id != job.plan.id:
                cls.current = None  # free the last run's table first
                cls.current = cls(job, tally)
            return cls.current


def forget_run() -> None:
    _Workplace.current = None


class LeafRound(NamedTuple):
    release: bytes
    memories: bytes
    state: AggregatorState
    tally: RunTally


def run_leaf(
    job: Job, branch: Branch, call: RoundCall, readings: Floats, mischief: Mischief, memories: bytes
) -> LeafRound:
    """No report leaves the worker. Memories stay pickled elsewhere, which takes a fifth of the space."""
    tally = RunTally()
    workplace = _Workplace.of(job, tally)
    leaf = workplace.leaves.get(branch.name) or Leaf(workplace.plan, branch, [], tally)
    leaf.aggregator.state = branch.state  # its last round may have run elsewhere
    if len(workplace.leaves) * len(branch.sensors) < _CACHED_NODES:
        workplace.leaves[branch.name] = leaf
    (leaf.memories, leaf.books), leaf.tally = pickle.loads(memories), tally
    reports = leaf.report(call, by_node(readings, job.plan), mischief)
    released = release(leaf.aggregator, reports, job.seed, tally, mischief)
    lasting = replace(leaf.aggregator.state, announcement=None, roster=b"", released=None, unconfirmed=None)
    return LeafRound(released, pickle.dumps((leaf.memories, leaf.books)), lasting, tally)


def _make_randomisers(job: Job, count: int) -> tuple[list[Randomiser], RunTally]:
    tally = RunTally()
    source = _Workplace.of(job, tally).plan.encryptor(job.key).randomisers
    started = time.thread_time()
    made = source.make(count) if source else []
    tally.charge("node", started)
    return made, tally


class RandomisersAhead:
    """Supplies randomisers made by workers. Rounds depend on each other, but their randomisers do not."""

    def __init__(self, pool: Executor, workers: int, job: Job, total: int, tally: RunTally) -> None:
        self._pool, self._job, self._unordered, self._tally = pool, job, total, tally
        self._orders: deque[Future[tuple[list[Randomiser], RunTally]]] = deque()
        for _ in range(workers * _CHUNKS_AHEAD):
            self._order()

    def _order(self) -> None:
        if count := min(_RANDOMISERS_PER_CHUNK, self._unordered):
            self._unordered -= count
            self._orders.append(self._pool.submit(_make_randomisers, self._job, count))

    def __call__(self) -> list[Randomiser]:
        """Empty when none is ready, so that the caller makes its own instead of waiting."""
        if not (self._orders and self._orders[0].done()):
            return []
        self._order()
        randomisers, tally = self._orders.popleft().result()
        self._tally.add(tally)
        return randomisers
