"""`cora node`."""

import re
from pathlib import Path
from typing import Any

import click

from cora.cli.services import SECONDS, serve, service_options


@click.command()
@service_options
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
@click.option("--max-age", type=SECONDS, help="Seconds for which a reading may wait.  [default: two intervals]")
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
    serve(lambda own, passphrase: NodeService(own, passphrase, inputs), folder, passphrase_file, given["protocol"])
