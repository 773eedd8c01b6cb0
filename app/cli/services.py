"""`cora node`, `aggregator`, `station`, `systemd`, `recalibrate` and `resume`."""

import logging
import sys
from collections.abc import Callable
from contextlib import closing
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from cora.aggregation.settings import Settings
from cora.cli import options
from cora.cli.parties import FOLDER, passphrase_file, passphrase_from
from cora.common.options import take
from cora.output.periods import Calendar
lazy from cora.common.files import write_file
lazy from cora.live.aggregator import AggregatorService
lazy from cora.live.connection import OwnBroker
lazy from cora.live.files.documents import Broker
lazy from cora.live.files.folder import Folder, Passphrase
lazy from cora.live.node.service import Inputs, NodeService
lazy from cora.live.service import Outlet, Service
lazy from cora.live.setup.mosquitto import is_broker
lazy from cora.live.setup.systemd import unit, unit_name
lazy from cora.live.station import results
lazy from cora.live.station.feeds import Wanted
lazy from cora.live.station.service import StationService, ask
lazy from cora.logs.rounds import zone_named

SECONDS = click.FloatRange(min=0, min_open=True)
service_options = options.together(
    click.argument("folder", type=FOLDER),
    passphrase_file,
    click.option("--protocol", metavar="MODULE:OBJECT", help="Your code for the task's protocol, if it is your own."),
)


def _login_options(prefix: str, insecure_help: str) -> Callable[[Any], Any]:
    return options.together(
        click.option(f"--{prefix}-user", "user", help="The login there."),
        click.option(f"--{prefix}-password-file", "password", type=click.File(), help="Holds that login's password."),
        click.option(f"--{prefix}-ca-file", "ca_file", default="", help="Certificates that vouch for it."),
        click.option("--insecure", is_flag=True, help=insecure_help),
    )


def _take_broker(url: str | None, given: dict[str, Any]) -> OwnBroker | None:
    """Remove the `_login_options` from `given`."""
    user, file, ca_file, insecure = (given.pop(name) for name in ("user", "password", "ca_file", "insecure"))
    if not url:
        return None
    password = file.read().rstrip("\r\n") if file else ""
    return OwnBroker(Broker(url=url, ca_file=ca_file, insecure=insecure), (user, password) if user else None)


def _serve(
    make: Callable[[Folder, Passphrase], Service[Any]], folder: Path, passphrase_file: Path | None, protocol: str | None
) -> None:
    """Run the service that `make` gives, and a new one whenever other terms come into force."""
    passphrase, logger = passphrase_from(passphrase_file), logging.getLogger("cora")
    with closing(Outlet(sys.__stderr__)) as outlet:
        handler = logging.StreamHandler(outlet)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            while make(Folder(folder, protocol), passphrase).run():
                pass
        finally:
            logger.removeHandler(handler)


@click.command()
@service_options
@click.option("--command", help="A shell command that prints a reading; it runs once for each round.")
@click.option("--topic", "topics", multiple=True, metavar="[CHANNEL=]TOPIC", help="A topic on the device broker.")
@click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="[CHANNEL=]PATH",
    help="a.b.c or a JSONPath, a SenML name or an OBIS code. Several are added, and 'A - B' subtracts.  "
    "[default: the channel's name]",
)
@click.option(
    "--unit", "units", multiple=True, metavar="[CHANNEL=]UNIT", help="Convert to this unit.  [default: the task's]"
)
@click.option("--scale", "scales", multiple=True, metavar="[CHANNEL=]FACTOR", help="Such as 0.001, from Wh to kWh.")
@click.option("--fixed", multiple=True, metavar="CHANNEL=VALUE", help="A reading that never changes, such as a weight.")
@click.option("--max-age", type=SECONDS, help="Seconds for which a reading stands.  [default: by the device's pace]")
@click.option("--device-broker", default="mqtt://127.0.0.1:1883", help="Beyond loopback it must be mqtts://.")
@_login_options("device", "Allow a device broker beyond loopback without TLS.")
def node(folder: Path, passphrase_file: Path | None, protocol: str | None, device_broker: str, **given: Any) -> None:
    """Report readings from standard input, a command or a device's topic.

    A message is one number for each channel, JSON, SenML or a P1 telegram. Each round gets the last measurement before
    its time or, from a meter, the use up to then.
    """
    if given["command"] and given["topics"]:
        raise click.UsageError("take readings from --command or from --topic, not both")
    broker = _take_broker(device_broker if given["topics"] else None, given)
    inputs = Inputs(device_broker=broker, **given)
    _serve(lambda own, passphrase: NodeService(own, passphrase, inputs), folder, passphrase_file, protocol)


@click.command()
@service_options
@click.option("--deadline", type=SECONDS, help="Seconds to wait for reports.  [default: half an interval; more above]")
def aggregator(folder: Path, passphrase_file: Path | None, protocol: str | None, deadline: float | None) -> None:
    """Check the reports of each round, and sum them in two secret halves."""
    _serve(lambda own, passphrase: AggregatorService(own, passphrase, deadline), folder, passphrase_file, protocol)


def _listening_address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    return host.removeprefix("[").removesuffix("]") or "127.0.0.1", click.IntRange(1, 65_535)(port)


@click.command()
@service_options
@options.of(Settings)
@click.option(
    "--metrics",
    "site",
    metavar="[HOST:]PORT",
    callback=_listening_address,
    help="Serve a page of the results, and metrics for Prometheus; on loopback unless a host is given.",
)
@click.option("--publish", is_flag=True, help="Publish results as JSON over MQTT, and announce them to Home Assistant.")
@click.option("--publish-to", metavar="URL", help="Publish on this broker of your own.  [default: the task's]")
@_login_options("publish", "Allow that broker beyond loopback without TLS.")
@click.option(
    "--export", is_flag=True, help="Write the stored results and exit; also with --output, --report or --per."
)
@options.output
@options.of(Calendar)
@click.option("--timezone", metavar="ZONE", help="Of days, in exports and on the page.  [default: this machine's]")
def station(folder: Path, passphrase_file: Path | None, protocol: str | None, **given: Any) -> None:
    """Announce rounds, and print and store their results."""
    calendar, zone = Calendar(**take(Calendar, given)), zone_named(given["timezone"]) if given["timezone"] else None
    export, output, report = given["export"], given["output"], given["report"]
    if export or output or report or calendar != Calendar():
        _export(Folder(folder, protocol), export or not report, output, report, calendar, zone)
        return
    if not given["publish_to"] and (given["user"] or given["password"] or given["ca_file"]):
        raise click.UsageError("a login and certificates belong to the broker that --publish-to names")
    wanted = Wanted(given["publish"], _take_broker(given["publish_to"], given), given["site"], zone)
    chosen = Settings(**take(Settings, given))
    _serve(lambda own, passphrase: StationService(own, passphrase, chosen, wanted), folder, passphrase_file, protocol)


def _export(
    folder: Folder, wants_rows: bool, output: Path | None, report: Path | None, calendar: Calendar, zone: tzinfo | None
) -> None:
    kept = [*folder.path.glob("state.*"), *folder.path.glob("*.toml"), folder.keys, folder.roster, folder.nodes]
    options.check_outputs([output, report], kept)
    if wants_rows or output:
        results.export(folder, output, calendar, zone)
    if report:
        results.report(folder, report, calendar, zone)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("folder", type=FOLDER)
@click.argument("service_options", nargs=-1, type=click.UNPROCESSED)
@click.option("--into", type=FOLDER, default="/etc/systemd/system", help="Write the unit here.")
@passphrase_file
def systemd(folder: Path, service_options: tuple[str, ...], into: Path, passphrase_file: Path | None) -> None:
    """Write the systemd unit of the party or broker in FOLDER, with the options that its service is to have."""
    own, root = Folder(folder), click.get_current_context().find_root()
    if not is_broker(own):
        role = own.card().role
        given = root.command.commands[role].make_context(role, [str(folder), *service_options], root).params  # type: ignore[attr-defined]
        if role == "node" and not (given["topics"] or given["command"]):
            raise click.UsageError("a unit has no standard input, so give the node its --topic or --command")
    name, text = unit_name(own), unit(own, service_options, passphrase_file)
    try:
        write_file(into / name, text.encode(), replace=True)
    except PermissionError:
        raise click.ClickException(f"only root may write to {into}; run this with sudo") from None
    click.echo(f"Wrote {into / name}. Start it now and at every boot with: sudo systemctl enable --now {name}")


@click.command()
@click.argument("station", type=FOLDER)
def recalibrate(station: Path) -> None:
    """Accept a real, lasting change: have the station learn anew what is usual.

    Nothing needs a restart. While it learns, results are plain means, so first make sure that the change is real.
    """
    ask(Folder(station), "recalibrate")
    click.echo("The station calibrates anew from its next round on.")


@click.command()
@click.argument("station", type=FOLDER)
def resume(station: Path) -> None:
    """Hold rounds again after a failed audit.

    That failure proves that an aggregator has cheated, and each one lets it test a guess about a report. So first have
    it mended or replaced.
    """
    ask(Folder(station), "resume")
    click.echo("The station holds rounds again from its next interval on.")
