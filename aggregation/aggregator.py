"""The aggregator: verifies reports, chooses whole cohorts, and sums them in two secret halves, without reading any."""

import functools
import os
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cora.aggregation.attendance import Alike, attended
from cora.aggregation.cohorts import Choice, Cohorts
from cora.aggregation.halves import RandomBytes, disguise, halve, merge, rerandomised, shuffled
from cora.aggregation.inbox import Inbox
from cora.aggregation.noise import require_opendp
from cora.aggregation.plan import Plan, Question
from cora.aggregation.receipts import Ledger, entered
from cora.aggregation.sums import Sums, check_up_to_date, in_totals, members_of, open_sums, places, seal_sums
from cora.aggregation.wire import CONTEXT_BYTES, PREFIX_BYTES, MessageKind, Reason, Refused, round_of_stored, sender_id
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.engines import Number
from cora.crypto.errors import BadSeal, InvalidProof
from cora.crypto.links import Link
from cora.crypto.proofs import add_handles


class Child(NamedTuple):
    """An aggregator below this one, and all the nodes below it."""

    link: Link
    roster: Collection[Hashable]
    room: int = 0  # the most reports that it may send, if that is more than the roster


class ChildAttendance(msgspec.Struct, frozen=True, array_like=True):
    held: int = 0  # the parent's own count of rounds, when it last took this child's sums
    classes: list[Alike] = []


class AggregatorState(Stored, frozen=True):
    """Secret. Store it before sending `released`. To resume an open round, also `receive` its messages again.

    It may be carried into new terms, where all but the last announcement still holds.
    """

    announcement: bytes | None = None
    opened_at: float | None = None
    released: bytes | None = None
    roster: bytes = b""
    round: int = 0
    time: float = 0.0
    last_counted: dict[bytes, int] = {}  # by node: the round that its receipt names
    held: int = 0  # rounds so far
    cohorts: Cohorts | None = msgspec.field(default_factory=Cohorts)  # None after a round without
    children: dict[bytes, ChildAttendance] = {}
    ledger: Ledger = {}  # this and the rest are the root's
    unconfirmed: Ledger | None = None  # the nodes of its last release, until the station has said what became of it
    epsilon_spent: float = 0.0

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return round_of_stored(fields)


class Aggregator:
    """`upstream` leads to the parent or, at the root, to the station."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        upstream: Link,
        nodes: Mapping[str, Link] | None = None,
        children: Mapping[str, Child] | None = None,
        *,
        root: bool = True,
        state: AggregatorState | None = None,
    ) -> None:
        self.plan, self.name, self.is_root = plan, name, root
        self._id, self._upstream = sender_id(name), upstream
        nodes, children = nodes or {}, children or {}
        self._names = {sender_id(name): name for name in nodes}
        self._nodes = {node: nodes[name] for node, name in self._names.items()}
        self._children = {sender_id(name): child for name, child in children.items()}
        rosters = [nodes.keys(), *(child.roster for child in children.values())]
        enrolled = sum(map(len, rosters))
        if len(set().union(*rosters)) < enrolled:
            raise CoraError("a node is on two rosters; it would be counted twice")
        if enrolled > plan.task.max_nodes:
            raise CoraError(f"{enrolled} nodes are enrolled, but the task has room for {plan.task.max_nodes}")
        if root and plan.task.epsilon:
            require_opendp()
        self.refused: Counter[str] = Counter()
        self._resume(state or AggregatorState())

    def _resume(self, state: AggregatorState) -> None:
        self.state, self._cohorts, self._attendance = state, state.cohorts, dict(state.children)
        self._sums: dict[bytes, Sums[Number]] = {}
        self._below: set[bytes] = set()  # the nodes in those sums
        self.question, self._inbox = self.plan.read_stored(state.announcement), None
        if self.question:
            self._roster = self.plan.read_roster(state.roster, self.question)
            self._inbox = Inbox(self.plan, self.question, self._roster, self._nodes, state.last_counted, self.refused)

    @property
    def round(self) -> int:
        return self.state.round

    @property
    def collecting(self) -> bool:
        return self.question is not None and not self.state.released

    @property
    def culprits(self) -> dict[str, Reason]:
        """By name: the nodes whose report for this round failed its checks."""
        return {self._names[node]: reason for node, reason in self._inbox.culprits.items()} if self._inbox else {}

    def missing(self) -> list[bytes]:
        """The ids of the members that could still answer the open round."""
        nodes = self._inbox.links.keys() - self._inbox.answered if self._inbox else self._nodes
        return [*nodes, *(self._children.keys() - self._sums.keys())]

    @property
    def complete(self) -> bool:
        return not self.missing()

    def settle(self, stored: int, closed: int) -> None:
        """At the root: take the station's word on the last round that it has stored, and the last closed one."""
        state = self.state
        if state.unconfirmed is not None and stored == state.round:
            self.state = replace(state, ledger=state.ledger | state.unconfirmed, unconfirmed=None)
        elif closed >= state.round:
            self.state = replace(state, unconfirmed=None)

    def open(
        self, announcement: bytes, roster: bytes = b"", now: float = 0.0, last_counted: dict[bytes, int] | None = None
    ) -> None:
        """Begin a round, or raise Refused. The current announcement again changes nothing.

        `last_counted` has the round that each node's receipt names, if there are receipts.
        """
        state = self.state
        if announcement == state.announcement:
            return
        try:
            question = self.plan.read(announcement)
            self.plan.check_turn(question, state, state.opened_at, now)
            self.plan.read_roster(roster, question)
        except Refused as refused:
            self.refused[refused.reason] += 1
            raise
        state = replace(state, announcement=announcement, roster=roster, round=question.round, time=question.time)
        state = replace(state, opened_at=now, held=state.held + 1, last_counted=last_counted or {})
        self._resume(replace(state, released=None, unconfirmed=None))

    def receive(self, message: bytes) -> Reason | None:
        """Take a report or a child's half-sums. A refusal is counted and returned, never raised.

        A report's proof is checked later, in a batch; see `culprits`.
        """
        question = self.question
        try:
            if question and self._inbox and message.startswith(question.report_prefix):
                if self.state.released:
                    raise Refused(Reason.LATE)
                self._inbox.take(message)
            elif question and message.startswith(question.sums_prefix):
                self._take_sums(message, question)
            else:
                raise self.plan.mismatch(message, question, (MessageKind.REPORT, MessageKind.SUMS))
        except (Refused, BadSeal) as error:
            reason = error.reason if isinstance(error, Refused) else Reason.BAD_SEAL
            self.refused[reason] += 1
            return reason
        return None

    def _take_sums(self, message: bytes, question: Question) -> None:
        plan, state, sender = self.plan, self.state, message[PREFIX_BYTES:CONTEXT_BYTES]
        child = self._children.get(sender)
        if child is None:
            raise Refused(Reason.UNKNOWN_SENDER)
        sums = open_sums(message, plan, question, child.link, from_root=False)
        if state.released or sender in self._sums:
            raise Refused(Reason.LATE if state.released else Reason.DUPLICATE)
        members_of(sums, plan, self._roster, child.room or len(child.roster))
        nodes = {each.node for each in sums.counted}
        if not (nodes.isdisjoint(self._below) and nodes.isdisjoint(self._nodes)):
            raise Refused(Reason.BAD_COUNT, "it counts a node that reports elsewhere")
        if handles := [handle for pair in sums.pairs for handle in pair.handles]:
            try:
                add_handles(handles)
            except InvalidProof:
                raise Refused(Reason.MALFORMED, "an audit handle is no point") from None
        check_up_to_date(sums, state.last_counted)
        before = self._attendance.get(sender, ChildAttendance())
        classes = attended(before.classes, state.held - before.held, places(sums, plan, self._roster), plan.task)
        self._sums[sender], self._attendance[sender] = sums, ChildAttendance(state.held, classes)
        self._below |= nodes

    def verify(self) -> None:
        """Check the proofs that have come so far, so that `release` has less to do."""
        if self._inbox:
            self._inbox.verify()

    def release(self, random_bytes: RandomBytes = os.urandom) -> bytes:
        """Close the round and seal its half-sums. Asking again gives the same bytes.

        Only a simulation may replace `random_bytes`: whoever knows the split can solve for readings.
        """
        return self.state.released or self.seal(self.collect(random_bytes))

    def collect(self, random_bytes: RandomBytes) -> Sums[Number]:
        """The first step of `release`. The result is not fit to be sent."""
        if self.question is None or self._inbox is None:
            raise CoraError("no round is open")
        inbox, encryptor = self._inbox, self.question.encryptor
        inbox.verify()
        chosen = self._choose(inbox, random_bytes)
        pairs = halve(inbox, chosen, self.plan, self._roster, encryptor, random_bytes)
        # One gcd per half is enough, unless some report is no ciphertext. Reading a proof has checked that already.
        halves = (each for pair in pairs for each in (*pair.first.values(), *pair.second.values()))
        if not (self.plan.task.proofs or all(map(encryptor.is_valid, halves))):
            inbox.reject_invalid_ciphertexts()
            return self.collect(random_bytes)
        counted = inbox.counted(chosen)
        for sums in self._sums.values():
            pairs += sums.pairs
            counted += sums.counted
        return Sums(merge(pairs, self.plan, encryptor, random_bytes), sorted(counted, key=attrgetter("node")))

    def _choose(self, inbox: Inbox, random_bytes: RandomBytes) -> dict[bytes, bytes]:
        """The nodes that count, each with its channels."""
        plan, state = self.plan, self.state
        if not plan.task.in_cohorts:
            self._cohorts = None
            return inbox.presences()
        self._cohorts = state.cohorts.copy() if state.cohorts else Cohorts()
        groups = {node: self._roster.group(node) for node in inbox.links}
        choice = Choice(self._cohorts, plan.task, groups, functools.partial(shuffled, random_bytes=random_bytes))
        if state.cohorts is None:
            choice.adopt(state.last_counted)
        chosen = choice.choose(inbox.entries(), state.round, state.opened_at or 0.0)
        return {node: channels.to_bytes(plan.presence_bytes) for node, channels in chosen.items()}

    def seal(self, sums: Sums[Number]) -> bytes:
        """The second step of `release`."""
        plan, question, state = self.plan, self.question, self.state
        if question is None or state.released:
            raise CoraError("no round is open")
        if self.is_root:
            pairs = [disguise(pair, plan, question) for pair in sums.pairs]
            unconfirmed = entered({}, in_totals(sums, plan, self._roster), question.round, question.time)
            spent = plan.task.epsilon if any(pair.first for pair in pairs) else 0.0
            state = replace(state, unconfirmed=unconfirmed, epsilon_spent=state.epsilon_spent + spent)
        else:
            pairs = [rerandomised(pair, question.encryptor) for pair in sums.pairs]
        message = seal_sums(Sums(pairs, sums.counted), question, self._id, self._upstream)
        self.state = replace(state, released=message, cohorts=self._cohorts, children=self._attendance)
        return message
