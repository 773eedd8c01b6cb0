"""A simulated network: a tree of aggregators over the nodes, with real keys and real bytes."""

import pickle
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import Any

from cora.aggregation.aggregator import Aggregator, Child
from cora.aggregation.plan import Plan
from cora.common.floats import Floats
from cora.crypto.links import Identity, Link
from cora.replay.subtree import Branch, Job, Subtree, Tally, prepare_noise, run_subtree, split_source
from cora.replay.workers import NoiseAhead, local_pool

_WORTH_WORKERS = 2_000  # encryptions; fewer are done before a process has started
_WORTH_WORKERS_PLAIN = 200_000


def new_link() -> Link:
    return Identity().link_to(Identity().public)


def _chunks(items: Sequence[Any], most: int) -> list[Any]:
    """As few chunks as hold `most` each, of nearly equal size."""
    count = -(-len(items) // most)
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


class Network:
    """The tree follows from the roster and `fanout` alone, so the workers never change a result."""

    def __init__(self, plan: Plan, upstream: Link, fanout: int, seed: int | None, memories: list[Any]) -> None:
        self._plan, self._seed, self._memories = plan, seed, memories
        self.tally = Tally()

        def level(depth: int, rosters: list[range]) -> list[Branch]:
            root = len(rosters) == 1
            return [Branch(f"{depth}.{i}", r, upstream if root else new_link(), root) for i, r in enumerate(rosters)]

        self._leaves = below = level(0, _chunks(range(len(memories)), fanout))
        self._inner: list[tuple[str, Aggregator, list[str]]] = []  # children before their parents
        while len(below) > 1:
            families = _chunks(below, fanout)
            below = level(len(self._inner) + 1, [range(f[0].sensors.start, f[-1].sensors.stop) for f in families])
            for (name, _, link, root), family in zip(below, families, strict=True):
                children = {child.name: Child(child.upstream, child.sensors) for child in family}
                self._inner.append((name, Aggregator(plan, name, link, children=children, root=root), list(children)))
        self._local: Subtree | None = None

    @property
    def aggregators(self) -> int:
        return len(self._leaves) + len(self._inner)

    def start(self, stack: ExitStack, key: bytes, rounds: int, workers: int, executor: Executor | None) -> None:
        """Put workers to the use that suits this size: whole subtrees, or noise for the only one."""
        plan = self._plan
        encryptions = rounds * (len(self._memories) + 2 * self.aggregators) * plan.layout.plaintexts
        worth = _WORTH_WORKERS_PLAIN if plan.task.engine == "plain" else _WORTH_WORKERS
        workers = workers if executor or encryptions >= worth else 1
        if executor or len(self._leaves) > 1:
            workers = min(workers, len(self._leaves))
            self._job = Job(plan, key, encryptions // workers, self._seed)
            self._pool = executor or stack.enter_context(local_pool(workers if workers > 1 else 0))
            self._memories = [pickle.dumps(self._memories[s.start : s.stop]) for _, s, _, _ in self._leaves]
            return
        noise = plan.encryptor(key).noise
        if noise and workers > 1:
            pool, job = stack.enter_context(local_pool(workers - 1)), Job(plan, key, encryptions // workers, None)
            noise.supplier = NoiseAhead(pool, workers - 1, job, encryptions, self.tally)
        prepare_noise(plan, key, encryptions // workers, self.tally)
        self._local = Subtree(plan, self._leaves[0], self.tally)

    def step(self, announcement: bytes, readings: Floats) -> bytes:
        """The root's release for one round."""
        if self._local:
            return self._local.step(announcement, readings, self._memories, self._seed, self.tally)
        futures = [
            self._pool.submit(
                run_subtree, self._job, leaf, announcement, readings[leaf.sensors.start : leaf.sensors.stop], memories
            )
            for leaf, memories in zip(self._leaves, self._memories, strict=True)
        ]
        releases: dict[str, bytes] = {}
        for index, (leaf, future) in enumerate(zip(self._leaves, futures, strict=True)):
            releases[leaf.name], self._memories[index], tally = future.result()
            self.tally.add(tally)
        started = time.thread_time()
        for name, aggregator, children in self._inner:
            aggregator.open(announcement)
            for child in children:
                aggregator.receive(releases.pop(child))
            releases[name] = aggregator.release(split_source(self._seed, aggregator.round, name))
            self.tally.sent["aggregator"] += len(releases[name])
        self.tally.seconds["aggregator"] += time.thread_time() - started
        (release,) = releases.values()
        return release
