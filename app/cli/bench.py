"""`cora bench`."""

from pathlib import Path

import click

from cora.cli import bench_crypto, bench_resilience, bench_scale, bench_tradeoff, options


@click.group()
def bench() -> None:
    """Measure speed and resilience."""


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
bench.add_command(bench_resilience.resilience)
bench.add_command(bench_scale.scale)
bench.add_command(bench_tradeoff.tradeoff)
