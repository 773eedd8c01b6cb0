"""The best that any rule can do: Theorem 1's joint rule, and how fast isolation errors fall with more measurements."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate
from scipy.optimize import linprog, minimize_scalar
from scipy.special import softmax

from cora.basestation.bayes.hypotheses import Anomalies, Hypotheses, simulate
from cora.basestation.bayes.joint import Decision, evidence
from cora.basestation.bayes.model import Sensor, SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats

MAX_OPTIMAL_HYPOTHESES = 32

_BISECTIONS = 12
_MAX_STEPS = 300
_QUANTILES = [0, 1e-6, 0.01, 0.5, 0.99, 1 - 1e-6, 1]


class _Sample(NamedTuple):
    """Draws from an even mixture of the hypotheses, weighted to stand for each of them."""

    weights: Floats
    costs: Floats

    @classmethod
    def draw(cls, model: SensorModel, hypotheses: Hypotheses, trials: int, seed: int) -> _Sample:
        labels = hypotheses.members[np.arange(trials) % len(hypotheses.members)]
        found = evidence(model, hypotheses, simulate(model, labels, trials, seed).measured)
        weights = softmax(found.log_density, axis=1)
        return cls(weights / weights.sum(axis=0), found.cost)

    def smallest_beta(self, hypotheses: Hypotheses, alpha: float) -> float:
        if not 0 < alpha < 1:
            raise CoraError(f"alpha lies strictly between 0 and 1, not {alpha}")
        clean, best = self.weights[:, 0], (self.weights[:, 1:] * hypotheses.given_anomaly).max(axis=1)
        order = np.argsort(np.arctan2(clean, best))
        return 1 - float(np.interp(alpha, np.cumsum(clean[order]), np.cumsum(best[order])))


def smallest_beta(model: SensorModel, anomalies: Anomalies, alpha: float, trials: int = 40_000, seed: int = 0) -> float:
    """The least probability of missing or misnaming an anomaly that any rule reaches at false alarm rate `alpha`."""
    hypotheses = anomalies.listed()
    return _Sample.draw(model, hypotheses, trials, seed).smallest_beta(hypotheses, alpha)


class _Rule(NamedTuple):
    multipliers: Floats  # Lagrange's: one for each hypothesis' cost, then those of misses and of false alarms
    level: float
    found: Floats  # how often each hypothesis is rightly decided
    cost_mass: Floats


class OptimalRule:
    """Minimises the largest mean cost of a rightly decided hypothesis, with false alarms and misses bounded.

    The linear program is solved on a sample by column generation. The result is a mixture of rules in the form of
    the theorem, one of which is drawn per decision; `cost` is its level u.
    """

    def __init__(
        self, model: SensorModel, anomalies: Anomalies, alpha: float, beta: float, trials: int = 40_000, seed: int = 0
    ) -> None:
        self._model, self._hypotheses = model, anomalies.listed()
        if len(self._hypotheses.priors) > MAX_OPTIMAL_HYPOTHESES:
            raise CoraError(
                f"the optimal rule takes at most {MAX_OPTIMAL_HYPOTHESES} hypotheses; "
                "use ScalableScheme or exact_posterior"
            )
        sample = _Sample.draw(model, self._hypotheses, trials, seed)
        self.smallest_beta = sample.smallest_beta(self._hypotheses, alpha)
        if not beta >= self.smallest_beta + 1e-3:
            raise CoraError(
                f"no rule reaches beta = {beta} at alpha = {alpha}: raise beta to {self.smallest_beta + 2e-3:.3f}, "
                "raise alpha, or take more measurements"
            )
        self._limits, self._random = np.array([beta, alpha]), np.random.default_rng(seed)
        self._rules: list[_Rule] = []
        low, self.cost = 0.0, float(sample.costs.max())
        mixture = self._mixture(sample, self.cost)
        if mixture is None:
            raise CoraError(f"beta = {beta} is too near its limit of {self.smallest_beta:.3f}; raise it a little")
        self._weights = mixture
        for _ in range(_BISECTIONS):
            level = (low + self.cost) / 2
            if (mixture := self._mixture(sample, level)) is None:
                low = level
            else:
                self.cost, self._weights = level, mixture

    def _choose(self, densities: Floats, costs: Floats, multipliers: Floats, level: float) -> np.ndarray:
        """The smallest A_j, with the terms that all share left out."""
        scores = multipliers[:-2] * (costs - level) - multipliers[-2] * np.append(0, self._hypotheses.given_anomaly)
        scores[..., 0] -= multipliers[-1]
        return np.asarray((densities * scores).argmin(axis=-1))

    def _violations(self, rule: _Rule, level: float) -> Floats:
        errors = 1 - np.array([rule.found[1:] @ self._hypotheses.given_anomaly, rule.found[0]])
        return np.concatenate([rule.cost_mass - level * rule.found, errors - self._limits])

    def _mixture(self, sample: _Sample, level: float) -> Floats | None:
        """Weights over the rules so far that meet every constraint at this level, or None if no rule can."""
        size = sample.weights.shape[1]
        scale = np.append(np.full(size, 1 / level), [1, 1])  # costs come in any unit
        multipliers = scale / (size + 2)
        for _ in range(_MAX_STEPS):
            chosen = self._choose(sample.weights, sample.costs, multipliers, level)
            weights, costs = (each[np.arange(len(chosen)), chosen] for each in sample)
            found, cost_mass = (np.bincount(chosen, each, size).astype(float) for each in (weights, weights * costs))
            self._rules.append(_Rule(multipliers, level, found, cost_mass))
            columns = np.array([self._violations(rule, level) for rule in self._rules]).T
            if multipliers @ columns[:, -1] > 1e-9:
                return None
            rules = columns.shape[1]
            solved = linprog(
                np.append(np.zeros(rules), 1),
                A_ub=np.column_stack([scale[:, None] * columns, -np.ones(size + 2)]),
                b_ub=np.zeros(size + 2),
                A_eq=[np.append(np.ones(rules), 0)],
                b_eq=[1],
                bounds=[(0, None)] * rules + [(None, None)],
            )
            if solved.fun <= 1e-9:
                return np.asarray(solved.x[:-1].clip(min=0) / solved.x[:-1].clip(min=0).sum())
            multipliers = -solved.ineqlin.marginals * scale
        return None

    def __call__(self, measured: ArrayLike) -> Decision:
        found = evidence(self._model, self._hypotheses, measured)
        densities = softmax(found.log_density, axis=-1)
        drawn = self._random.choice(len(self._weights), densities.shape[:-1], p=self._weights)
        chosen = np.zeros(densities.shape[:-1], dtype=int)
        for index in np.unique(drawn):
            rule = self._rules[index]
            chosen = np.where(drawn == index, self._choose(densities, found.cost, rule.multipliers, rule.level), chosen)
        return Decision(self._hypotheses.members[chosen], found.estimate[(*np.indices(chosen.shape), chosen)])


def _divergence(p: Any, q: Any, s: float) -> float:
    """-ln ∫ p^s·q^(1-s), in pieces that follow both densities."""
    cuts = np.unique([p.ppf(_QUANTILES), q.ppf(_QUANTILES)])
    pieces = integrate.tanhsinh(
        lambda y: np.exp(s * p.logpdf(y) + (1 - s) * q.logpdf(y)), cuts[:-1], cuts[1:], atol=1e-13
    )
    overlap = float(np.nansum(pieces.integral))
    return -math.log(overlap) if overlap > 0 else math.inf


def _maximum(function: Callable[[float], float]) -> float:
    return float(-minimize_scalar(lambda s: -function(s), bounds=(0, 1)).fun)


def chernoff_information(p: Any, q: Any) -> float:
    """Of two frozen `scipy.stats` distributions."""
    return _maximum(lambda s: _divergence(p, q, s))


def _swap_exponent(first: Sensor, second: Sensor) -> float:
    return _maximum(
        lambda s: (
            _divergence(first.anomalous_noise, first.noise, s) + _divergence(second.noise, second.anomalous_noise, s)
        )
    )


def isolation_exponent(sensors: Sequence[Sensor], most: int, *, published: bool = False) -> float:
    """The limit of -ln(isolation error)/measurements, for anomalies that change the noise alone.

    For `most` = 1 the published formula maximises its two terms apart, which gives only an upper bound.
    """
    if len(sensors) < 2 or most < 1:
        raise CoraError("isolation needs two sensors, and at least one possible anomaly")
    kinds = Counter(sensors)
    single = {sensor: chernoff_information(sensor.anomalous_noise, sensor.noise) for sensor in kinds}
    if most > 1:
        return min(single.values())
    pairs = [(a, b) for a, b in itertools.combinations_with_replacement(kinds, 2) if a is not b or kinds[a] > 1]
    return min(single[a] + single[b] if published else _swap_exponent(a, b) for a, b in pairs)
