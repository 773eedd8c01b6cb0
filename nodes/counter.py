"""Follows a meter's running count through glitches, wraps and replacements. It computes in decimals, as meters do."""

from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

_ZERO = Decimal(0)
_BELIEVED_RANGES = 20  # a rise of more than this many times the channel's range per round is not use
_CHANGES_KEPT = 3  # that a later count can still contradict
_PROBATION = 0.5  # of an interval, for which the meter must go on from a doubted count
_DIP = Decimal("0.9")  # a count that keeps this share of its value has slipped back, and has not begun anew
_UNDOING_SLACK = Decimal("0.25")  # of a jump, by which it may differ from the one that it undoes
_WRAP_SHARE = Decimal("0.01")  # a count wraps only from this near its end
_BINARY_ENDS = [Decimal(2**bits).scaleb(-decimals) for bits in (16, 24, 31, 32) for decimals in range(4)]


def exact(number: float) -> Decimal:
    """The decimal that a float was written as."""
    return Decimal(str(number))


class Event(StrEnum):
    GLITCH = "glitch"  # the count left its course and came back
    WRAPPED = "wrapped"
    RESTARTED = "restarted"  # from zero
    REPLACED = "replaced"  # it goes on from another value, so the use at that moment is unknown


class Step(NamedTuple):
    increase: Decimal  # negative if it takes back a rise that has been contradicted
    event: Event | None = None


class Readout(msgspec.Struct, frozen=True):
    value: Decimal
    time: float
    total: Decimal = _ZERO  # the use up to this count, once it is believed


class Limit(NamedTuple):
    """The most that a meter is expected to count in one round."""

    most: Decimal
    interval: float

    def between(self, earlier: Readout, later: Readout) -> Decimal:
        return self.most * Decimal(max(1.0, (later.time - earlier.time) / self.interval))


class Jump(msgspec.Struct, frozen=True):
    """Where the count has left its course."""

    start: Readout
    size: Decimal


class Register(msgspec.Struct):
    """A count that follows from none of the recent ones is doubted until the meter has gone on from it."""

    last: Readout
    doubted: Readout | None = None
    recent: list[Readout] = []  # before the last
    jump: Jump | None = None  # the latest, which one of the same size may undo

    def read(self, count: Readout, limit: Limit) -> Step:
        """The increase that this count proves. It is 0 while the count is doubted."""
        before, event = self.last.total, None
        if self.doubted and self._goes_on_from(self.doubted.value, count.value):
            if not self._is_proven(self.doubted, count, limit):
                return Step(_ZERO)
            event = self._cross_to(self.doubted, limit)
        # Devices send 0 when they fail or begin anew, so it contradicts nothing.
        starts = [self.last, *self.recent] if count.value else [self.last]
        expected = limit.between(self.last, count)
        if fitting := [each for each in starts if 0 <= count.value - each.value <= expected]:
            start = max(fitting, key=lambda each: each.value)
            if self.doubted or count.value < self.last.value:
                event = Event.GLITCH
            self._believe(count, start.total + count.value - start.value)
        else:
            self.doubted = count
        return Step(self.last.total - before, event)

    def rescaled(self, factors: Sequence[Decimal]) -> Register:
        """For counts that may now come multiplied by any of these. The next one shows by which."""
        last, *others = (replace(self.last, value=self.last.value * factor) for factor in factors)
        return Register(last, recent=others)

    def _believe(self, count: Readout, total: Decimal) -> None:
        if count.value != self.last.value:
            self.recent = [*self.recent, self.last][-_CHANGES_KEPT:]
        self.last, self.doubted = replace(count, total=total), None

    def _goes_on_from(self, doubted: Decimal, value: Decimal) -> bool:
        last = self.last.value
        if doubted > last:
            return value >= doubted
        is_back = doubted < _DIP * last <= value
        return doubted <= value < last and not is_back

    def _could_be_use(self, count: Readout, limit: Limit) -> bool:
        return 0 < count.value - self.last.value <= _BELIEVED_RANGES * limit.between(self.last, count)

    def _is_proven(self, doubted: Readout, count: Readout, limit: Limit) -> bool:
        """A fault code stands still, but so may a meter after a real rise."""
        is_alive = count.value > doubted.value or self._could_be_use(doubted, limit)
        return is_alive and count.time - doubted.time >= _PROBATION * limit.interval

    def _cross_to(self, count: Readout, limit: Limit) -> Event | None:
        last, expected = self.last, limit.between(self.last, count)
        earlier, size = self.jump, count.value - last.value
        self.jump = Jump(last, size)
        if 0 <= count.value <= expected and count.value < _DIP * last.value:
            ends = Decimal(10) ** (last.value.adjusted() + 1), *_BINARY_ENDS
            end = next((end for end in ends if 0 < end - last.value <= min(expected, _WRAP_SHARE * end)), last.value)
            self._believe(count, last.total + end - last.value + count.value)
            self.recent = []
            return Event.RESTARTED if end == last.value else Event.WRAPPED
        slack = max(expected, _UNDOING_SLACK * abs(size))
        undoes = earlier and earlier.size * size < 0 and abs(earlier.size + size) <= slack
        if earlier and undoes and count.value >= earlier.start.value:
            self._believe(count, earlier.start.total + count.value - earlier.start.value)
            self.recent, self.jump = [], None
            return Event.GLITCH
        is_use = self._could_be_use(count, limit)
        self._believe(count, last.total + size if is_use else last.total)
        return None if is_use else Event.REPLACED
