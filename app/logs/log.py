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
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from cora.aggregation.task import MAX_CHANNELS
from cora.logs import faults, words
from cora.logs.axis import with_times
from cora.logs.clock import straighten
from cora.logs.files import read_files, read_frame
from cora.logs.hints import Hints, LogError, check_size
from cora.logs.layout import Guess, Layout
from cora.logs.names import Name, name_series
from cora.logs.notes import LINES, Notes, counted, listed
from cora.logs.readings import Series, read_readings
from cora.logs.rounds import Cells, into_rounds
from cora.logs.table import Table, made_column, stack
from cora.logs.times import NO_TIME, Stamps
from cora.sources import Source

Input: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame

_DATE = re.compile(r"(?<!\d)(19|20)\d\d-[01]\d(-[0-3]\d)?(?!\d)|(?<=[_ -])20\d\d[01]\d[0-3]\d(?!\d)")


@dataclass(frozen=True)
class Log:
    times: pd.Index
    sensors: list[str]
    channels: list[str]
    values: np.ndarray  # rounds by sensors by channels, NaN where missing
    summary: list[str]  # what was read, and what was left out
    names: dict[Series, Name]  # what became of each column

    @functools.cached_property
    def source(self) -> Source:
        return Source.of_array(self.values, self.times, self.sensors, self.channels)


class Sheet(NamedTuple):
    """All files as one table."""

    table: Table
    stamps: Stamps
    layout: Layout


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
        raise LogError(
            " ".join(["no column holds readings; --value names one, and --categories reads words.", *notes.sentences()])
        )
    names = name_series(readings.series, hints, min_half, notes)
    sensors = sorted({name.sensor for name in names.values()}, key=_naturally)
    ordered = sorted(names, key=lambda series: series.column if in_order else 0)
    channels = list(dict.fromkeys(names[series].channel for series in ordered))
    if len({each.kind for each in names}) > 1 or len(layout.value) == 1:  # else the order of the rows would be theirs
        channels.sort(key=_naturally)
    check_size(len(channels), MAX_CHANNELS, "channels (--channel picks some)")
    sensor_at, channel_at = ({name: index for index, name in enumerate(each)} for each in (sensors, channels))
    targets = np.full((len(layout.value), readings.groups.max() + 1), -1, dtype=np.int32)
    for series, name in names.items():
        targets[series.column, series.group] = sensor_at[name.sensor] * len(channels) + channel_at[name.channel]
    channel_of = np.where(targets < 0, -1, targets % len(channels)).astype(np.int16)
    faults.blank_faults(readings.values, channel_of.take(readings.groups, axis=1), table.places, notes)
    groups = readings.groups * len(notes.files) + table.places // LINES if len(notes.files) > 1 else readings.groups
    rows = pd.DataFrame({"time": stamps.micros, "place": table.places, "group": groups}, copy=False)
    micros, clock = straighten(rows, stamps, hints.timezone, notes)
    cells = Cells(readings.values, targets.take(readings.groups, axis=1), micros, table.places)
    if (micros == NO_TIME).any():
        cells = Cells(*(each[..., micros != NO_TIME] for each in cells))
    on_change = any(column.means(words.ON_CHANGE) for column in layout.time)
    times, grid = into_rounds(cells, len(sensors) * len(channels), on_change, clock, hints, notes)
    values = grid.reshape(len(times), len(sensors), len(channels))
    for index, channel in enumerate(channels):
        if channel != "temperature" and faults.are_running_totals(values[:, :, index]):
            notes.remarks.append(
                f"The readings of {channel} look like running totals; --counter takes each round's increase."
            )
    first, last = (each.isoformat() if clock.dated else each for each in times[[0, -1]])
    files = [notes.files[number] for number in np.flatnonzero(np.bincount(table.places // LINES))]
    read = (
        f"Read {files[0] if len(files) == 1 else counted(len(files), 'file')}: {counted(len(times), 'round')} "
        f"from {first} to {last}, {counted(len(sensors), 'sensor')} ({listed(sensors, 3)}), "
        f"{counted(len(channels), 'channel')} ({listed(channels, 12)})."
    )
    return Log(times, sensors, channels, values, [read, *notes.sentences()], names)


def _naturally(name: str) -> list[object]:
    parts = re.split(r"(\d{1,30})", name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]
