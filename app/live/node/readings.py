"""What a node's devices have measured, and the reading that this gives for a round's time. It does no I/O."""

import logging
from collections import deque
from decimal import Decimal
from typing import NamedTuple

import msgspec

from cora.aggregation.task import Channel, Task
from cora.common.units import convert
from cora.live.node.measurements import Lookup, Reading, Value
from cora.live.node.payloads import Unreadable
from cora.nodes.balance import Use
from cora.nodes.counter import Event, Limit, Readout, Register, exact

_FRESH_INTERVALS = 2  # for which a measurement waits for its first round
_HELD_PACES = 2.5  # so that one lost message leaves no gap
_SLOW = 1.2  # intervals between the messages of a device that is slower than the rounds
_GAPS_KEPT = 8
_SLOTS_PER_INTERVAL = 100  # each keeps its last measurement, so that a flood takes no memory
_SLOTS_KEPT = 3 * _SLOTS_PER_INTERVAL
_MAX_REGISTERS = 64
_MAX_AMOUNT_RANGES = 1000
_OVERSHOOT = 0.1  # of the range; a level that is farther outside is a fault code, like a thermometer's -127
_NEWS = {
    Event.GLITCH: "the meter's count left its course and came back; that was skipped",
    Event.WRAPPED: "the meter's count wrapped around",
    Event.RESTARTED: "the meter's count began again from zero",
    Event.REPLACED: "the meter goes on from another count; the step between the two is not counted",
}
_log = logging.getLogger("cora")


def max_age(task: Task) -> float:
    """Seconds for which a device's last reading stands, so that one lost message costs no round."""
    return _FRESH_INTERVALS * max(task.interval or 0, task.pace or 0)


class Timing(NamedTuple):
    """In seconds."""

    interval: float
    max_age: float | None = None  # given by the owner or the terms; otherwise the device's pace decides

    @property
    def grace(self) -> float:
        """For this long after a round's time, a measurement still belongs to that round."""
        return self.interval / 2


class Sample[Kept](NamedTuple):
    time: float
    value: Kept


class Series[Kept]:
    """One channel's recent measurements, by this machine's clock, and the pace at which they come."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self.entries: deque[Sample[Kept]] = deque(maxlen=_SLOTS_KEPT)
        self._gaps: deque[float] = deque(maxlen=_GAPS_KEPT)
        self._burst_began: float | None = None

    def add(self, time: float, value: Kept) -> None:
        slot = self._timing.interval / _SLOTS_PER_INTERVAL
        while self.entries and self.entries[-1].time // slot >= time // slot:
            self.entries.pop()
        self.entries.append(Sample(time, value))
        gap = None if self._burst_began is None else time - self._burst_began
        if gap is None or not 0 <= gap < self._timing.interval / 2:
            self._burst_began = time
            if gap is not None and gap > 0:
                self._gaps.append(gap)

    @property
    def hold(self) -> float:
        """The age up to which a measurement is reported again."""
        if self._timing.max_age is not None:
            return self._timing.max_age
        # The upper quartile: not an outage, but one of the longer silences of a device that reports on change.
        pace = sorted(self._gaps)[3 * (len(self._gaps) - 1) // 4] if self._gaps else 0.0
        return _HELD_PACES * pace if pace > _SLOW * self._timing.interval else 0.0

    @property
    def max_age(self) -> float:
        return self._timing.max_age or max(self.hold, _FRESH_INTERVALS * self._timing.interval)

    def is_silent(self, now: float) -> bool:
        return not self.entries or now - self.entries[-1].time > self.max_age

    def before(self, time: float) -> Sample[Kept] | None:
        return next((entry for entry in reversed(self.entries) if entry.time <= time), None)

    def just_after(self, time: float) -> Sample[Kept] | None:
        return next((entry for entry in self.entries if time < entry.time <= time + self._timing.grace), None)


class Level:
    """A quantity like a temperature: a round gets the last measurement before its time."""

    def __init__(self, channel: Channel, timing: Timing) -> None:
        self.channel, self.series = channel, Series[Reading](timing)
        self._reported: Sample[Reading] | None = None

    def take(self, value: Value, now: float) -> None:
        low, high = self.channel.low, self.channel.high
        margin = _OVERSHOOT * (high - low)
        if not isinstance(value.reading, list) and not low - margin <= value.reading <= high + margin:
            raise Unreadable(f"a reading of {self.channel.name} is far outside the channel's range")
        self.series.add(now, value.reading)

    def _entry_for(self, time: float) -> Sample[Reading] | None:
        entry = self.series.before(time)
        if entry and entry is not self._reported and time - entry.time <= self.series.max_age:
            return entry
        held = entry if entry and 0 < time - entry.time <= self.series.hold else None
        later = self.series.just_after(time)
        return later if later and later is not self._reported else held

    def has_reading(self, time: float) -> bool:
        return self._entry_for(time) is not None

    def has_news(self, now: float) -> bool:
        return not self.series.is_silent(now) and self.series.entries[-1] is not self._reported

    def report(self, time: float) -> Reading | None:
        entry = self._entry_for(time)
        self._reported = entry or self._reported
        return entry.value if entry else None


class Tally(msgspec.Struct):
    """All that a counter or an amount must keep across a restart."""

    unit: str = ""  # these two say how the messages were read
    scale: float = 1.0
    measured: Decimal = Decimal(0)
    began: float | None = None  # the time of its first count or amount
    measured_at: float | None = None
    registers: dict[str, dict[str, Register]] = {}  # by path, then by place
    stamp: float | None = None  # the device's time on the latest amount

    def read_as(self, unit: str, scale: float) -> Decimal:
        """From now on. Returns the factor that this has converted the measured use by."""
        of_unit = exact(convert(1.0, self.unit, unit) or 1.0)
        of_scale = exact(scale) / exact(self.scale)
        self.unit, self.scale = unit, scale
        # With a new unit, a new scale only keeps up with it. Alone, it corrects the one before.
        factor = of_scale if of_unit == 1 else of_unit
        if factor != 1:
            self.measured *= factor
            possible = [*dict.fromkeys([factor, of_scale, of_unit * of_scale, Decimal(1)])]
            for registers in self.registers.values():
                registers |= {place: each.rescaled(possible) for place, each in registers.items()}
        return factor


class Meter:
    """A counter, or amounts that add up to one: a round gets all that was measured by its time."""

    def __init__(self, lookup: Lookup, timing: Timing, tally: Tally) -> None:
        self.channel = channel = lookup.channel
        self.series, self.tally, self._sign = Series[Decimal](timing), tally, lookup.sign
        self._reported = Decimal(0)
        self.unsaved = False  # whether a crash now would lose something that the meter will not tell again
        self._limit = Limit(exact(max(channel.high, -channel.low)), timing.interval)
        if tally.measured_at is not None:
            self.series.entries.append(Sample(tally.measured_at, tally.measured))

    def take(self, value: Value, now: float) -> None:
        assert not isinstance(value.reading, list)
        number = exact(value.reading)
        increase = (
            self._amount(number) if self.channel.kind == "amount" else self._increase(value, Readout(number, now))
        )
        self.tally.began = self.tally.began or now
        if increase is not None:
            self.tally.measured += self._sign(value.path) * increase
            self.tally.measured_at = now
            self.series.add(now, self.tally.measured)

    def _amount(self, amount: Decimal) -> Decimal:
        if abs(amount) > _MAX_AMOUNT_RANGES * self._limit.most or amount < 0 <= self.channel.low:
            raise Unreadable(f"an amount of {self.channel.name} is far outside the channel's range")
        self.unsaved = True
        return amount

    def _increase(self, value: Value, count: Readout) -> Decimal | None:
        """None for a register's first count."""
        registers = self.tally.registers.setdefault(value.path, {})
        register = registers.get(value.place)
        if register is None:
            if len(registers) >= _MAX_REGISTERS:
                raise Unreadable(f"{self.channel.name} has more than {_MAX_REGISTERS} registers; narrow its --topic")
            registers[value.place], self.unsaved = Register(count), True
            return None
        was_sure = register.doubted is None
        increase, event = register.read(count, self._limit)
        self.unsaved |= event is not None or (was_sure and register.doubted is not None)
        if event:
            _log.warning("%s: %s", self.channel.name, _NEWS[event])
        return increase

    def _entry_for(self, time: float) -> Sample[Decimal] | None:
        entry = self.series.before(time)
        # A meter that has fallen silent must not report 0, which would leave its mates with less to hide among.
        return entry if entry and time - entry.time <= self.series.max_age else self.series.just_after(time)

    def has_reading(self, time: float) -> bool:
        return self._entry_for(time) is not None

    def has_news(self, now: float) -> bool:
        return not self.series.is_silent(now) and self.tally.measured != self._reported

    def report(self, time: float) -> Use | None:
        if (entry := self._entry_for(time)) is None:
            return None
        self._reported = entry.value
        before = self._measured_by(min(time, entry.time) - self._limit.interval, time, entry)
        return Use(entry.value, before, self.tally.began)

    def _measured_by(self, before: float, time: float, last: Sample[Decimal]) -> Decimal:
        """What the round before has got or would have. A rise across a gap in the counts is split by time."""
        earlier = self.series.before(time - self._limit.interval) or self.series.entries[0]
        later = next((entry for entry in self.series.entries if entry.time > earlier.time), last)
        if earlier.time >= before or later.time <= earlier.time:
            return min(earlier, last).value
        share = min(1.0, (before - earlier.time) / (later.time - earlier.time))
        return earlier.value + (later.value - earlier.value) * Decimal(share)
