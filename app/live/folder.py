"""A party's folder: the task, its own card and keys, and the cards of its peers."""

import hashlib
import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.crypto.errors import BadSeal
from cora.crypto.links import Identity, Link
from cora.live.keyfiles import Passphrase, Secrets, read_secrets
from cora.protocols.plan import Plan

FORMAT = 1
STATION = "station"

Role = Literal["node", "aggregator", "station"]
_File = TypeVar("_File", bound=msgspec.Struct)
_MAX_FILE_BYTES = 100_000_000


class TaskFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    interval: float  # seconds from one round to the next
    task: Task

    def __post_init__(self) -> None:
        if not 0 < self.task.min_interval <= self.interval < math.inf:
            raise CoraError("the interval must be positive, and min_interval must lie between 0 and the interval")
        if self.task.engine == "plain":
            raise CoraError("a live task cannot use the plain engine, which does not encrypt")


class Card(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a party makes public."""

    format: int = FORMAT
    task: str
    role: Role
    name: str
    keys: tuple[bytes, ...]  # for links, oldest first; two during a rotation
    login: str  # the hash of its random broker password
    nodes: tuple[str, ...] = ()  # all that are below an aggregator
    height: int = 0  # levels of aggregators below it

    def __post_init__(self) -> None:
        check_name(self.name, self.role)
        if not 1 <= len(self.keys) <= 2 or any(len(key) != 32 for key in self.keys):
            raise CoraError("a card has one or two keys of 32 bytes")
        if not re.fullmatch(r"[\w$+/=]+", self.login) or not 0 <= self.height <= 16:
            raise CoraError("the card's login or height is malformed")

    @property
    def fingerprint(self) -> str:
        return (
            hashlib.sha256(msgspec.json.encode([self.task, self.role, self.name, self.keys])).digest()[:16].hex(" ", 2)
        )


class Broker(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    url: str
    ca_file: str = ""  # by default the system's certificates
    insecure: bool = False  # allows a broker beyond loopback without TLS


def check_name(name: str, role: str) -> None:
    """Names become topics, logins and file names."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
        raise CoraError(f"a name has up to 64 lower-case letters, digits and _.-, so {name!r} will not do")
    if (name == STATION) != (role == STATION):
        raise CoraError(f"the station, and only the station, is named {STATION!r}")


def read_toml(path: Path, kind: type[_File]) -> _File:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise CoraError(f"{path} is larger than {_MAX_FILE_BYTES:,} bytes")
    try:
        fields = msgspec.toml.decode(path.read_text("utf-8-sig"))
        if fields.get("format") != FORMAT:
            raise CoraError(f"it has format {fields.get('format')}, and this release reads format {FORMAT}")
        return msgspec.convert(fields, kind)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CoraError(f"{path}: {error}") from None


def write_toml(path: Path, value: msgspec.Struct) -> None:
    write_file(path, msgspec.toml.encode(value), replace=True)


class _AnyLink(Link):
    """Opens what any of several links would, for as long as either end has two keys."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = links

    def open(self, sealed: bytes, context: bytes) -> bytes:
        try:
            return self._links[0].open(sealed, context)
        except BadSeal:
            if len(self._links) == 1:
                raise
            return _AnyLink(self._links[1:]).open(sealed, context)


class Keyring(NamedTuple):
    """A party sends with its oldest key to its peer's newest, so both ends may rotate at their own pace."""

    secrets: list[Secrets]
    identities: list[Identity]
    locked: bool

    def link_to(self, peer: Card) -> Link:
        return self.identities[0].link_to(peer.keys[-1])

    def link_from(self, peer: Card) -> Link:
        links = [identity.link_from(key) for identity in self.identities for key in peer.keys]
        return links[0] if len(links) == 1 else _AnyLink(links)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.task_file, self.card_file, self.broker_file = (
            path / f"{name}.toml" for name in ("task", "card", "broker")
        )
        self.upstream_file, self.state_file = path / "upstream.toml", path / "state.db"
        self.keys, self.roster = path / "keys", path / "roster"

    @cached_property
    def terms(self) -> TaskFile:
        if not self.task_file.exists():
            raise CoraError(f"{self.path} is not a party's folder; `cora init` makes one")
        return read_toml(self.task_file, TaskFile)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.terms.task)

    @property
    def topic(self) -> str:
        return f"cora/{self.plan.id.hex()}"

    def read_card(self, path: Path) -> Card:
        task, card = self.plan.id.hex(), read_toml(path, Card)
        if card.task != task:
            raise CoraError(f"{path} belongs to another task than {self.task_file}, or that file was changed")
        return card

    def card(self) -> Card:
        if self.terms and not self.card_file.exists():
            raise CoraError(f"{self.path} has no card; name one party's folder, such as {self.path / STATION}")
        return self.read_card(self.card_file)

    def upstream(self) -> Card:
        if not self.upstream_file.exists():
            raise CoraError(f"{self.path} has nobody to send to; `cora enroll` the card of its aggregator or station")
        return self.read_card(self.upstream_file)

    def member_file(self, name: str) -> Path:
        return self.roster / f"{name}.toml"

    def members(self) -> dict[str, Card]:
        cards = map(self.read_card, sorted(self.roster.glob("*.toml")))
        return {card.name: card for card in cards}

    def key_files(self) -> list[Path]:
        files = sorted(
            (path for path in self.keys.glob("*.key") if path.stem.isdecimal()), key=lambda path: int(path.stem)
        )
        if not files:
            raise CoraError(f"{self.keys} holds no key")
        return files

    def keyring(self, passphrase: Passphrase) -> Keyring:
        secrets, locked = zip(*(read_secrets(path, passphrase) for path in self.key_files()), strict=True)
        return Keyring(list(secrets), [Identity(each.link) for each in secrets], any(locked))

    def stamp(self) -> Any:
        """Changes whenever a key or a peer does."""
        watched = (
            path.stat() for path in (self.keys, self.roster, self.upstream_file, self.card_file) if path.exists()
        )
        return [(each.st_mtime_ns, each.st_ino) for each in watched]
