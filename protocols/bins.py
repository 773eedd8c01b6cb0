"""Counts of values in bins."""

import math
from collections.abc import Iterable
from typing import NamedTuple

_QUARTILE = 0.6745  # of a Gaussian, in standard deviations


class Bin(NamedTuple):
    low: float
    high: float
    size: int  # values in it


class Bins:
    """The bins that hold something, in ascending order. There must be at least one."""

    def __init__(self, bins: Iterable[Bin]) -> None:
        self.bins = list(bins)
        self.size = sum(each.size for each in self.bins)
        self.median, middle = self.quantile(0.5)
        self.median_width = middle.high - middle.low
        self.median_share = middle.size / self.size
        self._distances = [((low + high) / 2 - self.median, size) for low, high, size in self.bins]

    def quantile(self, share: float) -> tuple[float, Bin]:
        """The value that has this share below it, if values lie evenly within each bin, and its bin."""
        rank = share * self.size
        for each in self.bins:
            if rank <= each.size:
                break
            rank -= each.size
        return each.low + (each.high - each.low) * rank / each.size, each

    def scatter(self) -> float:
        """A standard deviation, from the nearer quartile: fewer than half of the values cannot carry off both."""
        (lower, _), (upper, _) = self.quantile(0.25), self.quantile(0.75)
        return min(self.median - lower, upper - self.median) / _QUARTILE

    def winsorised_mean(self, reach: float) -> float:
        """The mean, with no value further than `reach` from the median."""
        return self.median + sum(min(max(each, -reach), reach) * size for each, size in self._distances) / self.size

    def mean(self) -> float:
        return self.winsorised_mean(math.inf)

    def deviation(self) -> float:
        return math.sqrt(sum(each**2 * size for each, size in self._distances) / self.size)

    def farthest(self) -> float:
        return max(abs(each) for each, _ in self._distances)
