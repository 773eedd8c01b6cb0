"""Protocols `sum`, `vector` and `variance`: the total, mean and variance of a number, or of each entry of a vector.

A proof shows that a reading and its square are each in range, and not that one is the square of the other.
"""

import math
from collections.abc import Callable
from typing import Any

from cora.aggregation.protocol import Estimator, Half, Protocol, Slot, Statistic, Values, Verdict
from cora.protocols.published import ONLY_SUMS, Steps, Sum


def by_entry(function: Callable[..., Any], *figures: Any) -> Any:
    """Apply `function` to numbers, or to each entry of vectors."""
    return list(map(function, *figures, strict=True)) if isinstance(figures[0], list) else function(*figures)


class VectorSum(Sum):
    takes_vectors = True


class Mean(Estimator):
    def conclude(self, first: Half, second: Half) -> Verdict:
        whole = Half.both(first, second)
        (totals,) = whole.sums
        mean = by_entry(lambda total: self.scale.value(total, whole.size), totals)
        return Verdict(mean, mean, total=by_entry(self.scale.value, totals))


class Squares(Statistic):
    """The reading's distance from the middle of the range, and its square. From there, squares need the least noise."""

    parameters_type = tuple[()]
    takes_vectors = True

    def slots(self) -> list[Slot]:
        scale, length = self.scale, self.channel.length
        return [Slot(scale.lowest - scale.middle, scale.reach, length), Slot(0, scale.reach**2, length)]

    def encode(self, reading: Steps, parameters: tuple[()], memory: None) -> tuple[Values, None]:
        distances = by_entry(lambda steps: steps - self.scale.middle, reading)
        return (distances, by_entry(lambda distance: distance**2, distances)), None


class Variance(Estimator):
    """As `numpy.var` has it: the mean square of the readings' distances from their mean."""

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, scale = Half.both(first, second), self.scale
        count, (distances, squares) = whole.size, whole.sums

        def variance(distance: int, square: int) -> float:
            # Noise or a lie can leave less in the squares than any readings could.
            return scale.value(max(count * square - distance**2, 0), count**2) * scale.value(1)

        def uncertainty(distance: int) -> float:
            in_mean_square = math.hypot(whole.deviation(1), 2 * distance / count * whole.deviation(0)) / count
            return in_mean_square * scale.value(1) ** 2

        totals = by_entry(lambda distance: distance + count * scale.middle, distances)
        mean = by_entry(lambda total: scale.value(total, count), totals)
        variances = by_entry(variance, distances, squares)
        extras = {
            "variance": variances,
            "deviation": by_entry(math.sqrt, variances),
            "variance_uncertainty": by_entry(uncertainty, distances),
        }
        return Verdict(mean, mean, extras=extras, total=by_entry(scale.value, totals))


SUM = Protocol("sum", VectorSum, Mean, discloses=ONLY_SUMS, counts_in_bins=False, uses_halves=False, plain_mean=True)
VECTOR = SUM._replace(name="vector", reads="vectors")
VARIANCE = Protocol(
    "variance",
    Squares,
    Variance,
    discloses="the sum of the readings' squares too",
    counts_in_bins=False,
    uses_halves=False,
    plain_mean=True,
)
