"""The station's stored results as tables. Reading them needs no key, and the station may be running."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import pandas as pd

from cora.aggregation.protocol import Status
from cora.basestation.results import Result, Row
from cora.common.errors import CoraError
from cora.live.files.folder import Folder
from cora.live.files.store import Columns, Store
from cora.output.report import Findings, Refresh, to_page, with_entries, write_report
from cora.output.tables import to_frame, write_tables
from cora.parties.cards import STATION

_PART_ROWS = 10_000
_PAGE_ROUNDS = 1000
_PAGE_ROWS = 100_000  # a task with many rows in a round gets fewer rounds


def to_rows(results: Iterable[Result], at: float) -> list[Row]:
    return [row for result in results for row in result.rows(at)]


def to_table(rows: Sequence[Row]) -> pd.DataFrame:
    """In the columns of `cora run`."""
    times = pd.to_datetime([round(1000 * row.time) for row in rows], unit="ms", utc=True)
    return to_frame(times, rows)


def with_causes(rows: Sequence[Row]) -> pd.DataFrame:
    return to_table(rows).assign(cause=[row.cause for row in rows])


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


def _tables(store: Store, columns: Columns) -> Iterator[pd.DataFrame]:
    """All with the same columns, which they take from a row that has every one."""
    extras = {name: "" if is_text else 0.0 for name, is_text in columns.extras.items()}
    fullest = Row(0, 0.0, "", None, None, Status.OK, 0, 0, extras, group="any" if columns.groups else "")
    fullest = fullest._replace(arrears=0.0 if columns.arrears else None)
    for part in _in_parts(store.results()):
        yield to_table([fullest, *part]).iloc[1:]


def _open(folder: Folder, thorough: bool = True) -> closing[Store]:
    if folder.card().role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station has results")
    return closing(Store(folder.state_file, folder.owner, thorough=thorough))


def _columns(folder: Folder, store: Store) -> Columns:
    columns = store.columns()
    if not columns.rows:
        raise CoraError(f"{folder.path} has no results yet")
    return columns


def stored_rows(folder: Folder, since: float = -math.inf) -> list[Row]:
    with _open(folder, thorough=False) as store:
        return list(store.results(since, _channels(folder)))


def export(folder: Folder, path: Path | None) -> None:
    with _open(folder) as store:
        columns = _columns(folder, store)
        write_tables(_tables(store, columns), path, fractions=columns.fractions)


def _channels(folder: Folder) -> set[str]:
    return {channel.name for channel in folder.plan.task.channels}


def _findings(folder: Folder, rows: Iterable[Row], zone: str, summary: str) -> Findings:
    parts = (with_entries(with_causes(part), part) for part in _in_parts(rows))
    tables = (table.assign(time=table["time"].dt.tz_convert(zone)) for table in parts)
    return Findings(f"Cora: task {folder.terms.id}", folder.plan, tables, [summary], units=folder.terms.task.units)


def report(folder: Folder, path: Path) -> None:
    with _open(folder) as store:
        _columns(folder, store)
        write_report(_findings(folder, store.results(channels=_channels(folder)), "UTC", "Times are in UTC."), path)


def recent_page(folder: Folder, refresh: Refresh) -> bytes:
    """For those who stand beside the station, so in its time zone."""
    with _open(folder, thorough=False) as store:
        rows_in_a_round = len(list(store.last_results())) or 1
        rounds = max(1, min(_PAGE_ROUNDS, _PAGE_ROWS // rows_in_a_round))
        rows = store.last_results(rounds, _channels(folder))
        summary = f"Up to {rounds:,} of the last rounds, in the station's time zone ({time.strftime('%Z')})."
        return to_page(_findings(folder, rows, "dateutil/", summary), refresh)
