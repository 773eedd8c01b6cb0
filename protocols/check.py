"""The check of `guarded` and `histogram`: does the exact mean agree with what the nodes voted?

The votes give a centre that a minority cannot move far. Calibration learns the gap between the mean and that centre,
and how far it strays. docs/protocols.md explains the method and derives its bound.
"""

import itertools
import math
from statistics import correlation, fmean, median_low, pstdev
from typing import NamedTuple

import msgspec

from cora.aggregation.protocol import Status
from cora.aggregation.settings import FULL_CALIBRATION, Settings
from cora.protocols.bins import Bins


class Centres(NamedTuple):
    """Means of the votes, in which none counts as further from their median than its entry in CLIPS."""

    strict: float  # the hardest to move
    checked: float  # what the mean is compared with
    wide: float  # the closest to the mean of honest readings; it refines a filtered round's answer


# In scatters. A scatter is the standard deviation of the votes.
CLIPS = Centres(strict=1.5, checked=2.75, wide=7.0)
MIN_DEVIATION = 0.01  # a large fleet would otherwise be held to the exact shape of its calibration
FAULT = 4.0  # a round of calibration is a fault if its gap is off by this, plus FAULT_MISSES typical misses
FAULT_MISSES = 24.0

# In deviations. A deviation is how far the gap strayed in calibration; a mean within one always passes.
LIMIT = 4.0  # for a single round; twice this raises the alarm at once
LASTING_LIMIT = 2.5  # for the root mean square over RECENT_ROUNDS
RECENT_ROUNDS = 50
LARGEST_SHARE, LARGEST_SHARE_IF_DRY = 0.4, 0.6  # a deviation is at least this much of calibration's largest miss
SUSPECT_SHARE = 2 / 3  # of the deviation is left, when the mean departs to the side on which nodes have no say

SMOOTHING = 1 / 3  # a new round's weight in the scatter
ALARM_ROUNDS = 6  # filtered rounds in a row that raise the alarm
MAX_NOVELTY = 4.0  # limits widen by up to this factor, as the field leaves the range that calibration saw
TREND = 0.95  # a field that correlates this much with time, such as a counter's, has no such cap
SIGMAS = 3.5  # standard deviations allowed for cover noise, and for the level of a node that comes or goes
SETTLING_ROUNDS = 24  # to learn a level, after nodes have come or gone


class Round(NamedTuple):
    """What one round's totals say."""

    mean: float
    size: int
    noise: float  # the standard deviation of the cover in the mean
    votes: Bins
    leaning: int  # nodes without a say that lie above the others, less those below
    blur: float  # how far the coarseness of the bins may have moved the centres


class Sample(NamedTuple):
    """A round of calibration."""

    mean: float
    size: int
    noise: float
    centres: Centres

    @property
    def gap(self) -> float:
        return self.mean - self.centres.checked

    @property
    def dry(self) -> bool:
        """Dry gauges and panels at night all read 0, which says nothing about how they differ."""
        return abs(self.mean) <= SIGMAS * self.noise


class Baseline(NamedTuple):
    """What calibration found."""

    gaps: Centres
    deviation: float
    noise: float
    size: int
    level_range: float  # how far one node's level may lie from the others'
    centre: float  # where the field was
    swing: float  # the standard deviation of that
    trending: bool

    @classmethod
    def fit(cls, samples: list[Sample], scatter: float, span: float) -> Baseline:
        samples = samples[len(samples) // 10 :]  # before that, nodes have hardly learned their offsets
        centres, level_range = [each.centres.strict for each in samples], _level_range(samples, span)
        size, swing = median_low(each.size for each in samples[len(samples) // 2 :]), pstdev(centres)
        trending = (
            len(centres) > SETTLING_ROUNDS and swing > 0 and abs(correlation(range(len(centres)), centres)) > TREND
        )

        # Keep the half of the rounds that changes in the fleet disturbed least, and of those the ones without a fault.
        doubts = [each.noise + level_range * math.sqrt(_turnover(each.size, size)) for each in samples]
        usual_doubt = median_low(doubts)
        samples = [each for each, doubt in zip(samples, doubts, strict=True) if doubt <= usual_doubt]
        middle, fence = _fault_fence(samples, scatter)
        samples = [each for each in samples if abs(each.gap - middle) <= fence + SIGMAS * each.noise]

        mean, own_centres = fmean(each.mean for each in samples), zip(*(each.centres for each in samples), strict=True)
        gaps = Centres._make(mean - fmean(each) for each in own_centres)
        misses = [max(abs(each.gap - gaps.checked) - each.noise, 0.0) for each in samples]
        # Rare large misses, as of rain, count for more than their mean square. Few rounds leave room for doubt.
        largest_share = LARGEST_SHARE_IF_DRY if any(each.dry for each in samples) else LARGEST_SHARE
        deviation = max(math.hypot(*misses) / math.sqrt(len(misses)), largest_share * max(misses))
        deviation = math.hypot(deviation, scatter * (MIN_DEVIATION + 1 / len(misses)))
        noise = fmean(each.noise for each in samples)
        return cls(gaps, deviation, noise, size, level_range, fmean(centres), max(swing, scatter), trending)


def _fault_fence(samples: list[Sample], scatter: float) -> tuple[float, float]:
    """The usual gap, and how far from it a sound round may lie. Later rounds decide, as they do on the nodes."""
    late = samples[len(samples) // 2 :]
    middle = median_low(each.gap for each in late)
    if any(each.dry for each in late):  # showers differ so much that only the wildest reading is surely a fault
        wet = [abs(each.gap - middle) for each in samples if not each.dry] or [math.inf]
        return middle, FAULT_MISSES**2 * max(median_low(wet), scatter / FAULT)
    return middle, FAULT * scatter + FAULT_MISSES * median_low(abs(each.gap - middle) for each in late)


def _turnover(size: int, other_size: int) -> float:
    """The variance of the step in the mean when a fleet grows or shrinks, for levels with a variance of 1."""
    return abs(1 / size - 1 / other_size)


def _level_range(samples: list[Sample], span: float) -> float:
    """Votes show no levels, so this comes from the steps that the mean took when nodes came or went.

    If few did, a node's level may lie as far from the mean as the mean does from 0, within an eighth of the range.
    """
    steps = [(new.gap - old.gap, _turnover(new.size, old.size)) for old, new in itertools.pairwise(samples)]
    ordinary = fmean([step**2 for step, turnover in steps if not turnover] or [0.0])
    variances = [(step**2 - ordinary) / turnover for step, turnover in steps if turnover]
    seen = SIGMAS * math.sqrt(max(fmean(variances or [0.0]), 0.0))
    if len(variances) >= SETTLING_ROUNDS / 4:
        return seen
    return max(seen, min(abs(median_low(each.mean for each in samples)), span / 8))


class Judgement(NamedTuple):
    estimate: float
    status: Status
    alarm: bool = False


class Check(msgspec.Struct):
    """Part of an estimator's state."""

    finest: float  # the narrowest bin that the task allows
    span: float  # of the channel's range
    centre: float = 0.0  # the last round's strict one
    scatter: float = 0.0  # of the last few rounds
    usual_square: float = 0.0  # the mean square of the scatter in calibration
    rounds: int = 0  # of calibration
    samples: list[Sample] = []
    baseline: Baseline | None = None
    size: int = 0  # of the last round that passed
    settled: int = 0  # rounds since that size changed
    turnover: float = 0.0  # the largest that has lasted, since calibration
    shift: float = 0.0  # of the gap, by nodes that have come or gone since calibration
    recent_square: float = 0.0  # the running mean square of the departures, in deviations
    suspicion: int = 0

    @property
    def usual_scatter(self) -> float:
        return max(math.sqrt(self.usual_square), self.finest / 2)

    @property
    def unrest(self) -> float:
        """The scatter, as a multiple of that in calibration."""
        return max(self.scatter, self.finest / 2) / self.usual_scatter

    @property
    def novelty(self) -> float:
        """Sensors with different gains spread out where calibration never saw the field."""
        if not (baseline := self.baseline):
            return 1.0
        distance = abs(self.centre - baseline.centre) / baseline.swing
        return max(distance if baseline.trending else min(distance / 2, MAX_NOVELTY), 1.0)

    def judge(self, seen: Round, settings: Settings, *, typical: bool, det_alarm: bool = False) -> Judgement:
        """A round that is not `typical` had bins that did not suit it, so calibration learns nothing from it."""
        votes, scatter = seen.votes, seen.votes.scatter()
        reach = max(self.scatter, self.usual_scatter, votes.median_width / 2)
        centres = Centres._make(votes.winsorised_mean(clip * reach) for clip in CLIPS)
        self.centre, self.scatter = centres.strict, self.scatter + SMOOTHING * (scatter - self.scatter)
        if not (baseline := self.baseline):
            if typical:
                self.samples.append(Sample(seen.mean, seen.size, seen.noise, centres))
                self.usual_square += (scatter**2 - self.usual_square) / len(self.samples)
            return self._calibrate(seen, centres.checked, settings.calibration)

        allowance = seen.blur + SIGMAS * max(seen.noise, baseline.noise) + self._room_for_turnover(seen.size, baseline)
        expected = centres.checked + baseline.gaps.checked + self.shift
        miss, deviation = seen.mean - expected, baseline.deviation * max(self.unrest, 1.0) * self.novelty
        if miss * seen.leaning > 0:
            deviation *= SUSPECT_SHARE
        departure = max(abs(miss) - allowance, 0.0) / deviation
        gross = departure > 2 * LIMIT
        if not gross:  # or a fault that is over would keep the limit tight
            self.recent_square += (min(departure, LIMIT) ** 2 - self.recent_square) / RECENT_ROUNDS
        passed = departure <= (LIMIT if self.recent_square <= LASTING_LIMIT**2 else 1)
        self.suspicion = 0 if passed else self.suspicion + 1 + det_alarm
        if passed:
            self._settle(seen, miss, baseline)

        if settings.strict:
            estimate = centres.strict + baseline.gaps.strict
        elif passed:
            return Judgement(seen.mean, Status.OK)
        else:
            estimate = expected + _clip(centres.wide + baseline.gaps.wide + self.shift - expected, deviation)
        if estimate * seen.mean <= 0 and abs(estimate) <= LIMIT * deviation + seen.blur:
            estimate = 0.0  # the votes are too coarse to prove another sign than the mean's, such as negative rain
        alarm = gross or self.suspicion >= ALARM_ROUNDS
        return Judgement(estimate, Status.OK if estimate == seen.mean else Status.FILTERED, alarm)

    def _calibrate(self, seen: Round, centre: float, rounds: int) -> Judgement:
        judgement, votes = Judgement(seen.mean, Status.CALIBRATING), seen.votes
        farthest = max(votes.bins[-1].low - votes.median, votes.median - votes.bins[0].high)
        if len(self.samples) > SETTLING_ROUNDS / 2 and (seen.leaning or farthest > FAULT_MISSES * self.usual_scatter):
            middle, fence = _fault_fence(self.samples[-FULL_CALIBRATION:], self.usual_scatter)
            if abs(seen.mean - centre - middle) > FAULT * (fence + SIGMAS * seen.noise):
                judgement = Judgement(centre + middle, Status.FILTERED, alarm=True)
        self.rounds += 1
        if self.rounds >= rounds:
            if sum(not each.dry for each in self.samples) >= max(rounds // 4, 2):
                self.baseline = Baseline.fit(self.samples, self.usual_scatter, self.span)
                self.size, self.samples = self.baseline.size, []
            elif len(self.samples) > rounds:  # a long dry spell must not fill the memory
                self.samples.remove(next(each for each in self.samples if each.dry))
        return judgement

    def _room_for_turnover(self, size: int, baseline: Baseline) -> float:
        """How far nodes that have just come or gone may move the mean. No sequence of changes adds up past a bound."""
        bound = baseline.level_range * math.sqrt(_turnover(size, baseline.size) + 2 * self.turnover)
        self.shift = _clip(self.shift, bound)
        swapped = 1 / size**2 if self.settled <= 2 else 0.0  # where gaps are frequent, one may go as another comes
        return min(baseline.level_range * math.sqrt(_turnover(size, self.size) + swapped), bound)

    def _settle(self, seen: Round, miss: float, baseline: Baseline) -> None:
        """Learn the step that the mean took when nodes came or went. While cover lasts, it hides that step."""
        self.settled = 1 if seen.size != self.size else self.settled + 1
        self.size = seen.size
        if self.settled == SETTLING_ROUNDS:
            self.turnover = max(self.turnover, _turnover(seen.size, baseline.size))
        grown = seen.size > baseline.size  # then newcomers move the centre while they learn their offsets
        if self.settled <= (FULL_CALIBRATION if grown else SETTLING_ROUNDS) or seen.noise:
            self.shift += miss / min(self.settled, SETTLING_ROUNDS)


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
