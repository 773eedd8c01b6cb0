"""`cora bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import bench_crypto, bench_scale, options, reading
from cora.protocols import HELP, RESILIENT

if TYPE_CHECKING:
    from cora.common.floats import Floats


@click.group()
def bench() -> None:
    """Measure speed and resilience."""


@bench.command()
@click.argument("logs", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--protocol", "protocols", multiple=True, default=list(RESILIENT), help=HELP)
@click.option("--seed", type=int, default=0, help="Draws the attacked sensors, the signs and the splits.")
@options.pool
@options.json_output
@reading.options
def resilience(logs: tuple[Path, ...], protocols: tuple[str, ...], seed: int, as_json: bool, **given: Any) -> None:
    """Score the protocols under a suite of attacks, on LOGS or on simulated fields."""
    from cora.benchmarks import resilience as suite
    from cora.benchmarks.timing import to_json
    from cora.cli.terminal import progress, show_table
    from cora.replay.workers import open_pool

    summaries = {}
    with open_pool(given["workers"], given["scheduler"]) as pool:
        for name, values in (_channels(logs, given) or suite.simulated_logs(seed)).items():
            cases, scores = list(suite.scenarios(values, seed)), []
            with progress(name, len(cases)) as advance:
                for rows in suite.measure(values, cases, protocols, seed, pool.executor):
                    scores.append(rows)
                    advance()
            summaries[name] = summary = suite.summarise(scores)
            if not as_json:
                cells = [[label, *("" if x != x else f"{x:.3f}" for x in row)] for label, row in summary.iterrows()]
                show_table(f"{name}: error in spreads, and alarm rates", ["", *summary.columns], cells)
    if as_json:
        click.echo(to_json({name: summary.to_dict() for name, summary in summaries.items()}))


def _channels(logs: tuple[Path, ...], given: dict[str, Any]) -> dict[str, "Floats"]:
    """Rounds by sensors, for each channel of each log."""
    found = {}
    for path in logs:
        log = reading.take_log([path], dict(given))
        for index, channel in enumerate(log.channels):
            found[str(path) if len(log.channels) == 1 else f"{path} {channel}"] = log.values[:, :, index]
    return found


@bench.command()
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="cora-papers", help="A folder.")
@options.quick
@options.pool
def papers(output: Path, quick: bool, workers: int | None, scheduler: str | None) -> None:
    """Reproduce every figure and table of both papers."""
    from cora.benchmarks.papers import reproduce
    from cora.cli.terminal import say, show_table
    from cora.replay.workers import open_pool

    say("Computing; this takes a few minutes ...")
    with open_pool(workers, scheduler) as pool:
        tables = reproduce(output, pool.executor, 0.02 if quick else 1.0)
    for table in tables:
        show_table(table.title, table.header, table.cells())
    say(f"The figures and tables are in {output}.")


bench.add_command(bench_crypto.crypto)
bench.add_command(bench_scale.scale)
bench.add_command(bench_scale.tradeoff)
