"""A party's secrets, the card that it makes public, and the links between two parties."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Final, Literal

import msgspec
from msgspec.structs import replace

from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto import generate_keypair, pheutil
from cora.crypto.engines import Decryptor
from cora.crypto.errors import BadSeal
from cora.crypto.links import Identity, Link, Signer
from cora.parties import formats

STATION: Final = "station"

Role = Literal["node", "aggregator", "station"]

_KEY_BYTES = 32
_MAX_HEIGHT = 16


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).digest()[:16].hex(" ", 2)


class Card(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a party makes public."""

    format: int = 2
    task: str = ""  # the id of the terms; this and the `login` are for services
    role: Role
    name: str
    keys: tuple[bytes, ...]  # for links, oldest first; two during a rotation
    login: str = ""  # the hash of its random broker password
    signing: bytes | None = None  # a node's key for its reports; only the station needs it
    group: str = ""  # of a node
    nodes: tuple[str, ...] = ()  # all that are below an aggregator
    height: int = 0  # levels of aggregators below it

    def __post_init__(self) -> None:
        if not 1 <= len(self.keys) <= 2 or any(len(key) != _KEY_BYTES for key in self.keys):
            raise CoraError(f"a card has one or two keys of {_KEY_BYTES} bytes")
        if self.signing is not None and len(self.signing) != _KEY_BYTES:
            raise CoraError(f"a card's signing key has {_KEY_BYTES} bytes")
        if not 0 <= self.height <= _MAX_HEIGHT:
            raise CoraError(f"a tree has at most {_MAX_HEIGHT} levels of aggregators below its root")

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return formats.card(fields)

    @property
    def fingerprint(self) -> str:
        signing = [self.signing] if self.signing else []
        return fingerprint_of(self.task, self.role, self.name, self.keys, *signing)

    def among(self, groups: Container[str]) -> Card:
        """A node whose group has left the terms belongs to none."""
        return self if self.group in groups else replace(self, group="")

    def above(self, members: Iterable[Card]) -> Card:
        """An aggregator's card lists the nodes below it, so that its parent can keep the rosters disjoint."""
        members = list(members)
        nodes = Counter(name for card in members for name in ([card.name] if card.role == "node" else card.nodes))
        if twice := [name for name, count in nodes.items() if count > 1]:
            raise CoraError(
                f"node {twice[0]} would be on two rosters; revoke it at one aggregator, and enroll that one again"
            )
        height = max((card.height + 1 for card in members if card.role != "node"), default=0)
        return replace(self, nodes=tuple(sorted(nodes)), height=height)


def check_distinct(cards: Iterable[Card]) -> None:
    """A card that was copied under a second name would count as two of a cohort."""
    owners: dict[object, Card] = {}
    for card in cards:
        for mark in filter(None, (card.name, card.signing, *card.keys)):
            if (owner := owners.setdefault(mark, card)) is not card:
                raise CoraError(f"{owner.name} and {card.name} have the same name or the same key; one card is a copy")


class Secrets(msgspec.Struct, frozen=True, omit_defaults=True):
    link: bytes
    password: str = ""  # for the broker
    signing: bytes | None = None  # of a node or the station; it stays the same through rotations
    paillier: str | None = None  # as pheutil writes it

    def __repr__(self) -> str:
        return "<Secrets>"

    def with_paillier(self, key_bits: int) -> Secrets:
        return replace(self, paillier=pheutil.dumps(generate_keypair(key_bits)[1]))


class _AnyLink(Link):
    """Opens what any of several links would, for as long as either end has two keys."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = links

    def open(self, sealed: bytes, context: bytes) -> bytes:
        for link in self._links[:-1]:
            with suppress(BadSeal):
                return link.open(sealed, context)
        return self._links[-1].open(sealed, context)


class Keyring:
    """A party sends with its oldest key to its peer's newest, so both ends may rotate at their own pace."""

    def __init__(self, secrets: Sequence[Secrets]) -> None:
        self.secrets, self.identities = secrets, [Identity(each.link) for each in secrets]

    @cached_property
    def signer(self) -> Signer:
        secret = self.secrets[-1].signing
        if secret is None:
            raise CoraError("these keys hold no signing key")
        return Signer(secret)

    @cached_property
    def decryptors(self) -> list[Decryptor]:
        return [Decryptor.of(pheutil.load_private_key(each.paillier or "")) for each in self.secrets]

    def link_to(self, peer: Card) -> Link:
        return self.identities[0].link_to(peer.keys[-1])

    def link_from(self, peer: Card) -> Link:
        links = [identity.link_from(key) for identity in self.identities for key in peer.keys]
        return links[0] if len(links) == 1 else _AnyLink(links)
