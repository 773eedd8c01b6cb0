"""`cora aggregator`, `station`, `systemd`, `recalibrate` and `resume`, and what `cora node` shares with them."""

import logging
import sys
from collections.abc import Callable
from contextlib import closing
from datetime import tzinfo
from pathlib import Path
from typing import Any, TextIO

import click

from cora.aggregation.settings import Settings
from cora.cli import options
from cora.cli.parties import FOLDER, passphrase_file, passphrase_from
from cora.common.options import take
from cora.output.periods import Calendar
lazy from cora.common.files import write_file
lazy from cora.live.aggregator import AggregatorService
lazy from cora.live.files.documents import Broker
lazy from cora.live.files.folder import Folder
lazy from cora.live.files.keyfiles import Passphrase
lazy from cora.live.service import Service
lazy from cora.live.setup.mosquitto import is_broker
lazy from cora.live.setup.systemd import unit, unit_name
lazy from cora.live.station import results
lazy from cora.live.station.feeds import Wanted
lazy from cora.live.station.outlet import Outlet
lazy from cora.live.station.publishing import OwnBroker
lazy from cora.live.station.service import StationService, ask
lazy from cora.logs.rounds import zone_named

SECONDS = click.FloatRange(min=0, min_open=True)
service_options = options.together(
    click.argument("folder", type=FOLDER),
    passphrase_file,
    click.option("--protocol", metavar="MODULE:OBJECT", help="Your code for the task's protocol, if it is your own."),
)


def serve(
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
@click.option("--deadline", type=SECONDS, help="Seconds to wait for reports.  [default: half an interval; more above]")
def aggregator(folder: Path, passphrase_file: Path | None, protocol: str | None, deadline: float | None) -> None:
    """Check the reports of each round, and sum them in two secret halves."""
    serve(lambda own, passphrase: AggregatorService(own, passphrase, deadline), folder, passphrase_file, protocol)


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
@click.option("--publish-user", help="The login there.")
@click.option("--publish-password-file", type=click.File(), help="Holds that login's password.")
@click.option("--publish-ca-file", default="", help="Certificates that vouch for it.")
@click.option("--insecure", is_flag=True, help="Allow that broker beyond loopback without TLS.")
@click.option(
    "--export", is_flag=True, help="Write the stored results and exit; also with --output, --report or --per."
)
@options.output
@options.of(Calendar)
@click.option("--timezone", metavar="ZONE", help="Of days, in exports and on the page.  [default: this machine's]")
def station(
    folder: Path,
    passphrase_file: Path | None,
    protocol: str | None,
    site: tuple[str, int] | None,
    publish: bool,
    publish_to: str | None,
    publish_user: str | None,
    publish_password_file: TextIO | None,
    publish_ca_file: str,
    insecure: bool,
    export: bool,
    output: Path | None,
    report: Path | None,
    timezone: str | None,
    **settings: Any,
) -> None:
    """Announce rounds, and print and store their results."""
    calendar, zone = Calendar(**take(Calendar, settings)), zone_named(timezone) if timezone else None
    if export or output or report or calendar != Calendar():
        _export(Folder(folder, protocol), export or not report, output, report, calendar, zone)
        return

    own_broker = None
    if publish_to:
        password = publish_password_file.read().rstrip("\r\n") if publish_password_file else ""
        broker = Broker(url=publish_to, ca_file=publish_ca_file, insecure=insecure)
        own_broker = OwnBroker(broker, (publish_user, password) if publish_user else None)
    elif publish_user or publish_password_file or publish_ca_file:
        raise click.UsageError("a login and certificates belong to the broker that --publish-to names")
    chosen, wanted = Settings(**settings), Wanted(publish, own_broker, site, zone)
    serve(lambda own, passphrase: StationService(own, passphrase, chosen, wanted), folder, passphrase_file, protocol)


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
