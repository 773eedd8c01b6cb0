"""The check of `guarded` and `histogram`: does the exact mean agree with what the nodes voted?

The votes give a centre that a minority cannot move far. Calibration learns the gap between that centre and the mean,
and how much it varies. docs/protocols.md explains the method and derives its bound.
"""

import itertools
import math
from statistics import fmean, median_low, pstdev
from typing import NamedTuple

import msgspec

from cora.aggregation.protocol import Status
from cora.aggregation.settings import Settings
from cora.protocols.bins import Bins

# In scatters. A scatter is the standard deviation of the votes.
CLIP = 1.5  # no vote counts as further than this from the median, in the centre
WIDE_CLIP = 7.0  # the same, in the answer for a filtered round
FAULT = 4.0  # a round of calibration is a fault if its gap is off by this, plus FAULT_GAPS typical misses
FAULT_GAPS = 24.0
MIN_DEVIATION = 0.02  # large fleets would otherwise be held to the exact shape of their calibration

# In deviations. A deviation is how far the gap usually strays; a mean within one of them always passes.
LIMIT = 6.0  # for a single round
LASTING_LIMIT = 1.35  # for the root mean square of recent rounds
RECENT_ROUNDS = 50
GROSS = 9.0  # raises the alarm at once

SLACK_GAIN = 3.0  # limits widen this much faster than the scatter, since calibration never saw such a field
ALARM_ROUNDS = 6  # filtered rounds in a row that raise the alarm
NOISE_LIMIT = 4.0  # standard deviations allowed for cover noise, and for the level of a node that comes or goes
SETTLING_ROUNDS = 24  # to learn a level after nodes have come or gone


class Round(NamedTuple):
    """What one round's totals say."""

    mean: float
    size: int
    noise: float  # the standard deviation of the cover in the mean
    votes: Bins
    blur: float  # how far the bins' coarseness may have moved the centre


class Sample(msgspec.Struct, array_like=True):
    """A round of calibration."""

    mean: float
    size: int
    noise: float
    gap: float  # the mean less the centre
    wide_gap: float

    @property
    def dry(self) -> bool:
        """Dry gauges and panels at night all read 0, which says nothing about how they differ."""
        return abs(self.mean) <= NOISE_LIMIT * self.noise


class Baseline(msgspec.Struct, frozen=True):
    """What calibration found."""

    gap: float
    wide_gap: float
    deviation: float
    noise: float
    size: int
    level_range: float  # how far one node's level may lie from the others'

    @classmethod
    def fit(cls, samples: list[Sample], scatter: float) -> "Baseline":
        samples = samples[len(samples) // 10 :]  # nodes have barely begun to learn
        late = samples[len(samples) // 2 :]
        size, level_range = median_low(each.size for each in late), _level_range(samples, scatter)
        # The half of the rounds that changes in the fleet disturbed least, and of those the ones without a fault.
        doubts = [each.noise + level_range * _turnover(each.size, size) for each in samples]
        usual_doubt = median_low(doubts)
        samples = [each for each, doubt in zip(samples, doubts, strict=True) if doubt <= usual_doubt]
        middle, fence = _fault_fence(samples, scatter)
        samples = [each for each in samples if abs(each.gap - middle) <= fence + NOISE_LIMIT * each.noise]

        gap, noise = fmean(each.gap for each in samples), fmean(each.noise for each in samples)
        misses = [max(abs(each.gap - gap) - each.noise, 0.0) for each in samples]
        # Rare large misses, as of rain, count for more than their mean square, and few rounds leave room for doubt.
        deviation = max(math.hypot(*misses) / math.sqrt(len(misses)), 1.5 * max(misses) / LIMIT)
        deviation = math.hypot(deviation, scatter * (MIN_DEVIATION + 1 / len(misses)))
        return cls(gap, fmean(each.wide_gap for each in samples), deviation, noise, size, level_range)


def _fault_fence(samples: list[Sample], scatter: float) -> tuple[float, float]:
    """The usual gap, and how far from it a sound round may lie. Later rounds decide, as they do on the nodes."""
    late = samples[len(samples) // 2 :]
    middle = median_low(each.gap for each in late)
    wet = [each for each in late if not each.dry] or samples
    return middle, FAULT * scatter + FAULT_GAPS * median_low(abs(each.gap - middle) for each in wet)


def _turnover(size: int, other_size: int) -> float:
    """How far the mean moves when a fleet grows or shrinks, for levels with a standard deviation of 1."""
    return math.sqrt(abs(1 / size - 1 / other_size))


def _level_range(samples: list[Sample], scatter: float) -> float:
    """Votes show no levels, so this comes from the steps that the mean took when nodes came or went."""
    steps = [
        (after.gap - before.gap) / _turnover(after.size, before.size)
        for before, after in itertools.pairwise(samples)
        if after.size != before.size
    ]
    means = [each.mean for each in samples]
    seen = NOISE_LIMIT * math.hypot(*steps) / math.sqrt(len(steps)) if steps else abs(median_low(means))
    return max(seen, NOISE_LIMIT * scatter, pstdev(means))


class Judgement(NamedTuple):
    estimate: float
    status: Status
    alarm: bool = False


class Check(msgspec.Struct):
    """Part of an estimator's state."""

    finest: float  # the narrowest bin that the task allows
    scatter: float = 0.0  # of the last few rounds
    usual_square: float = 0.0  # the mean square of the scatter in calibration
    rounds: int = 0  # of calibration
    samples: list[Sample] = []
    baseline: Baseline | None = None
    size: int = 0  # of the last round that passed
    settled: int = 0  # rounds since that size changed
    shift: float = 0.0  # of the gap, by nodes that have come or gone since calibration
    recent_square: float = 0.0  # the running mean square of the departures, in deviations
    suspicion: int = 0

    @property
    def usual_scatter(self) -> float:
        return max(math.sqrt(self.usual_square), self.finest / 2)

    @property
    def slack(self) -> float:
        """The factor on every limit: 1 for a field as restless as in calibration, and at least a half."""
        return max(1 + SLACK_GAIN * (self.scatter / self.usual_scatter - 1), 0.5)

    def reach(self, votes: Bins) -> float:
        """The scatter to clip by. Nodes cannot shrink it below that of calibration."""
        return max(self.scatter, self.usual_scatter, votes.median_bin.high - votes.median_bin.low)

    def judge(self, seen: Round, settings: Settings, *, typical: bool, det_alarm: bool = False) -> Judgement:
        """A round that is not `typical` had bins that did not suit it, so calibration learns nothing from it."""
        scatter, reach = seen.votes.scatter(), self.reach(seen.votes)
        centre, wide_centre = seen.votes.clipped_mean(CLIP * reach), seen.votes.clipped_mean(WIDE_CLIP * reach)
        self.scatter = (self.scatter + scatter) / 2
        if not (baseline := self.baseline):
            if typical:
                self.samples.append(Sample(*seen[:3], seen.mean - centre, seen.mean - wide_centre))
                self.usual_square += (scatter**2 - self.usual_square) / len(self.samples)
            return self._calibrate(seen.mean, settings.calibration)

        bound = baseline.level_range * _turnover(seen.size, baseline.size)
        self.shift = _clip(self.shift, bound)
        expected = centre + baseline.gap + self.shift
        deviation = math.hypot(baseline.deviation * self.slack, seen.blur)
        allowance = NOISE_LIMIT * max(seen.noise, baseline.noise)
        allowance += min(bound, baseline.level_range * _turnover(seen.size, self.size))
        departure = max(abs(seen.mean - expected) - allowance, 0.0) / deviation
        self.recent_square += (min(departure, LIMIT) ** 2 - self.recent_square) / RECENT_ROUNDS
        passed = departure <= (LIMIT if self.recent_square <= LASTING_LIMIT**2 else 1)
        self.suspicion = 0 if passed else self.suspicion + 1 + det_alarm
        alarm = departure > GROSS or self.suspicion >= ALARM_ROUNDS
        if passed:
            self._settle(seen, seen.mean - expected)

        if settings.strict:
            estimate = centre + baseline.gap
        elif passed:
            return Judgement(seen.mean, Status.OK)
        else:
            estimate = expected + _clip(wide_centre + baseline.wide_gap - centre - baseline.gap, deviation)
        if estimate * seen.mean <= 0 and abs(estimate) <= LIMIT * deviation:
            estimate = 0.0  # the votes are too coarse to prove a change of sign, such as negative rain
        return Judgement(estimate, Status.OK if estimate == seen.mean else Status.FILTERED, alarm)

    def _calibrate(self, mean: float, rounds: int) -> Judgement:
        self.rounds += 1
        if self.rounds >= rounds:
            if sum(not each.dry for each in self.samples) >= max(rounds // 4, 2):
                self.baseline = Baseline.fit(self.samples, self.usual_scatter)
                self.size, self.samples = self.baseline.size, []
            elif len(self.samples) > rounds:  # a long dry spell must not fill the memory
                self.samples.remove(next(each for each in self.samples if each.dry))
        return Judgement(mean, Status.CALIBRATING)

    def _settle(self, seen: Round, miss: float) -> None:
        """Learn the step that the mean took when nodes came or went. While cover lasts, it hides that step."""
        self.settled = 1 if seen.size != self.size else self.settled + 1
        self.size = seen.size
        if self.settled <= SETTLING_ROUNDS or seen.noise:
            self.shift += miss / min(self.settled, SETTLING_ROUNDS)


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
