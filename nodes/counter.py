"""From a meter's running count to each round's increase, so that nothing is lost or counted twice.

A `Register` follows one count through glitches, wraps and replacements. A `Balance` pays what was measured out to
rounds. Both compute in decimals, as meters do, and both can be stored with msgspec.
"""

import secrets
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

import msgspec

from cora.aggregation.task import Channel

_ZERO = Decimal(0)
_BELIEVED_RANGES = 20  # a rise of more than this many times the channel's range per round is not use
_DIP = Decimal("0.9")  # a count that keeps this share of its value has slipped back, and has not begun anew
_WRAP_SHARE = Decimal("0.01")  # a count wraps only from this near its end
_BINARY_ENDS = [Decimal(2**bits).scaleb(-decimals) for bits in (16, 24, 31, 32) for decimals in range(4)]
_LEAST_INSTALMENT = 0.75  # of the range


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


class Balance(msgspec.Struct):
    """What has gone into reports. It is compared with all that was ever measured, so rounding never adds up."""

    reported: Decimal = _ZERO
    unsettled: Decimal = _ZERO  # the last report's part of it, until that is known to have counted
    unsettled_time: float | None = None  # of that report's round

    def due(self, measured: Decimal, channel: Channel) -> int:
        """In steps of the channel's resolution."""
        return round((measured - self.reported) / exact(channel.resolution))

    def pay(self, measured: Decimal, channel: Channel, time: float) -> float:
        """The reading for the round at `time`. What the range cannot hold stays due."""
        step = exact(channel.resolution)
        lowest, highest = int(exact(channel.low) / step), int(exact(channel.high) / step)
        steps = max(self.due(measured, channel), lowest)
        if steps > highest:
            # Were every node that is behind to report the top, subtraction would give the one that is not.
            least = max(int(_LEAST_INSTALMENT * highest), lowest, 1)
            steps = secrets.SystemRandom().randint(min(least, highest), highest)
        self.unsettled, self.unsettled_time = steps * step, time
        self.reported += self.unsettled
        return float(self.unsettled)

    def settle(self, *, again: bool) -> None:
        """The last report's round is over. With `again`, its amount is due once more."""
        if again:
            self.reported -= self.unsettled
        self.unsettled, self.unsettled_time = _ZERO, None
