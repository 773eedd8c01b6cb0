"""A simulated network: a station, a tree of aggregators and the nodes, with real keys and real bytes."""

import pickle
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from cora import protocols
from cora.aggregation.aggregator import Aggregator, AggregatorState, Child
from cora.aggregation.plan import Plan
from cora.aggregation.roster import Member, Roster
from cora.aggregation.settings import FULL_CALIBRATION
from cora.aggregation.task import Channel, Rules, Task
from cora.basestation.results import Result
from cora.basestation.station import Station
from cora.common.floats import Floats
from cora.common.options import names
from cora.crypto.engines import Decryptor
from cora.crypto.links import Signer
from cora.replay.leaf import (
    NO_MISCHIEF,
    Branch,
    Leaf,
    Mischief,
    RoundCall,
    RunTally,
    by_node,
    latest_memories,
    new_link,
    release,
)
from cora.replay.options import Options
from cora.replay.remote import Job, RandomisersAhead, run_leaf
from cora.replay.workers import Pool, cores, local_pool

_WORTH_WORKERS = 2_000  # encryptions; fewer are done before a process has started
_WORTH_WORKERS_PLAIN = 200_000


def make_network(
    channels: Sequence[Channel],
    sensors: Sequence[object],
    options: Options,
    *,
    rounds: int = 5 * FULL_CALIBRATION,
    key: Decryptor | None = None,
    **terms: Any,
) -> Network:
    """Make every party and link. `terms` replace those of the task, and `key` a fresh Paillier key."""
    protocol, signer = protocols.find(options.protocol or protocols.default_for(channels, options.epsilon)), Signer()
    group_of = options.groups_of(sensors)
    task = Task(
        channels=tuple(replace(channel, grain=options.grain) for channel in channels),
        station=signer.public,
        protocol=protocol.name,
        engine=options.engine,
        groups=tuple(options.group_patterns()),
        **{name: getattr(options, name) for name in names(Rules)},
        **{"max_nodes": len(sensors), "blur": options.cohorts, **terms},
    )
    plan = Plan(task, protocol)
    signers = [Signer() for _ in sensors] if task.proofs else []
    members = {
        str(index): Member(signers[index].public if signers else b"", group_of[index] if group_of else "")
        for index in range(len(sensors) if plan.needs_roster else 0)
    }
    station = Station(plan, signer, key or plan.generate_key(), new_link(), Roster(members), options.settings(rounds))
    return Network(station, options, protocol.memories(sensors, len(channels)), [each.secret for each in signers])


class _Parent(NamedTuple):
    aggregator: Aggregator
    children: list[str]


class Network:
    """The tree follows from the roster and `fanout` alone, so the workers never change a result."""

    def __init__(
        self, station: Station, options: Options, memories: list[Sequence[Any]], signing_keys: list[bytes]
    ) -> None:
        self.station, self.plan, self.tally = station, station.plan, RunTally()
        self._options, self._memories, self._signing_keys = options, memories, signing_keys
        self._pool: Pool | None = None
        self._parents: list[_Parent] = []  # children before their parents
        self._leaves = below = self._level([(each[0], each[-1]) for each in self._chunks(range(len(memories)))], 0)
        while len(below) > 1:
            families = self._chunks(below)
            below = self._level([(f[0].sensors[0], f[-1].sensors[-1]) for f in families], len(self._parents) + 1)
            for branch, family in zip(below, families, strict=True):
                children = {child.name: Child(child.upstream, child.sensors) for child in family}
                aggregator = Aggregator(self.plan, branch.name, branch.upstream, children=children, root=branch.root)
                self._parents.append(_Parent(aggregator, list(children)))

    def _chunks[Item](self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """As few chunks as hold `fanout` each, of nearly equal size."""
        count = -(-len(items) // self._options.fanout)
        return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]

    def _level(self, sensors: list[tuple[int, int]], depth: int) -> list[Branch]:
        """An aggregator for each first and last sensor."""
        root = len(sensors) == 1
        return [
            Branch(
                f"{depth}.{index}",
                range(first, last + 1),
                self.station.root if root else new_link(),
                root,
                [] if depth else self._signing_keys[first : last + 1],
                AggregatorState(),
            )
            for index, (first, last) in enumerate(sensors)
        ]

    @property
    def aggregators(self) -> int:
        return len(self._leaves) + len(self._parents)

    @cached_property
    def leaves(self) -> list[Leaf]:
        """In this process. They serve the rounds unless `start` has handed those to workers."""
        return [Leaf(self.plan, branch, self._own(branch), self.tally) for branch in self._leaves]

    def _own(self, branch: Branch) -> list[Sequence[Any]]:
        return self._memories[branch.sensors.start : branch.sensors.stop]

    def memories(self) -> list[Sequence[Any]]:
        """Each node's, as it now is."""
        held = map(pickle.loads, self._pickled) if self._pool else ((leaf.memories, leaf.books) for leaf in self.leaves)
        return [memory for each in held for memory in latest_memories(*each)]

    def start(self, stack: ExitStack, rounds: int, pool: Pool | None = None) -> None:
        """Prepare for many rounds, with workers put to the use that suits this size: whole leaves, or randomisers."""
        plan, key = self.plan, self.station.key.public
        encryptions = rounds * (len(self._memories) + 2 * self.aggregators) * plan.layout.plaintexts
        worth = _WORTH_WORKERS_PLAIN if plan.task.engine == "plain" else _WORTH_WORKERS
        workers = pool.workers if pool else (self._options.workers or cores()) if encryptions >= worth else 1
        if pool or len(self._leaves) > 1:
            workers = min(workers, len(self._leaves))
            self._job = Job(plan, key, encryptions // workers, self._options.seed)
            self._pool = pool or Pool(stack.enter_context(local_pool(workers if workers > 1 else 0)), workers)
            self._pickled = [pickle.dumps((self._own(branch), {})) for branch in self._leaves]
            return
        if plan.task.proofs:
            return  # a proof must know its randomisers' exponents, so no other process can make them
        job, randomisers = Job(plan, key, encryptions // workers, None), plan.encryptor(key).randomisers
        if randomisers and workers > 1:
            helpers = stack.enter_context(local_pool(workers - 1))
            randomisers.supplier = RandomisersAhead(helpers, workers - 1, job, encryptions, self.tally)
        job.prepare_randomisers(self.tally)

    def announce(self) -> RoundCall:
        """Open the next round, or repeat the open one's announcement."""
        started = time.thread_time()
        announcement = self.station.announce()
        self.tally.charge("station", started)
        with_receipts = self.plan.task.in_cohorts or self.plan.meters
        return RoundCall(
            announcement, self.station.roster_bytes, self.station.progress.ledger if with_receipts else None
        )

    def round(self, readings: Floats, mischief: Mischief = NO_MISCHIEF) -> list[Result]:
        """A whole round, for readings by sensor and channel."""
        released, started = self.collect(readings, mischief), time.thread_time()
        results = self.station.conclude(released)
        self.station.resume()  # a replay is there to show what a cheating root does, round after round
        self.tally.charge("station", started)
        return results

    def collect(self, readings: Floats, mischief: Mischief = NO_MISCHIEF) -> bytes:
        """A round up to the root's half-sums."""
        call, seed, releases = self.announce(), self._options.seed, {}
        self.tally.sent["station"] += len(call.announcement)
        shares = [readings[branch.sensors.start : branch.sensors.stop] for branch in self._leaves]
        if self._pool:
            futures = [
                self._pool.executor.submit(run_leaf, self._job, branch, call, share, mischief, memories)
                for branch, share, memories in zip(self._leaves, shares, self._pickled, strict=True)
            ]
            for index, (branch, future) in enumerate(zip(self._leaves, futures, strict=True)):
                done = future.result()
                releases[branch.name], self._pickled[index] = done.release, done.memories
                self._leaves[index] = branch._replace(state=done.state)
                self.tally.add(done.tally)
        else:
            for leaf, share in zip(self.leaves, shares, strict=True):
                reports = leaf.report(call, by_node(share, self.plan), mischief)
                releases[leaf.aggregator.name] = release(leaf.aggregator, reports, seed, self.tally, mischief)
        for aggregator, children in self._parents:
            aggregator.open(call.announcement, call.roster)
            releases[aggregator.name] = release(
                aggregator, list(map(releases.pop, children)), seed, self.tally, mischief
            )
        (released,) = releases.values()
        return released
