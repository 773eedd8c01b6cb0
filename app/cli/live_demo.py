"""`cora demo --live`."""

from pathlib import Path

import click

from cora.aggregation.task import Channel
from cora.live.folder import STATION
from cora.live.results import stored_results
from cora.live.trial import Trial, trial
from cora.nodes.attacks import Offset
from cora.nodes.fields import Field
from cora.output.report import Findings, write_report
from cora.sources import Source

_NODES, _ROUNDS, _CALIBRATION, _START, _OFFSET, _INTERVAL = 12, 40, 22, 30, 25.0, 0.35
_AGGREGATORS = {"aggregator-1": 5, "aggregator-2": 5, "root": 6}  # deadlines that a busy machine can meet


def live_demo(seed: int, report: Path | None) -> None:
    field = Field(_NODES, correlation=0.3, mean=21, sigma=0.25, cycle=2, period=120, bias=0.5, seed=seed)
    clean = Source.of_field(field, _ROUNDS).array()[:, :, 0].round(2)
    tampered = Offset(victims=2, start=_START, offset=_OFFSET, seed=seed).apply(clean)
    nodes = [f"node-{number + 1}" for number in range(_NODES)]
    with trial(_NODES, 2, _INTERVAL, channels=(Channel("temperature", -40, 125, 0.01, 0.1),)) as live:
        click.echo(
            f"Starting Mosquitto on port {live.port}, a station, two aggregators under a root, and {_NODES} nodes."
        )
        click.echo(f"From round {_START + 1} on, someone heats two sensors by {_OFFSET:g} °C (seed {seed}).\n")
        for name, deadline in _AGGREGATORS.items():
            live.start(name, "--deadline", deadline)
        for name in nodes:
            live.start(name, "--max-age", 60)
        live.start(STATION, "--calibration", _CALIBRATION)
        live.wait_for(lambda: all("connected" in live.log(name) for name in nodes), "the nodes")
        click.echo("round  reports  true mean  plain mean  estimate  status")
        for index, readings in enumerate(tampered):
            for name, reading in zip(nodes, readings, strict=True):
                live.feed(name, reading)
            _, _, estimate, _, status, alarm, count = _await_round(live, index)
            if index >= _START - 4 or index % 4 == 0:
                means = f"{clean[index].mean():9.2f}  {readings.mean():10.2f}  {float(estimate or 'nan'):8.2f}"
                click.echo(f"{index + 1:5}  {count:>7}  {means}  {status}{', alarm' * int(alarm)}")
        noticed = [name for name in nodes if live.log(name).count("is being") > live.log(name).count("no longer")]
        click.echo(f"\nThese found themselves filtered, and said so in their own logs only: {', '.join(noticed)}.")
        if report:
            station = live.folder(STATION)
            write_report(Findings("Cora live demo", station.plan, [stored_results(station)], []), report)
    click.echo("All processes are stopped, and their folders removed.")


def _await_round(live: Trial, index: int) -> list[str]:
    return live.wait_for(lambda: live.results()[index:], f"round {index + 1}")[0]
