"""`cora node`, `aggregator` and `station`."""

import logging
import re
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
@click.option("--command", help="A shell command that prints a reading; it runs once for each round.")
@click.option("--topic", "topics", multiple=True, help="A device's topic on the device broker.")
@click.option(
    "--path", "paths", multiple=True, help="[CHANNEL=]a.b.c in JSON, or a SenML name.  [default: the channel]"
)
@click.option("--device-broker", default="mqtt://127.0.0.1:1883", help="Beyond loopback it must be mqtts://.")
@click.option("--device-user", help="The login there.")
@click.option("--device-password-file", type=click.File(), help="Holds that login's password.")
@click.option("--device-ca-file", default="", help="Certificates that vouch for it.")
@click.option("--insecure", is_flag=True, help="Allow a device broker beyond loopback without TLS.")
@click.option("--max-age", type=_SECONDS, help="Seconds for which a reading may wait.  [default: two intervals]")
def node(
    folder: Path, passphrase_file: Path | None, command: str | None, topics: tuple[str, ...], **given: Any
) -> None:
    """Report readings from standard input, a command or a device's topic.

    A reading is one number for each channel, or JSON. Each round gets the latest that has not been reported.
    """
    from cora.live.folder import Broker
    from cora.live.node import Inputs, NodeService

    if command and topics:
        raise click.UsageError("take readings from --command or from --topic, not both")
    if not all(re.fullmatch(r"(([^+#/]*|\+)/)*([^+#/]*|[+#])", topic) and topic for topic in topics):
        raise click.UsageError("in a --topic, + stands for one whole level, and # for the rest")
    broker = Broker(url=given["device_broker"], ca_file=given["device_ca_file"], insecure=given["insecure"])
    password = given["device_password_file"].read().rstrip("\r\n") if given["device_password_file"] else ""
    login = (given["device_user"], password) if given["device_user"] else None
    inputs = Inputs(command, topics, broker if topics else None, login, given["paths"], given["max_age"])
    _serve(NodeService, folder, passphrase_file, inputs)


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
