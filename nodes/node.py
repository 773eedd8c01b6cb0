"""The node: turns readings into one encrypted, sealed report per round."""

from collections.abc import Sequence
from typing import Any

import msgspec

from cora.aggregation.plan import Plan
from cora.aggregation.wire import sender_id
from cora.common.errors import CoraError
from cora.crypto.links import Link


class NodeState(msgspec.Struct, frozen=True, gc=False):
    """Store this before sending its report."""

    round: int = 0
    digest: bytes = b""  # of the announcement that was answered
    answered_at: float | None = None
    report: bytes | None = None
    memory: Sequence[Any] = ()  # per channel; belongs to the statistic
    saturated: int = 0  # readings so far that lay outside their channel's range
    filtered: tuple[int, ...] = ()  # channels on which the node finds itself filtered; nobody else learns this


class Node:
    __slots__ = ("_id", "_link", "plan")

    def __init__(self, plan: Plan, name: str, link: Link) -> None:
        self.plan, self._id, self._link = plan, sender_id(name), link

    def step(
        self, state: NodeState, announcement: bytes, readings: Sequence[Any], now: float = 0.0
    ) -> tuple[NodeState, bytes | None]:
        """Answer an announcement with one reading per channel; None and NaN are missing.

        There is no report when all are missing. The same announcement again gives the same bytes. One that must
        not be answered raises Refused.
        """
        plan = self.plan
        question = plan.read(announcement)
        if question.digest == state.digest:
            return state, state.report
        plan.check_turn(question, state.round, state.answered_at, now)
        if len(readings) != len(question.channels):
            raise CoraError(f"{len(readings)} readings were given for {len(question.channels)} channels")
        layout, memory = plan.layout, [*state.memory] or [None] * len(readings)
        saturated, presence, packed = state.saturated, 0, 0
        filtered: tuple[int, ...] = ()
        for channel, statistic, parameters in question.channels:
            admitted = statistic.admit(readings[channel])
            if admitted is not None:
                values, remembered = statistic.encode(admitted[0], parameters, memory[channel])
                memory[channel] = remembered
                packed += layout.pack(channel, values)
                presence |= 1 << channel
                saturated += admitted[1]
                if statistic.filtered(remembered):
                    filtered += (channel,)
        if not presence:
            return state, None
        encryptor, body = question.encryptor, presence.to_bytes(plan.presence_bytes)
        for plaintext in (packed,) if layout.plaintexts == 1 else layout.split(packed):
            body += encryptor.encrypt(plaintext).to_bytes(encryptor.width)
        context = question.report_prefix + self._id
        report = context + self._link.seal(body, context)
        return NodeState(question.round, question.digest, now, report, memory, saturated, filtered), report
