"""Readings as whole steps of a channel's resolution."""

import math
import numbers
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from cora.aggregation.task import Channel
from cora.common.errors import CoraError


def _exact(value: float) -> Fraction:
    """The decimal that a float was written as: 0.01 is a hundredth."""
    return Fraction(str(value))


class FixedPoint:
    def __init__(self, channel: Channel) -> None:
        self._step = _exact(channel.resolution)
        self._numerator, self._denominator = self._step.as_integer_ratio()
        self.steps_per_unit = float(1 / self._step)
        self._length = channel.length
        self._low, self._high = channel.low, channel.high
        self.lowest = math.floor(_exact(channel.low) / self._step)
        self.highest = math.ceil(_exact(channel.high) / self._step)
        self.middle = (self.lowest + self.highest) // 2
        self.reach = self.highest - self.middle  # no reading is farther from the middle

    def admit(self, reading: Any) -> tuple[int, bool] | None:
        """(steps, whether the reading saturated), or None for a missing reading."""
        if type(reading) is float:
            if self._low < reading < self._high:
                steps = round(reading * self.steps_per_unit)
                if self.lowest <= steps <= self.highest:
                    return steps, False
        elif reading is None:
            return None
        elif not isinstance(reading, numbers.Real | Decimal):
            raise CoraError(f"a reading is a number or None, not {type(reading).__name__}")
        if reading != reading:
            return None
        if abs(reading) == math.inf:
            return self.highest if reading > 0 else self.lowest, True
        steps = round((int(reading) if isinstance(reading, numbers.Integral) else _exact(reading)) / self._step)
        held = min(max(steps, self.lowest), self.highest)
        return held, held != steps

    def admit_vector(self, reading: Any) -> tuple[list[int], bool] | None:
        """Likewise for each entry. A vector with a missing entry is missing."""
        if reading is None:
            return None
        entries = reading.tolist() if hasattr(reading, "tolist") else reading
        if not isinstance(entries, Sequence) or len(entries) != self._length:
            raise CoraError(f"a reading of this channel is a list of {self._length} numbers, or None")
        admitted = [each for each in map(self.admit, entries) if each]
        if len(admitted) < len(entries):
            return None
        return [steps for steps, _ in admitted], any(saturated for _, saturated in admitted)

    def exactly(self, reading: Any) -> Decimal | None:
        """A meter's reading, which is neither rounded nor cut to the range unless it is infinite."""
        if (admitted := self.admit(reading)) is None:
            return None
        return self.decimal(admitted[0]) if abs(reading) == math.inf else Decimal(str(reading))

    def steps(self, amount: Decimal) -> int:
        return round(Fraction(amount) / self._step)

    def decimal(self, steps: int) -> Decimal:
        return Decimal(steps * self._numerator) / self._denominator

    def value(self, steps: int, count: int = 1) -> float:
        """`steps / count` in the channel's unit, correctly rounded."""
        return steps * self._numerator / (count * self._denominator)
