"""A known model of what sensors measure, and how they err when normal and when anomalous."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cora.common.errors import CoraError
from cora.common.floats import Floats

Response = Callable[[Floats], Floats]

MAX_GRID_POINTS = 1_000_000
_TAIL = 1e-6  # of the prior, left outside the grid on each side


@dataclass(frozen=True, eq=False)
class Sensor:
    """Measures `channel(x)` plus noise. Noises are frozen `scipy.stats` distributions.

    A channel maps m values of the parameter, of shape (m,) or (m, dimensions), to m numbers. The default is x itself.
    """

    noise: Any
    anomalous_noise: Any
    channel: Response | None = None
    anomalous_channel: Response | None = None  # by default the same channel

    def response(self, x: Floats, anomalous: bool) -> Floats:
        channel = (anomalous and self.anomalous_channel) or self.channel
        response = np.asarray(channel(x) if channel else x, dtype=float)
        if response.shape != (len(x),):
            raise CoraError("a sensor's channel must give one number per value of the parameter")
        return response

    @cached_property
    def _gaussians(self) -> list[tuple[float, float] | None]:
        noises = self.noise, self.anomalous_noise
        names = [getattr(getattr(noise, "dist", None), "name", "") for noise in noises]
        return [(n.mean(), n.var()) if name == "norm" else None for n, name in zip(noises, names, strict=True)]

    def log_likelihood(self, measured: Floats, x: Floats, anomalous: bool) -> Floats:
        """From (..., k) measurements to (..., m)."""
        response, k = self.response(x, anomalous), measured.shape[-1]
        if gaussian := self._gaussians[anomalous]:  # the mean and the scatter say it all, whatever k is
            bias, variance = gaussian
            mean = measured.sum(axis=-1, keepdims=True) / k
            scatter = np.square(measured - mean).sum(axis=-1, keepdims=True)
            constant = -scatter / (2 * variance) - k / 2 * math.log(2 * math.pi * variance)
            return np.asarray(constant - k / (2 * variance) * np.square(mean - bias - response))
        noise = self.anomalous_noise if anomalous else self.noise
        total = sum(noise.logpdf(measured[..., index, None] - response) for index in range(k))
        # Bounded noise makes some values impossible, and -inf would turn sums into NaN.
        return np.asarray(np.maximum(total, -1e6))


@dataclass(frozen=True, eq=False)
class SensorModel:
    """A parameter with a prior, and sensors that each take `measurements` of it.

    `prior` is a frozen `scipy.stats` distribution: univariate, multivariate, or a list of independent univariate
    ones. Integrals over it use `points` midpoints per dimension; their spacing should stay below 1.5 posterior
    standard deviations. `bounds`, as (low, high) per dimension, overrides where they lie.
    """

    prior: Any
    sensors: Sequence[Sensor]
    measurements: int = 1
    points: int = 256
    bounds: Sequence[tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        if not self.sensors or self.measurements < 1 or self.points < 2:
            raise CoraError("a model needs a sensor, a measurement and two grid points")
        if self.points ** len(self.limits) > MAX_GRID_POINTS:
            raise CoraError(
                f"{self.points}^{len(self.limits)} grid points are over {MAX_GRID_POINTS:,}; lower `points`"
            )

    @property
    def _marginals(self) -> Sequence[Any] | None:
        if isinstance(self.prior, Sequence):
            return self.prior
        return [self.prior] if hasattr(self.prior, "ppf") else None

    def draw(self, trials: int, random: np.random.Generator) -> Floats:
        """Values of the parameter."""
        if isinstance(self.prior, Sequence):
            return np.stack([each.rvs(trials, random_state=random) for each in self.prior], axis=1)
        drawn = np.reshape(self.prior.rvs(size=trials, random_state=random), (trials, -1))
        return drawn[:, 0] if self._marginals else drawn

    @cached_property
    def limits(self) -> Floats:
        """(low, high) per dimension."""
        if self.bounds is not None:
            return np.array(self.bounds, dtype=float)
        if self._marginals is None:
            drawn = self.draw(100_000, np.random.default_rng(0))
            return np.stack([drawn.min(axis=0), drawn.max(axis=0)], axis=1)
        limits = np.array(
            [np.where(np.isfinite(p.support()), p.support(), p.ppf([_TAIL, 1 - _TAIL])) for p in self._marginals]
        )
        if (np.diff(limits)[:, 0] > [100 * (p.ppf(0.75) - p.ppf(0.25)) for p in self._marginals]).any():
            raise CoraError("this prior's tails are too long for an even grid; give `bounds`")
        return limits

    @cached_property
    def grid(self) -> Floats:
        axes = [low + (np.arange(self.points) + 0.5) * (high - low) / self.points for low, high in self.limits]
        mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        return mesh[:, 0] if hasattr(self.prior, "ppf") else mesh

    @cached_property
    def log_prior(self) -> Floats:
        if isinstance(self.prior, Sequence):
            density = sum(each.logpdf(self.grid[:, index]) for index, each in enumerate(self.prior))
        else:
            density = self.prior.logpdf(self.grid)
        return np.asarray(density - np.logaddexp.reduce(density))

    @cached_property
    def _kinds(self) -> dict[Sensor, list[int]]:
        kinds: dict[Sensor, list[int]] = {}
        for index, sensor in enumerate(self.sensors):
            kinds.setdefault(sensor, []).append(index)
        return kinds

    def measure(self, x: Floats, anomalous: NDArray[np.bool_], random: np.random.Generator) -> Floats:
        """Trials by sensors by measurements, for each trial's parameter and anomalous sensors."""
        measured = np.empty((len(x), len(self.sensors), self.measurements))
        for sensor, members in self._kinds.items():
            shape = len(x), len(members), self.measurements
            normal, faulty = (
                sensor.response(x, state)[:, None, None] + noise.rvs(size=shape, random_state=random)
                for state, noise in ((False, sensor.noise), (True, sensor.anomalous_noise))
            )
            measured[:, members] = np.where(anomalous[:, members, None], faulty, normal)
        return measured

    def log_likelihoods(self, measured: Floats) -> tuple[Floats, Floats]:
        """Each sensor's, on the grid, if normal and if anomalous: both trials by sensors by points."""
        result = np.empty((2, len(measured), len(self.sensors), len(self.grid)))
        for sensor, members in self._kinds.items():
            for state in (False, True):
                result[int(state)][:, members] = sensor.log_likelihood(measured[:, members], self.grid, state)
        return result[0], result[1]
