"""Protocols `sum` and `vector`: the total and the mean of a number, or of each entry of a vector."""

from collections.abc import Callable
from typing import Any

from cora.aggregation.protocol import Estimator, Half, Protocol, Slot, Statistic, Values, Verdict

Steps = int | list[int]  # a reading, or a sum of readings


def by_entry(function: Callable[..., Any], *figures: Any) -> Any:
    """Apply `function` to numbers, or to each entry of vectors."""
    return list(map(function, *figures, strict=True)) if isinstance(figures[0], list) else function(*figures)


class Entries(Statistic):
    parameters_type = tuple[()]
    takes_vectors = True

    def slots(self) -> list[Slot]:
        return [Slot(self.scale.lowest, self.scale.highest, self.channel.length)]

    def encode(self, reading: Steps, parameters: tuple[()], memory: None) -> tuple[Values, None]:
        return (reading,), None


class Mean(Estimator):
    def conclude(self, first: Half, second: Half) -> Verdict:
        whole = Half.both(first, second)
        (totals,) = whole.sums
        mean = by_entry(lambda total: self.scale.value(total, whole.size), totals)
        return Verdict(mean, mean, total=by_entry(self.scale.value, totals))


PROTOCOL = Protocol("sum", Entries, Mean, discloses="a count, and a sum of each entry")
