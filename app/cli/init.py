"""`cora init`."""

import shlex
from pathlib import Path
from typing import Any

import click

from cora.aggregation.task import Task
from cora.cli import options, terms
from cora.cli.parties import FILE, NEW_FOLDER, insecure, locking, new_passphrase
lazy from cora.live.connection import address
lazy from cora.live.files.documents import Broker, check_name, read_toml
lazy from cora.live.files.folder import Folder
lazy from cora.live.service import check_sizes
lazy from cora.live.setup import mosquitto, parties
lazy from cora.live.setup.mosquitto import Certificate
lazy from cora.parties.cards import STATION, Role
lazy from cora.parties.terms import Terms


def _broker(given: dict[str, Any], task_file: Path | None) -> Broker:
    """Without --broker, a party uses the broker of the folder whose task file it was given."""
    url, ca_file = given["broker"], str(given["ca_file"].resolve()) if given["ca_file"] else ""
    if task_file and (beside := Folder(task_file.parent)).broker_file.exists():
        known = beside.broker()
        if url in (None, known.url):
            url, ca_file = known.url, ca_file or known.ca_file
    elif task_file and url is None:
        url = f"mqtt://127.0.0.1:{mosquitto.USUAL_PORT}"
    return Broker(url=url or mosquitto.local_url(), ca_file=ca_file, insecure=given["insecure"])


def _certificate(given: dict[str, Any]) -> Certificate | None:

    if bool(given["cert_file"]) != bool(given["key_file"]):
        raise click.UsageError("--cert-file and --key-file go together")
    return Certificate(given["cert_file"], given["key_file"]) if given["cert_file"] else None


def _check_init_options(role: str | None, task: Path | None, given: dict[str, Any]) -> None:
    if (task is None) != (role in (None, "station")):
        raise click.UsageError("a trial or a station makes its task, and every other --role needs --task")
    own_choices = {"groups"} if role == "node" and len(given["groups"]) == 1 else set()
    own_choices |= {"protocol"} if terms.own_protocol(given) else set()
    if task and set(terms.typed([*terms.CHANGEABLE, "key_bits"])) - own_choices:
        raise click.UsageError("the station has fixed the task's terms, so they do not go with --task")
    if given["broker_folder"] and role != "station":
        raise click.UsageError("--broker-folder goes with --role station")
    if given["cert_file"] and role not in (None, "broker") and not given["broker_folder"]:
        raise click.UsageError("--cert-file is for the broker; a party checks it with --ca-file")


def _tell_of_broker(folder: Folder) -> None:

    broker = folder.broker()
    click.echo(f"Start the broker for {broker.url} with: mosquitto -c {folder.path / mosquitto.CONFIG}")
    for each in mosquitto.hindrances(folder):
        click.echo(f"Note: {each.cause}. Fix: {each.fix}.")
    if not mosquitto.is_free(port := address(broker).port):
        click.echo(f"Port {port} is in use here, perhaps by the Mosquitto of your system's package. Stop that first.")


def _tell_of_trial(path: Path, made: Terms, nodes: int) -> None:

    numbers = [channel for channel in made.task.channels for _ in range(channel.length or 1)]
    reading = " ".join(f"{(channel.low + channel.high) / 2:g}" for channel in numbers)
    source = f"--command 'echo {reading}'" if len(reading) < 60 else "--command COMMAND"
    _tell_of_broker(Folder(path / "broker"))
    click.echo(f"Then start each of these, and likewise the nodes up to node-{nodes}:")
    click.echo(f"  cora station {shlex.quote(str(path / 'station'))}")
    for aggregator in [path / "root", *sorted(path.glob("aggregator-*"))]:
        click.echo(f"  cora aggregator {shlex.quote(str(aggregator))}")
    click.echo(f"  cora node {shlex.quote(str(path / 'node-1'))} {source}")


@click.command()
@click.argument("folder", type=NEW_FOLDER)
@click.option("--role", type=click.Choice(["station", "aggregator", "node", "broker"]), help="Make only this party.")
@click.option("--name", help="Of an aggregator or a node.  [default: the folder's]")
@click.option("--task", type=FILE, help="The station's task.toml, for the other roles.")
@click.option("--broker", help="Beyond loopback it must be mqtts://.  [default: 127.0.0.1, first free port from 1883]")
@click.option("--broker-folder", type=NEW_FOLDER, help="Make the broker too; the station then keeps its logins.")
@click.option("--cert-file", type=FILE, help="The broker's certificate.  [default: one is made]")
@click.option("--key-file", type=FILE, help="That certificate's private key.")
@click.option("--ca-file", type=FILE, help="Certificates that vouch for the broker.  [default: the system's]")
@insecure
@locking
@click.option("--nodes", type=options.POSITIVE, default=12, help="Of a trial.")
@click.option("--aggregators", type=options.POSITIVE, default=1, help="Of a trial; several get a root above them.")
@terms.changeable
@options.of(Task, "key_bits")
def init(folder: Path, role: str | None, name: str | None, task: Path | None, **given: Any) -> None:
    """Make a trial deployment in FOLDER or, with --role, one party with its own keys."""
    _check_init_options(role, task, given)
    parties.check_empty(folder)
    if task is None:
        _init_task(folder, role, name, given)
    elif role == "broker":
        _init_broker(folder, task, given)
    else:
        _init_member(folder, task, "node" if role == "node" else "aggregator", name or folder.resolve().name, given)


def _init_task(folder: Path, role: str | None, name: str | None, given: dict[str, Any]) -> None:
    """A station, or without a role a trial."""
    broker, certificate, protocol = _broker(given, None), _certificate(given), terms.own_protocol(given)
    made, signer = parties.new_task(**terms.first_terms(given))
    check_sizes(parties.check_able(made.task, STATION, protocol))
    passphrase = new_passphrase(given["ask"], given["passphrase_file"])
    if role is None:
        size = given["nodes"], given["aggregators"]
        parties.create_trial(
            folder, made, signer, broker, *size, passphrase, protocol=protocol, certificate=certificate
        )
        _tell_of_trial(folder, made, given["nodes"])
        return
    check_name(name or STATION, STATION)
    own_broker = given["broker_folder"] and parties.create_broker(given["broker_folder"], made, broker, certificate)
    station = parties.create(folder, made, STATION, STATION, broker, passphrase, signer, protocol=protocol)
    click.echo(f"Made the station for task {made.id}, with the fingerprint {station.card().fingerprint}.")
    click.echo(f"The terms have the fingerprint {made.fingerprint}.")
    if own_broker:
        parties.adopt_broker(station, own_broker)
        _tell_of_broker(own_broker)
    click.echo(f"Next, invite the aggregator's owner with: cora invite {folder}")


def _init_broker(folder: Path, task: Path, given: dict[str, Any]) -> None:

    broker, beside = _broker(given, task), Folder(task.parent)
    _tell_of_broker(parties.create_broker(folder, read_toml(task, Terms), broker, _certificate(given)))
    click.echo(f"Give every party a login with: cora enroll {folder} CARD...")
    authority = folder / mosquitto.AUTHORITY
    if not authority.exists():
        return
    click.echo(f"A party checks this broker's new certificate with --ca-file {authority}.")
    if beside.card_file.exists() and (beside.broker().url, beside.broker().ca_file) == (broker.url, ""):
        parties.trust(beside, authority.read_bytes())
        click.echo(f"{beside.path} does so from now on, and so does whoever is invited from there.")


def _init_member(folder: Path, task: Path, role: Role, name: str, given: dict[str, Any]) -> None:

    fixed, broker = read_toml(task, Terms), _broker(given, task)
    passphrase = new_passphrase(given["ask"], given["passphrase_file"])
    group, protocol = "".join(given["groups"]), terms.own_protocol(given)
    made = parties.create(folder, fixed, role, name, broker, passphrase, group=group, protocol=protocol)
    if broker.ca_file and not given["ca_file"]:  # it lies in another party's folder
        parties.trust(made, Path(broker.ca_file).read_bytes())
    click.echo(f"Made {role} {name} for task {fixed.id}, with the fingerprint {made.card().fingerprint}.")
    click.echo(f"Hand {made.card_file} to its peers, the station and the broker.")
