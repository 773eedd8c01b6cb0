"""The TOML files that parties keep and hand to each other. None of them holds a secret."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.parties.cards import STATION, Card
from cora.parties.formats import FORMAT
from cora.parties.terms import Offer, Terms

_MAX_BYTES = 100_000_000
# As `mosquitto.password_hash` makes it. Any other text could stall the broker, or keep it from starting.
_LOGIN = re.compile(r"\$7\$101\$[A-Za-z0-9+/]{16}\$[A-Za-z0-9+/]{86}==")


def check_name(name: str, role: str) -> None:
    """Names become topics, logins and file names."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
        raise CoraError(f"a name has up to 64 lower-case letters, digits and _.-, so {name!r} will not do")
    if (name == STATION) != (role == STATION):
        raise CoraError(f"the station, and only the station, is named {STATION!r}")


def check_card(card: Card) -> None:
    """A card that is fit for a broker and a folder."""
    check_name(card.name, card.role)
    for node in card.nodes:
        check_name(node, "node")
    if not _LOGIN.fullmatch(card.login):
        raise CoraError("the card's login is malformed")


class Broker(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a party reaches the broker. In a file, relative paths start at the party's folder."""

    format: int = 2
    url: str
    ca_file: str = ""  # by default the system's certificates
    insecure: bool = False  # allows a broker beyond loopback without TLS
    folder: str = ""  # the broker's own folder, if this party's owner runs it


class OwnProtocols(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The code that a folder's owner named for protocols that are not installed. This file is never handed on."""

    format: int = 2
    sources: dict[str, str]  # MODULE:OBJECT, by the protocol's name


class Invitation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a newcomer needs to join below `inviter`."""

    format: int = FORMAT
    role: Literal["node", "aggregator"]
    broker: str
    certificates: str = ""  # that vouch for the broker, as PEM; by default the system's
    inviter: Card
    terms: Terms

    def __post_init__(self) -> None:
        check_card(self.inviter)
        self.terms.task.check_fit_for_services()
        if self.inviter.task != self.terms.id:
            raise CoraError("the inviter's card belongs to another task")
        if self.inviter.role == "node" or (self.inviter.role, self.role) == (STATION, "node"):
            raise CoraError("only an aggregator invites nodes, and only the station or an aggregator invites those")
        if not self.broker.isprintable():
            raise CoraError("the broker's address must be printable text")


def parse_fields(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(data.decode("utf-8-sig"), type=dict[str, object])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CoraError(f"it is no TOML file in UTF-8: {error}") from None


def from_fields[Document: msgspec.Struct](fields: dict[str, object], kind: type[Document]) -> Document:
    """Each kind of document has the format of the release that last changed it."""
    if "format" not in fields:
        raise CoraError("it is none of Cora's files")
    found, wanted = fields["format"], format_of(kind)
    if found in range(1, wanted):
        raise CoraError(f"it has format {found}; whoever owns the folder that it is from must run `cora upgrade`")
    if found != wanted:
        raise CoraError(f"it has format {found!r}, and this release reads format {wanted}")
    try:
        document = msgspec.convert(fields, kind)
        if isinstance(document, Card):
            check_card(document)
        elif isinstance(document, Terms):
            document.task.check_fit_for_services()
        return document
    except (ValueError, msgspec.ValidationError) as error:
        raise CoraError(f"it is no usable {_NAMES[kind]}: {error}") from None


def format_of(kind: type[msgspec.Struct]) -> int:
    return next(int(field.default) for field in msgspec.structs.fields(kind) if field.name == "format")


_NAMES: dict[type, str] = {
    Terms: "task file",
    Card: "card",
    Broker: "broker file",
    OwnProtocols: "protocol file",
    Invitation: "invitation",
    Offer: "offer",
}


def read_fields(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise CoraError(f"{path} is larger than {_MAX_BYTES:,} bytes")
    try:
        return parse_fields(path.read_bytes())
    except CoraError as error:
        raise CoraError(f"{path}: {error}") from None


def read_toml[Document: msgspec.Struct](path: Path, kind: type[Document]) -> Document:
    fields = read_fields(path)
    try:
        return from_fields(fields, kind)
    except CoraError as error:
        raise CoraError(f"{path}: {error}") from None


def _without_none(value: object) -> object:
    """TOML has no null. Every field that may be None has that as its default."""
    if isinstance(value, dict):
        return {name: _without_none(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_without_none(each) for each in value]
    return value


def write_toml(path: Path, document: msgspec.Struct) -> None:
    write_file(path, msgspec.toml.encode(_without_none(msgspec.to_builtins(document))), replace=True)
