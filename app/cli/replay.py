"""`cora run`, `simulate` and `analyze`."""

import json
import math
import time
from pathlib import Path
from typing import Any

import click

from cora import protocols
from cora.aggregation.settings import Judging
from cora.cli import options, reading
from cora.cli.terminal import progress, say, summarise
from cora.output.periods import Calendar
from cora.replay.options import AttackOptions, Options
lazy from cora.api import Pipeline
lazy from cora.basestation.analysis import Analysis
lazy from cora.fusion import fusion_protocol, gaussian_model, model_source
lazy from cora.nodes.fields import Field
lazy from cora.nodes.seeds import seed_or_random
lazy from cora.output.tables import write_table
lazy from cora.replay.run import replay_clusters
lazy from cora.sources import Source


def _execute(pipeline: Pipeline, title: str, output: Path | None, report: Path | None) -> None:
    started = time.perf_counter()
    with progress("rounds", len(pipeline.source.times)) as advance:
        done = pipeline.run(advance)
    write_table(pipeline.table(done), output)
    if report:
        pipeline.report(done, title, report)
    summarise(done, time.perf_counter() - started)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@options.output
@reading.options
@click.option("--counter", is_flag=True, help="The readings are meters' running counts; use each round's increase.")
@options.of(Calendar)
@options.of(AttackOptions)
@options.of(Options)
def run(logs: tuple[Path, ...], counter: bool, **given: Any) -> None:
    """Replay sensor logs through the encrypted pipeline.

    LOGS are files or folders, or - for standard input: delimited text, gzip, xlsx or Parquet, wide or long.
    """
    options.check_outputs([given["output"], given["report"]], logs)
    pipeline = Pipeline(logs, given, counter=counter)
    say("\n".join(pipeline.summary))
    others = " and others" if len(logs) > 1 else ""
    _execute(pipeline, f"Cora: {logs[0].resolve().name}{others}", **given)


@click.command()
@click.option("--nodes", type=options.POSITIVE, default=50)
@click.option("--rounds", type=options.POSITIVE, default=200)
@click.option("--channels", type=options.POSITIVE, default=1, help="Quantities per node.")
@options.field
@click.option("--mean", type=float, default=0.0, help="Of a reading.")
@click.option("--cycle", type=float, default=0.0, help="Amplitude of the daily cycle.")
@click.option("--period", type=float, default=144.0, help="Rounds per day.")
@click.option("--bias", type=float, default=0.0, help="Standard deviation of each node's fixed offset.")
@click.option("--measurements", type=options.POSITIVE, default=5, help="fusion: per node and round.")
@click.option("--anomaly", type=float, default=0.2, help="fusion: probability that a node is anomalous.")
@click.option("--variances", type=float, nargs=2, default=(0.75, 2.0), help="fusion: normal and anomalous noise.")
@click.option("--prior", type=float, nargs=2, default=(0.0, 4.0), help="fusion: the parameter's range.")
@click.option("--drift", type=float, help="fusion: the parameter's step per round.  [default: drawn afresh]")
@click.option("--cluster-heads", type=options.POSITIVE, help="Let this many heads decrypt: a comparison, not private.")
@options.of(AttackOptions)
@options.of(Options)
@options.output
def simulate(nodes: int, rounds: int, channels: int, cluster_heads: int | None, **given: Any) -> None:
    """Run a simulated field through the encrypted pipeline. It also takes --protocol fusion."""
    options.check_outputs([given["output"], given["report"]])
    if cluster_heads and given["report"]:
        raise click.UsageError("--cluster-heads writes no --report")
    given["seed"] = seed = seed_or_random(given["seed"])
    correlation = options.take_correlation(given)
    shape = {name: given.pop(name) for name in ("mean", "sigma", "cycle", "period", "bias")}
    if protocols.needs_model(given["protocol"]):
        if channels > 1 or cluster_heads:
            raise click.UsageError(f"protocol {given['protocol']} takes neither --channels nor --cluster-heads")
        variance, anomalous_variance = given["variances"]
        model = gaussian_model(nodes, given["measurements"], variance, anomalous_variance, given["prior"])
        source = model_source(model, given["anomaly"], rounds, seed, given["drift"])
        given["protocol"] = fusion_protocol(model, given["anomaly"])
    else:
        source = Source.of_field(Field(nodes, correlation, seed=seed, **shape), rounds, channels, given["length"])
    pipeline = Pipeline(source, given, simulated=True)
    for note in pipeline.summary:
        say(note)
    pipeline.summary.insert(0, f"Seed {seed}.")
    if cluster_heads:
        table = replay_clusters(pipeline.source, pipeline.options, pipeline.attacks, cluster_heads)
        write_table(table, given["output"])
    else:
        _execute(pipeline, f"Cora: {nodes:,} simulated sensors", given["output"], given["report"])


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
