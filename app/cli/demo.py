"""`cora demo`."""

import secrets
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cora.cli import options

if TYPE_CHECKING:
    from cora.replay.run import Run

_NODES, _ROUNDS, _CALIBRATION, _VICTIMS, _START, _OFFSET = 20, 90, 45, 4, 60, 25.0
_PROTOCOLS = ("cora", "guarded")


@click.command()
@click.option("--live", is_flag=True, help="Run every party as a process, over a private Mosquitto.")
@options.seed
@options.report
def demo(live: bool, seed: int | None, report: Path | None) -> None:
    """Watch an attack on simulated sensors, under real encryption."""
    seed = secrets.randbits(32) if seed is None else seed
    if live:
        from cora.cli.live_demo import live_demo

        live_demo(seed, report)
    else:
        _simulated(seed, report)


def _simulated(seed: int, report: Path | None) -> None:
    from cora.cli.terminal import console, progress
    from cora.nodes.attacks import Offset
    from cora.nodes.fields import Field
    from cora.replay.options import Options
    from cora.replay.run import replay
    from cora.sources import Source

    field = Field(_NODES, correlation=0.3, mean=21, sigma=0.25, cycle=2, period=120, bias=0.5, seed=seed)
    source = Source.of_field(field, _ROUNDS)
    attack = Offset(victims=_VICTIMS, start=_START, offset=_OFFSET, seed=seed)
    console().print(
        f"{_NODES} thermometers report under 2048-bit Paillier for {_ROUNDS} rounds (seed {seed}).\n"
        f"From round {_START} on, someone heats {_VICTIMS} of them by {_OFFSET:g} °C.\n"
    )
    with progress("rounds", _ROUNDS * len(_PROTOCOLS)) as advance:
        runs = [
            replay(source, Options(protocol=name, calibration=_CALIBRATION, seed=seed, workers=1), [attack], advance)
            for name in _PROTOCOLS
        ]
    _show_roles(runs[-1])
    _show_answers(runs)
    noticed = sorted(sensor for sensor, _, _ in runs[-1].most_filtered())
    console().print(f"Sensors {', '.join(map(str, noticed))} found themselves filtered. Only their owners know.")
    if report:
        from cora.output.report import of_run, write_report

        write_report(of_run(runs[-1], "Cora demo", [f"Seed {seed}."]), report)


def _show_roles(run: "Run") -> None:
    from cora.cli.terminal import show_table

    halves, scale = run.station.seen[0], run.station.estimators[0].scale
    assert halves is not None
    sums = " and ".join(f"{scale.value(half.sums[0]):+.2f} over {half.size} nodes" for half in halves)
    far = sum(sum(counts) for half in halves for counts in half.sums[3:])
    size = run.tally.sent["node"] // run.tally.reports
    rows = [
        ("a node", f"its own reading, such as {run.source.readings(_ROUNDS - 1)[0, 0]:.2f} °C, and the announcement"),
        ("the aggregator", f"{_NODES} reports of {size} bytes, and no key that decrypts them"),
        ("the base station", f"two half-sums of distances from its prediction ({sums}), and {far} nameless outliers"),
    ]
    show_table("What each role saw in the last round", ["role", "saw"], rows, left=2)


def _show_answers(runs: list["Run"]) -> None:
    from cora.cli.terminal import show_table

    truth, plain = runs[0].clean_means[:, 0], runs[0].plain_means[:, 0]
    rows = [
        [
            index,
            "yes" if runs[0].attacked[index] else "",
            f"{truth[index]:.2f}",
            f"{plain[index]:.2f}",
            *(f"{run.results[index].estimate:.2f} {run.results[index].status:<12}" for run in runs),
        ]
        for index in range(_START - 6, _ROUNDS, 3)
    ]
    errors = [f"{error:.2f}" for error in (runs[0].errors(0)[1], *(run.errors(0)[0] for run in runs))]
    rows.append(["RMS error", "yes", "", *errors])
    header = ["round", "attack", "true mean", "plain mean", *(run.task.protocol for run in runs)]
    show_table("The answers, in °C", header, rows, left=len(header))
