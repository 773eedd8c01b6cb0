"""How fast the probability of naming the wrong sensors falls with the number of measurements."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, optimize

from cora.basestation.bayes.model import Sensor
from cora.common.errors import CoraError

_QUANTILES = [0, 1e-6, 0.01, 0.5, 0.99, 1 - 1e-6, 1]


def _divergence(p: Any, q: Any, s: float) -> float:
    """-ln ∫ p^s·q^(1-s), in pieces that follow both densities."""
    cuts = np.unique([p.ppf(_QUANTILES), q.ppf(_QUANTILES)])
    pieces = integrate.tanhsinh(
        lambda y: np.exp(s * p.logpdf(y) + (1 - s) * q.logpdf(y)), cuts[:-1], cuts[1:], atol=1e-13
    )
    overlap = float(np.nansum(pieces.integral))
    return -math.log(overlap) if overlap > 0 else math.inf


def _maximum(function: Callable[[float], float]) -> float:
    return float(-optimize.minimize_scalar(lambda s: -function(s), bounds=(0, 1)).fun)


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
