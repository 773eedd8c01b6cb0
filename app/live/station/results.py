"""The station's stored results as tables. Reading them needs no key, and the station may be running."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, tzinfo
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

import pandas as pd
from dateutil.tz import gettz

from cora.aggregation.protocol import Status
from cora.basestation.results import Result, Row
from cora.common.errors import CoraError
from cora.live.files.folder import Folder
from cora.live.files.store import Columns, Store
from cora.output.periods import Calendar, Periods, lies_within
from cora.output.tables import to_frame, write_table, write_tables
from cora.parties.cards import STATION
lazy from cora.output.report import Findings, with_entries, write_report

_PART_ROWS = 10_000
_ALL = Calendar()


def own_zone() -> tzinfo:
    return gettz() or UTC


def to_rows(results: Iterable[Result], at: float) -> list[Row]:
    return [row for result in results for row in result.rows(at)]


def to_table(rows: Sequence[Row], zone: tzinfo = UTC) -> pd.DataFrame:
    """In the columns of `cora run`."""
    times = pd.to_datetime([round(1000 * row.time) for row in rows], unit="ms", utc=True)
    return to_frame(times.tz_convert(zone), rows)


def _in_parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Each of whole rounds."""
    part: list[Row] = []
    for _, of_one_round in groupby(rows, attrgetter("time")):
        part += of_one_round
        if len(part) >= _PART_ROWS:
            yield part
            part = []
    if part:
        yield part


def _tables(rows: Iterable[Row], columns: Columns, zone: tzinfo) -> Iterator[pd.DataFrame]:
    """All with the same columns, which they take from a row that has every one."""
    extras = {name: "" if is_text else 0.0 for name, is_text in columns.extras.items()}
    fullest = Row(0, 0.0, "", None, None, Status.OK, 0, 0, extras, group="any" if columns.groups else "")
    fullest = fullest._replace(arrears=0.0 if columns.arrears else None)
    for part in _in_parts(rows):
        yield to_table([fullest, *part], zone).iloc[1:]


def open_results(folder: Folder, thorough: bool = True) -> closing[Store]:
    if folder.card().role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station has results")
    return closing(Store(folder.state_file, folder.owner, thorough=thorough))


def stored_rows(folder: Folder, since: float = -math.inf) -> list[Row]:
    with open_results(folder, thorough=False) as store:
        return list(store.results(since, folder.plan.task.channel_names))


def new_periods(folder: Folder, span: tuple[float, float], calendar: Calendar, zone: tzinfo) -> Periods:
    return Periods(calendar, span, zone, folder.interval, folder.plan.task.meter_names)


def _periods(folder: Folder, store: Store, calendar: Calendar, zone: tzinfo) -> pd.DataFrame:
    periods = new_periods(folder, store.span() or (0, 0), calendar, zone)
    for row in store.results(calendar.bounds(zone)[0], folder.plan.task.channel_names):
        periods.add(row)
    return periods.table()


def _chosen(folder: Folder, store: Store, calendar: Calendar, zone: tzinfo) -> Iterator[Row]:
    """Raises before the first row, if there is none."""
    bounds, meters = calendar.bounds(zone), folder.plan.task.meter_names
    stored = store.results(bounds[0], folder.plan.task.channel_names)
    rows = (row for row in stored if lies_within(bounds, row.time, row.channel in meters))
    if (first := next(rows, None)) is None:
        raise CoraError(f"{folder.path} has no results {'on those dates' if store.span() else 'yet'}")
    return chain([first], rows)


def export(folder: Folder, path: Path | None, calendar: Calendar = _ALL, zone: tzinfo | None = None) -> None:
    """Days are by default those of this machine, and the times of rounds are in UTC."""
    with open_results(folder) as store:
        columns = None if calendar.per else store.columns()
        rows = _chosen(folder, store, calendar, zone or own_zone())
        if columns:
            write_tables(_tables(rows, columns, zone or UTC), path, fractions=columns.fractions)
        else:
            write_table(_periods(folder, store, calendar, zone or own_zone()), path)


def findings(folder: Folder, rows: Iterable[Row], zone: tzinfo, summary: Sequence[str] = ()) -> Findings:
    tables = (with_entries(to_table(part, zone), part) for part in _in_parts(rows))
    return Findings(f"Cora: task {folder.terms.id[:6]}", folder.plan, tables, summary)


def report(folder: Folder, path: Path, calendar: Calendar = _ALL, zone: tzinfo | None = None) -> None:
    zone = zone or own_zone()
    with open_results(folder) as store:
        found = findings(folder, _chosen(folder, store, calendar, zone), zone)
        periods = _periods(folder, store, calendar, zone) if calendar.per else None
        write_report(replace(found, per=calendar.per, periods=periods), path)
