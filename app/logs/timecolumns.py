"""Which columns of a sheet hold the time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cora.logs import times, words
from cora.logs.hints import Hints, find_columns
from cora.logs.notes import Notes
from cora.logs.numbers import is_number, read_numbers
from cora.logs.sheet import Sheet


def _mostly(cells: list[str], test: Callable[[str], bool]) -> bool:
    return 2 * sum(map(test, cells)) > len(cells)


def time_columns(sheet: Sheet, hints: Hints) -> list[int]:
    """One column, a date and a clock, the parts of a date, or none at all."""
    if hints.time:
        return sheet.chosen(hints.time, "time")
    cells, ignored, kinds = sheet.cells, find_columns(sheet.names, hints.ignore), list(sheet.cells.dtypes)
    every = [index for index in range(len(sheet.names)) if index not in ignored]
    probes = {index: sheet.probe(index) for index in every if kinds[index].kind not in "iufb"}
    clocks = [i for i, probe in probes.items() if _mostly(probe, times.is_clock)]
    dates = [i for i, probe in probes.items() if i not in clocks and _mostly(probe, times.looks_like_time)]
    named = sheet.named(words.TIME, every)
    parts = {words.plain(sheet.names[index]): index for index in every}
    calendar = [parts[part] for part in words.TIME_PARTS if part in parts]
    if dates:
        best = max(dates, key=lambda i: (len(set(probes[i])) > 1, i in named))
        if any(":" in cell and "00:00:00" not in cell for cell in probes[best]):
            return [best]
        return [best, *(clocks or [parts[part] for part in ("hour", "minute") if part in parts][:2])][
            : 3 - bool(clocks)
        ]
    if all(part in parts for part in words.TIME_PARTS[:3]):
        return calendar[:3] + (clocks[:1] or calendar[3:])
    if named or clocks:
        return list(dict.fromkeys(named[:1] + clocks[:1]))
    first = cells[0].dropna()
    if 0 in every and first.dtype.kind in "iuf" and first.nunique() > 1:
        if words.plain(sheet.names[0]) in ("", "t", "epoch") or words.means(words.ROW_NUMBER, sheet.names[0]):
            return [0]
        like_second = words.stem(sheet.names[0]) == words.stem(sheet.names[1 % len(sheet.names)])
        if first.is_monotonic_increasing and (not like_second or words.means(words.NAMELESS, sheet.names[0])):
            return [0]
    return []


def time_cells(sheet: Sheet, chosen: list[int], notes: Notes) -> times.Stamps | pd.Series:
    """The times, or their text if that has yet to be read together with the other files'."""
    cells = sheet.cells
    if not chosen:
        notes.say("No column holds times, so each row is a round; --time names one.")
        return times.from_numbers(np.arange(len(cells), dtype=float), "", notes)._replace(dated=False)
    column = cells[chosen[0]]
    if len(chosen) > 1:
        texts = [cells[i].astype("str").str.replace(r"\.0$|[T ]00:00:00(\.0+)?$", "", regex=True) for i in chosen]
        if len(texts) > 2 and not _mostly(sheet.probe(chosen[0]), times.looks_like_time):
            texts[:3] = [texts[0] + "-" + texts[1] + "-" + texts[2]]
        date, *clock = texts
        clock[1:] = [part.str.zfill(2) for part in clock[1:]]
        return (
            date + " " + clock[0].str.cat(clock[1:] or [clock[0].str[:0]], sep=":").str.rstrip(":") if clock else date
        )
    if column.dtype.kind == "M":
        return times.from_datetimes(column)
    if column.dtype.kind == "m":
        return times.from_numbers(column.dt.total_seconds().to_numpy(), "", notes)
    if column.dtype.kind in "iuf" or _mostly(probe := sheet.probe(chosen[0]), is_number):
        numbers = read_numbers(column, cells.index, sheet.decimal, set()).values
        return times.from_numbers(numbers, sheet.names[chosen[0]], notes)
    return times.from_clocks(column.astype("str")) if _mostly(probe, times.is_clock) else column.astype("str")
