"""How the correlation of two sensors falls with their distance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cora.common.errors import CoraError
from cora.common.floats import Floats


@dataclass(frozen=True)
class _Model:
    scale: float = 10.0
    shape: float = 1.0
    max_shape: ClassVar[float] = 1e6

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and 0 < self.shape <= self.max_shape):
            raise CoraError(f"this correlation model needs scale > 0 and 0 < shape <= {self.max_shape:g}")


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Spherical(_Model):
    """Reaches 0 at the distance `scale`. It has no shape."""

    def __call__(self, distance: Floats) -> Floats:
        ratio = np.minimum(distance / self.scale, 1.0)
        return np.asarray(1 - 1.5 * ratio + 0.5 * ratio**3)


@dataclass(frozen=True)
class RationalQuadratic(_Model):
    """(1 + (d/scale)²)^-shape."""

    def __call__(self, distance: Floats) -> Floats:
        return (1 + (distance / self.scale) ** 2) ** -self.shape


@dataclass(frozen=True)
class Matern(_Model):
    """2^(1-shape)/Γ(shape) · (d/scale)^shape · K_shape(d/scale). Shape 0.5 is the exponential model."""

    max_shape: ClassVar[float] = 20

    def __call__(self, distance: Floats) -> Floats:
        from scipy import special

        ratio = np.maximum(distance / self.scale, 1e-12)
        value = 2 ** (1 - self.shape) / special.gamma(self.shape) * ratio**self.shape * special.kv(self.shape, ratio)
        return np.asarray(np.where(distance > 0, np.minimum(value, 1.0), 1.0))


MODELS: dict[str, Callable[[float, float], Callable[[Floats], Floats]]] = {
    "power-exponential": PowerExponential,
    "spherical": Spherical,
    "rational-quadratic": RationalQuadratic,
    "matern": Matern,
}
