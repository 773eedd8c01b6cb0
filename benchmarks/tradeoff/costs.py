"""What a round costs each role, for Cora's protocols and for the alternatives."""

import importlib.util
import statistics
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cora.benchmarks.rounds import Rig
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey
from cora.crypto.phe_interop import encrypted_number, generate

PHE, BFV = "CORA on phe", "CORA on BFV"
UNENCRYPTED, MEDIAN = "no encryption", "plaintext median"

_BFV_DEGREE, _BFV_MODULUS = 4096, 1_032_193


class Cost(NamedTuple):
    """CPU seconds and bytes for one round."""

    method: str
    key_bits: int | None
    nodes: int
    channels: int
    measured_nodes: int
    projected: list[str]  # the fields that were scaled up from `measured_nodes`
    node: Figure  # on a device of its own, without a noise table
    node_with_table: Figure | None
    aggregator: Figure
    station: Figure
    latency: Figure  # one node, then the aggregator, then the station; the network is not counted
    report_bytes: int
    round_bytes: int  # announcement, reports and half-sums


def _cost(
    case: tuple[str, int | None, int, int],
    sample: int,
    seconds: dict[str, Figure],
    report_bytes: int,
    other_bytes: int,
    fixed: float = 0.0,
) -> Cost:
    """`fixed` is the part of the aggregator's time that does not grow with the reports."""
    nodes, node, station = case[2], seconds["node"], seconds["station"]
    aggregator = Figure(*(each + max(each - fixed, 0) * (nodes / sample - 1) for each in seconds["aggregator"]))
    latency = Figure(*map(sum, zip(node, aggregator, station, strict=True)))
    projected = ["aggregator", "latency"] if sample < nodes else []
    table, round_bytes = seconds.get("table"), nodes * report_bytes + other_bytes
    return Cost(*case, sample, projected, node, table, aggregator, station, latency, report_bytes, round_bytes)


def of_protocol(protocol: str, key: PrivateKey, nodes: int, channels: int, sample: int, repeats: int) -> Cost:
    """The slots are laid out for all `nodes`, and `sample` of them report."""
    rig = Rig(key, sample, protocol, channels, room=nodes)
    samples = defaultdict(list)
    blinding = rig.blinding_seconds()
    for _ in range(repeats):
        marks = [time.process_time()]
        reports = rig.report()
        marks.append(time.process_time())
        release = rig.aggregate(reports)
        marks.append(time.process_time())
        announcement = rig.station.announce()
        rig.station.conclude(release)
        marks.append(time.process_time())
        rig.answer_alone(announcement)
        samples["node"].append(time.process_time() - marks[3])
        samples["table"].append((marks[1] - marks[0] - blinding) / sample)
        samples["aggregator"].append(marks[2] - marks[1] + blinding)
        samples["station"].append(marks[3] - marks[2])
    seconds = {name: Figure.of(each) for name, each in samples.items()}
    case = protocol, key.public.bits, nodes, channels
    return _cost(case, sample, seconds, len(reports[0]), len(announcement) + len(release), blinding)


@dataclass(frozen=True)
class Scheme:
    """An alternative, with no seals and no checks: what a node sends, and how a half is summed and read."""

    name: str
    key_bits: int | None
    send: Callable[[list[int]], bytes]
    add: Callable[[Sequence[bytes]], Any]
    read: Callable[[Any], object]
    most_nodes: int = 1_000_000


def _unpacked(reports: Sequence[bytes]) -> Iterator[tuple[float, ...]]:
    return zip(*(struct.unpack(f"{len(report) // 8}d", report) for report in reports), strict=True)


def _plain(name: str, combine: Callable[[Any], float]) -> Scheme:
    return Scheme(
        name,
        None,
        lambda values: struct.pack(f"{len(values)}d", *values),
        lambda reports: list(map(combine, _unpacked(reports))),
        list,
    )


def _phe(bits: int) -> Scheme:
    private, width = generate(bits), bits // 4
    public = private.public_key

    def add(reports: Sequence[bytes]) -> list[Any]:
        numbers = (
            [encrypted_number(public, int.from_bytes(report[start : start + width])) for report in reports]
            for start in range(0, len(reports[0]), width)
        )
        return [sum(column[1:], column[0]) for column in numbers]

    def send(values: list[int]) -> bytes:
        return b"".join(public.encrypt(value).ciphertext().to_bytes(width) for value in values)

    return Scheme(PHE, bits, send, add, lambda sums: list(map(private.decrypt, sums)), 1000)


def _bfv() -> Scheme:
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, _BFV_DEGREE, _BFV_MODULUS, n_threads=1)

    def add(reports: Sequence[bytes]) -> Any:
        total = tenseal.bfv_vector_from(context, reports[0])
        for report in reports[1:]:
            total += tenseal.bfv_vector_from(context, report)
        return total

    return Scheme(
        BFV,
        None,
        lambda values: tenseal.bfv_vector(context, values).serialize(),
        add,
        lambda total: total.decrypt(),
        200,
    )


def schemes(key_sizes: Sequence[int]) -> list[Scheme]:
    lattice = [_bfv()] if importlib.util.find_spec("tenseal") else []
    return [_plain(UNENCRYPTED, statistics.fmean), _plain(MEDIAN, statistics.median), *map(_phe, key_sizes), *lattice]


def of_scheme(scheme: Scheme, sizes: Sequence[int], channels: int, repeats: int) -> list[Cost]:
    """A node's cost does not depend on the network's size, so a few reports are made once and summed many times."""
    values, reports = list(range(2000, 2000 + channels)), []
    node = race({"node": lambda: reports.append(scheme.send(values))}, repeats)

    def at(nodes: int) -> Cost:
        sample = min(nodes, scheme.most_nodes)
        halves = [(reports * sample)[: sample // 2]] * 2
        sums = list(map(scheme.add, halves))
        work = {"aggregator": lambda: list(map(scheme.add, halves)), "station": lambda: list(map(scheme.read, sums))}
        case, report_bytes = (scheme.name, scheme.key_bits, nodes, channels), len(reports[0])
        return _cost(case, sample, node | race(work, repeats), report_bytes, 2 * report_bytes)

    return list(map(at, sizes))
