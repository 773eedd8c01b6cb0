"""`cora node`."""

from pathlib import Path
from typing import Any, TextIO

import click

from cora.cli.services import SECONDS, serve, service_options
lazy from cora.live.files.documents import Broker
lazy from cora.live.node.service import Inputs, NodeService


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
@click.option("--device-user", help="The login there.")
@click.option("--device-password-file", type=click.File(), help="Holds that login's password.")
@click.option("--device-ca-file", default="", help="Certificates that vouch for it.")
@click.option("--insecure", is_flag=True, help="Allow a device broker beyond loopback without TLS.")
def node(
    folder: Path,
    passphrase_file: Path | None,
    protocol: str | None,
    device_broker: str,
    device_user: str | None,
    device_password_file: TextIO | None,
    device_ca_file: str,
    insecure: bool,
    **given: Any,
) -> None:
    """Report readings from standard input, a command or a device's topic.

    A message is one number for each channel, JSON, SenML or a P1 telegram. Each round gets the last measurement before
    its time or, from a meter, the use up to then.
    """
    if given["command"] and given["topics"]:
        raise click.UsageError("take readings from --command or from --topic, not both")
    broker = Broker(url=device_broker, ca_file=device_ca_file, insecure=insecure) if given["topics"] else None
    password = device_password_file.read().rstrip("\r\n") if device_password_file else ""
    inputs = Inputs(device_broker=broker, device_login=(device_user, password) if device_user else None, **given)
    serve(lambda own, passphrase: NodeService(own, passphrase, inputs), folder, passphrase_file, protocol)
