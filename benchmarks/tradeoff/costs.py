"""What a round costs each role. Sizes beyond those that are measured follow the line through the two largest."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cora.benchmarks.rounds import Rig
from cora.benchmarks.timing import Figure, race
from cora.benchmarks.tradeoff.alternatives import Scheme
from cora.crypto import PrivateKey

_LONE_NODES = 5  # timed in each round, where the others share a table


class Setup(NamedTuple):
    method: str
    proofs: bool
    key_bits: int | None
    channels: int


class Cost(NamedTuple):
    """CPU seconds and bytes for one round."""

    setup: Setup
    nodes: int
    projected: bool  # the aggregator's and the station's time, and the round's bytes
    node: Figure  # on a device of its own, idle work included
    node_with_table: Figure | None  # where one process encrypts for many
    aggregator: Figure
    station: Figure
    report_bytes: int
    round_bytes: int  # announcement, reports and half-sums

    @property
    def latency(self) -> Figure:
        """One node, then the aggregator, then the station; the network is not counted."""
        return Figure(*map(sum, zip(self.node, self.aggregator, self.station, strict=True)))


def at_sizes(measure: Callable[[int], Cost], sizes: Sequence[int], most_measured: int) -> list[Cost]:
    """At least the two smallest `sizes` are measured."""
    measured = [measure(nodes) for index, nodes in enumerate(sizes) if index < 2 or nodes <= most_measured]
    return measured + [_projected(measured[-2], measured[-1], nodes) for nodes in sizes[len(measured) :]]


def _projected(smaller: Cost, larger: Cost, nodes: int) -> Cost:
    def further(before: float, after: float) -> float:
        for_each_node = max(after - before, 0) / (larger.nodes - smaller.nodes)
        return after + for_each_node * (nodes - larger.nodes)

    def seconds(before: Figure, after: Figure) -> Figure:
        return Figure.of([further(before.median, after.median)])

    return larger._replace(
        nodes=nodes,
        projected=True,
        aggregator=seconds(smaller.aggregator, larger.aggregator),
        # Without proofs the station decrypts two sums whatever the size, and a slope would only be noise.
        station=seconds(smaller.station, larger.station) if larger.setup.proofs else larger.station,
        round_bytes=round(further(smaller.round_bytes, larger.round_bytes)),
    )


def of_protocol(setup: Setup, key: PrivateKey, room: int, repeats: Callable[[int], int], nodes: int) -> Cost:
    """The slots are laid out for `room` nodes. `repeats` gives the rounds to time, for a number of nodes."""
    rig = Rig(key, nodes, setup.method, setup.channels, room, setup.proofs)
    samples: defaultdict[str, list[float]] = defaultdict(list)
    blinding = rig.blinding_seconds()
    for _ in range(repeats(nodes)):
        gc.collect()  # one full collection in a short round would tilt the line through it
        began = time.process_time()
        reports = rig.report()
        reported = time.process_time()
        release = rig.aggregate(reports)
        aggregated = time.process_time()
        announcement = rig.station.announce()
        rig.station.conclude(release)
        samples["station"].append(time.process_time() - aggregated)
        samples["aggregator"].append(aggregated - reported + blinding)
        samples["table"].append((reported - began - blinding) / nodes)
        for index in range(_LONE_NODES):
            began = time.process_time()
            rig.answer_alone(announcement, index)
            samples["node"].append(time.process_time() - began)
    seconds = {name: Figure.of(each) for name, each in samples.items()}
    return Cost(
        setup,
        nodes,
        projected=False,
        node=seconds["node"],
        node_with_table=None if setup.proofs else seconds["table"],
        aggregator=seconds["aggregator"],
        station=seconds["station"],
        report_bytes=len(reports[0]),
        round_bytes=len(announcement) + sum(map(len, reports)) + len(release),
    )


def of_scheme(scheme: Scheme, channels: int, sizes: Sequence[int], repeats: int) -> list[Cost]:
    """A node's cost does not depend on the network's size, so a few reports are made once and summed many times."""
    values, reports = list(range(2000, 2000 + channels)), []
    node = race({"node": lambda: reports.append(scheme.send(values))}, repeats)["node"]

    def measure(nodes: int) -> Cost:
        halves = [(reports * nodes)[: nodes // 2]] * 2
        sums = list(map(scheme.add, halves))
        work = {"aggregator": lambda: list(map(scheme.add, halves)), "station": lambda: list(map(scheme.read, sums))}
        seconds = race(work, repeats)
        return Cost(
            Setup(scheme.name, False, scheme.key_bits, channels),
            nodes,
            projected=False,
            node=node,
            node_with_table=None,
            aggregator=seconds["aggregator"],
            station=seconds["station"],
            report_bytes=len(reports[0]),
            round_bytes=(nodes + len(halves)) * len(reports[0]),
        )

    return at_sizes(measure, sizes, scheme.most_nodes)
