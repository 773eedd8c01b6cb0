"""Rounds as hours, days or months, each of which says how far it can be trusted."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from typing import Any, Literal

lazy import pandas as pd

from cora.common.errors import CoraError
from cora.common.options import check_types, option
lazy from cora.basestation.accounts import Debts, Span
lazy from cora.basestation.results import LOST, Row

Per = Literal["hour", "day", "month"]

UNFINISHED = "the results stop before its end"

_QUARTER_HOUR = 900  # every time zone's hours begin on one
_LONGEST_PERIOD = 32 * 86_400
_FIRST, _LAST = ["time", "channel", "group"], ["status", "rounds", "alarms", "cause"]  # around the figures
_DIGITS = 12  # of a total; beyond them lies only the rounding of floats


class Exactness(StrEnum):
    """From the best to the worst."""

    EXACT = "exact"
    ESTIMATED = "estimated"
    OWED = "owed"
    SHORT = "short"


_CAUSES = {
    "lost": (Exactness.SHORT, "rounds were lost when the station was restored from a backup"),
    "unpaid": (Exactness.SHORT, "a meter left before it had paid off its use"),
    "owed": (Exactness.OWED, "some meters' use is still to come"),
    "arrears": (Exactness.ESTIMATED, "an outage crossed its start or end, and that use is split by time"),
    "instalments": (Exactness.ESTIMATED, "use from a long absence is counted later than it took place"),
    "astride": (Exactness.ESTIMATED, "a round crossed its start or end, and is split by time"),
    "old": (Exactness.ESTIMATED, "its rounds were stored before arrears were recorded"),
    "noise": (Exactness.ESTIMATED, "it holds noise for differential privacy"),
    "unanswered": (Exactness.ESTIMATED, "some rounds have no answer"),
    "partial": (Exactness.ESTIMATED, "some rounds lack nodes"),
    "filtered": (Exactness.ESTIMATED, "some rounds were filtered"),
    "joined": (Exactness.EXACT, "a meter has joined, with any use that its node had measured before its admission"),
    "left": (Exactness.EXACT, "a meter has left, and what it used after its last count is in no total"),
    "begins": (Exactness.EXACT, "the results begin after its start"),
    "ends": (Exactness.EXACT, UNFINISHED),
}


@dataclass(frozen=True, kw_only=True)
class Calendar:
    """Which rows are wanted."""

    per: Per | None = option(None, "Give a row for each such period, in --timezone, and not for each round.")
    since: str | date | None = option(None, "The first day to give rows for.", metavar="YYYY-MM-DD")
    until: str | date | None = option(None, "The last day to give rows for.", metavar="YYYY-MM-DD")

    def __post_init__(self) -> None:
        check_types(self)
        start, end = self.bounds(UTC)
        if start >= end:
            raise CoraError(f"the range of dates ends on {self.until}, before it begins on {self.since}")

    def bounds(self, zone: tzinfo) -> Span:
        start = _midnight(self.since, 0, zone) if self.since else -math.inf
        return start, _midnight(self.until, 1, zone) if self.until else math.inf

    def edges(self, span: Span, zone: tzinfo) -> list[float]:
        """Where the periods of this span begin and end. The range of dates cuts the first and the last."""
        first, last = round(span[0]) - _LONGEST_PERIOD, round(span[1]) + _LONGEST_PERIOD
        start, end = self.bounds(zone)
        seconds = pd.RangeIndex(first - first % _QUARTER_HOUR, last, _QUARTER_HOUR)
        seconds = seconds[(seconds >= start - _QUARTER_HOUR) & (seconds <= end)]
        local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone).tz_localize(None)
        period = {"hour": local.hour, "day": local.day, "month": local.month}[self.per or "day"]
        begins = period.diff().fillna(0) != 0
        if self.per == "hour":
            begins |= local.minute == 0  # also the hour that the clock repeats
        return sorted({start, end, *(each for each in seconds[begins].tolist() if each > start)})


def _midnight(day: str | date, days_later: int, zone: tzinfo) -> float:
    try:
        known = date.fromisoformat(day) if isinstance(day, str) else day
        return datetime.combine(known + timedelta(days_later), time(), zone).timestamp()
    except ValueError, OverflowError:
        raise CoraError(f"{day!r} is no date; write it as year, month and day, such as 2027-01-31") from None


def lies_within(bounds: Span, at: float, is_meter: bool) -> bool:
    """A meter's row holds the use before its time, so the one at midnight belongs to the day before."""
    start, end = bounds
    return start < at <= end if is_meter else start <= at < end


@dataclass(slots=True)
class _Period:
    total: float | None = None
    rounds: int = 0  # with an answer
    alarms: int = 0
    sums: Counter[str] = field(default_factory=Counter)  # of a level's figures
    causes: set[str] = field(default_factory=set)


class _Bookings:
    """One channel of one group. Period n lies between the edges n and n + 1."""

    def __init__(self, edges: Sequence[float], first: Row, interval: float, is_meter: bool) -> None:
        self._edges, self._interval, self._is_meter = edges, interval, is_meter
        self._periods: defaultdict[int, _Period] = defaultdict(_Period)
        self._start = self._end = self._settled = first.time - interval if is_meter else first.time
        self._owed: list[Span] = []  # as of the time `_settled`
        self.add = self._add_use if is_meter else self._add_level

    def _overlapping(self, start: float, end: float) -> range:
        return range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, end))

    def _mark(self, numbers: range, cause: str) -> None:
        for number in numbers:
            self._periods[number].causes.add(cause)

    def _mark_moved(self, start: float, end: float, cause: str) -> None:
        """Use has moved within this span, which does no harm if one period holds all of it."""
        if len(numbers := self._overlapping(start, end)) > 1:
            self._mark(numbers, cause)

    def _book(self, amount: float, start: float, end: float) -> None:
        for number in self._overlapping(max(start, self._edges[0]), min(end, self._edges[-1])):
            share = (min(end, self._edges[number + 1]) - max(start, self._edges[number])) / (end - start)
            self._periods[number].total = (self._periods[number].total or 0.0) + amount * share

    def _add_use(self, row: Row) -> None:
        end, debts = row.time, row.debts
        start = self._end if self._end < end else end - self._interval
        self._end = end
        number = bisect_left(self._edges, end) - 1
        period = self._periods[number]
        period.alarms += row.alarm
        if debts:
            self._owed, self._settled = debts.owed, end
            self._note(debts, end)
        elif row.cause == LOST:
            self._mark(self._overlapping(start, end), "lost")
        if row.total is None:
            return
        period.rounds += 1
        if row.uncertainty or not debts:
            period.causes.add("noise" if debts else "old")
            self._settled = end
        use = row.total - self._book_arrears(row.arrears, debts, start) if row.arrears and debts else row.total
        if number < 0 or start >= self._edges[number]:
            period.total = (period.total or 0.0) + use
        else:
            self._book(use, start, end)
            self._mark_moved(start, end, "astride")

    def _book_arrears(self, arrears: float, debts: Debts, end: float) -> float:
        """Evenly over all the time that each meter had missed. Returns what has been booked."""
        missed = {since: meters * (end - since) for since, meters in debts.arrears.items() if since < end}
        in_all = sum(missed.values())
        for since, seconds in missed.items():
            self._book(arrears * seconds / in_all, since, end)
        return arrears if missed else 0.0

    def _note(self, debts: Debts, end: float) -> None:
        for since in debts.arrears:
            self._mark_moved(since, end, "arrears")
        if debts.instalments_since is not None:
            self._mark_moved(debts.instalments_since, end, "instalments")
        if debts.joined:
            self._periods[bisect_left(self._edges, end) - 1].causes.add("joined")
        for since in debts.left:
            self._mark(self._overlapping(since, end), "left")
        for span in debts.lost:
            self._mark(self._overlapping(*span), "unpaid")

    def _add_level(self, row: Row) -> None:
        period = self._periods[bisect_right(self._edges, row.time) - 1]
        self._end = row.time + self._interval
        period.alarms += row.alarm
        if row.status in ("withheld", "extrapolated"):
            period.causes.add("unanswered")
            return
        period.rounds += 1
        for name, figure in (("estimate", row.estimate), ("mean", row.mean), *(row.extras or {}).items()):
            if isinstance(figure, float | int):
                period.sums[name] += figure  # type: ignore[assignment]
        for cause, holds in ("partial", row.cause), ("filtered", row.status == "filtered"), ("noise", row.uncertainty):
            if holds:
                period.causes.add(cause)

    def periods(self) -> Iterator[dict[str, Any]]:
        unsettled = [(self._settled, self._end)] if self._is_meter and self._settled < self._end else []
        owed = {number for span in (*self._owed, *unsettled) for number in self._overlapping(*span)}
        for number, period in self._periods.items():
            if not 0 <= number < len(self._edges) - 1 or self._edges[number] == -math.inf:
                continue
            start, end = self._edges[number : number + 2]
            further = {"owed": number in owed, "begins": start < self._start, "ends": self._end < end}
            causes = [each for name, each in _CAUSES.items() if name in period.causes or further.get(name)]
            status: str = max((quality for quality, _ in causes), key=list(Exactness).index, default=Exactness.EXACT)
            if not period.rounds and period.total is None and status not in (Exactness.OWED, Exactness.SHORT):
                status = "withheld"
            figures = {name: each / period.rounds for name, each in period.sums.items()}
            if self._is_meter:
                figures["total"] = math.nan if period.total is None else float(f"{period.total:.{_DIGITS}g}")
            cause, counts = "; ".join(words for _, words in causes), {"rounds": period.rounds, "alarms": period.alarms}
            yield {"time": start, "status": str(status), "cause": cause} | counts | figures


class Periods:
    """Takes rows in the order of their times. That includes those after the range of dates, which may pay for it."""

    def __init__(self, calendar: Calendar, span: Span, zone: tzinfo, interval: float, meters: Sequence[str]) -> None:
        self._zone, self._interval, self._meters = zone, interval, meters
        self._edges = calendar.edges((span[0] - interval, span[1]), zone)
        self._series: dict[tuple[str, str | None, str], _Bookings] = {}

    def add(self, row: Row) -> None:
        key = row.channel, row.entry, row.group
        if (series := self._series.get(key)) is None:
            is_meter = row.channel in self._meters or row.debts is not None
            series = self._series[key] = _Bookings(self._edges, row, self._interval, is_meter)
        series.add(row)

    def table(self) -> pd.DataFrame:
        """Meters have a `total`, and levels the mean of each of their figures."""
        rows = [
            period | {"channel": channel if entry is None else f"{channel}[{entry}]", "group": group}
            for (channel, entry, group), series in self._series.items()
            for period in series.periods()
        ]
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=_FIRST + _LAST)
        figures = [name for name in table if name not in _FIRST + _LAST]
        table = table.sort_values("time", kind="stable", ignore_index=True)[_FIRST + figures + _LAST]
        table["time"] = pd.to_datetime(table["time"].astype("int64"), unit="s", utc=True).dt.tz_convert(self._zone)
        return table if table["group"].any() else table.drop(columns="group")
