"""The TOML files that parties keep and hand to each other. None of them holds a secret."""

import hashlib
import math
import re
from pathlib import Path
from typing import Final, Literal

import msgspec

from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.crypto.errors import BadSeal
from cora.crypto.links import SIGNATURE_BYTES, Signer, verify

FORMAT = 2
STATION: Final = "station"

Role = Literal["node", "aggregator", "station"]

_MAX_BYTES = 100_000_000
_KEY_BYTES = 32
_MAX_HEIGHT = 16
_HELD_PERIODS = 2  # so that one lost message costs no round
# As `mosquitto.password_hash` makes it. Any other text could stall the broker, or keep it from starting.
_LOGIN = re.compile(r"\$7\$101\$[A-Za-z0-9+/]{16}\$[A-Za-z0-9+/]{86}==")
_OFFER_LABEL = b"cora offer"


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).digest()[:16].hex(" ", 2)


def check_name(name: str, role: str) -> None:
    """Names become topics, logins and file names."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
        raise CoraError(f"a name has up to 64 lower-case letters, digits and _.-, so {name!r} will not do")
    if (name == STATION) != (role == STATION):
        raise CoraError(f"the station, and only the station, is named {STATION!r}")


class TaskFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The terms of a live task."""

    format: int = FORMAT
    id: str  # in topics and cards; unlike `task.id`, it outlasts a change of terms
    revision: int = 1
    fingerprint: str = ""  # of all other fields; filled in when empty
    interval: float  # seconds from one round to the next
    pace: float | None = None  # seconds between the messages of the slowest device
    units: dict[str, str] = {}  # by channel
    task: Task

    def __post_init__(self) -> None:
        task = self.task
        units = sorted(self.units.items())
        fingerprint = _fingerprint(self.id, self.revision, float(self.interval), float(self.pace or 0), units, task)
        if self.fingerprint not in ("", fingerprint):
            raise CoraError("it was changed by hand; undo that, and have the station's owner run `cora offer`")
        msgspec.structs.force_setattr(self, "fingerprint", fingerprint)
        if not re.fullmatch(r"[0-9a-f]{16}", self.id):
            raise CoraError("a task's id has 16 hexadecimal digits")
        if not 0 < task.min_interval <= self.interval < math.inf:
            raise CoraError("the interval must be positive, and min_interval must lie between 0 and the interval")
        if self.pace is not None and not 0 < self.pace < math.inf:
            raise CoraError(f"the devices' pace must be a positive number of seconds, not {self.pace}")
        if task.engine == "plain":
            raise CoraError("a live task cannot use the plain engine, which does not encrypt")
        if not task.proofs:
            raise CoraError("a live task cannot do without proofs")
        if ":" in task.protocol:
            raise CoraError(f"a task holds a protocol's name, and never code to import such as {task.protocol!r}")
        # A joiner decides by these words, so they must not be able to rewrite its screen.
        words = [task.protocol, *task.groups, *(channel.name for channel in task.channels), *self.units.values()]
        words += [category for channel in task.channels for category in channel.categories or ()]
        if not all(word.isprintable() for word in words):
            raise CoraError("a task's names and units must be printable text")

    @property
    def max_age(self) -> float:
        """Seconds for which a device's last reading stands."""
        return _HELD_PERIODS * max(self.interval, self.pace or 0)


class Card(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a party makes public."""

    format: int = FORMAT
    task: str  # the task file's id
    role: Role
    name: str
    keys: tuple[bytes, ...]  # for links, oldest first; two during a rotation
    login: str  # the hash of its random broker password
    signing: bytes | None = None  # a node's key for its reports; only the station needs it
    group: str = ""  # of a node
    nodes: tuple[str, ...] = ()  # all that are below an aggregator
    height: int = 0  # levels of aggregators below it

    def __post_init__(self) -> None:
        check_name(self.name, self.role)
        for node in self.nodes:
            check_name(node, "node")
        if not 1 <= len(self.keys) <= 2 or any(len(key) != _KEY_BYTES for key in self.keys):
            raise CoraError(f"a card has one or two keys of {_KEY_BYTES} bytes")
        if self.signing is not None and len(self.signing) != _KEY_BYTES:
            raise CoraError(f"a card's signing key has {_KEY_BYTES} bytes")
        if not _LOGIN.fullmatch(self.login) or not 0 <= self.height <= _MAX_HEIGHT:
            raise CoraError("the card's login or height is malformed")

    @property
    def fingerprint(self) -> str:
        signing = [self.signing] if self.signing else []
        return _fingerprint(self.task, self.role, self.name, self.keys, *signing)


class Broker(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a party reaches the broker. In a file, relative paths start at the party's folder."""

    format: int = FORMAT
    url: str
    ca_file: str = ""  # by default the system's certificates
    insecure: bool = False  # allows a broker beyond loopback without TLS
    folder: str = ""  # the broker's own folder, if this party's owner runs it


class OwnProtocols(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The code that a folder's owner named for protocols that are not installed. This file is never handed on."""

    format: int = FORMAT
    sources: dict[str, str]  # MODULE:OBJECT, by the protocol's name


class Invitation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a newcomer needs to join below `inviter`."""

    format: int = FORMAT
    role: Literal["node", "aggregator"]
    broker: str
    certificates: str = ""  # that vouch for the broker, as PEM; by default the system's
    inviter: Card
    terms: TaskFile

    def __post_init__(self) -> None:
        if self.inviter.task != self.terms.id:
            raise CoraError("the inviter's card belongs to another task")
        if self.inviter.role == "node" or (self.inviter.role, self.role) == (STATION, "node"):
            raise CoraError("only an aggregator invites nodes, and only the station or an aggregator invites those")
        if not self.broker.isprintable():
            raise CoraError("the broker's address must be printable text")


class Offer(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """New terms, signed by the station, so that they may travel by any way."""

    format: int = FORMAT
    signature: bytes
    terms: TaskFile

    @classmethod
    def sign(cls, terms: TaskFile, signer: Signer) -> Offer:
        return cls(signature=signer.sign(cls._message(terms))[-SIGNATURE_BYTES:], terms=terms)

    @staticmethod
    def _message(terms: TaskFile) -> bytes:
        return _OFFER_LABEL + msgspec.json.encode(terms, order="deterministic")

    def check(self, current: TaskFile) -> None:
        """Raise unless the station of the `current` terms made this offer, for the same task."""
        if (self.terms.id, self.terms.task.station) != (current.id, current.task.station):
            raise CoraError("the offer belongs to another task")
        try:
            verify(current.task.station, self._message(self.terms) + self.signature)
        except BadSeal:
            raise CoraError("the offer is not signed by this task's station") from None


def parse_fields(data: bytes) -> dict[str, object]:
    try:
        return msgspec.toml.decode(data.decode("utf-8-sig"), type=dict[str, object])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CoraError(f"it is no TOML file in UTF-8: {error}") from None


def from_fields[Document: msgspec.Struct](fields: dict[str, object], kind: type[Document]) -> Document:
    if fields.get("format") == 1:
        raise CoraError("it has format 1; the owner of the folder that it comes from must run `cora upgrade` on that")
    if "format" not in fields:
        raise CoraError("it is none of Cora's files")
    if fields["format"] != FORMAT:
        raise CoraError(f"it has format {fields['format']!r}, and this release reads format {FORMAT}")
    try:
        return msgspec.convert(fields, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise CoraError(f"it is no usable {_NAMES[kind]}: {error}") from None


_NAMES: dict[type, str] = {
    TaskFile: "task file",
    Card: "card",
    Broker: "broker file",
    OwnProtocols: "protocol file",
    Invitation: "invitation",
    Offer: "offer",
}


def read_fields(path: Path) -> dict[str, object]:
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
