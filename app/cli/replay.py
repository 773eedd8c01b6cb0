"""`cora run` and `cora simulate`."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import options

if TYPE_CHECKING:
    from cora.nodes.attacks import Attack
    from cora.sources import Source


def _execute(source: "Source", attacks: Sequence["Attack | None"], output: Path | None, **settings: Any) -> None:
    from cora.cli.terminal import progress, summarise
    from cora.pipeline import Options, replay
    from cora.results import write_table

    started = time.perf_counter()
    with progress("rounds", len(source.times)) as advance:
        done = replay(source, Options(**settings), attacks, advance)
    write_table(done.table, output)
    summarise(done, time.perf_counter() - started)


@click.command()
@click.argument("log", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--protocol", type=click.Choice(options.PROTOCOLS), default="guarded")
@options.pipeline
@options.output
def run(log: Path, **settings: Any) -> None:
    """Replay a sensor log through the encrypted pipeline."""
    from cora.logs import read_log

    _execute(read_log(log), [], **settings)


@click.command()
@click.option("--nodes", type=options.POSITIVE, default=50)
@click.option("--rounds", type=options.POSITIVE, default=200)
@click.option("--protocol", type=click.Choice(options.PROTOCOLS), default="guarded")
@click.option("--field", type=click.Choice(["constant", "power-exponential"]), default="constant")
@click.option("--correlation", type=float, default=0.95, help="Between any two nodes of a constant field.")
@click.option("--mean", type=float, default=0.0)
@click.option("--sigma", type=float, default=1.0, help="Standard deviation of a reading.")
@click.option("--cycle", type=float, default=0.0, help="Amplitude of the daily cycle.")
@click.option("--period", type=float, default=144.0, help="Rounds per day.")
@click.option("--attacked", type=int, default=0, help="Sensors that are tampered with.")
@click.option("--offset", type=float, default=10.0)
@click.option("--offset-sd", type=float, default=0.0)
@click.option("--attack-from", type=int, help="First attacked round.  [default: half way]")
@options.pipeline
@options.output
def simulate(
    nodes: int,
    rounds: int,
    field: str,
    correlation: float,
    mean: float,
    sigma: float,
    cycle: float,
    period: float,
    attacked: int,
    offset: float,
    offset_sd: float,
    attack_from: int | None,
    **settings: Any,
) -> None:
    """Run a simulated field through the encrypted pipeline."""
    from cora.nodes.attacks import Offset
    from cora.nodes.correlation import PowerExponential
    from cora.nodes.fields import Field
    from cora.sources import Source

    seed = secrets.randbits(63) if settings["seed"] is None else settings["seed"]
    model = Field(
        nodes, correlation if field == "constant" else PowerExponential(), mean, sigma, cycle, period, 0, seed
    )
    start = rounds // 2 if attack_from is None else attack_from
    attack = Offset(victims=attacked, start=start, offset=offset, offset_sd=offset_sd, seed=seed)
    _execute(Source.of_field(model, rounds), [attack], **settings)
