"""Follows a meter's running count through glitches, wraps and replacements. It computes in decimals, as meters do."""

from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

import msgspec

_ZERO = Decimal(0)
_BELIEVED_RANGES = 20  # a rise of more than this many times the channel's range per round is not use
_DIP = Decimal("0.9")  # a count that keeps this share of its value has slipped back, and has not begun anew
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
    increase: Decimal
    event: Event | None = None


class Count(msgspec.Struct, frozen=True):
    value: Decimal
    time: float


class Limit(NamedTuple):
    """The most that a meter is expected to count in one round."""

    most: Decimal
    interval: float

    def between(self, earlier: Count, later: Count) -> Decimal:
        return self.most * Decimal(max(1.0, (later.time - earlier.time) / self.interval))


class Register(msgspec.Struct):
    """A count that falls or leaps is doubted until a later one shows whether the meter goes on from there."""

    last: Count
    doubted: Count | None = None
    before_restart: Decimal | None = None

    def read(self, count: Count, limit: Limit) -> Step:
        """The increase that this count proves. It is 0 while the count is `doubted`."""
        if self.doubted and self.doubted.value == count.value:
            return Step(_ZERO)
        if self.doubted and self._goes_on_from(self.doubted.value, count.value):
            across = self._cross_to(self.doubted, limit)
            return Step(across.increase + self.read(count, limit).increase, across.event)
        rise, expected = count.value - self.last.value, limit.between(self.last, count)
        before = self.before_restart
        if before is not None and rise > expected and 0 <= count.value - before <= expected:
            # The device counted from zero until it had loaded its total, and that stretch has been counted.
            step = Step(max(count.value - before - self.last.value, _ZERO), Event.GLITCH)
            self.before_restart = None
        elif 0 <= rise <= _BELIEVED_RANGES * expected:
            step = Step(rise, Event.GLITCH if self.doubted else None)
        else:
            self.doubted = count
            return Step(_ZERO)
        self.last, self.doubted = count, None
        return step

    def _goes_on_from(self, doubted: Decimal, value: Decimal) -> bool:
        last = self.last.value
        if doubted > last:
            return value > doubted
        is_back = doubted < _DIP * last <= value
        return doubted < value < last and not is_back

    def _cross_to(self, count: Count, limit: Limit) -> Step:
        last, expected = self.last.value, limit.between(self.last, count)
        self.last, self.doubted = count, None
        if not (0 <= count.value <= expected and count.value < _DIP * last):
            return Step(_ZERO, Event.REPLACED)
        for end in (Decimal(10) ** (last.adjusted() + 1), *_BINARY_ENDS):
            if 0 < end - last <= min(expected, _WRAP_SHARE * end):
                return Step(end - last + count.value, Event.WRAPPED)
        self.before_restart = last
        return Step(count.value, Event.RESTARTED)
