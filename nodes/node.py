"""The node: turns readings into one encrypted, sealed report per round."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Statistic, Values
from cora.aggregation.wire import sender_id, signed_part
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.links import SIGNATURE_BYTES, Link, Signer
from cora.crypto.proofs import prove


class NodeState(Stored, frozen=True, gc=False):
    """Store this before sending its report."""

    round: int = 0
    digest: bytes = b""  # of the announcement that was answered
    answered_at: float | None = None
    report: bytes | None = None
    memory: Sequence[Any] = ()  # per channel; belongs to the statistic
    saturated: int = 0  # readings so far that lay outside their channel's range
    filtered: tuple[int, ...] = ()  # channels on which the node finds itself filtered; nobody else learns this


class Node:
    """`link` leads to its aggregator. `signer` is the key that the station's roster has for it."""

    __slots__ = ("_id", "_signer", "link", "plan")

    def __init__(self, plan: Plan, name: str, link: Link, signer: Signer | None = None) -> None:
        if plan.task.proofs and signer is None:
            raise CoraError("a node needs a Signer, whose public key is on the station's roster")
        self.plan, self._id, self.link, self._signer = plan, sender_id(name), link, signer

    def prepare(self, question: Question) -> None:
        """For a device of its own, while idle: do most of the work of the next report under this question's keys."""
        if question.encryptor.noise:
            question.encryptor.noise.stay_small()
        if question.setting:
            question.setting.prepare(self.plan.statement(self.plan.every_channel))
        elif question.encryptor.noise:
            question.encryptor.noise.precompute(self.plan.layout.plaintexts)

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
        for asked in question.channels:
            channel, statistic = asked.channel, asked.statistic
            reading = readings[channel]
            admitted = statistic.admit(reading if statistic.partner is None else (reading, readings[statistic.partner]))
            if admitted is None:
                continue
            remembered = memory[channel]
            if remembered is not None and type(remembered) is not statistic.memory_type:
                remembered = _recalled(statistic, remembered)
            encoded = statistic.encode(admitted[0], asked.parameters, remembered)
            if type(encoded) is not tuple or len(encoded) != 2:
                raise CoraError(f"{type(statistic).__name__}.encode must return the slots' values and the memory")
            values[channel], memory[channel] = encoded
            if plan.task.epsilon and memory[channel] is not None:
                raise CoraError(f"epsilon needs nodes that keep no memory, and {type(statistic).__name__} does")
            saturated += admitted[1]
            if statistic.filtered(memory[channel]):
                filtered += (channel,)
        if not values:
            return state, None
        report = self.report(question, values)
        return NodeState(question.round, question.digest, now, report, memory, saturated, filtered), report

    def report(self, question: Question, values: Mapping[int, Values]) -> bytes:
        """Pack, encrypt, prove and seal the values of some channels. Only `step` keeps to one answer per round."""
        plan, encryptor, context = self.plan, question.encryptor, question.report_prefix + self._id
        plaintexts = plan.layout.pack(values)
        presence = plan.every_channel if len(values) == len(question.channels) else plan.presence(values)
        if question.setting and self._signer:
            lifted = [plan.layout.blocks[channel].read(plaintexts) for channel in sorted(values)]
            proven = prove(question.setting, plan.statement(presence), context, lifted)
            signed = self._signer.sign(signed_part(context, presence, proven.commitments))
            body = presence + bytes(proven) + signed[-SIGNATURE_BYTES:]
        else:
            parts = [presence]
            for plaintext in plaintexts:
                parts.append(encryptor.encrypt(plaintext).to_bytes(encryptor.width))
            body = b"".join(parts)
        return context + self.link.seal(body, context)


def _recalled(statistic: Statistic, stored: object) -> Any:
    """Memory that has been stored comes back as plain lists and dictionaries."""
    try:
        return stored if statistic.memory_type is Any else msgspec.convert(stored, statistic.memory_type)
    except msgspec.ValidationError as error:
        raise CoraError(f"the node's memory is not of the statistic's memory_type: {error}") from None
