"""`cora demo`. Without --live, every party is in this process."""

import dataclasses
import secrets
from pathlib import Path

import click

from cora.aggregation.task import Channel
from cora.cli import options
from cora.cli.terminal import console, progress, show_table
from cora.protocols import DEFAULT
from cora.replay.options import Options
lazy from cora.aggregation.protocol import Half
lazy from cora.cli.live_demo import live_demo
lazy from cora.nodes.attacks import Offset
lazy from cora.nodes.dishonest import CheatingRoot, Forge
lazy from cora.nodes.fields import Field
lazy from cora.output.report import of_run, write_report
lazy from cora.replay.run import Run, replay
lazy from cora.sources import Source

_NODES, _ROUNDS, _CALIBRATION = 15, 54, 30
_VICTIMS, _START, _OFFSET = 3, 39, 25.0
_PROTOCOLS = ("cora", DEFAULT)  # the published one beside the default


@click.command()
@click.option("--live", is_flag=True, help="Run every party as a process, over a private Mosquitto.")
@options.seed
@options.report
def demo(live: bool, seed: int | None, report: Path | None) -> None:
    """Watch tampered sensors, a forged report and a cheating aggregator fail, under real encryption."""
    seed = secrets.randbits(32) if seed is None else seed
    if live:
        live_demo(seed, report)
    else:
        _replayed_demo(seed, report)


def _replayed_demo(seed: int, report: Path | None) -> None:
    channel = Channel("temperature", low=0, high=60, resolution=0.01, min_width=0.1)
    field = Field(_NODES, correlation=0.3, mean=21, sigma=0.25, cycle=2, period=120, bias=0.5, seed=seed)
    source = dataclasses.replace(Source.of_field(field, _ROUNDS), channels=(channel,))
    terms = Options(calibration=_CALIBRATION, seed=seed, workers=1, proofs=True, cohorts=True)
    attack = Offset(victims=_VICTIMS, start=_START, offset=_OFFSET, seed=seed)
    console().print(
        f"{_NODES} thermometers send encrypted, proven reports for {_ROUNDS} rounds (seed {seed}).\n"
        f"From round {_START} on, someone heats {_VICTIMS} of them by {_OFFSET:g} °C.\n"
    )
    with progress("rounds", _ROUNDS * len(_PROTOCOLS)) as advance:
        runs = [replay(source, dataclasses.replace(terms, protocol=name), [attack], advance) for name in _PROTOCOLS]
    _show_roles(runs[-1])
    _show_answers(runs)
    if noticed := sorted(sensor for sensor, _, _ in runs[-1].most_filtered()):
        console().print(f"Sensors {', '.join(map(str, noticed))} found themselves filtered. Only their owners know.\n")
    _show_cheats(dataclasses.replace(source, times=range(1)), terms)
    if report:
        write_report(of_run(runs[-1], "Cora demo", [f"Seed {seed}."]), report)


def _show_roles(run: Run) -> None:
    halves, scale = run.station.seen[0], run.station.estimators[0].scale
    assert halves is not None
    total, *_ = Half.both(*halves).sums
    size = run.tally.sent["node"] // run.tally.reports
    rows = [
        ("a node", f"its own reading, such as {run.source.readings(_ROUNDS - 1)[0, 0]:.2f} °C, and the announcement"),
        ("the aggregator", f"{_NODES} reports of {size:,} bytes with valid proofs, and no key that decrypts them"),
        ("the base station", f"the total, {scale.value(total):.2f} °C, and nameless votes"),
    ]
    show_table("What each role saw in the last round", ["role", "saw"], rows, left=2)


def _show_answers(runs: list[Run]) -> None:
    truth, plain = runs[0].clean_means[:, 0], runs[0].plain_means[:, 0]
    rows = [
        [
            index,
            "yes" if runs[0].attacked[index] else "",
            f"{truth[index]:.2f}",
            f"{plain[index]:.2f}",
            *(f"{run.results[index].estimate:.2f} {run.results[index].status:<12}" for run in runs),
        ]
        for index in range(_START - 4, _ROUNDS, 2)
    ]
    plain_error = runs[0].errors(0).plain_mean
    rows.append(["RMS error", "yes", "", f"{plain_error:.2f}", *(f"{run.errors(0).estimate:.2f}" for run in runs)])
    header = ["round", "attack", "true mean", "plain mean", *(run.task.protocol for run in runs)]
    show_table("The answers, in °C", header, rows, left=len(header))


def _show_cheats(source: Source, terms: Options) -> None:
    cheats = {
        "a node forges a reading far outside the range": Forge(victims=1),
        "the aggregator repeats one report as the round": CheatingRoot(victims=1),
    }
    rows = []
    for story, cheat in cheats.items():
        unchecked, checked = (replay(source, dataclasses.replace(terms, proofs=on), [cheat]) for on in (False, True))
        rows.append([story, _outcome(unchecked), _outcome(checked)])
    title = f"Two parties that cheat, in a round whose true mean is {source.readings(0).mean():.2f} °C"
    show_table(title, ["", "without proofs", "with proofs and the audit"], rows, left=3)


def _outcome(run: Run) -> str:
    (result,) = run.results
    if result.mean is None:
        return f"{result.status}, with an alarm; {result.cause}" if result.alarm else result.status
    refused = f"{run.tally.refused.total()} report refused; " if run.tally.refused else ""
    return f"{refused}mean {result.mean:.2f} of {result.count} reports"
