"""Det asks whether one half's mean is plausible, given the other's. If not, the answer is extrapolated."""

import math
from collections.abc import Sequence
from statistics import NormalDist, linear_regression
from typing import Any, NamedTuple

import msgspec
lazy import numpy as np  # a node imports this module with its protocol, and must start without these
lazy from scipy.special import stdtrit

from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel

_FAULT_DEVIATIONS = 12
_ROUNDS_PER_BIN = 40
Accepted = list[tuple[int, Any]]  # (round, estimate), oldest first; an estimate is a number or a list of them

HISTORY = 8


class Split(NamedTuple):
    """One round's two half-means, and how many readings each holds."""

    first: float
    second: float
    first_size: int
    second_size: int

    def swapped(self) -> Split:
        return Split(self.second, self.first, self.second_size, self.first_size)


class Det(msgspec.Struct, frozen=True):
    """Readings are a value that all share plus each node's own noise, so halves of any size can be compared.

    The test is on the second half's standardised residual, given the first. `levels` and `scales` let the
    residual's scale depend on the first half's mean.
    """

    mean: float
    shared_variance: float
    own_variance: float
    lower: float
    upper: float
    levels: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    @classmethod
    def known(cls, mean: float, sigma: float, correlation: float, alpha: float) -> Det:
        """The test for a Gaussian field with a known, constant correlation."""
        z = NormalDist().inv_cdf(1 - alpha / 2)
        return cls(mean, correlation * sigma**2, (1 - correlation) * sigma**2, -z, z)

    @classmethod
    def fit(cls, rounds: Sequence[Split], settings: Settings, resolution: float) -> Det:
        """Learn the test from clean rounds. Rounds with a gross fault are left out."""
        first, second, first_size, second_size = np.array(rounds, dtype=float).T
        gaps = (first - second) / np.sqrt(1 / first_size + 1 / second_size)
        typical = np.quantile(np.abs(gaps), 0.75, method="lower")
        sound = np.abs(gaps) <= (_FAULT_DEVIATIONS * typical or math.inf)
        size = (first_size + second_size)[sound]
        means = (first * first_size + second * second_size)[sound] / size
        own = max(float(np.mean(gaps[sound] ** 2)), resolution**2 / 12)
        shared = max(float(np.var(means, ddof=1) - own * np.mean(1 / size)), 0.0)
        # Student's t keeps the false alarm rate at alpha when calibration is short.
        z = float(stdtrit(len(means) - 1, 1 - settings.alpha / 2))
        det = cls(float(means.mean()), shared, own, -z, z)
        if settings.det == "gaussian":
            return det
        return det._empirical([split for split, keep in zip(rounds, sound, strict=True) if keep], settings.alpha)

    def _empirical(self, rounds: list[Split], alpha: float) -> Det:
        both_ways = sorted(rounds + [split.swapped() for split in rounds])
        levels = np.array([split.first for split in both_ways])
        residuals = np.array([self.residual(split) for split in both_ways])
        overall = float(np.abs(residuals).mean())
        if overall < 1e-6:
            return self  # constant readings have no distribution to learn
        bins = np.array_split(np.arange(len(levels)), max(1, len(rounds) // _ROUNDS_PER_BIN))
        centres = [float(levels[members].mean()) for members in bins]
        scales = [max(float(np.abs(residuals[members]).mean()), overall / 10) for members in bins]
        scaled = residuals / np.interp(levels, centres, scales)
        lower, upper = np.quantile(scaled, [alpha / 2, 1 - alpha / 2], method="weibull").tolist()
        if len(rounds) * alpha < 1:
            # The sample does not reach this far into the tails; trust it no further than the Gaussian fit.
            lower, upper = min(lower, self.lower / overall), max(upper, self.upper / overall)
        return msgspec.structs.replace(self, lower=lower, upper=upper, levels=tuple(centres), scales=tuple(scales))

    def residual(self, split: Split) -> float:
        first, second, first_size, second_size = split
        noise = self.own_variance / first_size
        rho = self.shared_variance / (self.shared_variance + noise)
        deviation = math.sqrt(self.own_variance / second_size + rho * noise)
        return (second - self.mean - rho * (first - self.mean)) / deviation

    def alarms(self, split: Split) -> Any:
        """The half-means may be arrays."""
        residual = self.residual(split)
        if self.levels:
            residual /= np.interp(split.first, self.levels, self.scales)
        return (residual < self.lower) | (residual > self.upper)


def extrapolate(accepted: Accepted, round_number: int, method: str, channel: Channel) -> Any:
    """`last` holds the last accepted value. `trend` continues a line, no further ahead than it reaches back."""
    if not accepted:
        return None
    rounds, estimates = zip(*accepted, strict=True)
    if method == "last" or len(accepted) < 2:
        return estimates[-1]

    def continued(values: Sequence[float]) -> float:
        ahead = min(round_number - rounds[-1], len(accepted))
        value = values[-1] + linear_regression(rounds, values).slope * ahead
        return min(max(value, min(channel.low, *values)), max(channel.high, *values))

    if isinstance(estimates[-1], list):
        return [continued(values) for values in zip(*estimates, strict=True)]
    return continued(estimates)
