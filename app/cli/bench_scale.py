"""`cora bench scale`."""

import logging
from typing import Any

import click

from cora import protocols
from cora.cli import options
from cora.replay.options import Options

_PROJECTED_NODES = 100_000_000


@click.command()
@click.option("--nodes", type=click.IntRange(min=6), help="[default: 1,000,000; 10,000 with --live]")
@click.option("--protocol", default=protocols.DEFAULT, metavar="NAME", help=protocols.HELP)
@click.option("--key-bits", type=int, default=2048, help="Without --live.")
@click.option("--live", is_flag=True, help="Measure the MQTT services instead, over a private Mosquitto.")
@click.option("--rounds", type=click.IntRange(min=10), default=600, help="With --live; a third of them see a kill.")
@options.quick
@options.pool
@options.json_output
def scale(
    nodes: int | None, protocol: str, key_bits: int, live: bool, rounds: int, quick: bool, as_json: bool, **pool: Any
) -> None:
    """Time one round of a very large network, or load the live services."""
    from cora.benchmarks.timing import machine, to_json

    if live:
        found = _live(nodes or (200 if quick else 10_000), 15 if quick else rounds, protocol, as_json)
    else:
        found = _simulated(
            nodes or (2000 if quick else 1_000_000), Options(protocol=protocol, key_bits=key_bits), as_json, **pool
        )
    if as_json:
        click.echo(to_json({"machine": machine(), **found}))


def _simulated(nodes: int, terms: Options, quiet: bool, workers: int | None, scheduler: str | None) -> dict[str, Any]:
    from cora.benchmarks.scale import measure, peak_megabytes
    from cora.cli.terminal import say, show_table
    from cora.output.units import duration
    from cora.replay.workers import open_pool

    sizes = [size for size in (nodes // 100, nodes // 10) if size >= 10_000] + [nodes]
    rounds, speedup = [], None

    def timed(size: int, processes: int | None) -> float:
        with open_pool(processes, scheduler) as pool:
            say(f"{size:,} nodes on {pool.workers} worker{'s' * (pool.workers > 1)} ...")
            rounds.append(measure(size, nodes, terms, pool))
        return rounds[-1].per_node

    paces = []
    for size in sizes:
        paces.append(timed(size, workers))
        if size == sizes[max(0, len(sizes) - 2)] and not scheduler:
            speedup = timed(size, 1) / paces[-1]
    peaks = peak_megabytes()
    found = {
        "rounds": rounds,
        "departure_from_linear": max(paces) / min(paces) - 1,
        "speedup": speedup,
        "peak_megabytes": peaks,
    }
    found["projected_core_seconds"] = {_PROJECTED_NODES: (cost := _PROJECTED_NODES * paces[-1] * rounds[0].workers)}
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
        click.echo(f"Time per node differs by {max(paces) / min(paces) - 1:.0%} between the sizes.")
        if speedup:
            click.echo(f"{rounds[0].workers} workers are {speedup:.2f}x as fast as one.")
            click.echo(f"Peak memory: {peaks['station']:.0f} MB here, and {peaks['worker']:.0f} MB in a worker.")
        click.echo(f"Projected, not measured: {_PROJECTED_NODES:,} nodes take {cost / 3600:.1f} core-hours a round.")
    return found


def _live(nodes: int, rounds: int, protocol: str, quiet: bool) -> dict[str, Any]:
    from cora.benchmarks import live
    from cora.cli.terminal import progress, say, show_table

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
