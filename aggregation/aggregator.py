"""The aggregator: sums reports in two secret random halves, without reading any."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from operator import itemgetter
from typing import NamedTuple

import msgspec

from cora.aggregation.halves import (
    EncryptedHalf,
    Halves,
    RandomBytes,
    merge,
    open_halves,
    seal_halves,
    short_channels,
    split,
)
from cora.aggregation.plan import Plan, Question
from cora.aggregation.wire import CONTEXT_BYTES, PREFIX_BYTES, Kind, Reason, Refused, sender_id
from cora.common.errors import CoraError
from cora.crypto.engines import Encryptor
from cora.crypto.errors import BadSeal
from cora.crypto.links import SEAL_OVERHEAD, Link


class Child(NamedTuple):
    """An aggregator below this one, and all the nodes below it."""

    link: Link
    roster: Collection[Hashable]
    room: int = 0  # the most reports that it may send, if that is more than the roster


class AggregatorState(msgspec.Struct, frozen=True):
    """Store this before sending `released`. To resume an open round, also `receive` its messages again."""

    announcement: bytes | None = None
    opened_at: float | None = None
    released: bytes | None = None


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
        self.plan, self._id, self._upstream, self._root = plan, sender_id(name), upstream, root
        self.name = name
        nodes, children = nodes or {}, children or {}
        self._nodes = {sender_id(name): link for name, link in nodes.items()}
        self._children = {sender_id(name): child for name, child in children.items()}
        rosters = [nodes.keys(), *(child.roster for child in children.values())]
        enrolled = sum(map(len, rosters))
        if len(set().union(*rosters)) < enrolled:
            raise CoraError("a node is on two rosters; it would be counted twice")
        if enrolled > plan.task.max_nodes:
            raise CoraError(f"{enrolled} nodes are enrolled, but the task has room for {plan.task.max_nodes}")
        self.refused: Counter[str] = Counter()
        self._resume(state or AggregatorState())

    def _resume(self, state: AggregatorState) -> None:
        self.state = state
        self._question = self.plan.read(state.announcement) if state.announcement else None
        self._reports: dict[bytes, bytes] = {}
        self._sums: dict[bytes, Halves] = {}
        if self._question:
            # A report's body is a bit for each channel that it holds, then its ciphertexts.
            encryptor, start = self._question.encryptor, self.plan.presence_bytes
            width, every_channel = encryptor.width, (1 << len(self.plan.statistics)) - 1
            self._fields = [(slice(0, start), (1).to_bytes(start), every_channel.to_bytes(start))]
            end, highest = start + self.plan.layout.plaintexts * width, (encryptor.modulus - 1).to_bytes(width)
            self._fields += [(slice(at, at + width), b"", highest) for at in range(start, end, width)]
            self._report_bytes = CONTEXT_BYTES + SEAL_OVERHEAD + end

    @property
    def round(self) -> int:
        return self._question.round if self._question else 0

    @property
    def digest(self) -> bytes:
        return self._question.digest if self._question else b""

    @property
    def enrolled(self) -> int:
        return len(self._nodes) + len(self._children)

    def missing(self) -> list[bytes]:
        """The sender ids of the members that have not answered the open round."""
        return [*(self._nodes.keys() - self._reports.keys()), *(self._children.keys() - self._sums.keys())]

    @property
    def complete(self) -> bool:
        """Whether everyone has answered the open round."""
        return len(self._reports) == len(self._nodes) and len(self._sums) == len(self._children)

    def open(self, announcement: bytes, now: float = 0.0) -> None:
        """Begin a round, or raise Refused. The current announcement again changes nothing."""
        if announcement != self.state.announcement:
            try:
                self.plan.check_turn(self.plan.read(announcement), self.round, self.state.opened_at, now)
            except Refused as refused:
                self.refused[refused.reason] += 1
                raise
            self._resume(AggregatorState(announcement, now))

    def receive(self, message: bytes) -> Reason | None:
        """Take a report or a child's half-sums. A refusal is counted and returned, never raised."""
        question = self._question
        try:
            if not (question and message.startswith(question.report_prefix)):
                self._take_sums(message, question)
                return None
            # Reports are the hot path, so they are taken here and kept as bytes.
            sender = message[PREFIX_BYTES:CONTEXT_BYTES]
            if len(message) != self._report_bytes:
                raise Refused(Reason.MALFORMED)
            if (link := self._nodes.get(sender)) is None:
                raise Refused(Reason.UNKNOWN_SENDER)
            body = link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES])
            if self.state.released or sender in self._reports:
                raise Refused(Reason.LATE if self.state.released else Reason.DUPLICATE)
            for span, lowest, highest in self._fields:
                if not lowest <= body[span] <= highest:
                    raise Refused(Reason.BAD_CIPHERTEXT if span.start else Reason.MALFORMED)
            self._reports[sender] = body
        except (Refused, BadSeal) as error:
            reason = error.reason if isinstance(error, Refused) else Reason.BAD_SEAL
            self.refused[reason] += 1
            return reason
        return None

    def _take_sums(self, message: bytes, question: Question | None) -> None:
        if not (question and message.startswith(question.sums_prefix)):
            raise self.plan.mismatch(message, question, (Kind.REPORT, Kind.SUMS))
        sender = message[PREFIX_BYTES:CONTEXT_BYTES]
        child = self._children.get(sender)
        if child is None:
            raise Refused(Reason.UNKNOWN_SENDER)
        halves = open_halves(message, self.plan, question, child.link, child.room or len(child.roster))
        if self.state.released or sender in self._sums:
            raise Refused(Reason.LATE if self.state.released else Reason.DUPLICATE)
        if not halves[0].ciphertexts:
            raise Refused(Reason.MALFORMED)
        self._sums[sender] = halves

    def release(self, random_bytes: RandomBytes = os.urandom) -> bytes:
        """Close the round and seal its half-sums. Asking again gives the same bytes.

        Only a simulation may replace `random_bytes`: whoever knows the split can solve for readings.
        """
        question = self._question
        if question is None:
            raise CoraError("no round is open")
        if self.state.released:
            return self.state.released
        pairs = [self._halve(question, random_bytes), *self._sums.values()]
        halves = merge(pairs, question.encryptor, random_bytes)
        short = short_channels(halves, self.plan.task.min_half) if self._root else []
        first, second = (self._blind(half, short, question) for half in halves)
        released = seal_halves((first, second), question, self._id, self._upstream)
        self.state = msgspec.structs.replace(self.state, released=released)
        self._reports, self._sums = {}, {}
        return released

    def _halve(self, question: Question, random_bytes: RandomBytes) -> Halves:
        encryptor, reports = question.encryptor, list(self._reports.values())

        def is_valid(half: EncryptedHalf) -> bool:
            return all(map(encryptor.is_valid, half.ciphertexts))

        while True:
            first, second = (self._add(part, encryptor) for part in split(reports, random_bytes))
            # One gcd per half is enough, unless some report is no ciphertext.
            if is_valid(first) and is_valid(second):
                return first, second
            valid = [report for report in reports if is_valid(self._add([report], encryptor))]
            self.refused[Reason.BAD_CIPHERTEXT] += len(reports) - len(valid)
            reports = valid

    def _add(self, reports: list[bytes], encryptor: Encryptor) -> EncryptedHalf:
        presence, *columns = (map(itemgetter(span), reports) for span, _, _ in self._fields)
        patterns = [(int.from_bytes(bits), count) for bits, count in Counter(presence).items()]
        channels = range(len(self.plan.statistics))
        counts = [sum(count for bits, count in patterns if bits >> channel & 1) for channel in channels]
        return EncryptedHalf(len(reports), counts, [encryptor.add(map(encryptor.parse, each)) for each in columns])

    def _blind(self, half: EncryptedHalf, short: list[int], question: Question) -> EncryptedHalf:
        """Re-randomise a half, and blot out its short channels."""
        if len(short) == len(half.counts):
            return EncryptedHalf(half.reports, half.counts, [])
        encryptor, masks = question.encryptor, self.plan.layout.mask(short)
        blinded = [encryptor.add((c, encryptor.encrypt(mask))) for c, mask in zip(half.ciphertexts, masks, strict=True)]
        return EncryptedHalf(half.reports, half.counts, blinded)
