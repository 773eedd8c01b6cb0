"""What the station answers for one round, channel and group."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
lazy import numpy as np

from cora.aggregation.protocol import Estimator, Half, Status, Verdict
from cora.basestation.accounts import Debts
from cora.basestation.det import HISTORY, Accepted, extrapolate
from cora.common.errors import CoraError
lazy from cora.common.floats import Floats

Number = float | list[float]  # a list for a protocol that answers with a vector

# Causes that periods and pages look for.
LOST = "lost, since the station was restored from a backup"
INSTALMENTS = "holds instalments of older use"


class Row(NamedTuple):
    """A result with plain numbers only, as tables, feeds and the station's store hold it."""

    round: int
    time: float  # of a live round, in Unix seconds
    channel: str
    estimate: float | None
    mean: float | None
    status: str
    alarm: int
    count: int  # type: ignore[assignment]
    extras: dict[str, Any] | None
    total: float | None = None
    uncertainty: float | None = None
    group: str = ""
    cause: str = ""
    arrears: float | None = None
    debts: Debts | None = None
    entry: str | None = None  # of a vector: its number or its name

    @property
    def label(self) -> str:
        """What users see in the column `channel`, such as `load[0]` or `state[idle]`."""
        return self.channel if self.entry is None else f"{self.channel}[{self.entry}]"


def split_label(label: str) -> tuple[str, str | None]:
    """The channel and the entry, for a row that comes back from a user's table or from a file."""
    channel, bracket, entry = label.removesuffix("]").rpartition("[")
    return (channel, entry) if bracket and label.endswith("]") else (label, None)


class Result(msgspec.Struct, frozen=True):
    round: int
    channel: str
    estimate: Any  # a Number; None only until some round has been accepted
    mean: Any  # a Number; None when it is withheld
    status: Status
    alarm: bool
    count: int
    extras: dict[str, Any] | None = None
    total: Any = None  # a Number: the sum over the `count` readings
    uncertainty: float | None = None  # the deviation of the noise in `mean`
    group: str = ""  # empty for the whole fleet
    cause: str = ""  # why the round has no answer of its own, or who is left out of it
    entries: tuple[str, ...] = ()  # the names of a vector's entries
    arrears: float | None = None  # of a meter: the part of `total` that was used in earlier intervals
    debts: Debts | None = None  # of a meter, in a round whose sums were taken: what periods are made from

    def because(self, cause: str) -> Result:
        return replace(self, cause=f"{self.cause}; {cause}" if self.cause else cause)

    def out_of(self, nodes: int) -> Result:
        """With a cause, if it is a total of fewer."""
        is_partial = self.status != Status.WITHHELD and 0 < self.count < nodes
        return self.because(f"lacks {nodes - self.count:,} of {nodes:,} nodes") if is_partial else self

    def to_numpy(self, figure: Literal["estimate", "mean", "total"] = "estimate") -> Floats:
        """A vector's figure as an array, which is all NaN where the round has none."""
        values = getattr(self, figure)
        return np.full(len(self.entries) or (), np.nan) if values is None else np.array(values)

    def rows(self, time: float = 0.0) -> list[Row]:
        """One for a number, and one for each entry of a vector."""
        figures = [self.estimate, self.mean, self.total, *(self.extras or {}).values()]
        length = max((len(each) for each in figures if isinstance(each, list)), default=0)
        length = length or len(self.entries)  # a withheld round has its rows too
        names = [*self.entries[:length], *map(str, range(len(self.entries), length))]
        return [self._row(time, index, name) for index, name in enumerate(names)] or [self._row(time, 0, None)]

    def _row(self, time: float, index: int, entry: str | None) -> Row:
        def own(figure: Number | None) -> float | None:
            if not isinstance(figure, list):
                return figure
            return figure[index] if index < len(figure) else None

        return Row(
            round=self.round,
            time=time,
            channel=self.channel,
            estimate=own(self.estimate),
            mean=own(self.mean),
            status=self.status,
            alarm=int(self.alarm),
            count=self.count,
            extras=self.extras and {name: own(each) for name, each in self.extras.items()},
            total=own(self.total),
            uncertainty=self.uncertainty,
            group=self.group,
            cause=self.cause,
            arrears=self.arrears,
            debts=self.debts,
            entry=entry,
        )


class ResultSeries:
    """The rounds of one channel and group."""

    def __init__(self, number: int, group: str, estimator: Estimator) -> None:
        self.number, self.group, self.estimator = number, group, estimator
        self.channel = estimator.statistic.channel
        self.accepted: Accepted = []
        self._entries = tuple(map(str, estimator.statistic.entries))

    def judged(self, round_number: int, first: Half, second: Half) -> Result:
        verdict = self.estimator.conclude(first, second)
        if not isinstance(verdict, Verdict):
            raise CoraError(f"{type(self.estimator).__name__}.conclude must return a Verdict")
        count = first.size + second.size
        estimate, mean, total = _plain(verdict.estimate), _plain(verdict.mean), _plain(verdict.total)
        if total is None and mean is not None:
            total = [each * count for each in mean] if isinstance(mean, list) else mean * count
        if estimate is None:
            estimate = self._extrapolated(round_number)
        else:
            self.accepted = [*self.accepted[1 - HISTORY :], (round_number, estimate)]
        uncertainty, noise = verdict.uncertainty, math.hypot(first.noise, second.noise)
        if uncertainty is None and (mean is not None or not noise):
            uncertainty = noise / count
        return Result(
            round_number,
            self.channel.name,
            estimate,
            mean,
            verdict.status,
            bool(verdict.alarm),
            count,
            _plain_extras(verdict.extras),
            total,
            uncertainty,
            self.group,
            entries=self._entries_of(estimate),
        )

    def with_debts(self, result: Result, debts: Debts, arrears: int | None = None) -> Result:
        """A meter's result, whose estimator has seen only this interval's use. The `arrears` are in steps."""
        scale, result = self.estimator.scale, replace(result, debts=debts)
        if debts.instalments_since is not None:
            result = result.because(INSTALMENTS)
        if debts.left:
            result = result.because("a meter has left")
        if arrears is None:
            return result
        result = replace(result, arrears=scale.value(arrears))
        if arrears and isinstance(result.total, float):
            result = replace(result, total=float(Decimal(str(result.total)) + scale.decimal(arrears)))
        if not debts.missed * min(scale.lowest, 0) <= arrears <= debts.missed * scale.highest:
            return replace(result, alarm=True).because("the arrears are more than the missed intervals could hold")
        return result

    def unanswered(self, round_number: int, status: Status, count: int, cause: str, alarm: bool = False) -> Result:
        estimate = self._extrapolated(round_number)
        result = Result(round_number, self.channel.name, estimate, None, status, alarm, count)
        return replace(result, group=self.group, cause=cause, entries=self._entries_of(estimate))

    def _entries_of(self, estimate: Number | None) -> tuple[str, ...]:
        return () if isinstance(estimate, float) else self._entries

    def _extrapolated(self, round_number: int) -> Any:
        return extrapolate(self.accepted, round_number, self.estimator.settings.extrapolation, self.channel)


def _plain(figure: Any) -> Number | None:
    """Estimators may answer with numpy's types."""
    if figure is None:
        return None
    try:
        is_vector = type(figure) is not float and (isinstance(figure, Sequence) or getattr(figure, "ndim", 0) > 0)
        return list(map(float, figure)) if is_vector else float(figure)
    except TypeError, ValueError:
        raise CoraError(f"a verdict holds numbers or flat lists of them, not {figure!r}") from None


def _plain_extras(extras: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if not extras:
        return None
    return {name: each.tolist() if hasattr(each, "tolist") else each for name, each in extras.items()}
