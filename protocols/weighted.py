"""Protocol `weighted`: the mean of each channel, weighted by what each node reads on the channel named `weight`.

A proof shows that a weight and a weighted reading are each in range, and not that one is a multiple of the other.
"""

import math
from collections.abc import Sequence
from typing import Any

lazy import numpy as np

from cora.aggregation.protocol import Estimator, Half, Protocol, Slot, Statistic, Status, Values, Verdict
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.protocols.published import Steps
from cora.protocols.summed import Mean, VectorSum, by_entry

WEIGHT = "weight"


class Weighted(Statistic):
    """The weight, and the weight times the reading's distance from the middle of the range (with a max_norm, 0)."""

    parameters_type = tuple[()]
    takes_vectors = True

    def meet(self, channels: Sequence[Channel]) -> None:
        names = [channel.name for channel in channels]
        if WEIGHT not in names:
            raise CoraError(f"protocol weighted needs a channel named {WEIGHT}, whose range holds every node's weight")
        self.partner, self.admit = names.index(WEIGHT), self._admit_both
        weights = channels[self.partner]
        self.weight = VectorSum(weights)
        self.origin = 0 if self.channel.max_norm else self.scale.middle
        if weights.low < 0 or weights.length:
            raise CoraError("a weight is a single number, in a range that begins at 0 or above")

    def _admit_both(self, both: tuple[Any, Any]) -> tuple[tuple[Steps, int], bool] | None:
        reading = self.scale.admit_vector(both[0]) if self.channel.length else self.scale.admit(both[0])
        weight = self.weight.admit(both[1])
        return ((reading[0], weight[0]), reading[1]) if reading and weight else None

    def slots(self) -> list[Slot]:
        scale, heaviest = self.scale, self.weight.scale.highest
        most = heaviest * max(scale.highest - self.origin, self.origin - scale.lowest)
        max_squares = None if scale.max_squares is None else heaviest**2 * scale.max_squares
        return [*self.weight.slots(), Slot(-most, most, self.channel.length, max_squares)]

    def encode(self, reading: tuple[Steps, int], parameters: tuple[()], memory: None) -> tuple[Values, None]:
        entries, weight = reading
        return (weight, by_entry(lambda steps: weight * (steps - self.origin), entries)), None

    def plain_answer(self, readings: Sequence[tuple[Steps, int]]) -> Any:
        steps, weights = (np.array(each, dtype=float) for each in zip(*readings, strict=True))
        return np.average(steps, 0, weights) * self.scale.value(1) if weights.any() else math.nan


class WeightedMean(Estimator):
    statistic: Weighted

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, scale, weight_scale = Half.both(first, second), self.scale, self.statistic.weight.scale
        weight: int = whole.sums[0]
        origin = self.statistic.origin
        extras = {"total_weight": weight_scale.value(weight)}
        if weight <= 0:  # all weights are 0, or noise has taken their sum there
            return Verdict(None, None, Status.EXTRAPOLATED, extras=extras)

        def in_range(product: int) -> int:
            return min(max(product + weight * origin, weight * scale.lowest), weight * scale.highest)

        totals = by_entry(in_range, whole.sums[1])
        mean = by_entry(lambda total: scale.value(total, weight), totals)
        total = by_entry(lambda total: scale.value(total) * weight_scale.value(1), totals)
        farthest = max(abs(each / weight - origin) for each in (totals if isinstance(totals, list) else [totals]))
        uncertainty = math.hypot(whole.deviation(1), farthest * whole.deviation(0)) / weight * scale.value(1)
        return Verdict(mean, mean, extras=extras, total=total, uncertainty=uncertainty)


def _statistic(channel: Channel) -> Statistic:
    return VectorSum(channel) if channel.name == WEIGHT else Weighted(channel)


def _estimator(statistic: Statistic, settings: Settings) -> Estimator:
    return WeightedMean(statistic, settings) if isinstance(statistic, Weighted) else Mean(statistic, settings)


PROTOCOL = Protocol(
    "weighted",
    _statistic,
    _estimator,
    discloses="the sum of each reading times its node's weight too",
    counts_in_bins=False,
    weight_channel=WEIGHT,
    uses_halves=False,
)
