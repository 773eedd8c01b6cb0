"""A task made ready for use: its statistics, its slot layout, and the reading of its announcements."""

import hashlib
from typing import Any

import msgspec

from cora.aggregation.protocol import Protocol, Statistic
from cora.aggregation.task import Task
from cora.aggregation.wire import (
    HEADER,
    MAX_ANNOUNCEMENT_BYTES,
    PREFIX_BYTES,
    VERSION,
    Kind,
    Reason,
    Refused,
    Terms,
    read_round,
)
from cora.common.errors import CoraError
from cora.crypto.engines import ENGINES, SPARE_BITS, Decryptor, Encryptor
from cora.crypto.errors import BadSeal
from cora.crypto.links import Signer, verify
from cora.crypto.packing import Layout

_TERMS = msgspec.msgpack.Decoder(Terms)


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise CoraError(f"an estimator cannot announce a {type(value).__name__}")
    return value.tolist()


def _checked(statistic: Statistic, parameters: object) -> Any:
    """On the trip through JSON, a number that is not finite becomes None, which no numeric type takes."""
    try:
        typed = msgspec.json.decode(msgspec.json.encode(parameters), type=statistic.parameters_type)
    except (msgspec.ValidationError, TypeError) as error:
        raise CoraError(f"what the estimator announced is not of the statistic's parameters_type: {error}") from None
    return statistic.check(typed)


class Question(msgspec.Struct, frozen=True):
    """A verified announcement."""

    announcement: bytes
    round: int
    digest: bytes
    channels: list[tuple[int, Statistic, Any]]  # each with its number, statistic and checked parameters
    encryptor: Encryptor
    report_prefix: bytes
    sums_prefix: bytes


class Plan:
    """Roles that share one plan verify each announcement once, and share one noise table."""

    def __init__(self, task: Task, protocol: Protocol) -> None:
        self.task, self.protocol = task, protocol
        self.statistics = [protocol.statistic(channel) for channel in task.channels]
        slots = [each.slots() for each in self.statistics]
        self.layout = Layout(slots, task.max_nodes, task.key_bits - SPARE_BITS)
        ranges = [[(place.low, place.low + place.span) for place in block.places] for block in self.layout.blocks]
        self.id = hashlib.sha256(msgspec.json.encode([task, ranges])).digest()[:8]
        self.presence_bytes = (len(task.channels) + 7) // 8
        self._question: Question | None = None
        self._encryptor: tuple[bytes, Encryptor] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.task, self.protocol._replace(memory=None))

    def generate_key(self) -> Decryptor:
        return ENGINES[self.task.engine].generate(self.task.key_bits, self.layout.used_bits)

    def encryptor(self, key: bytes) -> Encryptor:
        known = self._encryptor
        if known is None or known[0] != key:
            engine = ENGINES[self.task.engine]
            known = self._encryptor = key, engine.encryptor(key, self.task.key_bits, self.layout.used_bits)
        return known[1]

    def announce(self, signer: Signer, round_number: int, key: bytes, parameters: list[Any]) -> Question:
        """Sign an announcement, after the checks that its readers will make."""
        terms = Terms(key, msgspec.to_builtins(parameters, enc_hook=_from_numpy))
        body = HEADER.pack(VERSION, Kind.ANNOUNCEMENT, self.id, round_number) + msgspec.msgpack.encode(terms)
        if signer.public != self.task.station:
            raise CoraError("this signing key is not the one in the task")
        return self._pose(signer.sign(body), round_number, terms)

    def read(self, announcement: bytes) -> Question:
        """Verify an announcement, or raise Refused."""
        known = self._question
        if known is not None and known.announcement == announcement:
            return known
        if len(announcement) > MAX_ANNOUNCEMENT_BYTES:
            raise Refused(Reason.MALFORMED, "too long")
        round_number = read_round(announcement, self.id, (Kind.ANNOUNCEMENT,))
        try:
            terms = _TERMS.decode(verify(self.task.station, announcement)[HEADER.size :])
        except BadSeal:
            raise Refused(Reason.BAD_SIGNATURE) from None
        except msgspec.DecodeError as error:
            raise Refused(Reason.MALFORMED, str(error)) from None
        return self._pose(announcement, round_number, terms)

    def _pose(self, announcement: bytes, round_number: int, terms: Terms) -> Question:
        try:
            if len(terms.parameters) != len(self.statistics):
                raise CoraError("they are for another number of channels")
            channels = [(i, each, _checked(each, terms.parameters[i])) for i, each in enumerate(self.statistics)]
            encryptor = self.encryptor(terms.key)
        except CoraError as error:
            raise Refused(Reason.BAD_PARAMETERS, str(error)) from None
        digest = hashlib.sha256(announcement).digest()
        report, sums = (HEADER.pack(VERSION, kind, self.id, round_number) + digest for kind in (Kind.REPORT, Kind.SUMS))
        question = self._question = Question(announcement, round_number, digest, channels, encryptor, report, sums)
        return question

    def check_turn(self, question: Question, last_round: int, last_time: float | None, now: float) -> None:
        """Refuse a new announcement that is not the next in turn: one answer per round, at the task's pace."""
        if question.round <= last_round:
            raise Refused(Reason.OTHER_ANNOUNCEMENT if question.round == last_round else Reason.PAST_ROUND)
        # A clock that was set back must not silence a party until it has caught up.
        if last_time is not None and abs(now - last_time) < self.task.min_interval:
            raise Refused(Reason.TOO_SOON)

    def mismatch(self, message: bytes, question: Question | None, kinds: tuple[Kind, ...]) -> Refused:
        """Why a message that does not begin as an answer to `question` is refused."""
        try:
            round_number = read_round(message, self.id, kinds)
        except Refused as refused:
            return refused
        if question is None or round_number > question.round:
            return Refused(Reason.FUTURE_ROUND)
        if round_number < question.round:
            return Refused(Reason.PAST_ROUND)
        return Refused(Reason.MALFORMED if len(message) < PREFIX_BYTES else Reason.OTHER_ANNOUNCEMENT)
