"""The short path for a transport of your own: three kinds of party, each of which makes its keys where it runs.

Cards, terms and messages are bytes that may travel. `bytes(party)` is secret. Store it before sending what a call has
returned, or a restart could answer or split a round twice.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from cora import protocols
from cora.aggregation.aggregator import Aggregator, AggregatorState
from cora.aggregation.costs import report_cost
from cora.aggregation.protocol import Protocol
from cora.aggregation.roster import Member, Roster
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel, Task
from cora.aggregation.wire import Reason, sender_id
from cora.basestation.station import Result, Station, StationState
from cora.common.errors import CoraError
from cora.common.options import refuse_unknown
from cora.common.stored import Stored
from cora.crypto import PrivateKey, PublicKey, generate_keypair
from cora.crypto.engines import Decryptor
from cora.crypto.links import Identity, Signer
from cora.live.calls import Call
from cora.nodes.node import Node, NodeState
from cora.protocols.plan import Plan

_log = logging.getLogger("cora")
_ROOM = 1000  # nodes, unless more are enrolled at first
_PATIENCE = 5  # seconds for a round


class Card(Stored, frozen=True, forbid_unknown_fields=True):
    """A party's name and public keys."""

    role: str
    name: str
    link: bytes
    signing: bytes


class Terms(Stored, frozen=True, forbid_unknown_fields=True):
    """What the station asks the others to agree to."""

    task: Task
    station: bytes  # its public key for links

    def weaknesses(self) -> list[str]:
        """Where these terms protect a node less than the default ones."""
        task = self.task
        usual = Task(
            channels=tuple(replace(c, grain=None) for c in task.channels), station=task.station, max_nodes=_ROOM
        )
        found = [
            f"the grain of {channel.name} is {channel.grain:g}, below {default.grain:g}"
            for channel, default in zip(task.channels, usual.channels, strict=True)
            if (channel.grain or 0) < (default.grain or 0)
        ]
        if task.min_half < usual.min_half:
            found.append(f"a half may hold as few as {task.min_half} readings")
        if not task.proofs:
            found.append("there are no proofs and no audit")
        return found


class _Key(msgspec.Struct, frozen=True):
    """The station's Paillier key. JSON carries no integers of this size."""

    public: bytes
    p: str
    q: str

    @classmethod
    def generate(cls, bits: int) -> _Key:
        public, private = generate_keypair(bits)
        return cls(bytes(public), hex(private.p), hex(private.q))

    def decryptor(self) -> Decryptor:
        return Decryptor.of(PrivateKey(PublicKey.from_bytes(self.public), int(self.p, 16), int(self.q, 16)))


class PartyState(Stored, frozen=True, forbid_unknown_fields=True):
    role: str
    name: str
    identity: bytes
    signer: bytes
    terms: Terms | None = None
    aggregator: Card | None = None
    nodes: tuple[Card, ...] = ()
    groups: dict[str, str] = msgspec.field(default_factory=dict)  # by node
    key: _Key | None = None
    settings: Settings | None = None
    progress: bytes = b""  # the role's own state


def _card(data: bytes, role: str) -> Card:
    card = Card.from_bytes(data)
    if card.role != role:
        raise CoraError(f"the card of {card.name!r} belongs to a party in the role {card.role!r}, not {role!r}")
    return card


def _node_cards(cards: Iterable[bytes]) -> tuple[Card, ...]:
    nodes = tuple(_card(each, "node") for each in cards)
    if len(nodes) > min(len({card.name for card in nodes}), len({card.link for card in nodes})):
        raise CoraError("two nodes' cards have the same name or the same key")
    return nodes


class _Party(ABC):
    _ROLE: ClassVar[str]

    def __init__(self, name: str, protocol: str | Protocol | None = None) -> None:
        """`protocol` is your own, if the terms will name one that is not installed."""
        self._protocol = protocol
        self._take(PartyState(self._ROLE, str(name), Identity().secret, Signer().secret))

    @classmethod
    def from_bytes(cls, data: bytes, protocol: str | Protocol | None = None) -> Self:
        state = PartyState.from_bytes(data)
        if state.role != cls._ROLE:
            raise CoraError(f"these bytes belong to a party in the role {state.role!r}, not {cls._ROLE!r}")
        party = cls.__new__(cls)
        party._protocol = protocol
        party._take(state)
        return party

    def __bytes__(self) -> bytes:
        return bytes(self._now())

    @property
    def name(self) -> str:
        return self._state.name

    @property
    def card(self) -> bytes:
        return bytes(Card(self._ROLE, self.name, self._identity.public, self._signer.public))

    def _now(self) -> PartyState:
        return replace(self._state, progress=self._progress()) if self._state.terms else self._state

    def _take(self, state: PartyState) -> None:
        """A state that is refused leaves the party as it was."""
        self._identity, self._signer = Identity(state.identity), Signer(state.signer)
        if state.terms:
            self._wire(state, state.terms, Plan(state.terms.task, self._protocol))
        self._state: PartyState = state

    def _join(self, data: bytes, accept_weaker: bool, **peers: Any) -> None:
        terms = Terms.from_bytes(data)
        self._require_no_terms()
        if terms.task.engine == "plain":
            raise CoraError("these terms use the plain engine, which does not encrypt")
        if (weaknesses := terms.weaknesses()) and not accept_weaker:
            raise CoraError(f"in these terms {', and '.join(weaknesses)}; pass accept_weaker=True to join all the same")
        self._take(replace(self._state, terms=terms, **peers))

    def _require_no_terms(self) -> None:
        if self._state.terms:
            raise CoraError(f"{self.name!r} has its terms already; other terms need a new party")

    def _require_terms(self) -> None:
        if not self._state.terms:
            raise CoraError(f"{self.name!r} has no terms yet; the station calls `offer`, and the others `join`")

    @abstractmethod
    def _wire(self, state: PartyState, terms: Terms, plan: Plan) -> None:
        """Make the role and its links."""

    @abstractmethod
    def _progress(self) -> bytes: ...


class NodeParty(_Party):
    _ROLE = "node"
    _answered: NodeState

    def join(self, terms: bytes, aggregator: bytes, *, accept_weaker: bool = False) -> None:
        """Get the `aggregator`'s card from its owner. The station could put in a key of its own, and read reports."""
        self._join(terms, accept_weaker, aggregator=_card(aggregator, "aggregator"))

    def report(self, call: bytes, *readings: Any) -> bytes | None:
        """Answer the aggregator's call with a reading for each channel. The same call again gives the same bytes.

        None and NaN are missing, and there is no report when all are. A call that must not be answered raises Refused.
        """
        self._require_terms()
        announcement = Call.open(call, self._from_aggregator).announcement
        if noise := self._node.plan.read(announcement).encryptor.noise:
            noise.stay_small()
        self._answered, report = self._node.step(self._answered, announcement, readings, time.time())
        return report

    def _wire(self, state: PartyState, terms: Terms, plan: Plan) -> None:
        assert state.aggregator
        self._node = Node(plan, state.name, self._identity.link_to(state.aggregator.link), self._signer)
        self._from_aggregator = self._identity.link_from(state.aggregator.link)
        self._answered = NodeState.from_bytes(state.progress) if state.progress else NodeState()

    def _progress(self) -> bytes:
        return bytes(self._answered)


class AggregatorParty(_Party):
    _ROLE = "aggregator"

    def __init__(self, name: str = "aggregator", protocol: str | Protocol | None = None) -> None:
        super().__init__(name, protocol)

    def join(self, terms: bytes, nodes: Iterable[bytes], *, accept_weaker: bool = False) -> None:
        """Get the `nodes`' cards from their owners. The station could invent nodes, and subtract their readings."""
        self._join(terms, accept_weaker, nodes=_node_cards(nodes))

    def enroll(self, nodes: Iterable[bytes]) -> None:
        """Replace the nodes' cards, between rounds."""
        self._require_terms()
        if self._aggregator.state.announcement and not self._aggregator.state.released:
            raise CoraError("a round is open; enrol after `release`")
        self._take(replace(self._now(), nodes=_node_cards(nodes)))

    def open(self, call: bytes) -> dict[str, bytes]:
        """Begin the station's round, or raise Refused. Gives a call for each node that has yet to answer, by name."""
        self._require_terms()
        opened, aggregator = Call.open(call, self._from_station), self._aggregator
        aggregator.open(opened.announcement, opened.roster, time.time())
        if noise := aggregator.plan.read(opened.announcement).encryptor.noise:
            noise.stay_small()
        missing = set() if aggregator.state.released else set(aggregator.missing())
        onward = Call(opened.announcement, opened.seconds_left)
        return {name: onward.seal(link) for name, link in self._to_nodes.items() if sender_id(name) in missing}

    def receive(self, report: bytes | None) -> Reason | None:
        """Take a report, or say why not. Its proof is checked in `release`."""
        self._require_terms()
        return self._aggregator.receive(report) if report else None

    @property
    def complete(self) -> bool:
        """Whether every node has answered the open round."""
        self._require_terms()
        return self._aggregator.complete

    @property
    def culprits(self) -> dict[str, Reason]:
        """After `release`: the nodes whose report failed its checks, by name."""
        self._require_terms()
        return self._aggregator.culprits

    def release(self) -> bytes:
        """Close the round, and seal its sums for the station. Asking again gives the same bytes."""
        self._require_terms()
        return self._aggregator.release()

    def _wire(self, state: PartyState, terms: Terms, plan: Plan) -> None:
        identity = self._identity
        from_nodes = {card.name: identity.link_from(card.link) for card in state.nodes}
        progress = AggregatorState.from_bytes(state.progress) if state.progress else None
        self._aggregator = Aggregator(plan, state.name, identity.link_to(terms.station), from_nodes, state=progress)
        self._to_nodes = {card.name: identity.link_to(card.link) for card in state.nodes}
        self._from_station = identity.link_from(terms.station)

    def _progress(self) -> bytes:
        return bytes(self._aggregator.state)


class StationParty(_Party):
    _ROLE = "station"

    def __init__(self, protocol: str | Protocol | None = None) -> None:
        """By default the protocol is the one that `cora init` chooses for the same terms."""
        super().__init__("station", protocol)

    def offer(
        self,
        channels: Channel | Sequence[Channel],
        aggregator: bytes,
        nodes: Iterable[bytes],
        *,
        groups: Mapping[str, str] | None = None,
        settings: Settings | None = None,
        **terms: Any,
    ) -> bytes:
        """Fix the terms, for the others to `join`. `groups` has nodes' groups by name; `terms` are fields of Task."""
        self._require_no_terms()
        refuse_unknown(terms, ["max_nodes", "key_bits", "min_half", "min_interval", "proofs", "epsilon"])
        channels = (channels,) if isinstance(channels, Channel) else tuple(channels)
        cards, groups = _node_cards(nodes), dict(groups or {})
        task = Task(
            channels=channels,
            station=self._signer.public,
            protocol=protocols.find(self._protocol or protocols.default_for(channels, terms.get("epsilon"))).name,
            groups=tuple(dict.fromkeys(groups.values())),
            **{"max_nodes": max(len(cards), _ROOM), **terms},
        )
        offered, key = Terms(task, self._identity.public), _Key.generate(task.key_bits)
        state = replace(self._state, terms=offered, key=key, settings=settings)
        self._take(replace(state, aggregator=_card(aggregator, "aggregator"), nodes=cards, groups=groups))
        cost = report_cost(self._station.plan)
        if cost and cost.of_round(len(cards)) > _PATIENCE:
            _log.warning(f"The proofs are long: {cost}. Fewer entries or a coarser resolution make them shorter.")
        return bytes(offered)

    @property
    def terms(self) -> bytes:
        """As offered, for a node that joins later."""
        self._require_terms()
        return bytes(self._state.terms or b"")

    def enroll(self, nodes: Iterable[bytes], groups: Mapping[str, str] | None = None) -> None:
        """Replace the nodes' cards, from the next round on. Nodes keep their groups, unless `groups` names others."""
        self._require_terms()
        self._take(replace(self._now(), nodes=_node_cards(nodes), groups={**self._state.groups, **(groups or {})}))

    def announce(self) -> bytes:
        """A call to the aggregator that opens the next round or, while one is open, repeats it."""
        self._require_terms()
        announcement = self._station.announce(time.time())
        return Call(announcement, seconds_left=0, roster=self._station.roster_bytes).seal(self._to_aggregator)

    def conclude(self, release: bytes) -> list[Result]:
        """A result for each channel, first for the whole fleet and then for each group. May raise Refused."""
        self._require_terms()
        return self._station.conclude(release)

    def give_up(self) -> list[Result]:
        """Close the open round as withheld, when no sums came."""
        self._require_terms()
        return self._station.give_up()

    @property
    def epsilon_spent(self) -> float:
        self._require_terms()
        return self._station.state.cover.spent

    def _wire(self, state: PartyState, terms: Terms, plan: Plan) -> None:
        assert state.aggregator
        assert state.key
        roster = Roster({card.name: Member(card.signing, state.groups.get(card.name, "")) for card in state.nodes})
        roster.check(plan.task)
        root = self._identity.link_from(state.aggregator.link)
        progress = StationState.from_bytes(state.progress) if state.progress else None
        self._station = Station(plan, self._signer, state.key.decryptor(), root, roster, state.settings, progress)
        self._to_aggregator = self._identity.link_to(state.aggregator.link)

    def _progress(self) -> bytes:
        return bytes(self._station.state)
