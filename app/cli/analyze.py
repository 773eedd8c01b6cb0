"""`cora analyze`."""

import json
import math
from typing import Any

import click

from cora.aggregation.settings import Judging
from cora.cli import options
lazy from cora.basestation.analysis import Analysis


@click.command()
@click.option("--nodes", type=int, required=True)
@click.option("--attacked", type=int, required=True, help="Sensors that are tampered with.")
@click.option("--offset", type=float, required=True, help="Mean of the added offsets.")
@click.option("--offset-sd", type=float, default=1.0, help="Their standard deviation.")
@options.field
@options.of(Judging, "alpha")
@click.option("--imprecision", type=float, default=0.0, help="L1 error of the density that Det has learned.")
@options.json_output
def analyze(offset: float, as_json: bool, **network: Any) -> None:
    """Work out what an offset attack does to protocol cora."""
    analysis = Analysis(correlation=options.take_correlation(network), **network)
    worst_offset, worst = analysis.most_harmful()
    answers = {
        "miss_probability": ("probability that Det misses the attack", analysis.miss_probability(offset)),
        "distortion": ("distortion (mean squared error)", analysis.distortion(offset)),
        "distortion_published": ("distortion by the published formula", analysis.distortion_published(offset)),
        "distortion_unprotected": ("distortion of the plain mean", analysis.distortion_unprotected(offset)),
        "smallest_caught_offset": ("smallest offset caught 95% of the time", analysis.smallest_caught()),
        "most_harmful_offset": ("offset that does most harm", worst_offset),
        "most_harmful_distortion": ("distortion at that offset", worst),
    }
    if as_json:
        plain = {key: None if value in (None, math.inf) else float(value) for key, (_, value) in answers.items()}
        click.echo(json.dumps(plain, indent=2))
        return
    for label, value in answers.values():
        click.echo(f"{label:<42}{_spelt(value)}")


def _spelt(value: float | None) -> str:
    if value is None:
        return "none"
    return "unbounded" if value == math.inf else f"{value:.6g}"
