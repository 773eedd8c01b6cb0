"""A party's folder: the task, its own card and keys, and the cards of its peers."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cora.common.errors import CoraError
from cora.crypto.errors import BadSeal
from cora.crypto.links import Identity, Link, Signer
from cora.live.files.documents import (
    STATION,
    Broker,
    Card,
    Offer,
    OwnProtocols,
    TaskFile,
    from_fields,
    parse_fields,
    read_toml,
    write_toml,
)
from cora.live.files.keyfiles import Passphrase, Secrets, read_secrets
from cora.live.topics import Topics
from cora.protocols.plan import Plan

_MAX_OFFER_BYTES = 200_000  # enough for the most channels and groups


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

    @property
    def signer(self) -> Signer:
        secret = self.secrets[-1].signing
        if secret is None:
            raise CoraError("these keys hold no signing key")
        return Signer(secret)

    def link_to(self, peer: Card) -> Link:
        return self.identities[0].link_to(peer.keys[-1])

    def link_from(self, peer: Card) -> Link:
        links = [identity.link_from(key) for identity in self.identities for key in peer.keys]
        return links[0] if len(links) == 1 else _AnyLink(links)


def make_plan(terms: TaskFile, source: str | None) -> Plan:
    """`source` is MODULE:OBJECT, from the owner of this party and from nobody else."""
    return Plan(terms.task, source)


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
    def terms(self) -> TaskFile:
        self._terms_version = _version(self.task_file)
        if self._terms_version is None:
            raise CoraError(f"{self.path} is not a party's folder; `cora init` or `cora join` makes one")
        return read_toml(self.task_file, TaskFile)

    def own_protocols(self) -> dict[str, str]:
        return read_toml(self.protocol_file, OwnProtocols).sources if self.protocol_file.exists() else {}

    def name_protocol(self, name: str, source: str) -> None:
        write_toml(self.protocol_file, OwnProtocols(sources=self.own_protocols() | {name: source}))

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.terms, self._protocol or self.own_protocols().get(self.terms.task.protocol))

    @property
    def topic(self) -> str:
        return f"cora/{self.terms.id}"

    @property
    def topics(self) -> Topics:
        return Topics(self.topic)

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
        """The station's own roster. A node whose group has left the terms belongs to none."""
        groups, cards = self.terms.task.groups, self._cards_in(self.nodes)
        return {name: card if card.group in groups else replace(card, group="") for name, card in cards.items()}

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

    def stamp(self) -> object:
        """Changes whenever a key, a peer, the terms or an offer does."""
        watched = self.keys, self.roster, self.nodes, self.upstream_file, self.card_file, self.task_file
        return [_version(path) for path in (*watched, self.offer_file)]

    def outdated(self) -> bool:
        """Whether other terms have come into force since `terms` was read. A new `Folder` has them."""
        return self._terms_version not in (None, _version(self.task_file))

    def offered(self) -> TaskFile | None:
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

    def switch_terms(self, task_id: bytes) -> bool:
        """The station now announces rounds under `task_id`. Follow it, if the owner has accepted those terms."""
        path = self.accepted_file(task_id)
        if not path.exists() or read_toml(path, TaskFile).revision <= self.terms.revision:
            return False
        write_toml(self.task_file, read_toml(path, TaskFile))
        path.unlink()
        return True
