"""`cora invite`, `join`, `offer`, `accept` and `status`."""

import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cora.cli import options, parties, terms
from cora.cli.parties import FILE, FOLDER, NEW_FOLDER
from cora.cli.terminal import printable
from cora.common.errors import CoraError
lazy from cora.live.connection import address, is_loopback
lazy from cora.live.files.documents import Invitation, check_name, read_toml, write_toml
lazy from cora.live.files.folder import Folder
lazy from cora.live.setup import joining
lazy from cora.live.setup.parties import check_empty
lazy from cora.live.status import report
lazy from cora.parties.cards import Card
lazy from cora.parties.terms import Terms

_WIDEST = 110

_yes = click.option("--yes", "-y", is_flag=True, help="Agree without being asked.")
_own_protocol = click.option(
    "--protocol", metavar="MODULE:OBJECT", help="Your copy of the task's protocol, if that is not installed."
)


def _show(heading: str, lines: Iterable[str]) -> None:
    """Other parties chose some of these words, so none may steer the terminal."""
    width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
    click.secho(f"\n{heading}", bold=True)
    for line in lines:
        text = printable(line)
        click.echo(textwrap.fill(text, width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False))


def _show_terms(shown: Terms, protocol: str | None) -> None:
    for heading, lines in shown.describe(protocol).items():
        _show(heading, lines)


def _show_changes(own: Folder, new: Terms, protocol: str | None) -> None:
    def sentences(terms: Terms, named_now: str | None) -> list[str]:
        sections = terms.describe(named_now or own.own_protocols().get(terms.task.protocol))
        return [line for lines in sections.values() for line in lines]

    before, after = sentences(own.terms, None), sentences(new, protocol)
    click.echo(f"Revision {new.revision} of the terms has the fingerprint {new.fingerprint}.")
    _show("No longer", [line for line in before if line not in after] or ["Nothing."])
    _show("From now on", [line for line in after if line not in before] or ["Nothing new."])
    click.echo()


def _check_replaceable(path: Path, kind: type[Any]) -> None:
    """A file to hand over replaces only an older one of its kind."""
    try:
        if path.exists():
            read_toml(path, kind)
    except CoraError:
        raise click.UsageError(f"{path} exists, and is some other file; choose another name") from None


@click.command()
@click.argument("folder", type=FOLDER)
@click.option("--output", type=options.OutputFile(), help="[default: FOLDER/invitation.toml]")
@click.option("--aggregator", is_flag=True, help="Invite an aggregator below this one, and not nodes.")
def invite(folder: Path, output: Path | None, aggregator: bool) -> None:
    """Write the one file that others need to join: the station's for the root, an aggregator's for all its nodes."""
    own, output = Folder(folder), output or folder / "invitation.toml"
    invitation = joining.invite(own, aggregator=aggregator)
    _check_replaceable(output, Invitation)
    write_toml(output, invitation)
    click.echo(f"Send {output} to the owner of each {invitation.role}, who runs: cora join {output.name} FOLDER")
    click.echo(f"It holds no secret. Tell them your fingerprint by another way: {invitation.inviter.fingerprint}")
    if is_loopback(address(own.broker()).host):
        click.echo(f"Its broker is {invitation.broker}, which only this machine can reach.")


@click.command()
@click.argument("invitation", type=FILE)
@click.argument("folder", type=NEW_FOLDER)
@click.option("--name", help="By which the others know you.  [default: the folder's]")
@click.option("--group", help="The node's group, such as its building; asked for if the task has groups.")
@click.option("--card", "card_file", type=options.OutputFile(), help="The card to send.  [default: NAME.card.toml]")
@_own_protocol
@parties.insecure
@parties.locking
@_yes
def join(invitation: Path, folder: Path, name: str | None, group: str | None, **given: Any) -> None:
    """Read the terms of an INVITATION and, if you agree, make your keys in FOLDER and a card to send back."""
    invited = read_toml(invitation, Invitation)
    inviter, groups = invited.inviter, invited.terms.task.groups
    name = name or folder.resolve().name.lower().replace(" ", "-")
    card_file = given["card_file"] or Path(f"{name}.card.toml")
    check_name(name, invited.role)
    check_empty(folder)
    _check_replaceable(card_file, Card)
    click.echo(f"{inviter.name} invites you to task {inviter.task} as the {invited.role} {name}, at {invited.broker}.")
    _show_terms(invited.terms, given["protocol"])
    _show(
        "Check these fingerprints by another way, such as by phone",
        [
            f"The terms, with the station's owner: {invited.terms.fingerprint}",
            f"{inviter.name}, with its owner: {inviter.fingerprint}",
        ],
    )
    click.echo()
    if not given["yes"]:
        click.confirm("Join on these terms?", abort=True)
    if group is None and groups and invited.role == "node":
        if given["yes"]:
            raise click.UsageError(f"name your --group, one of {', '.join(groups)}; or --group '' for none")
        group = click.prompt("Your group", type=click.Choice(groups, case_sensitive=False))
    passphrase = parties.new_passphrase(given["ask"], given["passphrase_file"])
    choices = {"insecure": given["insecure"], "protocol": given["protocol"]}
    card = joining.join(folder, invited, name, group=group or "", passphrase=passphrase, **choices).card()
    write_toml(card_file, card)
    owners = f"the owners of {inviter.name} and the station" if inviter.role == "aggregator" else "the station's owner"
    click.echo(f"Send {card_file} to {owners}. It holds no secret, and its fingerprint is {card.fingerprint}.")
    click.echo(f"Then start: cora {card.role} {folder}{' --topic TOPIC' if card.role == 'node' else ''}")


@click.command()
@click.argument("folder", type=FOLDER)
@terms.changeable
@click.option("--drop", multiple=True, metavar="NAME", help="Remove a channel, a group, or epsilon.")
@parties.passphrase_file
def offer(folder: Path, drop: tuple[str, ...], passphrase_file: Path | None, **given: Any) -> None:
    """Offer new terms from the station in FOLDER. Whatever you do not name stays as it is.

    A --channel or --group is added, or replaces the one of its name. The station's service sends the offer out.
    """
    own, protocol = Folder(folder), terms.own_protocol(given)
    old = own.terms
    new = terms.revised(old, joining.next_revision(own), given, drop)
    if new.task == old.task:
        raise click.UsageError("these are the terms in force; name what is to change")
    joining.offer(own, new, parties.passphrase_from(passphrase_file), protocol)
    _show_changes(own, new, protocol)
    click.echo("The running station sends this to all members, and each agrees with: cora accept FOLDER")
    click.echo(f"When enough have, the aggregators among them, put it in force with: cora accept {folder}")


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("offer", type=FILE, required=False)
@_own_protocol
@_yes
def accept(folder: Path, offer: Path | None, protocol: str | None, yes: bool) -> None:
    """Agree to new terms for the party in FOLDER: those that its service has received, or those in the file OFFER.

    Keys and stored results are kept, and a running service follows by itself.
    """
    own = Folder(folder)
    new = joining.read_offer(own, offer)
    _show_changes(own, new, protocol)
    if not yes:
        click.confirm("Accept these terms?", abort=True)
    if joining.accept(own, new, protocol):
        click.echo("They are in force now.")
    else:
        click.echo("They apply from the station's first round under them. Until then the old terms go on.")


@click.command()
@click.argument("folder", type=FOLDER)
def status(folder: Path) -> None:
    """Show the problems, with their fixes, and the peers and terms of the party, broker or whole trial in FOLDER."""
    own = Folder(folder)
    found = report(own)
    findings = [line for each in found.findings for line in (f"* {each.cause}.", f"  Fix: {each.fix}.")]
    _show("Problems", findings or ["None found."])
    click.echo(f"\n{found.title}")
    for heading, lines in found.sections.items():
        _show(heading, lines)
    _show_terms(own.terms, own.own_protocols().get(own.terms.task.protocol))
