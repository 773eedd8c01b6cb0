"""The aggregator: verifies reports and sums them in two secret random halves, without reading any."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cora.aggregation.cover import Cover
from cora.aggregation.disguise import disguise
from cora.aggregation.halves import RandomBytes, added, halve, merge
from cora.aggregation.inbox import Inbox
from cora.aggregation.laplace import require_opendp
from cora.aggregation.plan import Plan, Question
from cora.aggregation.sums import Sums, by_channel, members_of, open_sums, released_members, seal_sums
from cora.aggregation.wire import CONTEXT_BYTES, PREFIX_BYTES, Kind, Reason, Refused, sender_id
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


class AggregatorState(Stored, frozen=True):
    """Secret. Store it before sending `released`. To resume an open round, also `receive` its messages again."""

    announcement: bytes | None = None
    opened_at: float | None = None
    released: bytes | None = None
    roster: bytes = b""
    cover: Cover = msgspec.field(default_factory=Cover)


class Aggregator:
    """`upstream` leads to the parent or, at the root, to the station. Only the root applies the minimum per half."""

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
        self.counted: dict[str, set[bytes]] = {}  # at the root, by channel: the ids in the sums that it last released
        self._resume(state or AggregatorState())

    def _resume(self, state: AggregatorState) -> None:
        self.state = state
        self._question = self._inbox = None
        self._sums: dict[bytes, Sums[Number]] = {}
        self._below: set[bytes] = set()  # the nodes in those sums
        if state.announcement:
            self._question = self.plan.read(state.announcement)
            self._roster = self.plan.read_roster(state.roster, self._question)
            self._inbox = Inbox(self.plan, self._question, self._roster, self._nodes, self.refused)

    @property
    def round(self) -> int:
        return self._question.round if self._question else 0

    @property
    def digest(self) -> bytes:
        return self._question.digest if self._question else b""

    @property
    def enrolled(self) -> int:
        return len(self._nodes) + len(self._children)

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

    def open(self, announcement: bytes, roster: bytes = b"", now: float = 0.0) -> None:
        """Begin a round, or raise Refused. The current announcement again changes nothing."""
        if announcement == self.state.announcement:
            return
        try:
            question = self.plan.read(announcement)
            self.plan.check_turn(question, self.round, self.state.opened_at, now)
            self.plan.read_roster(roster, question)
        except Refused as refused:
            self.refused[refused.reason] += 1
            raise
        self._resume(AggregatorState(announcement, now, None, roster, self.state.cover))

    def receive(self, message: bytes) -> Reason | None:
        """Take a report or a child's half-sums. A refusal is counted and returned, never raised.

        A report's proof is checked later, in a batch; see `culprits`.
        """
        question = self._question
        try:
            if question and self._inbox and message.startswith(question.report_prefix):
                if self.state.released:
                    raise Refused(Reason.LATE)
                self._inbox.take(message)
            elif question and message.startswith(question.sums_prefix):
                self._take_sums(message, question)
            else:
                raise self.plan.mismatch(message, question, (Kind.REPORT, Kind.SUMS))
        except (Refused, BadSeal) as error:
            reason = error.reason if isinstance(error, Refused) else Reason.BAD_SEAL
            self.refused[reason] += 1
            return reason
        return None

    def _take_sums(self, message: bytes, question: Question) -> None:
        sender = message[PREFIX_BYTES:CONTEXT_BYTES]
        child = self._children.get(sender)
        if child is None:
            raise Refused(Reason.UNKNOWN_SENDER)
        sums = open_sums(message, self.plan, question, child.link, from_root=False)
        if self.state.released or sender in self._sums:
            raise Refused(Reason.LATE if self.state.released else Reason.DUPLICATE)
        members_of(sums, self.plan, self._roster, child.room or len(child.roster))
        nodes = {each.node for each in sums.counted}
        if not (nodes.isdisjoint(self._below) and nodes.isdisjoint(self._nodes)):
            raise Refused(Reason.BAD_COUNT, "it counts a node that reports elsewhere")
        if handles := [handle for pair in sums.pairs for handle in pair.handles]:
            try:
                add_handles(handles)
            except InvalidProof:
                raise Refused(Reason.MALFORMED, "an audit handle is no point") from None
        self._sums[sender] = sums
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
        if self._question is None or self._inbox is None:
            raise CoraError("no round is open")
        inbox, encryptor = self._inbox, self._question.encryptor
        inbox.verify()
        pairs = halve(inbox, self.plan, self._roster, encryptor, self.state.cover.key, random_bytes)
        counted = inbox.counted()
        for sums in self._sums.values():
            pairs += sums.pairs
            counted += sums.counted
        return Sums(merge(pairs, self.plan, encryptor, random_bytes), sorted(counted, key=attrgetter("node")))

    def seal(self, sums: Sums[Number]) -> bytes:
        """The second step of `release`."""
        plan, question, cover = self.plan, self._question, self.state.cover
        if question is None or self.state.released:
            raise CoraError("no round is open")
        if not self.is_root:
            pairs = [added(pair, {}, {}, question.encryptor) for pair in sums.pairs]
        else:
            if plan.names_nodes or plan.noisy:
                members = members_of(sums, plan, self._roster, plan.task.max_nodes)
                released = released_members(sums, members, plan)
                cover, self.counted = cover.after(plan.task, released), by_channel(released, plan)
            pairs = [disguise(pair, plan, question, cover) for pair in sums.pairs]
        message = seal_sums(Sums(pairs, sums.counted), question, self._id, self._upstream)
        self.state = replace(self.state, released=message, cover=cover)
        return message
