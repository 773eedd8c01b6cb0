"""The node: turns readings into one encrypted, sealed report per round."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Statistic, Values
from cora.aggregation.receipts import Count, Receipt
from cora.aggregation.wire import NO_RECEIPT, ROUND_BYTES, sender_id, signed_part
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.links import SIGNATURE_BYTES, Link, Signer
from cora.crypto.proofs import prove
from cora.nodes.balance import Balance, Payment, Use
from cora.nodes.books import Books, Measured, Memories, Unsettled


class NodeState(Stored, frozen=True, gc=False):
    """Store this before sending its report."""

    round: int = 0
    digest: bytes = b""  # of the announcement that was answered
    answered_at: float | None = None
    report: bytes | None = None
    memory: Sequence[Any] = ()  # per channel; belongs to the statistic. With `books`, it is the one to start from
    saturated: int = 0  # readings so far that lay outside their channel's range
    filtered: tuple[int, ...] = ()  # channels on which the node finds itself filtered; nobody else learns this
    time: float = 0.0  # of the round
    books: Books | None = None  # from the first receipt or meter's reading on
    epsilon_spent: float = 0.0


class _Encoded(NamedTuple):
    values: dict[int, Values]
    memory: list[Any]
    saturated: int
    filtered: tuple[int, ...]


class Node:
    """`link` leads to its aggregator. `signer` is the key that the station's roster has for it."""

    __slots__ = ("_presence", "_signer", "id", "link", "plan")

    def __init__(self, plan: Plan, name: str, link: Link, signer: Signer | None = None) -> None:
        if plan.task.proofs and signer is None:
            raise CoraError("a node needs a Signer, whose public key is on the station's roster")
        self.plan, self.id, self.link, self._signer = plan, sender_id(name), link, signer
        self._presence = plan.every_channel  # of the last report, which the next will likely repeat

    def prepare(self, question: Question | None) -> None:
        """For a device of its own, while idle: do most of the work of the next report under this question's keys."""
        plan = self.plan
        if plan.task.proofs:
            plan.statement(self._presence).prepare()
        if question is None:
            return
        plan.fit_table(question)
        if question.setting:
            question.setting.prepare(plan.statement(self._presence))
        elif question.encryptor.randomisers:
            question.encryptor.randomisers.precompute(plan.layout.plaintexts, threads=None)

    def step(
        self,
        state: NodeState,
        announcement: bytes,
        readings: Sequence[Any],
        now: float = 0.0,
        receipt: Receipt | None = None,
    ) -> tuple[NodeState, bytes | None]:
        """Answer an announcement with one reading per channel; None and NaN are missing.

        A meter's reading is its use since the one before. Without a `receipt`, the last report is taken as counted.
        There is no report when all readings are missing, or while the receipt leaves the node's memory in doubt. The
        same announcement again gives the same bytes. One that must not be answered raises Refused.
        """
        plan = self.plan
        question = plan.read(announcement)
        if question.digest == state.digest:
            return state, state.report
        plan.check_turn(question, state, state.answered_at, now)
        if len(readings) != len(question.channels):
            raise CoraError(f"{len(readings)} readings were given for {len(question.channels)} channels")
        books, memory = state.books, state.memory
        if receipt is None and not plan.meters:
            values, memory, saturated, filtered = self._encode(question, readings, memory)
        else:
            books, (values, _, saturated, filtered) = self._encode_on_the_books(state, question, readings, receipt)
        if not values and not (books and books.has_heard(question.round)):
            return replace(state, books=books), None
        last_counted = books.last_counted if books and receipt else NO_RECEIPT
        report = self.report(question, values, last_counted) if values else None
        saturated, spent = state.saturated + saturated, state.epsilon_spent + (plan.task.epsilon if report else 0)
        number, digest = question.round, question.digest
        return NodeState(number, digest, now, report, memory, saturated, filtered, question.time, books, spent), report

    def _encode(self, question: Question, readings: Sequence[Any], before: Sequence[Any]) -> _Encoded:
        memory, values, saturated = [*before] or [None] * len(readings), {}, 0
        filtered: tuple[int, ...] = ()
        for asked in question.channels:
            channel, statistic = asked.channel, asked.statistic
            reading = readings[channel]
            admitted = statistic.admit(reading if statistic.partner is None else (reading, readings[statistic.partner]))
            if admitted is None:
                continue
            (steps, is_saturated), remembered = admitted, memory[channel]
            if remembered is not None and type(remembered) is not statistic.memory_type:
                remembered = _recalled(statistic, remembered)
            encoded = statistic.encode(steps, asked.parameters, remembered)
            if type(encoded) is not tuple or len(encoded) != 2:
                raise CoraError(f"{type(statistic).__name__}.encode must return the slots' values and the memory")
            values[channel], memory[channel] = encoded
            if self.plan.task.epsilon and memory[channel] is not None:
                raise CoraError(f"epsilon needs nodes that keep no memory, and {type(statistic).__name__} does")
            saturated += is_saturated
            if statistic.filtered(memory[channel]):
                filtered += (channel,)
        return _Encoded(values, memory, saturated, filtered)

    def _encode_on_the_books(
        self, state: NodeState, question: Question, readings: Sequence[Any], receipt: Receipt | None
    ) -> tuple[Books, _Encoded]:
        plan, names, window = self.plan, self.plan.task.channel_names, self.plan.task.window
        books = state.books or Books()
        if receipt is None:
            taken = Count(max(books.unsettled, default=0), state.time, plan.every_channel)
            receipt = Receipt(taken, taken)
        books = books.settled(receipt, question.round, window)
        books, payments = self._pay(books, question, readings)
        if books.doubt is not None:
            return books, _Encoded({}, [], 0, ())
        readings = list(readings)
        for channel, payment in payments.items():
            readings[channel] = plan.statistics[channel].scale.decimal(payment.use)
        memory = books.memory(plan.id, state.memory) or [None] * len(names)
        encoded = self._encode(question, readings, memory)
        for channel in encoded.values.keys() & plan.in_arrears:
            encoded.values[channel] = [*encoded.values[channel], payments[channel].arrears]
        if encoded.values:
            before = Memories(plan.id, dict(zip(names, memory, strict=True)), books.agreed.balances)
            balances = {names[channel]: payments[channel].balance for channel in payments.keys() & encoded.values}
            after = Memories(plan.id, dict(zip(names, encoded.memory, strict=True)), balances)
            books = books.sent(question.round, Unsettled(before, after), window)
        return books, encoded

    def _pay(self, books: Books, question: Question, readings: Sequence[Any]) -> tuple[Books, dict[int, Payment]]:
        """What the meters have measured goes into the books, whatever becomes of the round."""
        plan, task = self.plan, self.plan.task
        meters, balances, payments = dict(books.meters), dict(books.agreed.balances), {}
        doubt = books.doubt
        for channel in plan.meters:
            name, scale = task.channels[channel].name, plan.statistics[channel].scale
            last = meters.get(name) or Measured(question.round - 1, question.time - (task.interval or 0), Decimal(0))
            use = readings[channel]
            if not isinstance(use, Use):
                if (rise := scale.exactly(use)) is None:
                    continue
                rounds = max(1, task.rounds_between(last, question))
                use = Use(last.total + rise, last.total + rise - rise / rounds)  # a rise across a gap is split by time
            meters[name] = Measured(question.round, question.time, use.total)
            if doubt is not None:
                doubt = {name: use.total} | doubt
            # What a meter has measured before its first round took that long to build up.
            balance = balances.setdefault(name, Balance(last.round, min(last.time, use.began or last.time)))
            if balance.forgotten:
                balance = balances[name] = balance.written_off(use.total)
            payments[channel] = balance.pay(use, question, scale, task, with_arrears=channel in plan.in_arrears)
        return replace(books, meters=meters, doubt=doubt, agreed=replace(books.agreed, balances=balances)), payments

    def report(self, question: Question, values: Mapping[int, Values], last_counted: int = NO_RECEIPT) -> bytes:
        """Pack, encrypt, prove and seal the values of some channels. Only `step` keeps to one answer per round."""
        plan, encryptor, context = self.plan, question.encryptor, question.report_prefix + self.id
        presence = plan.every_channel if len(values) == len(question.channels) else plan.presence(values)
        self._presence = presence
        head = presence + last_counted.to_bytes(ROUND_BYTES, signed=True)
        if question.setting and self._signer:
            lifted = [plan.layout.blocks[channel].lifted(values[channel]) for channel in sorted(values)]
            proven = prove(question.setting, plan.statement(presence), context, lifted)
            signed = self._signer.sign(signed_part(context, presence, last_counted, proven.commitments))
            body = head + bytes(proven) + signed[-SIGNATURE_BYTES:]
        else:
            parts = [head]
            for plaintext in plan.layout.pack(values):
                parts.append(encryptor.encrypt(plaintext).to_bytes(encryptor.width))
            body = b"".join(parts)
        return context + self.link.seal(body, context)


def _recalled(statistic: Statistic, stored: object) -> Any:
    """Memory that has been stored comes back as plain lists and dictionaries."""
    try:
        return stored if statistic.memory_type is Any else msgspec.convert(stored, statistic.memory_type)
    except msgspec.ValidationError as error:
        raise CoraError(f"the node's memory is not of the statistic's memory_type: {error}") from None
