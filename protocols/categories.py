"""Protocol `categories`: how many nodes are in each of a channel's `categories` or, without those, at each step."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Statistic, Values, Verdict
from cora.aggregation.task import MAX_CATEGORIES, Channel
from cora.common.errors import CoraError


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def codes(categories: Sequence[str]) -> dict[str, float]:
    """The number that stands for each category, by its name in lower case.

    A name that is a number stands for itself. Words count on from the greatest of those, or else from 0.
    """
    numbers = {name.casefold(): _number(name) for name in categories}
    greatest = max((each for each in numbers.values() if each is not None), default=-1)
    free = itertools.count(math.floor(greatest) + 1)
    return {name: float(next(free)) if number is None else number for name, number in numbers.items()}


class Category(Statistic):
    """One-hot: a flag for each category. A reading that is in none sets no flag, where others would saturate."""

    parameters_type = tuple[()]
    takes_categories = True

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        if (count := self.scale.highest - self.scale.lowest + 1) > MAX_CATEGORIES:
            raise CoraError(
                f"channel {channel.name!r} has {count:,} steps, and each would be a category; the limit is "
                f"{MAX_CATEGORIES:,}. Name its categories, or coarsen its resolution"
            )
        steps = range(self.scale.lowest, self.scale.highest + 1)
        self.entries = channel.categories or [f"{self.scale.value(step):.15g}" for step in steps]
        self._codes = codes(channel.categories)
        self._flags = {code: flag for flag, code in enumerate(self._codes.values())}
        if len(self._flags) < len(channel.categories):
            raise CoraError(f"two categories of channel {channel.name!r} are the same number")
        self.admit = self._admit_named if channel.categories else self._admit_step

    def _admit_named(self, reading: Any) -> tuple[int | None, bool] | None:
        if isinstance(reading, str | bool):
            unknown = math.inf if isinstance(reading, str) else reading
            reading = self._codes.get(str(reading).strip().casefold(), unknown)
        if self.scale.admit(reading) is None:
            return None
        flag = self._flags.get(reading)
        return flag, flag is None

    def _admit_step(self, reading: Any) -> tuple[int | None, bool] | None:
        if (admitted := self.scale.admit(reading)) is None:
            return None
        steps, outside = admitted
        return None if outside else steps - self.scale.lowest, outside

    def slots(self) -> list[Flags]:
        return [Flags(len(self.entries))]

    def encode(self, reading: int | None, parameters: tuple[()], memory: None) -> tuple[Values, None]:
        return (reading,), None

    def plain_answer(self, readings: Sequence[int | None]) -> list[float]:
        counts = Counter(readings)
        return [counts[flag] / len(readings) for flag in range(len(self.entries))]


class Shares(Estimator):
    """A category's total is its count, and its mean is its share of the nodes."""

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole = Half.both(first, second)
        (counts,) = whole.sums
        shares = [count / whole.size for count in counts]
        return Verdict(shares, shares, total=counts, uncertainty=whole.deviation(0) / whole.size)


PROTOCOL = Protocol(
    "categories",
    Category,
    Shares,
    discloses="how many nodes are in each category, without names",
    counts_in_bins=False,
    uses_halves=False,
    reads="categories",
)
