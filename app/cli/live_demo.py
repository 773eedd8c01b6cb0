"""`cora demo --live`."""

import os
import shlex
import time
from pathlib import Path

import click

from cora.aggregation.protocol import Status
from cora.aggregation.task import Channel
from cora.basestation.results import Row
from cora.common.files import write_file
from cora.common.floats import Floats
from cora.live.station import results
from cora.live.trial import Trial, trial
from cora.nodes.attacks import Offset
from cora.nodes.fields import Field
from cora.parties.cards import STATION
from cora.sources import Source

_NODES = [f"node-{number + 1}" for number in range(12)]
_INTERVAL, _MOST_PATIENCE = 0.4, 6  # seconds, and how many times as long on a busy machine
_CALIBRATION, _QUIET_ROUNDS, _ATTACKED_ROUNDS = 24, 2, 6
_SHOWN_EVERY = 4  # while it calibrates
_MOST_ROUNDS = 1000  # a slow machine loses rounds, which then do not count
_OFFSET = 25.0


def live_demo(seed: int, report: Path | None) -> None:
    field = Field(len(_NODES), correlation=0.3, mean=21, sigma=0.25, cycle=2, period=120, bias=0.5, seed=seed)
    clean = Source.of_field(field, _MOST_ROUNDS).array()[:, :, 0].round(2)
    busy = os.getloadavg()[0] / (os.cpu_count() or 1)
    interval = _INTERVAL * min(max(1, int(busy)), _MOST_PATIENCE)
    with trial(len(_NODES), 2, interval, channels=(Channel("temperature", 0, 60, 0.01, 0.1),)) as live:
        click.echo(
            f"Starting Mosquitto on port {live.port}, a station, two aggregators under a root, and {len(_NODES)} nodes."
        )
        click.echo("Every report comes with a proof, and the station audits every total.\n")
        _lay_out(live, clean)
        for name in _NODES:
            live.start(name, "--command", f'sed -n "${{CORA_ROUND}}p" {shlex.quote(str(_readings_file(live, name)))}')
        for name in ("aggregator-1", "aggregator-2", "root"):
            live.start(name, "--deadline", interval)
        live.wait_for(lambda: all("connected" in live.log(name) for name in _NODES), "the nodes")
        live.start(STATION, "--calibration", _CALIBRATION)

        click.echo("round  reports  true mean  plain mean  uncertainty  estimate  status")
        row, quiet = None, 0
        while quiet < _QUIET_ROUNDS:
            row = _next_answer(live, row)
            quiet += row.status != Status.CALIBRATING
            if quiet or row.round % _SHOWN_EVERY == 0:
                _show(row, clean)
        assert row
        click.echo(f"Now someone heats two sensors by {_OFFSET:g} °C (seed {seed}).")
        _lay_out(live, Offset(victims=2, start=row.round, offset=_OFFSET, seed=seed).apply(clean))
        for _ in range(_ATTACKED_ROUNDS):
            row = _next_answer(live, row)
            _show(row, clean)

        noticed = [name for name in _NODES if live.log(name).count("is being") > live.log(name).count("no longer")]
        click.echo(f"\nThese found themselves filtered, and said so in their own logs only: {', '.join(noticed)}.")
        if report:
            results.report(live.folder(STATION), report)
    click.echo("All processes are stopped, and their folders removed.")


def _readings_file(live: Trial, node: str) -> Path:
    return live.path / f"{node}.txt"


def _lay_out(live: Trial, readings: Floats) -> None:
    """For each node a file, with a line for each round."""
    for name, own in zip(_NODES, readings.T, strict=True):
        write_file(_readings_file(live, name), "".join(f"{each:.2f}\n" for each in own).encode(), replace=True)


def _next_answer(live: Trial, last: Row | None) -> Row:
    def answers() -> list[Row]:
        time.sleep(_INTERVAL / 10)
        rows = results.stored_rows(live.folder(STATION), last.time + _INTERVAL / 2 if last else 0.0)
        return [row for row in rows if row.mean is not None and row.estimate is not None]

    return live.wait_for(answers, "a round")[0]


def _show(row: Row, clean: Floats) -> None:
    figures = f"{clean[row.round - 1].mean():9.2f}  {row.mean:10.2f}  {row.uncertainty:11.2f}  {row.estimate:8.2f}"
    status = f"{row.status}, alarm" if row.alarm else row.status
    click.echo(f"{row.round:5}  {row.count:7}  {figures}  {status}")
