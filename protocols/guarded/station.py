"""The station's side of protocol `guarded`. docs/protocols.md explains the method."""

import math
from typing import Any, NamedTuple

import msgspec

from cora.aggregation.protocol import Estimator, Half, Status, Verdict
from cora.basestation.det import Split
from cora.protocols.bands import edges
from cora.protocols.guarded.node import (
    BAND,
    BAND_FLAGS,
    BANDS,
    CORRECTION,
    CORRECTION_FLAGS,
    EXACT_BANDS_IN_CALIBRATION,
    LEANING,
    MAX_SLACK,
    SUM,
    SURPRISED,
    Guard,
    GuardedStatistic,
    centre,
    shrink,
)
from cora.protocols.published import Calibration

_MIN_WIDTH, _MAX_WIDTH = 3.2, 5.0  # in spreads; the cap keeps tampered sensors from widening the bands at will
_OUTSIDE_SHARE = 0.02  # of readings that the width leaves outside the central band
_LONE_SHARE = 0.025
_MIN_SLACK, _FREE_SLACK = 0.5, 6.0  # beyond the second, it takes a third of the nodes on each side to raise it
_SURPRISED_SHARE = 0.3
_GROUP_SHARE = 0.08  # of nodes, far out on one side, that raise the alarm
_FAR_CORRECTION, _GROSS_CORRECTION = 2, 4  # bands


class GuardedState(msgspec.Struct):
    calibration: Calibration = msgspec.field(default_factory=Calibration)
    serial: int = 0
    estimate: float | None = None
    width: float = 0.0
    slack: float = 1.0
    step: float = 0.0  # the estimate's last change
    step_square: float = 0.0  # running means, from which the prediction takes its trend
    step_product: float = 0.0
    miss_square: float = 0.0  # of the prediction
    calibrated_miss_square: float = 0.0
    lopsided: float = 0.0  # running share of nodes that lean up, less those that lean down
    surprised: tuple[float, float] = (0.0, 0.0)  # running shares of nodes, upward and downward
    recent_variance: float = 0.0  # between sensors, from the gap between the halves
    lasting_variance: float = 0.0
    learn: bool = False
    dropped_above: bool = False
    dropped_below: bool = False
    reset: bool = False
    announced: Guard | None = None


def _occupied(slots: dict[int, int], sums: list[int]) -> dict[int, int]:
    return {band: sums[slot] for band, slot in slots.items() if sums[slot]}


class _Counts(NamedTuple):
    """What a half, or a whole round, disclosed."""

    total: int
    bands: dict[int, int]  # the occupied ones

    @classmethod
    def of(cls, half: Half) -> "_Counts":
        bands = _occupied(BAND_FLAGS, half.sums[BAND])
        if central := half.size - sum(bands.values()):
            bands[0] = central
        return cls(half.sums[SUM], bands)

    def median_band(self) -> int:
        bands, remaining = sorted(self.bands), sum(self.bands.values()) / 2
        while (remaining := remaining - self.bands[bands[0]]) > 0:
            del bands[0]
        return bands[0]

    def restore(self, kept: set[int], bulk: int, guard: Guard) -> tuple[int, int]:
        """The sum of (reading - prediction) over the kept bands, in steps, and how many readings that is.

        The sum is scaled up as the bulk's band was scaled down. That overdoes or underdoes it for the bands beside
        the bulk, whose readings are then taken to lie at the edge that faces it.
        """
        bulk_scale = shrink(bulk, guard.calibrating)
        total, size = bulk_scale * self.total, 0
        for band, count in self.bands.items():
            if band in kept:
                middle = centre(band, guard.width)
                to_edge = edges(band)[band < bulk] * guard.width - middle if bulk_scale > 1 else 0
                total += count * (middle + to_edge - to_edge * bulk_scale // shrink(band, guard.calibrating))
                size += count
        return total, size


def _gap(band: int, bulk: int) -> int:
    """The distance between two bands, in widths."""
    low, high = sorted((band, bulk))
    return max(0, edges(high)[0] - edges(low)[1])


class GuardedEstimator(Estimator):
    state: GuardedState
    statistic: GuardedStatistic

    def start(self) -> GuardedState:
        return GuardedState()

    def _spread(self) -> float:
        """As calibrated, unless later rounds show that a fault had inflated it."""
        state, det = self.state, self.state.calibration.det
        variance = min(det.own_variance, 9 * state.lasting_variance) if det else state.width**2
        return min(max(math.sqrt(variance), self.statistic.min_width / 4), self.statistic.max_width)

    def announce(self) -> Guard:
        state, statistic, spread = self.state, self.statistic, self._spread()
        calibrating = state.calibration.det is None
        if state.estimate is None:
            prediction = previous = (statistic.channel.low + statistic.channel.high) / 2
            state.width = statistic.max_width
        else:
            trend = min(max(state.step_product / state.step_square, -0.5), 1.0) if state.step_square else 0.0
            prediction, previous = state.estimate + trend * state.step, state.estimate
        if not calibrating:
            state.width = max(state.width, _MIN_WIDTH * spread, 1.5 * statistic.min_width)
        state.width = statistic.legal_width(state.width)
        state.serial += 1
        state.announced = Guard(
            statistic.legal_level(prediction),
            statistic.legal_level(previous),
            statistic.legal_width(
                max(state.width, math.sqrt(min(state.miss_square, 4 * state.calibrated_miss_square)))
            ),
            statistic.legal_width(2 * spread * max(1.0, state.slack / 4)),
            spread,
            state.slack,
            state.serial,
            float(calibrating),
            float(state.learn),
            float(state.dropped_above),
            float(state.dropped_below),
            float(state.reset),
        )
        state.learn = state.reset = False
        return state.announced

    def conclude(self, first: Half, second: Half) -> Verdict:
        state, value = self.state, self.scale.value
        guard: Guard = self.announced
        whole = Half.both(first, second)
        counts, halves = _Counts.of(whole), (_Counts.of(first), _Counts.of(second))
        corrections = _occupied(CORRECTION_FLAGS, whole.sums[CORRECTION])
        if any(half.bands.get(0, 0) < 0 for half in halves):
            return Verdict(None, None, Status.EXTRAPOLATED, alarm=True)  # a node counted itself in several bands

        bulk = counts.median_band()
        kept = {band for band, count in counts.bands.items() if self._keeps(band, count, bulk, whole.size, guard)}
        dropped = {band: count for band, count in counts.bands.items() if band not in kept}
        total, size = counts.restore(kept, bulk, guard)
        estimate = self.statistic.legal_level(value(guard.prediction * size + total, size))
        unfiltered = total + sum(count * centre(band, guard.width) for band, count in dropped.items())
        unfiltered += sum(count * centre(band, guard.correction_width) for band, count in corrections.items())
        mean = value(guard.prediction * whole.size + unfiltered, whole.size)

        state.dropped_above, state.dropped_below = max(dropped, default=bulk) > bulk, min(dropped, default=bulk) < bulk
        if 2 * size <= whole.size and not guard.calibrating:
            state.width *= 4
            state.slack = min(4 * state.slack, MAX_SLACK)
            return Verdict(None, mean, Status.EXTRAPOLATED, alarm=True)
        parts = [half.restore(kept, bulk, guard) for half in halves]
        # The bulk's scale also blows up the noise in each half's sum, so only an unscaled bulk says how they differ.
        split = None
        if parts[0][1] and parts[1][1] and shrink(bulk, guard.calibrating) == 1:
            (left, left_size), (right, right_size) = parts
            gap = value(left * right_size - right * left_size, left_size * right_size)
            split = _centred(gap, left_size, right_size)
        exact = not corrections and all(shrink(band, guard.calibrating) == 1 for band in counts.bands) and not dropped
        self._follow(estimate, value(guard.width))
        state.learn = shrink(bulk, guard.calibrating) <= 2 and abs(bulk) < BANDS
        if guard.calibrating:
            self._calibrate(split, counts.bands[bulk] / whole.size, bool(dropped))
            return Verdict(estimate, mean, Status.CALIBRATING, alarm=bool(dropped))
        alarm = self._det_alarms(split) or abs(bulk) > 2 or _bands_alarm(dropped, corrections, bulk, whole.size)
        self._adapt(whole, counts.bands.get(0, 0) / size, sum(corrections.values()), abs(total) / size / guard.width)
        return Verdict(estimate, mean, Status.OK if exact else Status.FILTERED, alarm)

    @staticmethod
    def _keeps(band: int, count: int, bulk: int, size: int, guard: Guard) -> bool:
        gap = _gap(band, bulk)
        if guard.calibrating:  # nothing is known yet, so only gross faults go
            return gap < (1 << EXACT_BANDS_IN_CALIBRATION - 1) * shrink(bulk, guard.calibrating)
        return gap == 0 or (gap == 1 and count <= max(1, _LONE_SHARE * size))

    def _follow(self, estimate: float, width: float) -> None:
        """Update the prediction. One real jump must not pass for a trend, so steps are clipped."""
        state = self.state
        assert state.announced is not None
        if state.estimate is not None and state.serial > 2:
            step = min(max(estimate - state.estimate, -2 * width), 2 * width)
            miss = min(abs(estimate - state.announced.prediction), 3 * width)
            state.step_square += 0.03 * (step * step - state.step_square)
            state.step_product += 0.03 * (step * state.step - state.step_product)
            state.miss_square += 0.05 * (miss * miss - state.miss_square)
            state.step = step
        state.estimate = estimate

    def _calibrate(self, split: Split | None, bulk_share: float, fault: bool) -> None:
        state = self.state
        if fault:  # it may have been in the sums of earlier rounds, whose bands were too wide to show it
            limit = (4 * state.width) ** 2
            state.calibration.discard(lambda earlier: _gap_variance(earlier) > limit)
            state.miss_square, state.step_square, state.step_product = min(state.miss_square, limit), 0.0, 0.0
        # Homing in on the bulk by its count works even while a faulty sensor swamps every sum.
        state.width *= 0.4 if bulk_share >= 0.75 else 1.7
        if split:
            if not state.calibration.seen:
                state.width = min(state.width, 8 * math.sqrt(_gap_variance(split))) or state.width
            state.calibration.learn(split, self.settings, self.statistic.channel.resolution)
        if det := state.calibration.det:
            state.recent_variance = state.lasting_variance = det.own_variance
            state.width, state.calibrated_miss_square = 0.0, state.miss_square

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        """Det, at the scale of recent rounds: real fields have calm and restless spells."""
        det = self.state.calibration.det
        if det is None:
            return False
        return det.alarms(
            _centred((first - second) * math.sqrt(det.own_variance / self._usual()), first_size, second_size)
        )

    def _usual(self) -> float:
        return max(self.state.recent_variance, self._spread() ** 2)

    def _det_alarms(self, split: Split | None) -> bool:
        if split is None:
            return False
        state, alarm = self.state, self.would_alarm(*split)
        variance = min(_gap_variance(split), 16 * self._usual())
        state.recent_variance += 0.1 * (variance - state.recent_variance)
        state.lasting_variance += 0.01 * (variance - state.lasting_variance)
        return bool(alarm)

    def _adapt(self, whole: Half, central_share: float, correcting: int, miss_in_widths: float) -> None:
        state = self.state
        if miss_in_widths < 0.5:  # otherwise the counts show a poor prediction, not the field's dispersion
            state.width *= math.exp(min(1.0, 0.17 * ((1 - central_share) / _OUTSIDE_SHARE - 1)))
        state.width = min(state.width, _MAX_WIDTH * self._spread() * max(1.0, state.slack / 2))
        # A restless field leans both ways. An attack that drags the estimate makes honest nodes lean one way only.
        up, down = (count / max(1, whole.size - correcting) for count in whole.sums[LEANING])
        state.lopsided += 0.3 * (up - down - state.lopsided)
        pressure = 2 * min(up, down) - 0.5
        if pressure > 0:
            dragged = 3 * max(0.0, abs(state.lopsided) - 0.25)
            pressure = max(0.0, pressure - dragged - (0.2 if state.slack > _FREE_SLACK else 0.0))
        # So many surprised nodes on each side are more than an attacker has: the field has grown noisier.
        above, below = (
            share + 0.2 * (count / whole.size - share)
            for share, count in zip(state.surprised, whole.sums[SURPRISED], strict=True)
        )
        state.surprised = above, below
        if (surplus := min(above, below) - _SURPRISED_SHARE) > 0:
            pressure = max(pressure, 2 * surplus)
        state.reset = 2 * correcting >= whole.size
        state.slack *= math.exp(0.37 * pressure) * (1.5 if state.reset else 1)
        state.slack = min(max(state.slack, _MIN_SLACK), MAX_SLACK)


def _centred(gap: Any, first_size: int, second_size: int) -> Split:
    """Two half-means as distances from their common mean, which frees Det from the field's level."""
    size = first_size + second_size
    return Split(gap * second_size / size, -gap * first_size / size, first_size, second_size)


def _gap_variance(split: Split) -> float:
    return (split.first - split.second) ** 2 / (1 / split.first_size + 1 / split.second_size)


def _bands_alarm(dropped: dict[int, int], corrections: dict[int, int], bulk: int, size: int) -> bool:
    """One reading grossly out, or a group far out on one side. A lone moderate outlier is everyday weather."""
    if any(_gap(band, bulk) > 1 for band in dropped) or any(abs(band) >= _GROSS_CORRECTION for band in corrections):
        return True
    return any(
        sum(count for band, count in dropped.items() if side * (band - bulk) > 0)
        + sum(count for band, count in corrections.items() if side * band >= _FAR_CORRECTION)
        >= max(2, _GROUP_SHARE * size)
        for side in (1, -1)
    )
