"""`cora bench tradeoff`: what privacy and resilience cost, in one picture."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

from cora import protocols
from cora.benchmarks import resilience
from cora.benchmarks.peers import Peers
from cora.benchmarks.rounds import PUBLISHED
from cora.benchmarks.timing import machine
from cora.benchmarks.tradeoff import costs
from cora.benchmarks.tradeoff.costs import BFV, MEDIAN, PHE, UNENCRYPTED, Cost, Setup
from cora.common.floats import Floats
from cora.crypto import generate_keypair

MOST_ROUNDS, MOST_SENSORS = 1000, 60  # of a log
SHOWN_NODES = 1000
TAMPERED, LYING = "average", resilience.LYING  # rows of the resilience benchmark's summary
STOPPED_BY_PROOFS = ("forge", "aggregator")  # errors are measured without proofs

_FEW_READINGS = 100
_QUICK_SHARE = 13  # one in so many of the suite's attacks


class Grid(NamedTuple):
    key_bits: tuple[int, ...] = (2048, 3072, 4096)
    proven_key_bits: tuple[int, ...] = (2048, 3072)  # the last is the one in the picture
    nodes: tuple[int, ...] = (10, 100, SHOWN_NODES, 10_000)
    channels: tuple[int, ...] = (1, 8)
    repeats: int = 3
    most_measured: int | None = None  # by default, what keeps the run short
    table_for: int = 100_000  # encryptions

    def measured_up_to(self, setup: Setup) -> int:
        if self.most_measured is not None:
            return self.most_measured
        is_like_those_shown = setup.channels == 1 and setup.key_bits == self.proven_key_bits[-1]
        return SHOWN_NODES if is_like_those_shown else 0

    def repeats_for(self, setup: Setup, nodes: int) -> int:
        """A proven round of many readings is long enough to time once."""
        return 1 if setup.proofs and nodes * setup.channels > _FEW_READINGS else self.repeats


QUICK = Grid((2048,), (2048,), (6, 12, SHOWN_NODES), (1,), repeats=1, most_measured=0, table_for=100)


class Quality(NamedTuple):
    """Errors are in spreads, as in `cora bench resilience`."""

    errors: dict[str, float | None]  # by attack; infinite where nothing limits it
    worst_error: float | None
    clean_error: float | None
    detection: float | None
    false_alarms: float | None
    discloses: str
    borrowed_from: str | None = None  # the method whose figures these are, if they were not measured for this one


class Tradeoff(NamedTuple):
    machine: dict[str, Any]
    log: str
    attacks: list[str]
    quality: dict[str, Quality]
    costs: list[Cost]
    missing: list[str]

    def shown(self) -> list[Cost]:
        """A row for each method: Cora's as a live task runs them, then the alternatives."""
        key_bits = max(row.setup.key_bits or 0 for row in self.costs if row.setup.proofs)
        first: dict[str, Cost] = {}
        for row in self.costs:
            if (row.nodes, row.setup.channels) == (SHOWN_NODES, 1) and row.setup.key_bits in (None, key_bits):
                first.setdefault(row.setup.method, row)
        return list(first.values())


def measure_quality(
    values: Floats, chosen: Sequence[str], attacks: Sequence[str], seed: int, pool: Executor, quick: bool
) -> dict[str, Quality]:
    """Under the named `attacks`, or else under the suite of tampered sensors and under lying nodes."""
    values = values[:MOST_ROUNDS, :MOST_SENSORS]
    cases = list(resilience.scenarios(values, seed, attacks=attacks))
    if not attacks:
        suite = [case for case in cases if case.group == resilience.SUITE]
        others = [case for case in cases if case.group in (resilience.CLEAN, LYING)]
        cases = others + (suite[_QUICK_SHARE - 1 :: _QUICK_SHARE] if quick else suite)
    scored = list(dict.fromkeys([*chosen, PUBLISHED]))
    summary = resilience.summarise(list(resilience.measure(values, cases, scored, seed, pool)))

    def quality(method: str, discloses: str) -> Quality:
        def figure(row: str) -> float | None:
            found = float(summary[method].get(row, math.nan))
            return None if math.isnan(found) else found

        return Quality(
            errors={attack: figure(attack) for attack in attacks or (TAMPERED, LYING)},
            worst_error=figure("worst"),
            clean_error=figure(resilience.CLEAN),
            detection=figure("detection"),
            false_alarms=figure("false alarms"),
            discloses=discloses,
        )

    found = {name: quality(name, protocols.find(name).discloses) for name in scored}
    found[PHE] = found[BFV] = found[PUBLISHED]._replace(borrowed_from=PUBLISHED)  # the same sums
    found |= {name: quality(name, "every reading") for name in (MEDIAN, UNENCRYPTED)}
    unbounded = {attack: math.inf for attack in attacks or [LYING] if attack in (LYING, "lie", *STOPPED_BY_PROOFS)}
    for name in (PHE, BFV, UNENCRYPTED):  # nothing checks what goes into these sums
        found[name] = found[name]._replace(errors=found[name].errors | unbounded)
    return found


def measure(
    log: str, chosen: Sequence[str], quality: dict[str, Quality], grid: Grid, peers: Peers, say: Callable[[str], None]
) -> Tradeoff:
    """On one core, so call it while nothing else computes."""
    rows: list[Cost] = []
    for proofs, key_sizes in (True, grid.proven_key_bits), (False, grid.key_bits):
        for bits in key_sizes:
            say(f"Timing {bits} bits, {'with' if proofs else 'without'} proofs ...")
            public, key = generate_keypair(bits)
            setups = [Setup(name, proofs, bits, channels) for name in chosen for channels in grid.channels]
            if not proofs:
                public.noise.expect(grid.table_for)
            for setup in setups:
                repeats = functools.partial(grid.repeats_for, setup)
                measure_one = functools.partial(costs.of_protocol, setup, key, max(grid.nodes), repeats)
                rows += costs.at_sizes(measure_one, grid.nodes, grid.measured_up_to(setup))
    say("Timing the alternatives ...")
    for alternative, channels in itertools.product(costs.alternatives(grid.key_bits, peers), grid.channels):
        rows += costs.of_alternative(alternative, channels, grid.nodes, grid.repeats)
    measured = {row.setup.method: quality[row.setup.method] for row in rows}
    missing = [] if BFV in measured else ["tenseal"]
    return Tradeoff(machine(peers.versions), log, list(quality[PUBLISHED].errors), measured, rows, missing)
