"""A log is read in six steps, each of which uses only the results of those before it.

1. files.py: bytes become tables.
2. axis.py: each row gets its time, and the tables become one.
3. layout.py: the other columns get their roles.
4. readings.py: the cells become numbers, in series.
5. names.py: each series gets a sensor and a channel.
6. rounds.py: the readings are sorted into rounds.
"""

import functools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cora.logs import faults, words
from cora.logs.axis import with_times
from cora.logs.clock import straighten
from cora.logs.files import read_files, read_frame
from cora.logs.hints import Hints, LogError
from cora.logs.layout import ColumnRoles, Guess
from cora.logs.names import Name, find_fleet
from cora.logs.notes import LINES, Notes, counted, listed
from cora.logs.readings import Trace, read_readings
from cora.logs.rounds import Cells, into_rounds
from cora.logs.table import Table, made_column, stack
from cora.logs.times import NO_TIME, Stamps
from cora.sources import Source

type Input = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame

_DATE = re.compile(r"(?<!\d)(19|20)\d\d-[01]\d(-[0-3]\d)?(?!\d)|(?<=[_ -])20\d\d[01]\d[0-3]\d(?!\d)")


@dataclass(frozen=True)
class Log:
    times: pd.Index
    sensors: list[str]
    channels: list[str]
    values: np.ndarray  # rounds by sensors by channels, NaN where missing
    summary: list[str]  # what was read, and what was left out
    names: dict[Trace, Name]  # what became of each column

    @functools.cached_property
    def source(self) -> Source:
        return Source.of_array(self.values, self.times, self.sensors, self.channels)


class Sheet(NamedTuple):
    """All files as one table."""

    table: Table
    stamps: Stamps
    layout: ColumnRoles


def load(
    given: Input, hints: Hints, min_half: int = 3, codes: Mapping[str, float] | None = None, in_order: bool = False
) -> Log:
    """`codes` has the numbers that words, in lower case, stand for. `in_order` keeps the columns' order."""
    notes = Notes()
    return assemble(lay_out(given, hints, notes, codes), hints, notes, min_half, in_order)


@np.errstate(invalid="ignore", over="ignore")  # a reading may be infinite
def lay_out(given: Input, hints: Hints, notes: Notes, codes: Mapping[str, float] | None = None) -> Sheet:
    """Steps 1 to 3."""
    if isinstance(given, pd.DataFrame):
        tables = [read_frame(given, notes.add_file("the table"))]
    else:
        tables = read_files([given] if isinstance(given, str | os.PathLike) else given, hints, notes)
    alike = defaultdict(list)
    for table in tables:
        alike[tuple(column.name for column in table.columns)].append(table.encoded(codes) if codes else table)
    timed = with_times([stack(each) for each in alike.values()], hints, notes)
    dated = any(stamps.dated for _, stamps in timed)
    notes.left_out["tables without dates"] += [notes.where(t.places[0]) for t, stamps in timed if stamps.dated != dated]
    table = stack([table for table, stamps in timed if stamps.dated == dated])
    stamps = Stamps.joined([stamps for _, stamps in timed if stamps.dated == dated])
    names = pa.DictionaryArray.from_arrays(table.places // LINES, _file_names(notes.files))
    return Sheet(table, stamps, Guess(table, made_column("file name", names), stamps, hints).layout)


def _file_names(files: list[str]) -> list[str]:
    """Without their archive, type and any date, so that a sensor's daily files are one sensor."""
    folder = posixpath.commonpath([posixpath.dirname(file) for file in files])
    return [words.trimmed(_DATE.sub("", words.FILE_TYPE.sub("", file.removeprefix(folder)))) for file in files]


@np.errstate(invalid="ignore", over="ignore")
def assemble(sheet: Sheet, hints: Hints, notes: Notes, min_half: int = 3, in_order: bool = False) -> Log:
    """Steps 4 to 6."""
    table, stamps, layout = sheet
    for column in filter(layout.left_out.__contains__, table.columns):
        notes.left_out[layout.left_out[column]] += [column.name] if column.name else []
    readings = read_readings(layout, table.places, hints, notes) if layout.value else None
    if not readings or not readings.series:
        advice = "no column holds readings; --value names one, and --categories reads words."
        raise LogError(" ".join([advice, *notes.sentences()]))
    files = table.places // LINES
    series = sorted(readings.series, key=lambda each: each.column) if in_order else readings.series
    fleet = find_fleet(series, hints, min_half, notes)
    sensors, channels, names = fleet
    targets = fleet.targets(len(layout.value), readings.groups.max() + 1)
    channel_of = np.where(targets < 0, -1, targets % len(channels)).astype(np.int16)
    faults.blank_faults(readings.values, channel_of.take(readings.groups, axis=1), table.places, notes)
    groups = readings.groups * len(notes.files) + files if len(notes.files) > 1 else readings.groups
    micros, clock = straighten(stamps, table.places, groups, hints.timezone, notes)
    cells = Cells(readings.values, targets.take(readings.groups, axis=1), micros, table.places)
    if (micros == NO_TIME).any():
        cells = Cells(*(each[..., micros != NO_TIME] for each in cells))
    on_change = any(column.means(words.ON_CHANGE) for column in layout.time)
    times, grid = into_rounds(cells, len(sensors) * len(channels), on_change, clock, hints, notes)
    values = grid.reshape(len(times), len(sensors), len(channels))
    faults.note_running_totals(values, channels, notes)
    first, last = (each.isoformat() if clock.dated else each for each in times[[0, -1]])
    file = notes.files[files[0]] if (files == files[0]).all() else counted(len(pd.unique(files)), "file")
    read = (
        f"Read {file}: {counted(len(times), 'round')} from {first} to {last}, {counted(len(sensors), 'sensor')} "
        f"({listed(sensors, 3)}), {counted(len(channels), 'channel')} ({listed(channels, 12)})."
    )
    return Log(times, sensors, channels, values, [read, *notes.sentences()], names)
