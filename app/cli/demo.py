"""`cora demo`."""

import secrets
from pathlib import Path

import click

from cora.cli import options


@click.command()
@click.option("--live", is_flag=True, help="Run every party as a process, over a private Mosquitto.")
@options.seed
@options.report
def demo(live: bool, seed: int | None, report: Path | None) -> None:
    """Watch tampered sensors, a forged report and a cheating aggregator fail, under real encryption."""
    seed = secrets.randbits(32) if seed is None else seed
    if live:
        from cora.cli.live_demo import live_demo

        live_demo(seed, report)
    else:
        from cora.cli.replayed_demo import replayed_demo

        replayed_demo(seed, report)
