"""Readings as whole steps of a channel's resolution."""

import math
import numbers
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

lazy import numpy as np

from cora.aggregation.task import MAX_MAGNITUDE, Channel
from cora.common.errors import CoraError

_EXACT_STEPS = 1 << 53  # a float64 holds every whole number below this
_FLOAT_ERROR = 1e-12  # more than a norm can lose, relative to it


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
        self.farthest = max(self.highest, -self.lowest)  # from 0
        self.max_squares: int | None = None
        if channel.max_norm:  # the float nearest to the root of 3 must still allow three ones
            squares = (_exact(channel.max_norm) / self._step) ** 2 * (1 + Fraction(_FLOAT_ERROR))
            self.max_squares = min(math.floor(squares), (channel.length or 0) * self.farthest**2)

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
        """Likewise for each entry. A vector with a missing entry is missing, and one that is too long saturates."""
        if reading is None:
            return None
        entries = reading.tolist() if hasattr(reading, "tolist") else reading
        if not isinstance(entries, Sequence) or len(entries) != self._length:
            raise CoraError(f"a reading of this channel is a list of {self._length} numbers, or None")
        is_array = hasattr(reading, "dtype") and type(reading) is np.ndarray and reading.ndim == 1
        if is_array and reading.dtype.kind in "fiub" and self.farthest < _EXACT_STEPS:
            admitted = self._admit_array(reading)
        else:
            admitted = self._admit_entries(entries)
        if admitted is None or self.max_squares is None:
            return admitted
        steps, saturated = admitted
        if saturated or sum(each * each for each in steps) > self.max_squares:
            return self._scaled_down(entries, self.max_squares), True
        return admitted

    def _admit_entries(self, entries: Sequence[Any]) -> tuple[list[int], bool] | None:
        admitted = [each for each in map(self.admit, entries) if each]
        if len(admitted) < len(entries):
            return None
        return [steps for steps, _ in admitted], any(saturated for _, saturated in admitted)

    def _admit_array(self, array: Any) -> tuple[list[int], bool] | None:
        if np.isnan(array).any():
            return None
        with np.errstate(over="ignore"):
            steps = np.rint(array.astype(np.float64) * self.steps_per_unit)
        held = steps.clip(self.lowest, self.highest)
        return held.astype(np.int64).tolist(), bool((held != steps).any())

    def _scaled_down(self, entries: Sequence[Any], max_squares: int) -> list[int]:
        """In the same direction, as far as the range allows."""
        finite = [float(min(max(each, -MAX_MAGNITUDE), MAX_MAGNITUDE)) for each in entries]
        factor = min(self.steps_per_unit, math.sqrt(max_squares) / math.hypot(*finite)) * (1 - _FLOAT_ERROR)
        scaled = [min(max(each * factor, self.lowest), self.highest) for each in finite]
        steps = list(map(round, scaled))
        excess = sum(each * each for each in steps) - max_squares
        if excess > 0:  # from rounding, so the entries that gained most by it give back a step
            for index in sorted(range(len(steps)), key=lambda index: abs(scaled[index]) - abs(steps[index])):
                excess -= 2 * abs(steps[index]) - 1
                steps[index] -= 1 if steps[index] > 0 else -1
                if excess <= 0:
                    break
        return steps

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
