"""Simulated sensor fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
        noise = np.sqrt(share) * common + np.sqrt(1 - share) * random.standard_normal(self.nodes)
        level = self.mean + self.cycle * math.sin(2 * math.pi * round_number / self.period)
        return np.asarray(level + self._biases + self.sigma * noise)

    def bounds(self) -> tuple[float, float]:
        reach = abs(self.cycle) + 8 * (self.sigma + self.bias)
        return self.mean - reach, self.mean + reach
