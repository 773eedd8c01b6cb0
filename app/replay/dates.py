"""A replay's rows by date and by period. Times without a zone are taken as they stand."""

from collections.abc import Sequence
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cora.basestation.accounts import Debts
from cora.common.errors import CoraError
from cora.output.periods import Calendar, Periods, lies_within
from cora.replay.run import Run
from cora.sources import Source


def _clock(source: Source) -> tuple[list[float], tzinfo]:
    """Seconds since 1970: where the interval before the first round begins, and then each round by its number."""
    times = pd.DatetimeIndex(source.times)
    seconds = times.as_unit("us").asi8 / 1e6
    interval = np.median(np.diff(seconds)) if len(seconds) > 1 else 1
    return [float(seconds[0] - interval), *seconds.tolist()], times.tz or UTC


def check_dates(calendar: Calendar, source: Source) -> None:
    if calendar == Calendar():
        return
    if pd.Index(source.times).dtype.kind != "M":
        raise CoraError("--per, --since and --until need readings with dates, and these have only numbers for times")
    seconds, zone = _clock(source)
    bounds = calendar.bounds(zone)
    if not any(lies_within(bounds, at, each.is_meter) for at in seconds[1:] for each in source.channels):
        raise CoraError(f"no round lies on those dates; they run from {source.times[0]} to {source.times[-1]}")


def on_dates(run: Run, calendar: Calendar) -> list[bool]:
    """For each row."""
    if not calendar.since and not calendar.until:
        return [True] * len(run.rows)
    seconds, zone = _clock(run.source)
    bounds, meters = calendar.bounds(zone), run.task.meter_names
    return [lies_within(bounds, seconds[row.round], row.channel in meters) for row in run.rows]


def _dated(debts: Debts, seconds: Sequence[float]) -> Debts:
    """A replay's station knows rounds only by their numbers."""

    def at(number: float) -> float:
        return seconds[int(number)]

    return replace(
        debts,
        arrears={at(since): meters for since, meters in debts.arrears.items()},
        instalments_since=None if debts.instalments_since is None else at(debts.instalments_since),
        joined=False,  # a log has no use from before
        owed=[(at(start), at(end)) for start, end in debts.owed],
    )


def by_period(run: Run, calendar: Calendar) -> pd.DataFrame:
    seconds, zone = _clock(run.source)
    periods = Periods(calendar, (min(seconds), max(seconds)), zone, seconds[1] - seconds[0], run.task.meter_names)
    for row in run.rows:
        periods.add(row._replace(time=seconds[row.round], debts=row.debts and _dated(row.debts, seconds)))
    table = periods.table()
    return table if pd.DatetimeIndex(run.source.times).tz else table.assign(time=table["time"].dt.tz_localize(None))
