"""CORA in closed form: how often Det misses an offset attack, and what that costs.

The field is Gaussian and static, so extrapolation makes no error, and there is one aggregator.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats
from scipy.special import ndtr, ndtri

from cora.common.errors import CoraError
from cora.common.floats import Floats

_MAX_PLACED_NODES = 2000
_PAIRS_TO_DRAW = 20_000_000


class _Cases(NamedTuple):
    """Every way that a round can fall: which half is first, its attacked readings, and the deployment."""

    probability: Floats
    gain: Floats  # of the residual, per unit of offset
    deviation: Floats  # of the residual under attack
    limit: Floats  # Det accepts residuals within this


@dataclass(frozen=True)
class Analysis:
    """`attacked` of `nodes` readings get Gaussian offsets; the methods take their mean, or an array of means.

    `correlation` is a number, or a function of distance for nodes uniform in the unit square; results are then
    averaged over `deployments`. `imprecision` bounds the L1 error of the density that Det has learned.
    """

    nodes: int
    attacked: int
    correlation: float | Callable[[Floats], Floats]
    offset_sd: float = 1.0
    sigma: float = 1.0
    alpha: float = 0.01
    imprecision: float = 0.0
    deployments: int = 1500
    seed: int = 0

    def __post_init__(self) -> None:
        if not (2 <= self.nodes <= 10**9 and 0 <= self.attacked <= self.nodes):
            raise CoraError(f"need 2 to 10^9 nodes and no more attacked than that, not {self.attacked} of {self.nodes}")
        if not callable(self.correlation) and not 0 <= self.correlation < 1:
            raise CoraError(f"the correlation is at least 0 and below 1, not {self.correlation}")
        if callable(self.correlation) and self.nodes > _MAX_PLACED_NODES:
            raise CoraError(f"beyond {_MAX_PLACED_NODES:,} nodes, give a constant correlation")
        if not (0 < self.alpha < 1 and 0 < self.sigma < math.inf and 0 <= self.offset_sd < math.inf):
            raise CoraError("alpha lies between 0 and 1, sigma is positive, and offset_sd is 0 or more")
        if not 0 <= self.imprecision < 2 * self.alpha:
            raise CoraError("the density's imprecision must be 0 or more, and below twice alpha")

    def _covariances(self, first: int) -> tuple[Floats, Floats, Floats]:
        """Of the two half-means, per deployment: V11, V12, V22."""
        nodes, second = self.nodes, self.nodes - first
        if not callable(self.correlation):
            shared, own = np.array([self.correlation]), 1 - self.correlation
            return shared + own / first, shared, shared + own / second
        random, averages = np.random.default_rng(self.seed), np.zeros((2, nodes))
        averages[0, :first], averages[1, first:] = 1 / first, 1 / second
        matrices = []
        for _ in range(min(self.deployments, _PAIRS_TO_DRAW // nodes**2)):
            places = random.random(nodes) + 1j * random.random(nodes)
            matrices.append(averages @ self.correlation(np.abs(places[:, None] - places)) @ averages.T)
        v11, v12, _, v22 = np.reshape(matrices, (-1, 4)).T
        return v11, v12, v22

    @cached_property
    def _halves(self) -> list[tuple[int, Floats, Floats]]:
        """For either half as the first: its size, rho, and the residual's clean variance."""
        size = self.nodes // 2
        v11, v12, v22 = (self.sigma**2 * each[:, None] for each in self._covariances(size))
        return [(size, v12 / v11, v22 - v12**2 / v11), (self.nodes - size, v12 / v22, v11 - v12**2 / v22)]

    @property
    def _z(self) -> float:
        return float(-ndtri((self.alpha - self.imprecision / 2) / 2))

    @cached_property
    def _cases(self) -> _Cases:
        n, t, parts = self.nodes, self.attacked, []
        for first, rho, variance in self._halves:
            second = n - first
            # a and b count the attacked readings in each half. Further from the middle, a's probability vanishes.
            middle, reach = t * first // n, 20 + int(5 * math.sqrt(t))
            a = np.arange(max(0, t - second, middle - reach), min(t, first, middle + reach) + 1)
            b = t - a
            log_ways = stats.hypergeom.logpmf(a, n, t, first)
            probability = np.exp(log_ways - np.logaddexp.reduce(log_ways)) / (2 * len(rho))
            deviation = np.sqrt(variance + self.offset_sd**2 * (b / second**2 + rho**2 * a / first**2))
            columns = probability, b / second - rho * a / first, deviation, self._z * np.sqrt(variance)
            parts.append([column.ravel() for column in np.broadcast_arrays(*columns)])
        return _Cases(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _interval(self, offset: ArrayLike) -> tuple[Floats, Floats]:
        if not np.isfinite(np.asarray(offset)).all():
            raise CoraError("the offset must be finite")
        cases = self._cases
        shift = np.multiply.outer(np.asarray(offset), cases.gain)
        return (-cases.limit - shift) / cases.deviation, (cases.limit - shift) / cases.deviation

    def _offset_power(self, offset: ArrayLike) -> Any:
        return (np.square(np.asarray(offset)) + self.offset_sd**2) / self.nodes**2

    def miss_probability(self, offset: ArrayLike) -> Any:
        low, high = self._interval(offset)
        return (ndtr(high) - ndtr(low)) @ self._cases.probability

    def distortion_published(self, offset: ArrayLike) -> Any:
        """As in the paper, which omits the number of attacked readings and takes a miss as independent of them."""
        return self._offset_power(offset) * self.miss_probability(offset)

    def improvement_published(self, offset: ArrayLike) -> Any:
        return self._offset_power(offset) * (1 - self.miss_probability(offset))

    def distortion_unprotected(self, offset: ArrayLike) -> Any:
        return (self.attacked**2 * np.square(np.asarray(offset)) + self.attacked * self.offset_sd**2) / self.nodes**2

    def distortion(self, offset: ArrayLike) -> Any:
        """The exact mean squared difference between the output and the clean mean."""
        cases, (low, high) = self._cases, self._interval(offset)
        coupling = self.offset_sd**2 * cases.gain / cases.deviation
        at_low, at_high = stats.norm.pdf(low), stats.norm.pdf(high)
        first = (coupling * (at_low - at_high)) @ cases.probability
        second = (coupling**2 * (low * at_low - high * at_high)) @ cases.probability
        missed = self.distortion_unprotected(offset) * self.miss_probability(offset)
        return np.maximum(0.0, missed + (2 * self.attacked * np.asarray(offset) * first + second) / self.nodes**2)

    def improvement(self, offset: ArrayLike) -> Any:
        return self.distortion_unprotected(offset) - self.distortion(offset)

    def false_alarm_rate(self, drift: float = 0.0) -> float:
        """Without an attack, when the field's mean has moved by `drift` since calibration."""
        shifts = np.concatenate([(1 - rho) * drift / np.sqrt(variance) for _, rho, variance in self._halves])
        return float(np.mean(ndtr(shifts - self._z) + ndtr(-shifts - self._z)))

    @cached_property
    def _offsets(self) -> Floats:
        """From 0 to beyond the offset at which Det catches every case that it can catch at all."""
        cases = self._cases
        seen = cases.gain != 0
        scales = (cases.limit + cases.deviation)[seen] / np.abs(cases.gain[seen]) if seen.any() else np.ones(1)
        return np.append(0.0, np.geomspace(scales.min() / 100, scales.max() * 10, 400))

    def smallest_caught(self, probability: float = 0.95) -> float | None:
        """The smallest mean offset that is caught this often, or None if none is."""
        caught = [1 - self.miss_probability(offset) >= probability for offset in self._offsets]
        if caught[0]:
            return 0.0
        if not any(caught):
            return None
        first = caught.index(True)
        bracket = self._offsets[first - 1], self._offsets[first]
        return float(optimize.brentq(lambda offset: 1 - self.miss_probability(offset) - probability, *bracket))

    def most_harmful(self) -> tuple[float, float]:
        """The mean offset with the largest exact distortion, and that distortion. Infinite if there is no largest."""
        if not self.attacked:
            return 0.0, 0.0
        if not callable(self.correlation) and self.correlation == 0 and self.attacked <= (self.nodes + 1) // 2:
            return math.inf, math.inf  # an attack that falls wholly into the first half is invisible
        peak = int(np.argmax([self.distortion(offset) for offset in self._offsets]))
        bounds = self._offsets[max(0, peak - 1) : peak + 2][[0, -1]]
        best = optimize.minimize_scalar(
            lambda offset: -self.distortion(offset), bounds=bounds, options={"xatol": 1e-7 * bounds[1]}
        )
        return float(best.x), float(-best.fun)

    def likelihood_ratio_miss(self, offset: float, points: int = 500) -> float:
        """The miss probability of the best test that knows the attack, for one of two readings attacked."""
        if (self.nodes, self.attacked) != (2, 1) or callable(self.correlation):
            raise CoraError("the likelihood-ratio comparison is for 2 nodes, 1 attacked, and a constant correlation")
        clean = self.sigma**2 * np.array([[1, self.correlation], [self.correlation, 1]])
        # Only accepted cells matter, and they lie where the clean density does: grid that, in whitened coordinates.
        axis = np.linspace(-7, 7, points)
        white = np.stack(np.meshgrid(axis, axis + 0.37 * (axis[1] - axis[0])), axis=-1).reshape(-1, 2)
        cells = white @ np.linalg.cholesky(clean).T
        attacked = stats.multivariate_normal([offset, 0], clean + np.diag([self.offset_sd**2, 0]))
        log_clean = stats.multivariate_normal(cov=clean).logpdf(cells)
        log_attack = np.logaddexp(attacked.logpdf(cells), attacked.logpdf(cells[:, ::-1])) - math.log(2)
        order, total = np.argsort(log_attack - log_clean), np.exp(log_clean).sum()
        accepted, missed = (np.cumsum(np.exp(log[order])) / total for log in (log_clean, log_attack))
        return float(np.interp(1 - self.alpha, accepted, missed))
