"""Signed bands that double outward. Band 0 is (-1, 1), band 1 is [1, 2), band -2 is (-4, -2], and so on."""

import math

from cora.aggregation.protocol import Statistic
from cora.common.errors import CoraError

_MIN_WIDTH_STEPS = 4


def band_of(ratio: float, outermost: int) -> int:
    band = min(max(math.frexp(ratio)[1], 0), outermost)
    return band if ratio > 0 else -band


def edges(band: int) -> tuple[int, int]:
    if band == 0:
        return -1, 1
    outer = 1 << abs(band)
    return (outer // 2, outer) if band > 0 else (-outer, -outer // 2)


class BandedStatistic(Statistic):
    """A statistic that counts readings in bands, which the station may place but not narrow at will."""

    @property
    def min_width(self) -> float:
        return max(self.channel.min_width, _MIN_WIDTH_STEPS * self.channel.resolution)

    @property
    def max_width(self) -> float:
        return max(self.channel.high - self.channel.low, self.min_width)

    def legal_width(self, width: float) -> float:
        return min(max(width, self.min_width), self.max_width)

    def legal_level(self, level: float) -> float:
        return min(max(level, self.channel.low), self.channel.high)

    def width_steps(self, width: float) -> int:
        if not self.min_width <= width <= self.max_width:
            raise CoraError(f"a band width of {width:g} is outside the task's {self.min_width:g} to {self.max_width:g}")
        return round(width * self.scale.steps_per_unit)

    def level_steps(self, level: float) -> int:
        if not self.channel.low <= level <= self.channel.high:
            raise CoraError(f"the level {level:g} is outside the channel's range")
        return round(level * self.scale.steps_per_unit)
