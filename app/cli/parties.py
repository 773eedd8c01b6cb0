"""`cora init`, `enroll`, `revoke`, `rotate` and `upgrade`."""

import functools
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import options, terms

if TYPE_CHECKING:
    from cora.live.documents import Broker, TaskFile
    from cora.live.folder import Folder
    from cora.live.mosquitto import Certificate

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

passphrase_file = click.option(
    "--passphrase-file", type=FILE, envvar="CORA_PASSPHRASE_FILE", show_envvar=True, help="Holds the keys' passphrase."
)
locking = options.together(
    click.option("--passphrase", "ask", is_flag=True, help="Ask for a passphrase, and lock the keys with it."),
    passphrase_file,
)
insecure = click.option("--insecure", is_flag=True, help="Allow a broker beyond loopback without TLS.")


def passphrase_from(path: Path | None, *, confirm: bool = False) -> Callable[[], str]:
    @functools.cache
    def passphrase() -> str:
        if path:
            return path.read_text("utf-8").rstrip("\r\n")
        if not sys.stdin.isatty():
            raise click.ClickException("the keys need a passphrase; pass --passphrase-file")
        return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))

    return passphrase


def new_passphrase(ask: bool, path: Path | None) -> str | None:
    passphrase = passphrase_from(path, confirm=True)() if ask or path else None
    if passphrase == "":
        raise click.UsageError("the passphrase is empty")
    return passphrase


def _broker(given: dict[str, Any], task_file: Path | None) -> "Broker":
    """Without --broker, a party uses the broker of the folder whose task file it was given."""
    from cora.live import mosquitto
    from cora.live.documents import Broker
    from cora.live.folder import Folder

    url, ca_file = given["broker"], str(given["ca_file"].resolve()) if given["ca_file"] else ""
    if task_file and (beside := Folder(task_file.parent)).broker_file.exists():
        known = beside.broker()
        if url in (None, known.url):
            url, ca_file = known.url, ca_file or known.ca_file
    elif task_file and url is None:
        url = f"mqtt://127.0.0.1:{mosquitto.USUAL_PORT}"
    return Broker(url=url or mosquitto.local_url(), ca_file=ca_file, insecure=given["insecure"])


def _certificate(given: dict[str, Any]) -> "Certificate | None":
    from cora.live.mosquitto import Certificate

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


def _tell_of_broker(folder: "Folder") -> None:
    from cora.live import mosquitto
    from cora.live.connection import address

    broker = folder.broker()
    click.echo(f"Start the broker for {broker.url} with: mosquitto -c {folder.path / mosquitto.CONFIG}")
    if not mosquitto.is_free(port := address(broker)[1]):
        click.echo(f"Port {port} is in use here, perhaps by the Mosquitto of your system's package. Stop that first.")


def _tell_of_trial(path: Path, made: "TaskFile", nodes: int) -> None:
    from cora.live.folder import Folder

    numbers = [channel for channel in made.task.channels for _ in range(channel.length or 1)]
    reading = " ".join(f"{(channel.low + channel.high) / 2:g}" for channel in numbers)
    source = f"--command 'echo {reading}'" if len(reading) < 60 else "--command COMMAND"
    _tell_of_broker(Folder(path / "broker"))
    click.echo(f"Then start each of these, and likewise the nodes up to node-{nodes}:")
    click.echo(f"  cora station {shlex.quote(str(path / 'station'))}")
    for aggregator in [path / "root", *sorted(path.glob("aggregator-*"))]:
        click.echo(f"  cora aggregator {shlex.quote(str(aggregator))}")
    click.echo(f"  cora node {shlex.quote(str(path / 'node-1'))} {source}")


def check_cost(made: "TaskFile", protocol: str | None, nodes: int | None = None) -> None:
    from cora.live.costs import advise
    from cora.live.folder import make_plan

    if advice := advise(make_plan(made, protocol), made.interval, nodes):
        click.echo(advice, err=True)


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
@click.option("--key-bits", type=int, default=3072)
def init(folder: Path, role: str | None, name: str | None, task: Path | None, **given: Any) -> None:
    """Make a trial deployment in FOLDER or, with --role, one party with its own keys."""
    from cora.live import mosquitto, parties
    from cora.live.documents import STATION, TaskFile, read_toml

    _check_init_options(role, task, given)
    broker, certificate, protocol = _broker(given, task), _certificate(given), terms.own_protocol(given)
    parties.check_empty(folder)
    passphrase = new_passphrase(given["ask"], given["passphrase_file"])
    if task and role == "broker":
        server = parties.create_broker(folder, read_toml(task, TaskFile), broker, certificate)
        _tell_of_broker(server)
        click.echo(f"Give every party a login with: cora enroll {folder} CARD...")
        if (authority := folder / mosquitto.AUTHORITY).exists():
            click.echo(f"Parties check this broker with {authority}; pass it as --ca-file, or set it in broker.toml.")
    elif task:
        kind: Any = role
        fixed, group = read_toml(task, TaskFile), "".join(given["groups"])
        name = name or folder.resolve().name
        card = parties.create(folder, fixed, kind, name, broker, passphrase, group=group, protocol=protocol).card()
        click.echo(f"Made {role} {name} for task {card.task}, with the fingerprint {card.fingerprint}.")
        click.echo(f"Hand {folder / 'card.toml'} to its peers, the station and the broker.")
    else:
        made, signer = parties.new_task(**terms.first_terms(given))
        parties.check_able(made, STATION, protocol)
        check_cost(made, protocol, None if role else given["nodes"])
        if role is None:
            size = given["nodes"], given["aggregators"]
            parties.create_trial(
                folder, made, signer, broker, *size, passphrase, protocol=protocol, certificate=certificate
            )
            _tell_of_trial(folder, made, given["nodes"])
            return
        own_broker = given["broker_folder"] and parties.create_broker(given["broker_folder"], made, broker, certificate)
        station = parties.create(folder, made, STATION, name or STATION, broker, passphrase, signer, protocol=protocol)
        click.echo(f"Made the station for task {made.id}, with the fingerprint {station.card().fingerprint}.")
        click.echo(f"The terms have the fingerprint {made.fingerprint}.")
        if own_broker:
            parties.adopt_broker(station, own_broker)
            _tell_of_broker(own_broker)
        click.echo(f"Next, invite the aggregator's owner with: cora invite {folder}")


def _card_files(paths: Sequence[Path]) -> list[Path]:
    """A party's folder stands for its card, and any other folder for all the cards in it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif (path / "task.toml").exists():
            files.append(path / "card.toml")
        elif found := sorted(file for file in path.glob("*.toml") if not file.name.startswith(".")):
            files += found
        else:
            raise click.UsageError(f"{path} holds no card")
    return files


def _reload_broker(folder: "Folder") -> None:
    from cora.live import enrolment, mosquitto

    broker = enrolment.broker_of(folder)
    if broker and mosquitto.reload(broker):
        click.echo("The broker has taken up its logins.")
    elif broker:
        click.echo("The broker's logins are written. If Mosquitto is running, send it a SIGHUP.")


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("cards", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--parent", is_flag=True, help="This aggregator's card is the parent's, not a child's.")
@click.option("--replace", is_flag=True, help="Accept a new key in place of a pinned one.")
@click.option("--group", help="At the station: put these nodes into this group.  [default: the one on each card]")
@click.option("--reader", "readers", multiple=True, metavar="NAME", help="A login that may read published results.")
def enroll(
    folder: Path, cards: tuple[Path, ...], parent: bool, replace: bool, group: str | None, readers: tuple[str, ...]
) -> None:
    """Admit other parties to FOLDER, by their public CARDS or folders of cards.

    A running service takes them up by itself. If the broker belongs to FOLDER, they also get their logins.
    """
    from cora.live import enrolment
    from cora.live.folder import Folder

    if not cards and not readers:
        raise click.UsageError("name the cards to enroll, or a --reader")
    own = Folder(folder)
    read = [own.read_card(path) for path in _card_files(cards)]
    enrolment.enroll(own, read, parent=parent, replacing=replace, group=group)
    nodes = own.node_cards()
    for card in read:
        place = f" in {nodes[card.name].group or 'no group'}" if card.name in nodes and own.terms.task.groups else ""
        click.echo(f"Enrolled {card.role} {card.name}{place} with the fingerprint {card.fingerprint}.")
    if own.card_file.exists() and own.card().role == "station" and not nodes:
        click.echo("The station counts only nodes that it has enrolled itself, so enroll their cards here too.")
    for name in readers:
        password = enrolment.add_reader(own, name)
        login = f"the password {password}" if password else "the password that it has"
        click.echo(f"{name} may read {own.topics.results}/#, with {login}")
    _reload_broker(own)


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("names", nargs=-1, required=True)
def revoke(folder: Path, names: tuple[str, ...]) -> None:
    """Take NAMES off the roster of the party in FOLDER, or off the logins of its broker."""
    from cora.live import enrolment
    from cora.live.folder import Folder

    enrolment.revoke(own := Folder(folder), names)
    click.echo(f"Revoked {', '.join(names)}.")
    _reload_broker(own)


@click.command()
@click.argument("folder", type=FOLDER)
@click.option("--finish", is_flag=True, help="Delete the old key, once every peer has enrolled the new card.")
@passphrase_file
def rotate(folder: Path, finish: bool, passphrase_file: Path | None) -> None:
    """Give the party in FOLDER new keys, while everything keeps running."""
    from cora.live import parties
    from cora.live.folder import Folder

    parties.rotate(own := Folder(folder), passphrase_from(passphrase_file), finish=finish)
    then = "again, which drops the old key" if finish else "with --replace. Then rotate with --finish"
    click.echo(f"The fingerprint is now {own.card().fingerprint}. Have each peer enroll {own.card_file} {then}.")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=FOLDER)
@passphrase_file
def upgrade(folders: tuple[Path, ...], passphrase_file: Path | None) -> None:
    """Bring the FOLDERS of parties, brokers or whole trials from format 1 to format 2.

    Stop their services first. Keys, rosters and stored results are kept. After a crash, run it again.
    """
    from cora.live.upgrade import upgrade

    for line in upgrade(folders, passphrase_from(passphrase_file)):
        click.echo(line)
