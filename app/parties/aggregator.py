"""The party of an aggregator."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from cora.aggregation.aggregator import Aggregator, Child
from cora.aggregation.cohorts import Standing
from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Protocol
from cora.aggregation.receipts import NEVER, Receipt
from cora.aggregation.wire import Reason, sender_id
from cora.common.errors import CoraError
from cora.common.options import check_type
from cora.parties.calls import Call, Overdue
from cora.parties.cards import STATION, Card
from cora.parties.party import Heard, MemberParty, PartyState, clock, read_card, read_cards
from cora.parties.terms import Terms


class AggregatorParty(MemberParty):
    """Its members are nodes, or other aggregators below it."""

    ROLE = "aggregator"

    _receipts: dict[bytes, Receipt]  # of the round that was taken up

    def __init__(self, name: str = "aggregator", protocol: str | Protocol | None = None) -> None:
        super().__init__(name, protocol)

    def join(
        self, terms: bytes, nodes: Iterable[bytes], *, parent: bytes | None = None, accept_weaker: bool = False
    ) -> None:
        """Get the `nodes`' cards from their owners. The station could invent nodes, and subtract their readings.

        In a tree, those may be cards of aggregators that have joined, and `parent` is the card of the one above.
        """
        offered, members = Terms.from_bytes(terms), read_cards(nodes, "node", "aggregator")
        station = Card(role=STATION, name=STATION, keys=(offered.station or b"",))
        upstream = read_card(parent, "aggregator") if parent else station
        self._join(offered, accept_weaker, upstream=upstream, members=members, card=self._state.card.above(members))

    def enroll(self, nodes: Iterable[bytes]) -> None:
        """Replace the members' cards, between rounds."""
        if self.role.collecting:
            raise CoraError("a round is open; enrol after `release`")
        members = read_cards(nodes, "node", "aggregator")
        self._take(replace(self.state, members=members, card=self._state.card.above(members)))

    @property
    def role(self) -> Aggregator:
        self._require_terms()
        return self._role

    def open(self, call: bytes, now: float | None = None) -> dict[str, bytes]:
        """Begin the round, or raise Refused. Gives a call for each member that has yet to answer, by name."""
        heard, now = self.hear(call), clock(now)
        if not self.take_up(heard, now) or not self.role.collecting:
            return {}
        return {name: self.call_for(name, heard.call.seconds_left, now) for name in self.missing()}

    def take_up(self, heard: Heard, now: float) -> bool:
        """The first step of `open`. False while the station has not said what became of the last release.

        No node could then be told which of its memories holds. So the root sends `overdue`, and begins no other round.
        """
        role, call = self.role, heard.call
        if call.announcement != role.state.announcement:
            self.plan.check_turn(heard.question, role.state, role.state.opened_at, now)
            role.settle(call.stored, call.closed)
            if role.state.unconfirmed is not None:
                return False
        ledger, receipts = role.state.ledger, call.receipts
        if role.is_root:
            receipts = {node: replace(each, released=ledger.get(node, NEVER)) for node, each in receipts.items()}
        role.open(call.announcement, call.roster, now, {node: each.latest.round for node, each in receipts.items()})
        self._receipts = receipts
        return True

    @property
    def overdue(self) -> bytes | None:
        """The root's last round, for `StationParty.conclude`: when the station waits for it, or is behind it."""
        state = self.role.state
        if not (self._role.is_root and state.announcement):
            return None
        return Overdue(state.announcement, state.roster, state.released).seal(self._to_above)

    def missing(self) -> list[str]:
        """The members that could still answer the open round."""
        missing = set(self.role.missing())
        return [name for member, name in self._names.items() if member in missing]

    def call_for(self, name: str, seconds_left: float, now: float) -> bytes:
        """Of the round that was taken up."""
        state, node = self.role.state, sender_id(name)
        call = Call(state.announcement or b"", seconds_left, now)
        if name in self._children:
            call = replace(call, roster=state.roster, receipts=self._receipts_below(name))
        elif node in self._receipts:
            standing = state.cohorts.standings.get(node) if state.cohorts else None
            call = replace(call, receipts={node: self._receipts[node]}, standing=standing)
        return call.seal(self._to_members[name])

    def _receipts_below(self, child: str) -> dict[bytes, Receipt]:
        """All that are not known to belong elsewhere, since the child's card may be out of date."""
        elsewhere = {sender_id(node) for name, card in self._children.items() if name != child for node in card.nodes}
        return {
            node: each for node, each in self._receipts.items() if node not in elsewhere and node not in self._names
        }

    def receive(self, report: bytes | None) -> Reason | None:
        """Take a report or a child's release, or say why not. A report's proof is checked in `release`."""
        check_type("a report", report, bytes | None)
        return self.role.receive(report) if report else None

    @property
    def complete(self) -> bool:
        """Whether every member has answered the open round."""
        return self.role.complete

    @property
    def culprits(self) -> dict[str, Reason]:
        """After `release`: the nodes whose report failed its checks, by name."""
        return self.role.culprits

    @property
    def uncounted(self) -> dict[str, Standing]:
        """After `release`: why each of the nodes that are in no total is not, by name."""
        standings = cohorts.standings if (cohorts := self.role.state.cohorts) else {}
        return {self._names[node]: standing for node, standing in standings.items() if node in self._names}

    def release(self) -> bytes:
        """Close the round, and seal its sums for the party above. Asking again gives the same bytes."""
        return self.role.release()

    def _make_role(self, state: PartyState, plan: Plan) -> None:
        assert state.upstream
        keyring, to_above = self.keyring, self.keyring.link_to(state.upstream)
        children = {card.name: card for card in state.members if card.role != "node"}
        self._role = Aggregator(
            plan,
            state.card.name,
            to_above,
            {card.name: keyring.link_from(card) for card in state.members if card.role == "node"},
            # A child may have enrolled more nodes since it handed over its card.
            {name: Child(keyring.link_from(card), card.nodes, plan.task.max_nodes) for name, card in children.items()},
            root=state.upstream.role == STATION,
            state=state.aggregator,
        )
        self._link_upstream(state)
        self._to_above, self._children = to_above, children
        self._to_members = {card.name: keyring.link_to(card) for card in state.members}
        self._names = {sender_id(card.name): card.name for card in state.members}
        self._receipts = {}

    def _progress(self) -> dict[str, Any]:
        return {"aggregator": self._role.state}
