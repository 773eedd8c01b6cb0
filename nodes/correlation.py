"""How the correlation of two sensors falls with their distance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cora.crypto.errors import CoraError

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class PowerExponential:
    """exp(-(d/scale)^shape)."""

    scale: float = 10.0
    shape: float = 1.0

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 < self.shape <= 2):
            raise CoraError("the power-exponential model needs scale > 0 and 0 < shape <= 2")

    def __call__(self, distance: Floats) -> Floats:
        return np.exp(-((distance / self.scale) ** self.shape))
