"""The check of `guarded` and `histogram`: do the votes bear out the exact mean? docs/protocols.md derives its bound."""

import math
from typing import NamedTuple

import msgspec

from cora.aggregation.protocol import Status
from cora.aggregation.settings import Settings
from cora.protocols.bins import Bins

# In units. A unit is about the standard deviation of honest votes.
CLIP, STRICT_CLIP = 2.0, 1.5  # in the estimate, no vote counts as further from the median
LIMIT = 0.5  # a mean this near to the estimate always passes
LEAST_LEAN = 0.1  # how far passed means may stay to one side of the estimate, beside LEAN_SKEWS
FAULT = 16.0  # a departure of this size is no ordinary one

LEAST_UNIT = 0.8  # of the votes' standard deviation in calibration
LEAN_SKEWS = 1.3  # times the usual size of the skew
REACH = 5.0  # times as far out as the farthest vote usually lay, a vote is an outlier
GROSS = 4.0  # times a limit, there is no doubt
FEW_ROUNDS = 6  # the memory of running means, and the filtered rounds in a row that raise the alarm


class Round(NamedTuple):
    mean: float
    votes: Bins
    slack: float  # how far rounding and noise may have moved the votes against the mean
    base: float = 0.0  # a vote plus this is a reading, on average
    usual_base: float = 0.0  # that of calibration, which no report can move
    abstained: bool = False
    typical: bool = True  # otherwise the bins did not suit the round, and calibration learns nothing from it


class Judgement(NamedTuple):
    estimate: float
    status: Status
    alarm: bool = False


class Usual(msgspec.Struct):
    """Means over the rounds of calibration. A few wild rounds can hardly inflate a mean of roots."""

    samples: int = 0
    deviation_root: float = 0.0  # of the votes' standard deviation
    farthest_root: float = 0.0  # of the farthest vote's distance, in units
    skew: float = 0.0  # the votes' mean less their winsorised mean
    skew_size: float = 0.0  # in units

    def learn(self, votes: Bins, centre: float, unit: float) -> None:
        self.samples += 1
        skew = votes.mean() - centre
        self.deviation_root += (math.sqrt(votes.deviation()) - self.deviation_root) / self.samples
        self.farthest_root += (math.sqrt(votes.farthest() / unit) - self.farthest_root) / self.samples
        self.skew += (skew - self.skew) / self.samples
        self.skew_size += (abs(skew) / unit - self.skew_size) / self.samples


class Check(msgspec.Struct):
    """Part of an estimator's state."""

    finest: float  # the narrowest bin that the task allows
    usual: Usual = msgspec.field(default_factory=Usual)
    rounds: int = 0
    learning: bool = True
    centre: float = 0.0  # the winsorised mean of the last votes
    scatter: float = 0.0  # a running mean
    unit: float = 0.0
    lean: float = 0.0  # the running mean of the answer less the estimate, in units
    filtered_rounds: int = 0
    signed: bool = False  # whether a negative mean has ever passed

    def judge(self, seen: Round, settings: Settings) -> Judgement:
        votes, scatter = seen.votes, seen.votes.scatter()
        self.scatter += (scatter - self.scatter) / FEW_ROUNDS
        self.unit = max(scatter, self.scatter, LEAST_UNIT * self.usual.deviation_root**2, self.finest / 2)
        self.centre = votes.winsorised_mean((STRICT_CLIP if settings.strict else CLIP) * self.unit)
        expected = self.centre + self.usual.skew
        reach, limit = REACH * max(self.usual.farthest_root**2, 1) * self.unit, LIMIT * self.unit + seen.slack / 2
        miss, strict = seen.mean - seen.base - expected, settings.strict and not self.learning
        status = Status.CALIBRATING if self.learning else Status.OK
        if self.learning:
            is_fault = self.usual.samples >= FEW_ROUNDS and votes.farthest() > GROSS * reach
            passed = not is_fault or abs(miss) <= GROSS * limit
            # Dry gauges and panels at night all read 0, which says nothing about how they differ.
            if seen.typical and seen.mean and not is_fault:
                self.usual.learn(votes, self.centre, self.unit)
        else:
            has_outlier = seen.abstained or votes.farthest() > reach
            is_explained = abs(seen.mean - seen.base - votes.mean()) <= limit + seen.slack / 2
            passed = self._may_lean(miss, seen.slack, abs(miss) <= limit or (is_explained and not has_outlier))

        self.count_round(settings)
        estimate = expected + (seen.usual_base if strict else seen.base)
        if not self.signed and (estimate < 0 or seen.mean == 0) and abs(estimate) <= GROSS * limit:
            estimate = 0.0  # the votes are too coarse to prove negative rain, or any rain where the total is 0
        self.signed |= passed and seen.mean < 0
        passed |= estimate == seen.mean
        self.filtered_rounds = 0 if passed else self.filtered_rounds + 1
        alarm = not passed and (abs(miss) > GROSS * limit or self.filtered_rounds >= FEW_ROUNDS)
        if estimate == seen.mean or (passed and not strict):
            return Judgement(seen.mean, status)
        return Judgement(estimate, Status.FILTERED, alarm)

    def count_round(self, settings: Settings) -> None:
        """Calibration goes on until a quarter of its rounds have taught it something."""
        self.rounds += 1
        rounds = settings.calibration_rounds
        self.learning &= self.rounds < rounds or self.usual.samples < max(rounds / 4, 2)

    def _may_lean(self, miss: float, slack: float, plausible: bool) -> bool:
        """Honest nodes abstain when they keep departing. So a mean that keeps to one side passes only now and then."""
        self.lean -= self.lean / FEW_ROUNDS
        lean = self.lean + (miss - clip(miss, slack)) / self.unit / FEW_ROUNDS
        passed = plausible and abs(lean) <= LEAST_LEAN + LEAN_SKEWS * self.usual.skew_size
        if passed:
            self.lean = lean
        return passed


def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
