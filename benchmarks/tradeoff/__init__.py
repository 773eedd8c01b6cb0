"""`cora bench tradeoff`: what privacy and resilience cost, in one picture."""

import itertools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

from cora import protocols
from cora.benchmarks import resilience
from cora.benchmarks.timing import machine
from cora.benchmarks.tradeoff import costs
from cora.common.floats import Floats
from cora.crypto import generate_keypair
from cora.protocols import fusion

PROTOCOLS = (*protocols.RESILIENT, "fusion")
MOST_ROUNDS, MOST_SENSORS = 1000, 60  # of a log


class Grid(NamedTuple):
    key_bits: tuple[int, ...] = (2048, 3072, 4096)
    nodes: tuple[int, ...] = (10, 100, 1000, 10_000)
    channels: tuple[int, ...] = (1, 8)
    repeats: int = 3
    sample: int = 100  # nodes that report, where a network is not measured whole
    whole: int = 10_000  # one channel is measured whole up to this size at 2048 bits, and to a tenth of it above
    table_for: int = 100_000  # encryptions


QUICK = Grid((2048,), (10, 1000), (1,), repeats=1, sample=10, whole=10, table_for=100)


class Quality(NamedTuple):
    """Errors are in spreads, over the suite of `cora bench resilience`."""

    error: float | None
    worst_error: float | None
    clean_error: float | None
    detection: float | None
    false_alarms: float | None
    discloses: str
    borrowed_from: str | None = None  # the method whose figures these are, if they were not measured for this one


class Tradeoff(NamedTuple):
    machine: dict[str, Any]
    log: str
    quality: dict[str, Quality]
    costs: list[costs.Cost]
    missing: list[str]


def measure_quality(values: Floats, seed: int, pool: Executor, quick: bool) -> dict[str, Quality]:
    values = values[:MOST_ROUNDS, :MOST_SENSORS]
    cases = list(resilience.scenarios(values, seed, extras=False))[:: 13 if quick else 1]
    summary = resilience.summarise(list(resilience.measure(values, cases, resilience.PROTOCOLS, seed, pool)))

    def figures(method: str) -> list[Any]:
        rows = summary[method][["average", "worst", resilience.CLEAN, "detection", "false alarms"]]
        return [float(each) if each == each else None for each in rows]

    quality = {
        name: Quality._make([*figures(name), protocols.find(name).discloses, None]) for name in resilience.PROTOCOLS
    }
    return quality | {
        "fusion": Quality(None, None, None, None, None, fusion.DISCLOSES),
        costs.UNENCRYPTED: Quality._make([*figures("plaintext mean"), "every reading", None]),
        costs.MEDIAN: Quality._make([*figures("plaintext median"), "every reading", None]),
        **dict.fromkeys((costs.PHE, costs.BFV), quality["cora"]._replace(borrowed_from="cora")),
    }


def measure(log: str, quality: dict[str, Quality], grid: Grid, say: Callable[[str], None]) -> Tradeoff:
    """On one core, so call it while nothing else computes."""
    rows = []
    for bits in grid.key_bits:
        say(f"Timing {bits} bits ...")
        public, key = generate_keypair(bits)
        public.noise.expect(grid.table_for)
        for protocol, channels, nodes in itertools.product(PROTOCOLS, grid.channels, grid.nodes):
            if protocol == "fusion" and channels > 1:
                continue
            whole = channels == 1 and protocol != "fusion" and nodes <= grid.whole // (1 if bits == 2048 else 10)
            sample = nodes if whole else min(nodes, grid.sample)
            rows.append(costs.of_protocol(protocol, key, nodes, channels, sample, grid.repeats))
    say("Timing the alternatives ...")
    schemes = costs.schemes(grid.key_bits)
    for scheme, channels in itertools.product(schemes, grid.channels):
        rows += costs.of_scheme(scheme, grid.nodes, channels, grid.repeats)
    missing = [] if any(scheme.name == costs.BFV for scheme in schemes) else ["tenseal"]
    return Tradeoff(
        machine(), log, {name: quality[name] for name in dict.fromkeys(r.method for r in rows)}, rows, missing
    )
