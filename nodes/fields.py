"""Simulated sensor fields, and models of how the correlation of two sensors falls with their distance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
lazy from scipy import special

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.seeds import generator

_ANCHORS_PER_SIDE = 32


@dataclass(frozen=True)
class Field:
    """Gaussian readings, independent from round to round, around a mean that may follow a daily cycle.

    `correlation` is one number for all pairs, or a function of distance for nodes uniform in the unit square.
    """

    nodes: int
    correlation: float | Callable[[Floats], Floats] = 0.95
    mean: float = 0.0
    sigma: float = 1.0
    cycle: float = 0.0  # amplitude of the daily cycle
    period: float = 144.0  # rounds per day
    bias: float = 0.0  # standard deviation of each node's fixed offset
    seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.correlation) and not 0 <= self.correlation <= 1:
            raise CoraError(f"the correlation lies between 0 and 1, not {self.correlation}")
        if not all(map(math.isfinite, (self.mean, self.sigma, self.cycle, self.period, self.bias))):
            raise CoraError("a field's parameters must be finite")
        if self.nodes < 1 or self.sigma <= 0 or self.period <= 0 or self.bias < 0:
            raise CoraError("a field needs nodes, sigma and period above 0, and a bias of 0 or more")

    @cached_property
    def positions(self) -> Floats:
        return generator(self.seed, "positions").random((self.nodes, 2))

    @cached_property
    def _biases(self) -> Floats:
        return self.bias * generator(self.seed, "biases").standard_normal(self.nodes)

    @cached_property
    def _anchors(self) -> tuple[Floats, np.ndarray, Floats]:
        """The field is drawn exactly at a few anchors: (their factor, each node's anchor, the share it takes).

        Up to 1,024 nodes are their own anchors. More share the nearest point of a grid, so no n-by-n matrix is needed.
        """
        if not callable(self.correlation):
            return np.ones((1, 1)), np.zeros(self.nodes, dtype=int), np.full(self.nodes, self.correlation)
        side = _ANCHORS_PER_SIDE
        anchors, nearest = self.positions, np.arange(self.nodes)
        if self.nodes > side * side:
            anchors = (np.indices((side, side)).reshape(2, -1).T + 0.5) / side
            nearest = (self.positions * side).astype(int) @ [side, 1]
        values, vectors = np.linalg.eigh(self.correlation(np.linalg.norm(anchors[:, None] - anchors, axis=-1)))
        share = self.correlation(np.linalg.norm(self.positions - anchors[nearest], axis=-1))
        return vectors * np.sqrt(values.clip(min=0)), nearest, share

    def readings(self, round_number: int, channel: str = "value") -> Floats:
        factor, nearest, share = self._anchors
        random = generator(self.seed, "field", round_number, channel)
        common = (factor @ random.standard_normal(len(factor)))[nearest]
        deviations = np.sqrt(share) * common + np.sqrt(1 - share) * random.standard_normal(self.nodes)
        level = self.mean + self.cycle * math.sin(2 * math.pi * round_number / self.period)
        return np.asarray(level + self._biases + self.sigma * deviations)

    def bounds(self) -> tuple[float, float]:
        reach = abs(self.cycle) + 8 * (self.sigma + self.bias)
        return self.mean - reach, self.mean + reach


@dataclass(frozen=True)
class _Model:
    scale: float = 10.0
    shape: float = 1.0
    max_shape: ClassVar[float] = 1e6

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and 0 < self.shape <= self.max_shape):
            raise CoraError(f"this correlation model needs scale > 0 and 0 < shape <= {self.max_shape:g}")


class PowerExponential(_Model):
    """exp(-(d/scale)^shape)."""

    max_shape: ClassVar[float] = 2

    def __call__(self, distance: Floats) -> Floats:
        return np.exp(-((distance / self.scale) ** self.shape))

    def density(self, correlation: Floats) -> Floats:
        """The density of the correlation between two nodes that are uniform in the unit square."""
        with np.errstate(all="ignore"):
            d = self.scale * (-np.log(correlation)) ** (1 / self.shape)
            near = 2 * np.pi * d - 8 * d**2 + 2 * d**3
            far = 4 * d * (np.arcsin((2 - d**2) / d**2) + 2 * np.sqrt(d**2 - 1) - 1) - 2 * d**3
            density = np.where(d <= 1, near, far) * d / (self.shape * correlation * -np.log(correlation))
        return np.where((d > 0) & (d <= np.sqrt(2)), density, 0.0)


class Spherical(_Model):
    """Reaches 0 at the distance `scale`. It has no shape."""

    def __call__(self, distance: Floats) -> Floats:
        ratio = np.minimum(distance / self.scale, 1.0)
        return np.asarray(1 - 1.5 * ratio + 0.5 * ratio**3)


class RationalQuadratic(_Model):
    """(1 + (d/scale)²)^-shape."""

    def __call__(self, distance: Floats) -> Floats:
        return (1 + (distance / self.scale) ** 2) ** -self.shape


class Matern(_Model):
    """2^(1-shape)/Γ(shape) · (d/scale)^shape · K_shape(d/scale). Shape 0.5 is the exponential model."""

    max_shape: ClassVar[float] = 20

    def __call__(self, distance: Floats) -> Floats:
        ratio = np.maximum(distance / self.scale, 1e-12)
        value = 2 ** (1 - self.shape) / special.gamma(self.shape) * ratio**self.shape * special.kv(self.shape, ratio)
        return np.asarray(np.where(distance > 0, np.minimum(value, 1.0), 1.0))


MODELS: dict[str, Callable[[float, float], Callable[[Floats], Floats]]] = {
    "power-exponential": PowerExponential,
    "spherical": Spherical,
    "rational-quadratic": RationalQuadratic,
    "matern": Matern,
}
