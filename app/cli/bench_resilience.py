"""`cora bench resilience`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import options, reading
from cora.protocols import HELP, RESILIENT
from cora.replay.options import ATTACKS, Options

if TYPE_CHECKING:
    import pandas as pd

    from cora.common.floats import Floats

_TERMS = ("strict", "grain", "range")
_PICTURES = (".png", ".svg", ".pdf")


@click.command()
@click.argument("logs", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--protocol", "protocols", multiple=True, default=list(RESILIENT), metavar="NAME", help=HELP)
@click.option(
    "--attack",
    "attacks",
    multiple=True,
    metavar="NAME",
    help=f"In place of the suite: {', '.join(ATTACKS.built_in)}, an installed one, or MODULE:OBJECT.",
)
@click.option("--seed", type=int, default=0, help="Draws the attacked sensors, the signs and the splits.")
@click.option("--repeats", type=options.POSITIVE, default=1, help="Run this many seeds, for 95% confidence intervals.")
@options.of(Options, *_TERMS)
@click.option(
    "--output", type=options.OutputFile(), help="Write every figure and its interval here, such as to a .csv."
)
@click.option("--figure", type=options.OutputFile(), help=f"Draw the errors here: {', '.join(_PICTURES)}.")
@options.pool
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
    """Score the protocols under a suite of attacks, on LOGS or on simulated fields."""
    import pandas as pd

    from cora.benchmarks import resilience as suite
    from cora.benchmarks.timing import to_json
    from cora.cli.terminal import progress
    from cora.output.tables import write_table
    from cora.replay.workers import open_pool

    options.check_outputs([output, figure], logs)
    if figure and figure.suffix.lower() not in _PICTURES:
        raise click.UsageError(f"--figure takes a name that ends in {' or '.join(_PICTURES)}")
    terms, tables = Options(**{name: given.pop(name) for name in _TERMS}), {}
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
    from cora.cli.terminal import show_table

    def cell(mean: float, high: float) -> str:
        return "" if math.isnan(mean) else f"{mean:.3f}" if math.isnan(high) else f"{mean:.3f} ± {high - mean:.3f}"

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
