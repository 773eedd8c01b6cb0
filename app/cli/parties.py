"""`cora init`, `enroll`, `revoke` and `rotate`."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cora.cli import options
from cora.replay.options import Options

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TERMS = ("channels", "interval", "protocol", "key_bits", "max_nodes", "min_half")
_RELOAD = "Send Mosquitto a SIGHUP, so that it reads its passwords again."

passphrase_file = click.option(
    "--passphrase-file", type=_FILE, envvar="CORA_PASSPHRASE_FILE", show_envvar=True, help="Holds the keys' passphrase."
)


def passphrase_from(path: Path | None, *, confirm: bool = False) -> Callable[[], str]:
    @functools.cache
    def passphrase() -> str:
        if path:
            return path.read_text("utf-8").rstrip("\r\n")
        if not sys.stdin.isatty():
            raise click.ClickException("the keys need a passphrase; pass --passphrase-file")
        return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))

    return passphrase


def _channel(given: str) -> Any:
    from cora.aggregation.task import Channel

    name, *texts = given.split(":")
    try:
        low, high, resolution, *width = map(float, texts)
        (min_width,) = width or [10 * resolution]
    except ValueError:
        raise click.UsageError(f"--channel takes NAME:LOW:HIGH:RESOLUTION[:MIN_WIDTH], not {given!r}") from None
    return Channel(name, low, high, resolution, min_width)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--role", type=click.Choice(["station", "aggregator", "node", "broker"]), help="Make only this party.")
@click.option("--name", help="Of an aggregator or a node.  [default: the folder's]")
@click.option("--task", type=_FILE, help="The station's task.toml, for the other roles.")
@click.option("--broker", default="mqtt://127.0.0.1:1883", help="Beyond loopback it must be mqtts://.")
@click.option("--ca-file", type=_FILE, help="Certificates that vouch for the broker.  [default: the system's]")
@click.option("--insecure", is_flag=True, help="Allow a broker beyond loopback without TLS.")
@click.option("--passphrase", "ask", is_flag=True, help="Ask for a passphrase, and lock the keys with it.")
@passphrase_file
@click.option("--nodes", type=options.POSITIVE, default=12, help="Of a trial.")
@click.option("--aggregators", type=options.POSITIVE, default=1, help="Of a trial; several get a root above them.")
@click.option(
    "--channel",
    "channels",
    multiple=True,
    default=["temperature:-40:125:0.01"],
    help="NAME:LOW:HIGH:RESOLUTION[:MIN_WIDTH]",
)
@click.option("--interval", type=float, default=10.0, help="Seconds from round to round.")
@options.of(Options, "protocol")
@click.option("--key-bits", type=int, default=3072)
@click.option("--max-nodes", type=options.POSITIVE, default=10_000, help="The most that the task will ever have.")
@click.option("--min-half", type=options.POSITIVE, default=3, help="Fewest readings in a half that may be decrypted.")
def init(folder: Path, role: str | None, name: str | None, task: Path | None, **given: Any) -> None:
    """Make a trial deployment in FOLDER or, with --role, one party with its own keys."""
    from cora.live import parties
    from cora.live.folder import STATION, Broker, TaskFile, read_toml

    ca_file = str(given["ca_file"].resolve()) if given["ca_file"] else ""
    broker = Broker(url=given["broker"], ca_file=ca_file, insecure=given["insecure"])
    locked = given["ask"] or given["passphrase_file"]
    passphrase = passphrase_from(given["passphrase_file"], confirm=True)() if locked else None
    if passphrase == "":
        raise click.UsageError("the passphrase is empty")
    if (task is None) != (role in (None, STATION)):
        raise click.UsageError("a trial or a station makes its task, and every other --role needs --task")
    source = click.get_current_context().get_parameter_source
    if task and any(source(term) != ParameterSource.DEFAULT for term in _TERMS):
        raise click.UsageError("the station has fixed the task's terms, so they do not go with --task")
    if task:
        terms, signer = read_toml(task, TaskFile), None
    else:
        given["channels"] = tuple(map(_channel, given["channels"]))
        terms, signer = parties.new_task(**{term: given[term] for term in _TERMS})
    if role == "broker":
        parties.create_broker(folder, terms, broker)
        click.echo(f"Enroll every party's card, then run: mosquitto -c {folder / 'mosquitto.conf'}")
    elif role:
        kind: Any = role
        name = name or (STATION if role == STATION else folder.resolve().name)
        made = parties.create(folder, terms, kind, name, broker, passphrase, signer)
        click.echo(f"Made {role} {name} for task {made.card().task}, with the fingerprint {made.card().fingerprint}.")
        click.echo(f"Hand {made.card_file} to its peers and the broker{f', and {made.task_file} to all' * (not task)}.")
    elif signer:
        parties.create_trial(folder, terms, signer, broker, given["nodes"], given["aggregators"], passphrase)
        aggregators = [folder / "root", *sorted(folder.glob("aggregator-*"))]
        click.echo(f"Start each of these, and likewise the nodes up to node-{given['nodes']}:")
        click.echo(f"  mosquitto -c {folder / 'broker' / 'mosquitto.conf'}\n  cora station {folder / STATION}")
        click.echo("".join(f"  cora aggregator {each}\n" for each in aggregators), nl=False)
        click.echo(f"  cora node {folder / 'node-1'} --command 'echo{' 21.5' * len(given['channels'])}'")


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("cards", nargs=-1, required=True, type=_FILE)
@click.option("--parent", is_flag=True, help="This aggregator's card is the parent's, not a child's.")
@click.option("--replace", is_flag=True, help="Accept a new key in place of a pinned one.")
def enroll(folder: Path, cards: tuple[Path, ...], parent: bool, replace: bool) -> None:
    """Pin other parties' public CARDS in FOLDER. A running service takes them up by itself."""
    from cora.live import mosquitto, parties
    from cora.live.folder import Folder

    own = Folder(folder)
    read = [own.read_card(path) for path in cards]
    parties.enroll(own, read, parent=parent, replacing=replace)
    for card in read:
        click.echo(f"Enrolled {card.role} {card.name} with the fingerprint {card.fingerprint}.")
    if mosquitto.is_broker(own):
        click.echo(_RELOAD)


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("names", nargs=-1, required=True)
def revoke(folder: Path, names: tuple[str, ...]) -> None:
    """Take NAMES off the roster of the aggregator, or the logins of the broker, in FOLDER."""
    from cora.live import enrolment, mosquitto
    from cora.live.folder import Folder

    enrolment.revoke(own := Folder(folder), names)
    click.echo(f"Revoked {', '.join(names)}. {_RELOAD * mosquitto.is_broker(own)}".strip())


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
