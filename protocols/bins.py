"""Counts of values in bins."""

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
        """The mean, with each value at the middle of its bin but no further than `reach` from the median."""
        lowest, highest, total = self.median - reach, self.median + reach, 0.0
        for low, high, size in self.bins:
            middle = (low + high) / 2
            total += size * (lowest if middle < lowest else highest if middle > highest else middle)
        return total / self.size
