"""A party's folder: the task, its own card and keys, and the cards of its peers."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from msgspec.structs import replace

from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.crypto.errors import BadSeal, InvalidKey
from cora.crypto.links import Link
from cora.live.connection import Topics
from cora.live.files.documents import Broker, OwnProtocols, from_fields, parse_fields, read_toml, write_toml
from cora.parties.cards import STATION, Card, Keyring, Secrets
from cora.parties.party import PartyState
from cora.parties.terms import Offer, Terms
from cora.protocols.plan import Plan

_MAX_OFFER_BYTES = 200_000  # enough for the most channels and groups
_KEY_FORMAT = 1

Passphrase = Callable[[], str]  # asked only if a file needs one


class _KeyFile(msgspec.Struct, omit_defaults=True):
    format: int
    secrets: Secrets | None = None
    salt: bytes = b""
    sealed: bytes = b""


def _lock(passphrase: str, salt: bytes) -> Link:
    # OWASP's setting for 16 MB, which a small device can spare.
    return Link(Scrypt(salt, 32, n=2**14, r=8, p=5).derive(passphrase.encode()))


def write_secrets(path: Path, secrets: Secrets, passphrase: str | None = None, *, replace: bool = False) -> None:
    """Private to their owner, and optionally under a passphrase."""
    stored = _KeyFile(_KEY_FORMAT, secrets)
    if passphrase is not None:
        if not passphrase:
            raise InvalidKey("the passphrase is empty")
        salt = os.urandom(16)
        stored = _KeyFile(_KEY_FORMAT, None, salt, _lock(passphrase, salt).seal(msgspec.json.encode(secrets), b""))
    write_file(path, msgspec.json.encode(stored), mode=0o600, replace=replace)


def _read_secrets(path: Path, passphrase: Passphrase) -> tuple[Secrets, bool]:
    """The secrets, and whether they were under a passphrase."""
    if path.stat().st_mode & 0o077:
        raise InvalidKey(f"other users can read {path}; run chmod 600 on it")
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_KeyFile)
        if stored.format != _KEY_FORMAT:
            raise InvalidKey(f"{path} has format {stored.format}, and this release reads format {_KEY_FORMAT}")
        if stored.secrets:
            return stored.secrets, False
        return msgspec.json.decode(_lock(passphrase(), stored.salt).open(stored.sealed, b""), type=Secrets), True
    except msgspec.DecodeError, UnicodeDecodeError:
        raise InvalidKey(f"{path} is damaged, or no key file") from None
    except BadSeal:
        raise InvalidKey(f"the passphrase does not open {path}") from None


class Keys(NamedTuple):
    secrets: tuple[Secrets, ...]  # oldest first
    locked: bool  # with a passphrase


def _version(path: Path) -> tuple[int, int] | None:
    """Changes whenever a file is replaced, or a folder's list of files changes."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_ino


class Folder:
    """`protocol` is MODULE:OBJECT, in place of what the owner named when the folder was made."""

    def __init__(self, path: Path, protocol: str | None = None) -> None:
        self.path, self._protocol = path, protocol
        self.task_file = path / "task.toml"
        self.card_file = path / "card.toml"
        self.broker_file = path / "broker.toml"
        self.upstream_file = path / "upstream.toml"
        self.protocol_file = path / "protocols.toml"
        self.offer_file = path / "offer.toml"
        self.state_file = path / "state.db"
        self.keys = path / "keys"
        self.roster = path / "roster"  # the cards of those who send to this party
        self.nodes = path / "nodes"  # at the station: the cards of all nodes that may count
        self.accepted = path / "accepted"  # terms that wait for the station to put them in force
        self._terms_version: tuple[int, int] | None = None

    @cached_property
    def terms(self) -> Terms:
        self._terms_version = _version(self.task_file)
        if self._terms_version is None:
            raise CoraError(f"{self.path} is not a party's folder; `cora init` or `cora join` makes one")
        return read_toml(self.task_file, Terms)

    def own_protocols(self) -> dict[str, str]:
        return read_toml(self.protocol_file, OwnProtocols).sources if self.protocol_file.exists() else {}

    def name_protocol(self, name: str, source: str) -> None:
        write_toml(self.protocol_file, OwnProtocols(sources=self.own_protocols() | {name: source}))

    def plan_for(self, task: Task) -> Plan:
        """Only this party's owner names code to import."""
        named_now = self._protocol if task.protocol == self.terms.task.protocol else None
        return Plan(task, named_now or self.own_protocols().get(task.protocol))

    @cached_property
    def plan(self) -> Plan:
        return self.plan_for(self.terms.task)

    @property
    def interval(self) -> float:
        assert self.terms.task.interval  # or the file would have been refused
        return self.terms.task.interval

    @property
    def topics(self) -> Topics:
        return Topics(f"cora/{self.terms.id}")

    @property
    def owner(self) -> str:
        """Whose state `state_file` must hold."""
        return f"{self.terms.id}/{self.card().name}"

    def broker(self) -> Broker:
        """With absolute paths."""
        stored, here = read_toml(self.broker_file, Broker), self.path.resolve()
        ca_file = stored.ca_file and str(here / stored.ca_file)
        return replace(stored, ca_file=ca_file, folder=stored.folder and str((here / stored.folder).resolve()))

    def read_card(self, path: Path) -> Card:
        task, card = self.terms.id, read_toml(path, Card)
        if card.task != task:
            raise CoraError(f"{path} belongs to another task than {self.task_file}")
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

    def node_file(self, name: str) -> Path:
        return self.nodes / f"{name}.toml"

    def _cards_in(self, folder: Path) -> dict[str, Card]:
        cards = map(self.read_card, sorted(folder.glob("*.toml")))
        return {card.name: card for card in cards}

    def members(self) -> dict[str, Card]:
        """An aggregator's nodes and children, or the station's root."""
        return self._cards_in(self.roster)

    def node_cards(self) -> dict[str, Card]:
        """The station's own roster."""
        return {name: card.among(self.terms.task.groups) for name, card in self._cards_in(self.nodes).items()}

    def key_files(self) -> list[Path]:
        files = sorted(
            (path for path in self.keys.glob("*.key") if path.stem.isdecimal()), key=lambda path: int(path.stem)
        )
        if not files:
            raise CoraError(f"{self.keys} holds no key")
        return files

    def read_keys(self, passphrase: Passphrase) -> Keys:
        secrets, locked = zip(*(_read_secrets(path, passphrase) for path in self.key_files()), strict=True)
        return Keys(secrets, any(locked))

    def keyring(self, passphrase: Passphrase) -> Keyring:
        return Keyring(self.read_keys(passphrase).secrets)

    def party_state(self, passphrase: Passphrase) -> PartyState:
        """All of it but the role's own state, which is in the store."""
        card = self.card()
        return PartyState(
            card=card,
            secrets=self.read_keys(passphrase).secrets,
            terms=self.terms,
            accepted=tuple(read_toml(path, Terms) for path in sorted(self.accepted.glob("*.toml"))),
            upstream=None if card.role == STATION else self.upstream(),
            members=tuple(self.members().values()),
            nodes=tuple(self.node_cards().values()),
        )

    def stamp(self) -> object:
        """Changes whenever a key, a peer, the terms or an offer does."""
        watched = self.keys, self.roster, self.nodes, self.upstream_file, self.card_file, self.task_file
        return [_version(path) for path in (*watched, self.offer_file, self.accepted)]

    def outdated(self) -> bool:
        """Whether other terms have come into force since `terms` was read. A new `Folder` has them."""
        return self._terms_version not in (None, _version(self.task_file))

    def offered(self) -> Terms | None:
        """Terms that the station has offered, and that are not in force here yet."""
        if not self.offer_file.exists():
            return None
        offer = read_toml(self.offer_file, Offer)
        offer.check(self.terms)
        return offer.terms if offer.terms.revision > self.terms.revision else None

    def keep_offer(self, payload: bytes) -> None:
        """Store the station's latest offer for the owner to read. Anything else is ignored."""
        if len(payload) > _MAX_OFFER_BYTES:
            return
        with suppress(CoraError):
            offer = from_fields(parse_fields(payload), Offer)
            offer.check(self.terms)
            if offer.terms.revision > (self.offered() or self.terms).revision:
                write_toml(self.offer_file, offer)

    def accepted_file(self, task_id: bytes) -> Path:
        return self.accepted / f"{task_id.hex()}.toml"

    def put_in_force(self, terms: Terms) -> None:
        write_toml(self.task_file, terms)
        self.accepted_file(terms.task.id).unlink(missing_ok=True)
