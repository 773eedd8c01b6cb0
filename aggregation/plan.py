"""A task made ready for use: its statistics, their layout and noise, and the reading of its announcements."""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from cora.aggregation.noise import ChannelNoise, slot_noise
from cora.aggregation.protocol import Protocol, Slot, Statistic
from cora.aggregation.roster import Roster
from cora.aggregation.task import Dated, Task
from cora.aggregation.wire import (
    HEADER,
    MAX_ANNOUNCEMENT_BYTES,
    PREFIX_BYTES,
    ROUND_BYTES,
    VERSION,
    Announced,
    Cell,
    MessageKind,
    Reason,
    Refused,
    read_announcement,
    read_round,
    task_of,
)
from cora.common.errors import CoraError
from cora.crypto.engines import ENGINES, SPARE_BITS, Decryptor, Encryptor
from cora.crypto.links import Signer
from cora.crypto.packing import Flags, Layout, check_slots
from cora.crypto.proofs import Part, Setting, Statement

CLOCK_TOLERANCE = 30.0  # seconds by which two parties' clocks may differ

_TIME_STEP = 0.001  # rounds fall on whole milliseconds
_HIDING_BITS = 40
_MANY_PLAINTEXTS, _ROUNDS_TO_EXPECT = 100, 8
_CACHED_PATTERNS = 256  # of channels that nodes report together


class Asked(msgspec.Struct, frozen=True):
    channel: int
    statistic: Statistic
    parameters: Any  # checked


class Question(msgspec.Struct, frozen=True):
    """A verified announcement."""

    announcement: bytes
    round: int
    time: float  # seconds since 1970
    digest: bytes
    roster: bytes  # its hash
    channels: list[Asked]
    encryptor: Encryptor
    setting: Setting | None  # for proofs
    report_prefix: bytes
    sums_prefix: bytes

    def noise_context(self, cell: Cell) -> bytes:
        """What the proof of the root's noise in a total is bound to."""
        return self.sums_prefix + msgspec.msgpack.encode(cell)


class Plan:
    """Roles that share one plan verify each announcement once, and share one table of randomisers."""

    def __init__(self, task: Task, protocol: Protocol) -> None:
        self.task, self.protocol, self.id = task, protocol, task.id
        self.statistics = [protocol.statistic(channel) for channel in task.channels]
        for statistic in self.statistics:
            statistic.meet(task.channels)
        remembers = protocol.memory is not None or any(each.memory_type not in (Any, None) for each in self.statistics)
        if task.epsilon and remembers:
            raise CoraError(f"epsilon needs nodes that keep no memory, and those of protocol {protocol.name} do")
        self.meters = [number for number, channel in enumerate(task.channels) if channel.is_meter]
        self.in_arrears = set() if task.epsilon else set(self.meters)  # their last slot holds arrears
        self._lay_out()
        self.noisy = any(noise.active for noise in self.noise)
        self.names_nodes = task.proofs or task.in_cohorts or bool(self.meters)  # and gives them receipts
        self.needs_roster = self.names_nodes or bool(task.groups)
        self.presence_bytes = (len(task.channels) + 7) // 8
        self.head_bytes = self.presence_bytes + ROUND_BYTES
        self.every_channel = self.presence(range(len(task.channels)))
        self.parts = [Part.of(block) for block in self.layout.blocks if task.proofs]
        self.channels_in = functools.lru_cache(_CACHED_PATTERNS)(self._channels_in)
        self.statement = functools.lru_cache(_CACHED_PATTERNS)(self._statement)
        self.encryptor = functools.lru_cache(1)(self._encryptor)
        self._setting = functools.lru_cache(1)(self._new_setting)
        self._question: Question | None = None
        self._roster = Roster()

    def _lay_out(self) -> None:
        task, slots = self.task, [list(check_slots(each.slots())) for each in self.statistics]
        for measured, own in zip(task.channels, slots, strict=True):
            if measured.max_norm and all(isinstance(slot, Flags) or slot.max_squares is None for slot in own):
                raise CoraError(f"protocol {task.protocol} proves no max_norm; vector and weighted do")
        blurred = task.blur and self.protocol.uses_halves
        blurs = [each.grains() if blurred else [0] * len(own) for each, own in zip(self.statistics, slots, strict=True)]
        for channel in self.in_arrears:
            scale = self.statistics[channel].scale
            arrears = Slot(task.window * min(scale.lowest, 0), task.window * max(scale.highest, 0))
            slots[channel].append(arrears)
            # Few nodes owe any, so a half's arrears could be one home's. This much blur leaves only their total.
            blurs[channel] = [*blurs[channel], (arrears.high - arrears.low) << _HIDING_BITS if blurred else 0]
        count, places = sum(map(len, slots)), sum(slot.length or 1 for own in slots for slot in own)
        noises = [
            [slot_noise(task, slot, blur, count, places) for slot, blur in zip(own, own_blurs, strict=True)]
            for own, own_blurs in zip(slots, blurs, strict=True)
        ]
        # Each of two halves gets a pad, and noise as large.
        margins = [[4 * noise.pad for noise in own] for own in noises]
        self.layout = Layout(slots, task.max_nodes, task.key_bits - SPARE_BITS, margins)
        self.noise = [
            ChannelNoise(task, channel, block, own, count)
            for channel, block, own in zip(task.channels, self.layout.blocks, noises, strict=True)
        ]
        self._slots_digest = hashlib.sha256(msgspec.json.encode(slots, enc_hook=_from_numpy)).digest()[:8]

    def __reduce__(self) -> tuple[type[Plan], tuple[Task, Protocol]]:
        return Plan, (self.task, self.protocol._replace(memory=None))

    def presence(self, channels: Iterable[int]) -> bytes:
        """A bit for each of these channels."""
        bits = 0
        for channel in channels:
            bits |= 1 << channel
        return bits.to_bytes(self.presence_bytes)

    def _channels_in(self, presence: bytes) -> list[int]:
        bits, count = int.from_bytes(presence), len(self.statistics)
        if len(presence) != self.presence_bytes or not 0 < bits < 1 << count:
            raise Refused(Reason.MALFORMED, "these are not the task's channels")
        return [channel for channel in range(count) if bits >> channel & 1]

    def _statement(self, presence: bytes) -> Statement:
        """What a report of these channels proves. It also proves that the others' shared slots are empty."""
        return Statement([self.parts[channel] for channel in self.channels_in(presence)], self.layout.shared)

    def noise_part(self, channel: int) -> Part:
        """What the root proves of its noise in a total, which is lifted by its bounds."""
        part, slots = self.parts[channel], self.noise[channel].slots
        fields = zip(part.fields, self.noise[channel].bounds, strict=False)
        vectors = [each._replace(span=2 * slots[each.slot].bound, max_squares=None) for each in part.vectors]
        return Part([field._replace(span=2 * bound) for field, bound in fields], vectors=vectors)

    def fit_table(self, question: Question) -> None:
        """For a party in a process of its own: only long vectors repay a large table of randomisers."""
        if randomisers := question.encryptor.randomisers:
            if self.layout.plaintexts < _MANY_PLAINTEXTS:
                randomisers.stay_small()
            else:
                randomisers.expect(_ROUNDS_TO_EXPECT * self.layout.plaintexts)

    def shows_halves(self, sizes: tuple[int, int]) -> bool:
        """Whether the station may read halves of these sizes, and not only their total."""
        return self.protocol.uses_halves and min(sizes) >= self.task.min_half

    def generate_key(self) -> Decryptor:
        return ENGINES[self.task.engine].generate(self.task.key_bits, self.layout.used_bits)

    def _encryptor(self, key: bytes) -> Encryptor:
        return ENGINES[self.task.engine].encryptor(key, self.task.key_bits, self.layout.used_bits)

    def _new_setting(self, key: bytes, audit_key: bytes) -> Setting | None:
        public = self.encryptor(key).key
        return Setting(public, audit_key) if public and self.task.proofs else None

    def announce(
        self,
        signer: Signer,
        round_number: int,
        key: bytes,
        parameters: Sequence[object],
        *,
        audit_key: bytes = b"",
        roster: Roster | None = None,
        time: float = 0.0,
    ) -> Question:
        """Sign an announcement, after the checks that its readers will make."""
        if signer.public != self.task.station:
            raise CoraError("this signing key is not the one in the task")
        encoded = [msgspec.json.encode(each, enc_hook=_from_numpy) for each in parameters]
        body = Announced(float(time), key, audit_key, (roster or Roster()).digest, self._slots_digest, encoded)
        header = HEADER.pack(VERSION, MessageKind.ANNOUNCEMENT, self.id, round_number)
        announcement = signer.sign(header + msgspec.msgpack.encode(body))
        if len(announcement) > MAX_ANNOUNCEMENT_BYTES:
            raise CoraError(f"the estimators' parameters make an announcement of over {MAX_ANNOUNCEMENT_BYTES:,} bytes")
        return self._pose(announcement, round_number, body)

    def read(self, announcement: bytes) -> Question:
        """Verify an announcement, or raise Refused."""
        known = self._question
        if known is not None and known.announcement == announcement:
            return known
        if len(announcement) > MAX_ANNOUNCEMENT_BYTES:
            raise Refused(Reason.MALFORMED, "too long")
        read_round(announcement, self.id, (MessageKind.ANNOUNCEMENT,))
        return self._pose(announcement, *read_announcement(announcement, self.task.station))

    def read_stored(self, announcement: bytes | None) -> Question | None:
        """None for one that was stored under other terms."""
        return self.read(announcement) if announcement and task_of(announcement) == self.id else None

    def _pose(self, announcement: bytes, round_number: int, body: Announced) -> Question:
        try:
            if body.slots != self._slots_digest or len(body.parameters) != len(self.statistics):
                raise CoraError(f"the station has another version of protocol {self.task.protocol}")
            if not math.isfinite(body.time):
                raise CoraError("the time must be finite")
            channels = [Asked(i, each, _checked(each, body.parameters[i])) for i, each in enumerate(self.statistics)]
            encryptor, setting = self.encryptor(body.key), self._setting(body.key, body.audit_key)
        except CoraError as error:
            raise Refused(Reason.BAD_PARAMETERS, str(error)) from None
        digest = hashlib.sha256(announcement).digest()
        report, sums = (
            HEADER.pack(VERSION, kind, self.id, round_number) + digest
            for kind in (MessageKind.REPORT, MessageKind.SUMS)
        )
        self._question = question = Question(
            announcement, round_number, body.time, digest, body.roster, channels, encryptor, setting, report, sums
        )
        return question

    def read_roster(self, data: bytes, question: Question) -> Roster:
        """The roster whose hash the station has signed in `question`, or Refused."""
        roster = self._roster
        try:
            if data != bytes(roster):
                roster = Roster.from_bytes(data)
                roster.check(self.task)
            if roster.digest != question.roster:
                raise CoraError("it is not the one that the station announced")
        except CoraError as error:
            raise Refused(Reason.BAD_ROSTER, str(error)) from None
        self._roster = roster
        return roster

    def check_turn(self, question: Question, last: Dated, last_taken_at: float | None, now: float) -> None:
        """Refuse a new announcement that is not the next in turn: one answer per round, at the task's pace."""
        if question.round <= last.round:
            raise Refused(Reason.OTHER_ANNOUNCEMENT if question.round == last.round else Reason.PAST_ROUND)
        self.check_time(question.time, last)
        if self.task.interval and question.time > now + CLOCK_TOLERANCE:
            raise Refused(Reason.BAD_TIME, f"its time is {question.time - now:,.0f} s ahead of this clock")
        if self.pause_left(last_taken_at, now) > 0:
            raise Refused(Reason.TOO_SOON)

    def check_time(self, time: float, last: Dated) -> None:
        """Were a time repeated, readings would stand still while the window passes."""
        if self.task.interval and last.round and time < last.time + self.task.interval - _TIME_STEP:
            raise Refused(Reason.BAD_TIME, "its time is less than an interval after the last round's")

    def pause_left(self, last_taken_at: float | None, now: float) -> float:
        # A clock that was set back must not silence a party until it has caught up.
        return 0.0 if last_taken_at is None else self.task.shortest_pause - abs(now - last_taken_at)

    def mismatch(self, message: bytes, question: Question | None, kinds: tuple[MessageKind, ...]) -> Refused:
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


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise CoraError(f"an estimator cannot announce a {type(value).__name__}")
    return value.tolist()


def _checked(statistic: Statistic, parameters: bytes) -> Any:
    """JSON has no number that is not finite."""
    try:
        typed = msgspec.json.decode(parameters, type=statistic.parameters_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CoraError(f"what the estimator announced is not of the statistic's parameters_type: {error}") from None
    return statistic.check(typed)
