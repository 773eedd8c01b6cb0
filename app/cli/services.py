"""`cora aggregator` and `station`."""

import logging
from pathlib import Path
from typing import Any

import click

from cora.aggregation.settings import Settings
from cora.cli import options
from cora.cli.parties import FOLDER, passphrase_file, passphrase_from

_SECONDS = click.FloatRange(min=0, min_open=True)
_service = options.together(click.argument("folder", type=FOLDER), passphrase_file)


def _serve(kind: Any, folder: Path, passphrase: Path | None, *arguments: Any, **named: Any) -> None:
    from cora.live.folder import Folder

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    kind(Folder(folder), passphrase_from(passphrase), *arguments, **named).run()


@click.command()
@_service
@click.option("--deadline", type=_SECONDS, help="Seconds to wait for reports.  [default: half an interval; more above]")
def aggregator(folder: Path, passphrase_file: Path | None, deadline: float | None) -> None:
    """Sum the reports of each round in two secret halves."""
    from cora.live.aggregator import AggregatorService

    _serve(AggregatorService, folder, passphrase_file, deadline)


@click.command()
@_service
@options.of(Settings)
@click.option("--publish", is_flag=True, help="Publish each result as JSON on cora/TASK/results.")
@click.option("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback unless a host is given.")
@click.option("--export", is_flag=True, help="Write the stored results and exit; implied by --output and --report.")
@options.output
def station(
    folder: Path,
    passphrase_file: Path | None,
    publish: bool,
    metrics: str | None,
    export: bool,
    output: Path | None,
    report: Path | None,
    **settings: Any,
) -> None:
    """Announce rounds, and print and store their results."""
    from cora.live.folder import Folder
    from cora.live.station import StationService, stored_results
    from cora.output.tables import write_table

    if export or output or report:
        own = Folder(folder)
        options.check_outputs([output, report], [own.state_file, own.keys, own.roster, *folder.glob("*.toml")])
        table = stored_results(own)
        if export or output:
            write_table(table, output)
        if report:
            from cora.output.report import Findings, write_report

            write_report(Findings(f"Cora: task {own.card().task}", own.plan, [table], ["Times are in UTC."]), report)
        return
    host, _, port = (metrics or "").rpartition(":")
    listen = (host or "127.0.0.1", click.IntRange(1, 65_535)(port)) if metrics else None
    _serve(StationService, folder, passphrase_file, Settings(**settings), publish=publish, metrics=listen)
