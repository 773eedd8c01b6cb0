"""The party of a node."""

from collections.abc import Sequence
from typing import Any

from cora.aggregation.cohorts import Standing
from cora.aggregation.plan import Plan, Question
from cora.aggregation.receipts import Receipt
from cora.aggregation.wire import Reason, Refused
from cora.nodes.node import Node, NodeState
from cora.parties.party import Heard, MemberParty, PartyState, clock, read_card
from cora.parties.terms import Terms


class NodeParty(MemberParty):
    ROLE = "node"

    answered: NodeState
    standing: Standing | None = None  # why the round before the last call did not count this node
    last_counted = 0.0  # the time of the last result that holds this node, by the station's word
    _question: Question | None = None

    def join(self, terms: bytes, aggregator: bytes, *, accept_weaker: bool = False) -> None:
        """Get the `aggregator`'s card from its owner. The station could put in a key of its own, and read reports."""
        self._join(Terms.from_bytes(terms), accept_weaker, upstream=read_card(aggregator, "aggregator"))

    def report(self, call: bytes, *readings: Any, now: float | None = None) -> bytes | None:
        """Answer the aggregator's call with a reading for each channel. The same call again gives the same bytes.

        None and NaN are missing. There is no report when all are, or while the station and the root disagree on the
        node's last count. A call that must not be answered raises Refused.
        """
        return self.answer(self.hear(call), readings, clock(now))

    def hear(self, sealed: bytes) -> Heard:
        heard = super().hear(sealed)
        if self.plan.names_nodes:
            receipt = self._receipt(heard)
            receipt.check(self.plan.task.station, heard.question.digest, self._node.id)
            self.last_counted = receipt.stored.time
        self.standing, self._question = heard.call.standing, heard.question
        return heard

    def _receipt(self, heard: Heard) -> Receipt:
        if self._node.id not in heard.call.receipts:
            raise Refused(Reason.NO_RECEIPT, "the station has not enrolled this node")
        return heard.call.receipts[self._node.id]

    def answer(self, heard: Heard, readings: Sequence[Any], now: float) -> bytes | None:
        """The second step of `report`, for a node that takes its readings once it has heard the call."""
        receipt = self._receipt(heard) if self.plan.names_nodes else None
        self.answered, report = self._node.step(self.answered, heard.call.announcement, readings, now, receipt)
        return report

    def prepare(self) -> None:
        """While idle, do all of the next report that needs no reading. Most of it needs the key of an earlier call."""
        self._require_terms()
        self._node.prepare(self._question)

    def _make_role(self, state: PartyState, plan: Plan) -> None:
        link = self.keyring.link_to(self._link_upstream(state))
        self._node = Node(plan, state.card.name, link, self.keyring.signer)
        self.answered, self._question = state.node or NodeState(), None

    def _progress(self) -> dict[str, Any]:
        return {"node": self.answered}
