"""`cora bench`, and its commands that measure speed."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import click

from cora import protocols
from cora.cli import bench_errors, options
from cora.cli.terminal import progress, say, show_table
from cora.common.units import duration, size
from cora.replay.options import Options
lazy from cora.benchmarks import live, speed
lazy from cora.benchmarks.peers import open_peers
lazy from cora.benchmarks.scale import measure, peak_megabytes
lazy from cora.benchmarks.speed.prio3 import numbers, vectors
lazy from cora.benchmarks.timing import QUICK, Effort, Race, machine, to_json
lazy from cora.replay.workers import open_pool

_FEW_BYTES = 10_000  # fewer are shown exactly
_SHORT_ROUNDS = 8  # of single numbers, for each one of vectors

_protocol = click.option("--protocol", default=protocols.DEFAULT, metavar="NAME", help=protocols.HELP)


@click.group(commands=[bench_errors.papers, bench_errors.resilience, bench_errors.tradeoff])
def bench() -> None:
    """Measure speed and resilience."""


@bench.command()
@click.option("--key-bits", type=int, multiple=True, default=(2048, 3072), help="May be repeated.")
@_protocol
@bench_errors.with_peers
@options.quick
@options.json_output
def crypto(key_bits: tuple[int, ...], protocol: str, with_peers: bool, quick: bool, as_json: bool) -> None:
    """Time encryption, proofs and arrays on one core, beside phe and, with --peers, sf-heu, pypaillier and TenSEAL."""
    protocols.find(protocol)  # a wrong name is refused before the slow part
    effort, measured = dataclasses.replace(QUICK if quick else Effort(), protocol=protocol), {}
    with open_peers(with_peers) as peers:
        if peers.missing:
            say(f"Missing: {', '.join(peers.missing)}. --peers adds them, on Linux.")
        for bits in key_bits:
            say(f"Measuring {bits} bits ...")
            measured[bits] = rows = list(speed.measure(bits, effort, peers))
            if not as_json:
                _show(rows, bits)
    if as_json:
        click.echo(to_json({"machine": machine(peers.versions), "missing": peers.missing, "key_bits": measured}))


@bench.command()
@click.option("--program", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="It times Prio3.")
@click.option("--entries", type=options.POSITIVE, default=100_000, help="Of 16 bits each.")
@click.option("--key-bits", type=int, default=2048, help="Of the Paillier key.")
@click.option("--repeats", type=options.POSITIVE, default=5, help="Rounds of vectors, after the first.")
@options.json_output
def prio3(program: Path | None, entries: int, key_bits: int, repeats: int, as_json: bool) -> None:
    """Time each party for single numbers and for a vector, beside Prio3 if --program is given."""
    rows = numbers(key_bits, _SHORT_ROUNDS * repeats, program) + vectors(entries, key_bits, repeats, program)
    if as_json:
        click.echo(to_json({"machine": machine(), "rows": rows}))
    else:
        _show(rows, key_bits)


def _show(rows: list[Race], key_bits: int) -> None:
    present = dict.fromkeys(["cora", "phe", *(name for row in rows for name in row.seconds)])
    cells = [[row.work, *(_cell(row, name) for name in present), row.note] for row in rows]
    show_table(
        f"{key_bits} bits: median CPU time, and how many times as fast Cora is", ["work", *present, "note"], cells
    )


def _cell(row: Race, library: str) -> str:
    if library not in row.seconds:
        return ""
    text = duration(row.seconds[library].median)
    if library in row.speedups:
        speedup = row.speedups[library]
        text += f" ({speedup:,.2f}x)" if speedup >= 1 else f" ({speedup:.2g}x)"
    if count := row.bytes.get(library):
        text += f", {count:,.4g} bytes" if count < _FEW_BYTES else f", {size(count)}"
    return text


@bench.command()
@click.option("--nodes", type=click.IntRange(min=6), help="[default: 1,000,000; 10,000 with --live]")
@_protocol
@click.option("--key-bits", type=int, default=2048, help="Without --live.")
@click.option("--live", "is_live", is_flag=True, help="Measure the MQTT services instead, over a private Mosquitto.")
@click.option("--rounds", type=click.IntRange(min=10), default=600, help="With --live; a third of them see a kill.")
@options.quick
@options.pool
@options.json_output
def scale(
    nodes: int | None, protocol: str, key_bits: int, is_live: bool, rounds: int, quick: bool, as_json: bool, **pool: Any
) -> None:
    """Time one round of a very large network, or load the live services."""
    if is_live:
        found = _live(nodes or (200 if quick else 10_000), 15 if quick else rounds, protocol, as_json)
    else:
        terms = Options(protocol=protocol, key_bits=key_bits)
        found = _simulated(nodes or (2000 if quick else 1_000_000), terms, as_json, **pool)
    if as_json:
        click.echo(to_json({"machine": machine(), **found}))


def _simulated(nodes: int, terms: Options, quiet: bool, workers: int | None, scheduler: str | None) -> dict[str, Any]:
    sizes = [count for count in (nodes // 100, nodes // 10) if count >= 10_000] + [nodes]
    rounds, speedup = [], None

    def timed(count: int, processes: int | None) -> float:
        with open_pool(processes, scheduler) as pool:
            say(f"{count:,} nodes; workers: {pool.workers} ...")
            rounds.append(measure(count, nodes, terms, pool))
        return rounds[-1].per_node

    compared = sizes[-2] if len(sizes) > 1 else nodes  # one worker is timed at this size too
    for count in sizes:
        pace = timed(count, workers)
        if count == compared and not scheduler:
            speedup = timed(count, 1) / pace
    peaks = peak_megabytes()
    if not quiet:
        cells = [
            [f"{each.nodes:,}", each.workers, *map(duration, (each.setup_seconds, each.seconds.median, each.per_node))]
            for each in rounds
        ]
        show_table(
            f"One round of {terms.protocol} at {terms.key_bits} bits, wall time",
            ["nodes", "workers", "set-up", "round", "per node"],
            cells,
        )
        if speedup:
            click.echo(f"{rounds[0].workers} workers are {speedup:.2f}x as fast as one.")
            click.echo(f"Peak memory: {peaks['station']:.0f} MB here, and {peaks['worker']:.0f} MB in a worker.")
    return {"rounds": rounds, "speedup": speedup, "peak_megabytes": peaks}


def _live(nodes: int, rounds: int, protocol: str, quiet: bool) -> dict[str, Any]:
    logging.getLogger("cora").setLevel(logging.ERROR)  # losing the broker is the point here
    say(f"One aggregator and {nodes:,} proven reports ...")
    intake, kills = live.intake(nodes, protocol=protocol), rounds // 3
    say(f"{rounds:,} rounds with {kills} kills ...")
    with progress("rounds", rounds) as advance:
        soak = live.soak(rounds, kills, on_round=advance)
    if not quiet:
        rows: list[tuple[str, object]] = []
        for each in (intake.honest, intake.with_forgers):
            rows += [
                (f"{nodes:,} nodes, of which {each.forgers} forge", f"{each.seconds:.1f} s of {live.ROUND_SECONDS}"),
                ("  honest reports lost; forgers named", f"{each.lost}; {each.named}"),
                ("  the sum", {True: "right", False: "wrong", None: "not checked"}[each.sum_is_right]),
            ]
        memory = max(intake.node_megabytes or 0, soak.node_megabytes or 0)
        rows += [
            ("a node's peak memory", f"{memory:.0f} MB" if memory else "unknown"),
            ("kills", ", ".join(f"{count} {role}" for role, count in soak.kills.items())),
            ("  intervals; released", f"{soak.rounds:,}; {soak.released:,}"),
            ("  of those rounds' readings, summed", f"{soak.share_summed:.1%}"),
            ("  wrong sums; failed audits", f"{soak.wrong_sums}; {soak.failed_audits}"),
            ("  intervals without their rows; second answers", f"{soak.missing_rounds}; {soak.second_answers}"),
        ]
        show_table("The live services", ["", ""], rows, left=2)
    return {"intake": intake, "soak": soak}
