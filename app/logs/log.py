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
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from cora.logs import words
from cora.logs.axis import with_times
from cora.logs.files import read_files, read_frame
from cora.logs.hints import LogError, Wishes
from cora.logs.layout import Schema
from cora.logs.names import Names, find_fleet
from cora.logs.notes import LINES, Notes, counted, listed
from cora.logs.readings import blank_faults, note_running_totals, read_readings
from cora.logs.rounds import Cells, into_rounds, reports_on_change, straighten
from cora.logs.table import made_column, stack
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
    names: Names  # what became of each column

    @functools.cached_property
    def source(self) -> Source:
        return Source.of_array(self.values, self.times, self.sensors, self.channels)


def load(given: Input, hints: Wishes) -> Log:
    notes = Notes()
    return assemble(lay_out(given, hints, notes), hints, notes)


@np.errstate(invalid="ignore", over="ignore")  # a cell may be infinite
def lay_out(given: Input, hints: Wishes, notes: Notes) -> Schema:
    """Steps 1 to 3."""
    if isinstance(given, pd.DataFrame):
        tables = [read_frame(given, notes.add_file("the table"))]
    else:
        tables = read_files([given] if isinstance(given, str | os.PathLike) else given, hints, notes)
    alike = defaultdict(list)
    for table in tables:
        alike[tuple(column.name for column in table.columns)].append(table.encoded(hints.codes or {}))
    timed = with_times([stack(each) for each in alike.values()], hints, notes)
    dated = any(stamps.dated for _, stamps in timed)
    notes.left_out["tables without dates"] += [notes.where(t.places[0]) for t, stamps in timed if stamps.dated != dated]
    table = stack([table for table, stamps in timed if stamps.dated == dated])
    stamps = Stamps.joined([stamps for _, stamps in timed if stamps.dated == dated])
    names = pa.DictionaryArray.from_arrays(table.places // LINES, _file_names(notes.files))
    return Schema(table, made_column("file name", names), stamps, hints)


def _file_names(files: list[str]) -> list[str]:
    """Without their archive, type and any date, so that a sensor's daily files are one sensor."""
    folder = posixpath.commonpath([posixpath.dirname(file) for file in files])
    return [words.trimmed(_DATE.sub("", words.FILE_TYPE.sub("", file.removeprefix(folder)))) for file in files]


@np.errstate(invalid="ignore", over="ignore")
def assemble(layout: Schema, hints: Wishes, notes: Notes) -> Log:
    """Steps 4 to 6."""
    table, stamps = layout.table, layout.stamps
    for column in filter(layout.left_out.__contains__, table.columns):
        notes.left_out[layout.left_out[column]] += [column.name] if column.name else []
    numbers, groups, series = read_readings(layout, hints, notes)
    if not series:
        advice = "no column holds readings; --value names one, and --categories reads words."
        raise LogError(" ".join([advice, *notes.sentences()]))
    files = table.places // LINES
    sensors, channels, names = find_fleet(series, hints, notes)
    targets = np.full((len(layout.value), groups.max() + 1), -1, dtype=np.int32)  # places within a round
    starts = {sensor: index * len(channels) for index, sensor in enumerate(sensors)}
    for each, name in names.items():
        targets[each.column, each.group] = starts[name.sensor] + channels.index(name.channel)
    channel_of = np.where(targets < 0, -1, targets % len(channels)).astype(np.int16)
    blank_faults(numbers, channel_of.take(groups, axis=1), table.places, notes)
    loggers = groups * len(notes.files) + files if len(notes.files) > 1 else groups
    micros, clock = straighten(stamps, table.places, loggers, hints.timezone, notes)
    cells = Cells(numbers, targets.take(groups, axis=1), micros, table.places)
    if (micros == NO_TIME).any():
        cells = Cells(*(each[..., micros != NO_TIME] for each in cells))
    if hints.hold is None and reports_on_change([each.name for each in layout.time + layout.value], micros, groups):
        hints = replace(hints, hold="24h")
    times, grid = into_rounds(cells, len(sensors) * len(channels), clock, hints, notes)
    values = grid.reshape(len(times), len(sensors), len(channels))
    note_running_totals(values, channels, notes)
    first, last = (each.isoformat() if clock.dated else each for each in times[[0, -1]])
    file = notes.files[files[0]] if (files == files[0]).all() else counted(len(pd.unique(files)), "file")
    read = (
        f"Read {file}: {counted(len(times), 'round')} from {first} to {last}, {counted(len(sensors), 'sensor')} "
        f"({listed(sensors, 3)}), {counted(len(channels), 'channel')} ({listed(channels, 12)})."
    )
    return Log(times, sensors, channels, values, [read, *notes.sentences()], names)
