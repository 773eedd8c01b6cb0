"""The node's side of protocol `guarded`. docs/protocols.md explains the method.

A node follows how far it reads from the published estimates. While that is unusually far, it takes the excess off its
readings. What is still far from the station's prediction after that is counted in a band, for the station to drop.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.crypto.packing import Flags, Slot, Values
from cora.protocols.bands import BandedStatistic, band_of, edges


def _numbered(outermost: int) -> dict[int, int]:
    bands = (band for band in range(-outermost, outermost + 1) if band)
    return {band: slot for slot, band in enumerate(bands)}


BANDS = 12  # on each side
CORRECTION_BANDS = 10
EXACT_BANDS_IN_CALIBRATION = 7

SUM, LEANING, SURPRISED, BAND, CORRECTION = range(5)
UP, DOWN = range(2)
BAND_FLAGS, CORRECTION_FLAGS = _numbered(BANDS), _numbered(CORRECTION_BANDS)

# The excess is judged in tolerances: the node's own usual deviation and the fleet's, times the announced slack.
CORRECT_ABOVE = 2.3
MAX_SLACK = 1e12
_CORRECT_UNTIL = 0.15
_LEANING, _SURPRISING = 0.22, 0.3
_JUMP, _DROPPED = 8.0, 3.0  # surprises that are corrected at once; the second if the station dropped a reading
_FLEET_SHARE = 0.8
_FOLLOW, _FOLLOW_CORRECTED = 0.08, 0.2  # smoothing rates of the excess

_HISTORY, _LATE_HISTORY = 256, 24  # rounds that an offset is learned from
_LATE_OFFSET_SPREADS = 4
_FAULT_SPREADS = 12


class Memory(NamedTuple):
    """In steps."""

    serial: float = -1
    reading: int = 0
    offset: float = 0.0
    usual: float = 0.0
    excess: float = 0.0
    correcting: bool = False
    filtered: bool = False
    history: Sequence[float] | None = ()


class Guard(NamedTuple):
    """What the station announces. `GuardedStatistic.check` converts the first five from units to steps."""

    prediction: Any
    previous: Any  # the last round's estimate
    width: Any
    correction_width: Any
    spread: Any
    slack: float
    serial: float
    calibrating: float
    learn: float  # whether `previous` is exact enough to learn from
    dropped_above: float  # in the last round
    dropped_below: float
    reset: float  # most nodes were correcting themselves, so it is the estimate that was wrong


def shrink(band: int, calibrating: float) -> int:
    """The divisor that brings a remainder in this band to within half a width."""
    return 1 if abs(band) <= (EXACT_BANDS_IN_CALIBRATION if calibrating else 1) else 1 << abs(band) - 1


def centre(band: int, width: int) -> int:
    return sum(edges(band)) * width // 2


def _usual(history: Sequence[float], spread: float) -> tuple[float, float]:
    """The mean and standard deviation of a node's deviations, without its faulty readings."""
    middle = sorted(history)[len(history) // 2]
    sound = [each for each in history if abs(each - middle) <= _FAULT_SPREADS * spread]
    offset = fmean(sound)
    return offset, math.sqrt(fmean([(each - offset) ** 2 for each in sound]))


class GuardedStatistic(BandedStatistic):
    parameters_type = tuple[float, ...]
    memory_type = Memory

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._reach = 4 * max(self.scale.highest - self.scale.lowest, 4)
        self._min_tolerance = 0.6 * self.min_width * self.scale.steps_per_unit  # one step of the sensor is no excess

    def slots(self) -> Sequence[Slot | Flags]:
        return [
            Slot(-self._reach, self._reach),
            Flags(2),
            Flags(2),
            Flags(len(BAND_FLAGS)),
            Flags(len(CORRECTION_FLAGS)),
        ]

    def check(self, parameters: tuple[float, ...]) -> Guard:
        if len(parameters) != len(Guard._fields):
            raise CoraError(f"this protocol takes {len(Guard._fields)} parameters")
        given = Guard(*parameters)
        if not (0 < given.spread <= self.max_width and 0 < given.slack <= MAX_SLACK):
            raise CoraError("the spread or the slack is out of range")
        return Guard(
            self.level_steps(given.prediction),
            self.level_steps(given.previous),
            self.width_steps(given.width),
            self.width_steps(given.correction_width),
            given.spread * self.scale.steps_per_unit,
            *given[5:],
        )

    def filtered(self, memory: Memory) -> bool:
        return memory.filtered

    def encode(self, reading: int, parameters: Guard, memory: Memory | None) -> tuple[Values, Memory]:
        prediction, previous, width, unit, spread, slack, serial, calibrating, learn, above, below, reset = parameters
        last_serial, last, offset, usual, excess, correcting, _, history = memory or Memory()
        learn = learn and last_serial == serial - 1
        if history is not None:
            if learn and (not calibrating or abs(last - previous) < width << EXACT_BANDS_IN_CALIBRATION):
                history = [*history[1 - _HISTORY :], float(last - previous)]
            if not calibrating:
                offset, usual, history = self._settle(history, spread, not usual, serial)
        tolerance = slack * math.hypot(usual, _FLEET_SHARE * spread)
        if tolerance < self._min_tolerance:
            tolerance = self._min_tolerance
        filtered, values = False, list[int | None]([None] * 5)
        if calibrating or reset:
            excess, correcting = 0.0, False
        elif learn:
            deviation = last - previous - offset
            surprise = deviation - excess
            size = abs(surprise) / tolerance
            if size > _SURPRISING:
                values[SURPRISED] = UP if surprise > 0 else DOWN
            if correcting and 4 * abs(deviation) < abs(surprise):  # back to normal
                excess, correcting = 0.0, False
            elif size > _JUMP or ((above if surprise > 0 else below) and size > min(_DROPPED, width / tolerance)):
                excess, correcting, filtered = deviation, True, True
            elif correcting:
                # A large excess is followed closely, or a steep ramp would stay ahead of it.
                excess += surprise * min(1.0, _FOLLOW_CORRECTED * (1 + 0.1 * abs(excess) / tolerance))
                correcting = abs(excess) > _CORRECT_UNTIL * tolerance
            else:
                excess += surprise * _FOLLOW
                correcting = abs(excess) > CORRECT_ABOVE * tolerance
            if correcting and 4 * abs(last - previous) < abs(offset) > 2 * spread:
                # The node now agrees with the fleet, so it was its calibration that was faulty.
                offset, excess, correcting = float(last - previous), 0.0, False

        term = reading - prediction
        residual = term - offset
        if not correcting:
            residual -= excess
            if abs(excess) > _LEANING * tolerance:
                values[LEANING] = UP if excess > 0 else DOWN
        elif abs(residual - excess) < abs(residual):
            term, residual, filtered = term - round(excess), residual - excess, True
            values[CORRECTION] = CORRECTION_FLAGS[band_of(excess / unit, CORRECTION_BANDS) or (1 if excess > 0 else -1)]
        if not -width < residual < width:
            band = band_of(residual / width, BANDS)
            values[BAND] = BAND_FLAGS[band]
            limit = width << BANDS
            term -= centre(band, width) + round(residual - min(max(residual, -limit), limit))
            term //= shrink(band, calibrating)
        values[SUM] = term if -self._reach < term < self._reach else self._reach * (1 if term > 0 else -1)
        return values, Memory(serial, reading, offset, usual, excess, correcting, filtered, history)

    @staticmethod
    def _settle(
        history: Sequence[float], spread: float, calibrated: bool, rounds: float
    ) -> tuple[float, float, Sequence[float] | None]:
        """(offset, usual deviation, history). A node that joined late can claim only a moderate offset."""
        if calibrated and len(history) >= min(_LATE_HISTORY, rounds / 2) > 0:
            return *_usual(history, spread), None
        limit = _LATE_OFFSET_SPREADS * spread
        offset = min(max(median(history), -limit), limit) if history else 0.0
        return offset, spread, history if len(history) < _LATE_HISTORY else None
