"""The node: turns readings into one encrypted, sealed report per round."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Statistic, Values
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
        memory = [*state.memory] or [None] * len(readings)
        saturated, values = state.saturated, {}
        filtered: tuple[int, ...] = ()
        for channel, statistic, parameters in question.channels:
            admitted = statistic.admit(readings[channel])
            if admitted is None:
                continue
            remembered = memory[channel]
            if remembered is not None and type(remembered) is not statistic.memory_type:
                remembered = _recalled(statistic, remembered)
            encoded = statistic.encode(admitted[0], parameters, remembered)
            if type(encoded) is not tuple or len(encoded) != 2:
                raise CoraError(f"{type(statistic).__name__}.encode must return the slots' values and the memory")
            values[channel], memory[channel] = encoded
            saturated += admitted[1]
            if statistic.filtered(memory[channel]):
                filtered += (channel,)
        if not values:
            return state, None
        report = self.report(question, values)
        return NodeState(question.round, question.digest, now, report, memory, saturated, filtered), report

    def report(self, question: Question, values: Mapping[int, Values]) -> bytes:
        """Pack, encrypt and seal the values of some channels. Only `step` keeps to one answer per round."""
        plan, presence = self.plan, 0
        plaintexts = [0] * plan.layout.plaintexts
        for channel, own in values.items():
            block = plan.layout.blocks[channel]
            block.add(plaintexts, block.lift(own).items())
            presence |= 1 << channel
        encryptor, body = question.encryptor, presence.to_bytes(plan.presence_bytes)
        for plaintext in plaintexts:
            body += encryptor.encrypt(plaintext).to_bytes(encryptor.width)
        context = question.report_prefix + self._id
        return context + self._link.seal(body, context)


def _recalled(statistic: Statistic, stored: object) -> Any:
    """Memory that has been stored comes back as plain lists and dictionaries."""
    try:
        return stored if statistic.memory_type is Any else msgspec.convert(stored, statistic.memory_type)
    except msgspec.ValidationError as error:
        raise CoraError(f"the node's memory is not of the statistic's memory_type: {error}") from None
