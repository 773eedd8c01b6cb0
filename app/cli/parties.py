"""`cora enroll`, `revoke`, `rotate` and `upgrade`, and the options that all commands on folders share."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from cora.cli import options
lazy from cora.live.files.folder import Folder
lazy from cora.live.setup import enrolment, mosquitto, parties
lazy from cora.live.setup.upgrade import upgrade as upgrade_folders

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


def _tell_of_cost(folder: Folder, before: dict[str, str]) -> None:

    for sentence in enrolment.cost_of_change(folder, before):
        click.echo(sentence)


def _reload_broker(folder: Folder) -> None:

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
    if not cards and not readers:
        raise click.UsageError("name the cards to enroll, or a --reader")
    own = Folder(folder)
    read = [own.read_card(path) for path in _card_files(cards)]
    before = enrolment.places(own)
    enrolment.enroll(own, read, parent=parent, replacing=replace, group=group)
    nodes = own.node_cards()
    for card in read:
        place = f" in {nodes[card.name].group or 'no group'}" if card.name in nodes and own.terms.task.groups else ""
        click.echo(f"Enrolled {card.role} {card.name}{place} with the fingerprint {card.fingerprint}.")
    if own.card_file.exists() and own.card().role == "station" and not nodes:
        click.echo("The station counts only nodes that it has enrolled itself, so enroll their cards here too.")
    _tell_of_cost(own, before)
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
    own = Folder(folder)
    before = enrolment.places(own)
    enrolment.revoke(own, names)
    click.echo(f"Revoked {', '.join(names)}.")
    _tell_of_cost(own, before)
    _reload_broker(own)


@click.command()
@click.argument("folder", type=FOLDER)
@click.option("--finish", is_flag=True, help="Delete the old key, once every peer has enrolled the new card.")
@passphrase_file
def rotate(folder: Path, finish: bool, passphrase_file: Path | None) -> None:
    """Give the party in FOLDER new keys, while everything keeps running."""
    parties.rotate(own := Folder(folder), passphrase_from(passphrase_file), finish=finish)
    then = "again, which drops the old key" if finish else "with --replace. Then rotate with --finish"
    click.echo(f"The fingerprint is now {own.card().fingerprint}. Have each peer enroll {own.card_file} {then}.")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=FOLDER)
@passphrase_file
def upgrade(folders: tuple[Path, ...], passphrase_file: Path | None) -> None:
    """Bring the FOLDERS of parties, brokers or whole trials from an earlier release's format to this one's.

    Stop their services first. Keys, rosters and stored results are kept. After a crash, run it again.
    """
    for line in upgrade_folders(folders, passphrase_from(passphrase_file)):
        click.echo(line)
