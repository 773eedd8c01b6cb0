"""What a round costs each role. Sizes beyond those that are measured follow the line through the two largest."""

import functools
import gc
import statistics
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cora.benchmarks.peer_worker import Reports, timed
from cora.benchmarks.peers import Library, Peers, local, phe_reports
from cora.benchmarks.rounds import Rig, simulated
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey

PHE, BFV = "sums on python-paillier", "sums on TenSEAL's BFV"
UNENCRYPTED, MEDIAN = "plaintext mean", "plaintext median"  # as `cora bench resilience` names them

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
    rig = Rig(key, simulated(nodes, setup.channels), setup.method, room, setup.proofs)
    rounds, alone = [], []
    for _ in range(repeats(nodes)):
        gc.collect()  # one full collection in a short round would tilt the line through it
        rounds.append(last := rig.time_round())
        alone += [timed(rig.answer_alone, last.announcement, index).cpu for index in range(_LONE_NODES)]
    return Cost(
        setup,
        nodes,
        projected=False,
        node=Figure.of(alone),
        node_with_table=None if setup.proofs else Figure.of(each.nodes / nodes for each in rounds),
        aggregator=Figure.of(each.aggregator for each in rounds),
        station=Figure.of(each.station for each in rounds),
        report_bytes=len(last.reports[0]),
        round_bytes=len(last.announcement) + sum(map(len, last.reports)) + len(last.release),
    )


class Alternative(NamedTuple):
    """What one might use instead of Cora."""

    name: str
    key_bits: int | None
    library: Library
    most_nodes: int = 1_000_000  # that are measured


def _plain(combine: Callable[[Any], float]) -> Library:
    def add(reports: Sequence[bytes]) -> list[float]:
        rows = (struct.unpack(f"{len(report) // 8}d", report) for report in reports)
        return [combine(column) for column in zip(*rows, strict=True)]

    return local(Reports(lambda values: struct.pack(f"{len(values)}d", *values), add, list))


def alternatives(key_sizes: Sequence[int], peers: Peers) -> Iterator[Alternative]:
    yield Alternative(UNENCRYPTED, None, _plain(statistics.fmean))
    yield Alternative(MEDIAN, None, _plain(statistics.median))
    for bits in key_sizes:
        yield Alternative(PHE, bits, local(phe_reports(bits)), most_nodes=1000)
    for library in peers.set_up(Reports).values():
        yield Alternative(BFV, None, library, most_nodes=100)


def of_alternative(alternative: Alternative, channels: int, sizes: Sequence[int], repeats: int) -> list[Cost]:
    """A node's cost does not depend on the network's size, so one report is summed many times."""
    library = alternative.library
    sent = [library("send_report", list(range(2000, 2000 + channels))) for _ in range(repeats)]
    size = sent[-1].result

    def measure(nodes: int) -> Cost:
        add, read = functools.partial(library, "add_halves", nodes), functools.partial(library, "read_halves")
        seconds = race({"aggregator": add, "station": read}, repeats)
        return Cost(
            Setup(alternative.name, False, alternative.key_bits, channels),
            nodes,
            projected=False,
            node=Figure.of(each.cpu for each in sent),
            node_with_table=None,
            aggregator=seconds["aggregator"],
            station=seconds["station"],
            report_bytes=size,
            round_bytes=(nodes + 2) * size,  # with the two half-sums
        )

    return at_sizes(measure, sizes, alternative.most_nodes)
