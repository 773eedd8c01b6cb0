"""The station's side of protocol `fusion`: the posterior from the summed log-likelihood."""

import math

import msgspec
import numpy as np
from scipy.interpolate import CubicSpline

from cora.aggregation.fusion import POINTS, UNIT, FusionStatistic
from cora.aggregation.statistic import Parameters
from cora.basestation.bayes.grid import moments
from cora.basestation.estimator import Estimator, Half, Verdict
from cora.common.floats import Floats

_CELLS = 512
_NEGLIGIBLE = 30  # nats below the peak


class Window(msgspec.Struct):
    low: float
    high: float
    estimate: float | None = None
    movement: float = 0.0  # running mean square of the estimate's change


class FusionEstimator(Estimator):
    """A sum of log-likelihoods is smooth, so a spline through a grid resolves a posterior narrower than its spacing.

    The announced window follows the posterior. If the parameter has left it, the grid over the whole prior answers.
    """

    state: Window
    statistic: FusionStatistic

    def start(self) -> Window:
        return Window(self.statistic.low, self.statistic.high)

    def announce(self) -> Parameters:
        return self.state.low, self.state.high

    def _posterior(self, points: Floats, log_likelihood: Floats) -> tuple[float, float, float]:
        """ln of the evidence, the mean and the variance."""
        whole, window = slice(0, POINTS), slice(POINTS, None)
        peak = log_likelihood.max()
        inside = max(log_likelihood[window][[0, -1]]) < peak - _NEGLIGIBLE / 2
        outside = (points[whole] < points[POINTS]) | (points[whole] > points[-1])
        grid = window if inside and not (log_likelihood[whole][outside] > peak - _NEGLIGIBLE / 2).any() else whole
        spline, low, high = CubicSpline(points[grid], log_likelihood[grid]), points[grid][0], points[grid][-1]
        for _ in range(2):  # find where the mass is, then integrate there
            cell = (high - low) / _CELLS
            x = low + (np.arange(_CELLS) + 0.5) * cell
            weights = spline(x) + np.maximum(self.statistic.model.prior.logpdf(x), -1e6) + math.log(cell)
            massive = x[weights > weights.max() - _NEGLIGIBLE]
            low, high = max(low, massive[0] - cell), min(high, massive[-1] + cell)
        evidence, mean, variance = map(float, moments(weights, x))
        return evidence, mean, variance

    def conclude(self, first: Half, second: Half) -> Verdict:
        window, statistic = self.state, self.statistic
        points = statistic.check(self.announce())
        either, normal = np.add(first.sums[2:], second.sums[2:]).reshape(2, -1) / UNIT
        evidence, estimate, variance = self._posterior(points, either)
        log_all_normal = min((first.sums[1] + second.sums[1]) / UNIT**2, -1e-9)
        odds = max(evidence - self._posterior(points, normal)[0], 1e-9)
        log_ratio = _log_expm1(odds) - _log_expm1(-log_all_normal)

        if window.estimate is not None:
            window.movement += 0.2 * ((estimate - window.estimate) ** 2 - window.movement)
        reach = max(10 * math.sqrt(variance) + 4 * math.sqrt(window.movement), 1e-6 * (statistic.high - statistic.low))
        window.estimate = estimate
        window.low, window.high = max(statistic.low, estimate - reach), min(statistic.high, estimate + reach)
        return Verdict(
            estimate,
            self.scale.value(first.sums[0] + second.sums[0], first.size + second.size),
            # Without an anomaly the ratio has mean 1, so it passes 1/alpha in at most a share alpha of rounds.
            alarm=log_ratio > -math.log(self.settings.alpha),
            extras={"posterior_sd": math.sqrt(variance), "log_ratio": log_ratio},
        )


def _log_expm1(value: float) -> float:
    return value + math.log(-math.expm1(-value))
