"""What all parties share, and what a node and an aggregator do as members that are called from above."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

from msgspec.structs import replace

from cora.aggregation.aggregator import AggregatorState
from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Protocol
from cora.aggregation.settings import Settings
from cora.aggregation.task import Task
from cora.aggregation.wire import task_of
from cora.basestation.station import StationState
from cora.common.errors import CoraError
from cora.common.options import check_type
from cora.common.stored import Stored
from cora.crypto.links import Identity, Signer
from cora.nodes.node import NodeState
from cora.parties import formats
from cora.parties.calls import Call
from cora.parties.cards import Card, Keyring, Role, Secrets, check_distinct
from cora.parties.terms import Offer, Terms
from cora.protocols import plan as planning


class PartyState(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = formats.FORMAT
    card: Card
    secrets: tuple[Secrets, ...]  # oldest first; two during a rotation
    terms: Terms | None = None
    accepted: tuple[Terms, ...] = ()  # later ones, which wait for the station to put them in force
    upstream: Card | None = None
    members: tuple[Card, ...] = ()  # those that send to this party
    nodes: tuple[Card, ...] = ()  # at the station: all that may count
    settings: Settings | None = None
    node: NodeState | None = None  # the state of its role is one of these three
    aggregator: AggregatorState | None = None
    station: StationState | None = None

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return formats.party(fields)


def read_card(data: bytes, *roles: Role) -> Card:
    card = Card.from_bytes(data)
    if card.role not in roles:
        raise CoraError(f"the card of {card.name!r} belongs to a party in the role {card.role!r}, not {roles[0]!r}")
    return card


def read_cards(cards: Iterable[bytes], *roles: Role) -> tuple[Card, ...]:
    check_type("the cards", cards, Iterable)
    return tuple(read_card(each, *roles) for each in cards)


def clock(now: float | None) -> float:
    """For a caller that does not pass the time in."""
    return time.time() if now is None else now


class Party(ABC):
    ROLE: ClassVar[Role]

    def __init__(self, name: str, protocol: str | Protocol | None = None) -> None:
        """`protocol` is your own, if the terms will name one that is not installed."""
        identity, signer = Identity(), Signer()
        card = Card(role=self.ROLE, name=str(name), keys=(identity.public,), signing=signer.public)
        self._begin(PartyState(card=card, secrets=(Secrets(identity.secret, signing=signer.secret),)), protocol)

    @classmethod
    def from_bytes(cls, data: bytes, protocol: str | Protocol | None = None) -> Self:
        return cls.from_state(PartyState.from_bytes(data), protocol)

    @classmethod
    def from_state(
        cls, state: PartyState, protocol: str | Protocol | None = None, planner: Callable[[Task], Plan] | None = None
    ) -> Self:
        """For a caller that keeps the parts of the state itself. A `planner` finds each task's protocol."""
        if state.card.role != cls.ROLE:
            raise CoraError(f"these bytes belong to a party in the role {state.card.role!r}, not {cls.ROLE!r}")
        party = cls.__new__(cls)
        party._begin(state, protocol, planner)
        return party

    def _begin(
        self, state: PartyState, protocol: str | Protocol | None, planner: Callable[[Task], Plan] | None = None
    ) -> None:
        self._protocol, self._planner = protocol, planner or (lambda task: planning.Plan(task, self._protocol))
        self._plan: Plan | None = None
        self.keyring = Keyring(state.secrets)
        self._take(state)

    def _take(self, state: PartyState) -> None:
        """A state that is refused leaves the party as it was."""
        if state.terms:
            check_distinct(state.members)
            check_distinct(state.nodes)
            plan = self._plan if self._plan and self._plan.task == state.terms.task else self._planner(state.terms.task)
            self._make_role(state, plan)
            self._plan = plan
        self._state: PartyState = state

    @abstractmethod
    def _make_role(self, state: PartyState, plan: Plan) -> None:
        """Make the role and its links."""

    @abstractmethod
    def _progress(self) -> dict[str, Any]:
        """The role's state, under its name in `PartyState`."""

    @property
    def state(self) -> PartyState:
        return replace(self._state, **self._progress()) if self._plan else self._state

    def __bytes__(self) -> bytes:
        return bytes(self.state)

    @property
    def name(self) -> str:
        return self._state.card.name

    @property
    def card(self) -> bytes:
        return bytes(self._state.card)

    @property
    def in_force(self) -> Terms:
        if not self._state.terms:
            raise CoraError(f"{self.name!r} has no terms yet; the station calls `offer`, and the others `join`")
        return self._state.terms

    @property
    def plan(self) -> Plan:
        return self._plan or self._planner(self.in_force.task)

    def _require_terms(self) -> None:
        _ = self.in_force

    def _require_no_terms(self) -> None:
        if self._state.terms:
            raise CoraError(f"{self.name!r} has its terms already; new ones come from the station's `revise`")


class Heard(NamedTuple):
    call: Call
    question: Question


class MemberParty(Party):
    def _join(self, terms: Terms, accept_weaker: bool, **peers: Any) -> None:
        self._require_no_terms()
        _require_consent(terms.task.weaknesses(), accept_weaker)
        self._take(replace(self._state, terms=terms, **peers))

    def accept(self, offer: bytes, *, accept_weaker: bool = False) -> None:
        """Agree to what the station's `revise` has returned. It applies from the station's first round under it."""
        terms = Offer.from_bytes(offer).later_than(self.in_force)
        known = self.plan.task.weaknesses()
        _require_consent([each for each in terms.task.weaknesses() if each not in known], accept_weaker)
        self._planner(terms.task)
        self._state = replace(self._state, accepted=(*self._state.accepted, terms))

    def hear(self, sealed: bytes) -> Heard:
        """Open a call from above, or raise Refused. One under terms that this party has accepted puts them in force."""
        current = self.in_force
        check_type("a call", sealed, bytes)
        call = Call.open(sealed, self._from_above)
        for terms in self._state.accepted:
            if terms.task.id == task_of(call.announcement) and terms.revision > current.revision:
                self._planner(terms.task).read(call.announcement)  # only the station puts terms in force
                later = tuple(each for each in self._state.accepted if each.revision > terms.revision)
                self._take(replace(self.state, terms=terms, accepted=later))
                break
        question = self.plan.read(call.announcement)
        self.plan.fit_table(question)
        return Heard(call, question)

    def _link_upstream(self, state: PartyState) -> Card:
        assert state.upstream
        self.upstream, self._from_above = state.upstream, self.keyring.link_from(state.upstream)
        return state.upstream


def _require_consent(weaknesses: list[str], accept_weaker: bool) -> None:
    if weaknesses and not accept_weaker:
        raise CoraError(f"in these terms {', and '.join(weaknesses)}; pass accept_weaker=True to agree all the same")
