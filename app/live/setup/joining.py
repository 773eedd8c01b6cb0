"""Inviting a party and joining a task; offering new terms and accepting them."""

from pathlib import Path

from msgspec.structs import replace

from cora.aggregation.plan import Plan
from cora.common.errors import CoraError
from cora.common.files import make_subfolder
from cora.live.files.documents import Broker, Invitation, read_toml, write_toml
from cora.live.files.folder import Folder, Passphrase
from cora.live.service import check_sizes
from cora.live.setup import enrolment, parties
from cora.live.setup.certificates import only_certificates
from cora.parties.cards import STATION
from cora.parties.terms import Offer, Terms


def invite(folder: Folder, *, aggregator: bool = False) -> Invitation:
    """The station invites the root. An aggregator invites nodes or, if asked, an `aggregator` below itself."""
    card, broker = folder.card(), folder.broker()
    if card.role == "node":
        raise CoraError("a node invites nobody; ask its aggregator's owner for an invitation")
    authority = only_certificates(Path(broker.ca_file).read_bytes(), broker.ca_file) if broker.ca_file else b""
    return Invitation(
        role="aggregator" if aggregator or card.role == STATION else "node",
        broker=broker.url,
        certificates=authority.decode(),
        inviter=replace(card, nodes=()),
        terms=folder.terms,
    )


def join(
    path: Path,
    invitation: Invitation,
    name: str,
    *,
    group: str = "",
    passphrase: str | None = None,
    insecure: bool = False,
    protocol: str | None = None,
) -> Folder:
    """Make a party's folder that has pinned its inviter."""
    if name == invitation.inviter.name:
        raise CoraError(f"{name} is the inviter's name; choose another with --name")
    authority = invitation.certificates and only_certificates(invitation.certificates.encode(), "the invitation")
    broker, terms = Broker(url=invitation.broker, insecure=insecure), invitation.terms
    folder = parties.create(path, terms, invitation.role, name, broker, passphrase, group=group, protocol=protocol)
    if authority:
        parties.trust(folder, authority)
    enrolment.enroll(folder, [invitation.inviter], parent=True)
    return folder


def next_revision(folder: Folder) -> int:
    return (folder.offered() or folder.terms).revision + 1


def offer(folder: Folder, terms: Terms, passphrase: Passphrase, protocol: str | None = None) -> None:
    """Sign `terms` for the members, in place of any earlier offer. The station's service sends them out."""
    if folder.card().role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station offers terms")
    check_sizes(_check_fit(folder, terms, protocol))
    signed = Offer.sign(terms, folder.keyring(passphrase).signer)
    if protocol:
        folder.name_protocol(terms.task.protocol, protocol)
    write_toml(folder.offer_file, signed)


def read_offer(folder: Folder, path: Path | None = None) -> Terms:
    """The terms in the offer at `path`, or else in the one that the folder's service has received."""
    if path is None:
        if offered := folder.offered():
            return offered
        raise CoraError(f"{folder.path} holds no new terms; start its service to get them, or name the offer's file")
    return read_toml(path, Offer).later_than(folder.terms)


def _check_fit(folder: Folder, terms: Terms, protocol: str | None) -> Plan:
    card, task = folder.card(), terms.task
    enrolled = len(folder.node_cards() if card.role == STATION else card.nodes)
    if enrolled > task.max_nodes:
        raise CoraError(f"{card.name} has {enrolled:,} nodes, and the new terms have room for {task.max_nodes:,}")
    return parties.check_able(task, card.role, protocol or folder.own_protocols().get(task.protocol))


def accept(folder: Folder, terms: Terms, protocol: str | None = None) -> bool:
    """Whether `terms` are in force at once. If not, they are from the station's first round under them."""
    _check_fit(folder, terms, protocol)
    if protocol:
        folder.name_protocol(terms.task.protocol, protocol)
    at_once = folder.card().role == STATION or terms.task.id == folder.terms.task.id
    if at_once:
        folder.put_in_force(terms)
    else:
        make_subfolder(folder.accepted)
        write_toml(folder.accepted_file(terms.task.id), terms)
    return at_once
