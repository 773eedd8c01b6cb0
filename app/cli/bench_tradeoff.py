"""`cora bench tradeoff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import options, reading
from cora.protocols import HELP, RESILIENT

if TYPE_CHECKING:
    from cora.benchmarks.tradeoff import Tradeoff


@click.command()
@click.argument("log", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="cora-tradeoff", help="A folder.")
@click.option("--protocol", "chosen", multiple=True, default=list(RESILIENT), metavar="NAME", help=HELP)
@click.option(
    "--attack",
    "attacks",
    multiple=True,
    metavar="NAME|MODULE:OBJECT",
    help="May be repeated.  [default: the suite of tampered sensors, and lying nodes]",
)
@click.option("--seed", type=int, default=0, help="Draws the attacked sensors, the signs and the splits.")
@click.option("--whole", is_flag=True, help="Measure every size of Cora's protocols whole; takes far longer.")
@options.quick
@options.pool
@reading.options
def tradeoff(
    log: Path | None,
    output: Path,
    chosen: tuple[str, ...],
    attacks: tuple[str, ...],
    seed: int,
    whole: bool,
    quick: bool,
    **given: Any,
) -> None:
    """Set each protocol's cost against its error under attack, on LOG or a simulated field."""
    from cora.benchmarks import tradeoff as benchmark
    from cora.benchmarks.resilience import simulated_logs
    from cora.benchmarks.tradeoff import page
    from cora.cli.terminal import say
    from cora.replay.workers import open_pool

    if log:
        read = reading.take_log([log], given)
        name, values = log.name + f" ({read.channels[0]})" * (len(read.channels) > 1), read.values[:, :, 0]
    else:
        name, values = "a simulated field", next(iter(simulated_logs(seed).values()))
    output.mkdir(parents=True, exist_ok=True)
    say(f"Attacking at most {benchmark.MOST_ROUNDS:,} rounds and {benchmark.MOST_SENSORS} sensors of {name} ...")
    with open_pool(given["workers"], given["scheduler"]) as pool:
        quality = benchmark.measure_quality(values, chosen, attacks, seed, pool.executor, quick)
    grid = benchmark.QUICK if quick else benchmark.Grid()
    if whole:
        grid = grid._replace(most_measured=max(grid.nodes))
    found = benchmark.measure(name, chosen, quality, grid, say)
    page.write(found, output)
    _show(found)
    say(f"{'Missing: tenseal. ' * bool(found.missing)}All figures are in {output / 'tradeoff.html'} and tradeoff.json.")


def _show(found: Tradeoff) -> None:
    from cora.benchmarks.tradeoff import SHOWN_NODES
    from cora.benchmarks.tradeoff.picture import attack_title, error_text
    from cora.cli.terminal import show_table
    from cora.output.units import duration, size

    rows = []
    for cost in found.shown():
        quality = found.quality[cost.setup.method]
        borrowed = " *" if quality.borrowed_from else ""
        errors = [error_text(error) + borrowed for error in quality.errors.values()]
        latency = duration(cost.latency.median) + (" *" if cost.projected else "")
        method = cost.setup.method + (", with proofs" if cost.setup.proofs else "")
        bits = cost.setup.key_bits or ""
        rows.append([method, bits, duration(cost.node.median), latency, size(cost.report_bytes), *errors])
    header = [
        "method",
        "key bits",
        "node",
        "latency",
        "report",
        *(attack_title(each).lower() for each in found.attacks),
    ]
    show_table(f"{SHOWN_NODES:,} nodes, one channel; errors in spreads (* is projected)", header, rows)
