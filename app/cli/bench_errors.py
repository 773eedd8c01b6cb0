"""The commands of `cora bench` that measure errors under attack."""

import math
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from cora.cli import options, reading
from cora.cli.terminal import progress, say, show_table
from cora.common.units import duration, size
from cora.protocols import HELP, RESILIENT
from cora.replay.options import ATTACKS, Options
lazy from cora.benchmarks import resilience as suite
lazy from cora.benchmarks import tradeoff as benchmark
lazy from cora.benchmarks.papers import reproduce
lazy from cora.benchmarks.peers import open_peers
lazy from cora.benchmarks.timing import to_json
lazy from cora.benchmarks.tradeoff import page
lazy from cora.common.floats import Floats
lazy from cora.output.tables import write_table
lazy from cora.replay.workers import open_pool

_TERMS = ("strict", "grain", "range")
_PICTURES = (".png", ".svg", ".pdf")
_FOLDER = click.Path(file_okay=False, path_type=Path)

with_peers = click.option(
    "--peers", "with_peers", is_flag=True, help="Also time the libraries that need Python 3.11, which uv fetches."
)
_attacked = options.together(
    click.option("--protocol", "protocols", multiple=True, default=list(RESILIENT), metavar="NAME", help=HELP),
    click.option(
        "--attack",
        "attacks",
        multiple=True,
        metavar="NAME",
        help=f"In place of the suite: {', '.join(ATTACKS.built_in)}, an installed one, or MODULE:OBJECT.",
    ),
    click.option("--seed", type=int, default=0, help="Draws the attacked sensors, the signs and the splits."),
    options.pool,
)


@click.command()
@click.option("--output", type=_FOLDER, default="cora-papers", help="A folder.")
@options.quick
@options.pool
def papers(output: Path, quick: bool, workers: int | None, scheduler: str | None) -> None:
    """Reproduce every figure and table of both papers."""
    say("Computing; this takes a few minutes ...")
    with open_pool(workers, scheduler) as pool:
        tables = reproduce(output, pool.executor, 0.02 if quick else 1.0)
    for table in tables:
        show_table(table.title, table.header, table.cells())
    say(f"The figures and tables are in {output}.")


@click.command()
@click.argument("logs", nargs=-1, type=click.Path(exists=True, path_type=Path))
@_attacked
@click.option("--repeats", type=options.POSITIVE, default=1, help="Run this many seeds, for 95% confidence intervals.")
@options.of(Options, *_TERMS)
@click.option("--cohorts/--no-cohorts", default=True, help="Count whole cohorts only, as a live task does.")
@click.option(
    "--output", type=options.OutputFile(), help="Write every figure and its interval here, such as to a .csv."
)
@click.option("--figure", type=options.OutputFile(), help=f"Draw the errors here: {', '.join(_PICTURES)}.")
@options.json_output
@reading.options
def resilience(
    logs: tuple[Path, ...],
    protocols: tuple[str, ...],
    attacks: tuple[str, ...],
    seed: int,
    repeats: int,
    output: Path | None,
    figure: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Score the protocols under a suite of attacks and a live task's terms, on LOGS or on simulated fields."""
    options.check_outputs([output, figure], logs)
    if figure and figure.suffix.lower() not in _PICTURES:
        raise click.UsageError(f"--figure takes a name that ends in {' or '.join(_PICTURES)}")
    terms, tables = Options(**{name: given.pop(name) for name in (*_TERMS, "cohorts")}), {}
    with open_pool(given["workers"], given["scheduler"]) as pool:
        for name, values in (_channels(logs, given) or suite.simulated_logs(seed)).items():
            summaries = []
            for own_seed in range(seed, seed + repeats):
                cases, scores = list(suite.scenarios(values, own_seed, attacks=attacks)), []
                with progress(f"{name}, seed {own_seed}", len(cases)) as advance:
                    for rows in suite.measure(values, cases, protocols, own_seed, pool.executor, terms):
                        scores.append(rows)
                        advance()
                summaries.append(suite.summarise(scores))
            tables[name] = suite.pool_repeats(name, summaries)
            if not as_json:
                _show(name, tables[name])
    if as_json:
        click.echo(to_json({name: _means(table) for name, table in tables.items()}))
    if output:
        write_table(pd.concat(tables.values()), output)
    if figure:
        suite.draw(pd.concat(tables.values()), figure)


def _means(table: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {str(method): dict(rows[["figure", "mean"]].values) for method, rows in table.groupby("method", sort=False)}


def _show(name: str, table: pd.DataFrame) -> None:
    def cell(mean: float, high: float) -> str:
        if math.isnan(mean):
            return ""
        return f"{mean:.3f}" if math.isnan(high) else f"{mean:.3f} ± {high - mean:.3f}"

    rows = [
        [label, *map(cell, own["mean"], own["high"], strict=True)] for label, own in table.groupby("figure", sort=False)
    ]
    show_table(f"{name}: error in spreads, and alarm rates", ["", *table["method"].unique()], rows)


def _channels(logs: tuple[Path, ...], given: dict[str, Any]) -> dict[str, Floats]:
    """Rounds by sensors, for each channel of each log."""
    found = {}
    for path in logs:
        log = reading.take_log([path], dict(given))
        for index, channel in enumerate(log.channels):
            found[str(path) if len(log.channels) == 1 else f"{path} {channel}"] = log.values[:, :, index]
    return found


@click.command()
@click.argument("log", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--output", type=_FOLDER, default="cora-tradeoff", help="A folder.")
@_attacked
@click.option("--whole", is_flag=True, help="Measure every size of Cora's protocols whole; takes far longer.")
@with_peers
@options.quick
@reading.options
def tradeoff(
    log: Path | None,
    output: Path,
    protocols: tuple[str, ...],
    attacks: tuple[str, ...],
    seed: int,
    whole: bool,
    with_peers: bool,
    quick: bool,
    **given: Any,
) -> None:
    """Set each protocol's cost against its error under attack, on LOG or a simulated field."""
    if log:
        read = reading.take_log([log], given)
        name = f"{log.name} ({read.channels[0]})" if len(read.channels) > 1 else log.name
        values = read.values[:, :, 0]
    else:
        name, values = "a simulated field", next(iter(suite.simulated_logs(seed).values()))
    output.mkdir(parents=True, exist_ok=True)
    grid = benchmark.QUICK if quick else benchmark.Grid()
    if whole:
        grid = grid._replace(most_measured=max(grid.nodes))
    with open_peers(with_peers) as peers:
        say(f"Attacking at most {benchmark.MOST_ROUNDS:,} rounds and {benchmark.MOST_SENSORS} sensors of {name} ...")
        with open_pool(given["workers"], given["scheduler"]) as pool:
            quality = benchmark.measure_quality(values, protocols, attacks, seed, pool.executor, quick)
        found = benchmark.measure(name, protocols, quality, grid, peers, say)
    page.write(found, output)
    _show_tradeoff(found)
    if found.missing:
        say(f"Missing: {', '.join(found.missing)}. --peers adds it.")
    say(f"All figures are in {output / 'tradeoff.html'} and tradeoff.json.")


def _show_tradeoff(found: benchmark.Tradeoff) -> None:
    rows = []
    for cost in found.shown():
        quality = found.quality[cost.setup.method]
        borrowed = " *" if quality.borrowed_from else ""
        errors = [page.error_text(error) + borrowed for error in quality.errors.values()]
        latency = duration(cost.latency.median) + (" *" if cost.projected else "")
        method = cost.setup.method + (", with proofs" if cost.setup.proofs else "")
        bits = cost.setup.key_bits or ""
        rows.append([method, bits, duration(cost.node.median), latency, size(cost.report_bytes), *errors])
    titles = [page.attack_title(each).lower() for each in found.attacks]
    header = ["method", "key bits", "node", "latency", "report", *titles]
    show_table(f"{benchmark.SHOWN_NODES:,} nodes, one channel; errors in spreads (* is projected)", header, rows)
