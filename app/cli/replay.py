"""`cora run` and `cora simulate`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import options, reading
from cora.common.options import take
from cora.replay.options import AttackOptions, Options

if TYPE_CHECKING:
    from cora.sources import Source


def _execute(
    source: Source,
    settings: Options,
    attack: AttackOptions,
    seed: int | None,
    title: str,
    summary: Sequence[str],
    output: Path | None,
    report: Path | None,
) -> None:
    from cora.cli.terminal import progress, say, summarise
    from cora.nodes.seeds import seed_or_random
    from cora.output.tables import write_table
    from cora.replay.attacks import build_attacks
    from cora.replay.run import replay
    from cora.replay.shaping import shape

    source, settings, notes = shape(source, settings)
    for note in notes:
        say(note)
    attacks = build_attacks(attack, source, seed_or_random(seed))
    started = time.perf_counter()
    with progress("rounds", len(source.times)) as advance:
        done = replay(source, settings, attacks, advance)
    write_table(done.table, output)
    if report:
        from cora.output.report import of_run, write_report

        write_report(of_run(done, title, [*summary, *notes, *done.remarks]), report)
    summarise(done, time.perf_counter() - started)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@options.output
@reading.options
@click.option("--counter", is_flag=True, help="The readings are meters' running counts; use each round's increase.")
@options.of(AttackOptions)
@options.of(Options)
def run(logs: tuple[Path, ...], counter: bool, **given: Any) -> None:
    """Replay sensor logs through the encrypted pipeline.

    LOGS are files or folders, or - for standard input: delimited text, gzip, xlsx or Parquet, wide or long.
    """
    from cora.cli.terminal import say
    from cora.replay.counters import increases

    options.check_outputs([given["output"], given["report"]], logs)
    settings, attack = Options(**take(Options, given)), AttackOptions(**take(AttackOptions, given))
    log = reading.take_log(logs, given, settings, quiet=counter)
    source, summary = log.source, log.summary
    if counter:
        source, summary = increases(source, summary, settings.min_half, settings.groups_of(source.sensors))
        say("\n".join(summary))
    title = f"Cora: {logs[0].resolve().name}{' and others' * (len(logs) > 1)}"
    _execute(source, settings, attack, settings.seed, title, summary, **given)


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
    from cora.nodes.fields import Field
    from cora.nodes.seeds import seed_or_random
    from cora.replay.shaping import with_simulated_weights
    from cora.sources import Source

    options.check_outputs([given["output"], given["report"]])
    seed = seed_or_random(given["seed"])
    correlation = options.take_correlation(given)
    shape = {name: given.pop(name) for name in ("mean", "sigma", "cycle", "period", "bias")}
    measurements, anomaly, variances, prior, drift = map(
        given.pop, ("measurements", "anomaly", "variances", "prior", "drift")
    )
    if given["protocol"] == "fusion":
        from cora.fusion import fusion_protocol, gaussian_model, model_source

        if channels > 1 or cluster_heads:
            raise click.UsageError("protocol fusion takes neither --channels nor --cluster-heads")
        model = gaussian_model(nodes, measurements, variances[0], variances[1], prior)
        source, given["protocol"] = model_source(model, anomaly, rounds, seed, drift), fusion_protocol(model, anomaly)
    else:
        source = Source.of_field(Field(nodes, correlation, seed=seed, **shape), rounds, channels, given["length"])
    settings = with_simulated_weights(source, Options(**take(Options, given)))
    attack = AttackOptions(**take(AttackOptions, given))
    if cluster_heads:
        from cora.output.tables import write_table
        from cora.replay.attacks import build_attacks
        from cora.replay.clusters import replay_clusters

        if given["report"]:
            raise click.UsageError("--cluster-heads writes no --report")
        attacks = build_attacks(attack, source, seed)
        write_table(replay_clusters(source, settings, attacks, cluster_heads), given["output"])
    else:
        _execute(source, settings, attack, seed, f"Cora: {nodes:,} simulated sensors", [f"Seed {seed}."], **given)
