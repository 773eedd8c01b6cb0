"""Protocol `fusion`: each node packs its log-likelihood on two grids, and the station takes the posterior."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from scipy.interpolate import CubicSpline

from cora.aggregation.protocol import Estimator, Half, Protocol, Statistic, Verdict
from cora.aggregation.task import Channel
from cora.basestation.bayes.grid import Inference, moments
from cora.basestation.bayes.model import SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.crypto.packing import Slot, Values

DISCLOSES = "the sum of the nodes' log-likelihoods too"
POINTS = 32  # in the grid over the whole prior, and again in the announced window
UNIT = 256  # steps per nat
_FLOOR, _NORMAL_FLOOR = 32, 256  # nats below a node's peak; the first also bounds what one node can do
_LEAST_NORMAL = 40  # nats; no float below 1 leaves a smaller probability of being normal
_CELLS = 512
_NEGLIGIBLE = 30  # nats below the peak


class FusionStatistic(Statistic):
    """A reading is a sensor's measurements of one round. Memory is its index in the model, by default 0.

    The slots are the mean measurement, ln(1 - p), the log-likelihood, and its part in which the sensor is normal.
    """

    parameters_type = tuple[float, float]
    memory_type = int

    def __init__(self, channel: Channel, model: SensorModel, probability: float | Sequence[float]) -> None:
        super().__init__(channel)
        self.model, self._probabilities = model, np.broadcast_to(probability, len(model.sensors))
        if model.grid.ndim > 1:
            raise CoraError("protocol fusion estimates a scalar; use exact_posterior for a vector")
        if not np.all((self._probabilities > 0) & (self._probabilities < 1)):
            raise CoraError("the probability of an anomaly lies strictly between 0 and 1")
        self.low, self.high = model.limits[0].tolist()
        self.admit = self._admit

    def slots(self) -> Sequence[Slot]:
        return [
            Slot(self.scale.lowest, self.scale.highest),
            Slot(-_LEAST_NORMAL * UNIT**2, 0),
            Slot(-_FLOOR * UNIT, 0, length=2 * POINTS),
            Slot(-_NORMAL_FLOOR * UNIT, 0, length=2 * POINTS),
        ]

    def _admit(self, reading: Any) -> tuple[Floats, bool] | None:
        measured = np.array(reading, dtype=float, ndmin=1)
        measured = measured[~np.isnan(measured)]
        held = measured.clip(self.channel.low, self.channel.high)
        return (held, bool((held != measured).any())) if len(held) else None

    def check(self, parameters: tuple[float, float]) -> Floats:
        """The points of both grids."""
        if not self.low <= parameters[0] < parameters[1] <= self.high:
            raise CoraError("this protocol takes a window inside the prior's range")
        return np.concatenate([np.linspace(self.low, self.high, POINTS), np.linspace(*parameters, POINTS)])

    def encode(self, reading: Floats, parameters: Floats, memory: int | None) -> tuple[Values, int | None]:
        sensor, probability = self.model.sensors[memory or 0], self._probabilities[memory or 0]
        normal = math.log1p(-probability) + sensor.log_likelihood(reading, parameters, False)
        either = np.logaddexp(normal, math.log(probability) + sensor.log_likelihood(reading, parameters, True))
        peak = either.max()
        grids = np.array([np.maximum(either - peak, -_FLOOR), np.maximum(normal - peak, -_NORMAL_FLOOR)])
        mean = self.scale.admit(float(reading.mean()))
        assert mean is not None
        return [mean[0], round(math.log1p(-probability) * UNIT**2), *np.rint(grids * UNIT).astype(int).tolist()], memory


class GridWindow(msgspec.Struct):
    low: float
    high: float
    estimate: float | None = None
    movement: float = 0.0  # running mean square of the estimate's change


class FusionEstimator(Estimator):
    """A sum of log-likelihoods is smooth, so a spline through a grid resolves a posterior narrower than its spacing.

    The announced window follows the posterior. If the parameter has left it, the grid over the whole prior answers.
    """

    state: GridWindow
    statistic: FusionStatistic

    def start(self) -> GridWindow:
        return GridWindow(self.statistic.low, self.statistic.high)

    def announce(self) -> tuple[float, float]:
        return self.state.low, self.state.high

    def _posterior(self, points: Floats, log_likelihood: Floats) -> Inference:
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
        return moments(weights, x)

    def conclude(self, first: Half, second: Half) -> Verdict:
        window, statistic = self.state, self.statistic
        points, whole = self.announced, Half.both(first, second)
        total, log_normal, *grids = whole.sums
        either, normal = np.array(grids) / UNIT
        evidence, estimate, variance = map(float, self._posterior(points, either))
        log_all_normal = min(log_normal / UNIT**2, -1e-9)
        odds = max(evidence - float(self._posterior(points, normal).log_density), 1e-9)
        log_ratio = _log_expm1(odds) - _log_expm1(-log_all_normal)

        if window.estimate is not None:
            window.movement += 0.2 * ((estimate - window.estimate) ** 2 - window.movement)
        reach = max(10 * math.sqrt(variance) + 4 * math.sqrt(window.movement), 1e-6 * (statistic.high - statistic.low))
        window.estimate = estimate
        window.low, window.high = max(statistic.low, estimate - reach), min(statistic.high, estimate + reach)
        return Verdict(
            estimate,
            self.scale.value(total, whole.size),
            # Without an anomaly the ratio has mean 1, so it passes 1/alpha in at most a share alpha of rounds.
            alarm=log_ratio > -math.log(self.settings.alpha),
            extras={"posterior_sd": math.sqrt(variance), "log_ratio": log_ratio},
        )


def _log_expm1(value: float) -> float:
    return value + math.log(-math.expm1(-value))


def fusion_protocol(model: SensorModel, probability: float | Sequence[float]) -> Protocol:
    """Each sensor is anomalous on its own with `probability`. Node i takes the model's sensor i."""
    statistic = functools.partial(FusionStatistic, model=model, probability=probability)
    return Protocol("fusion", statistic, FusionEstimator, range(len(model.sensors)), DISCLOSES, counts_in_bins=False)
