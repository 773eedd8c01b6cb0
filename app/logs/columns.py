"""Which columns of a sheet hold the time, the sensor, the quantity and the readings."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs import times, words
from cora.logs.hints import MAX_SERIES, Hints, LogError, check_size, find_columns
from cora.logs.notes import Notes, listed
from cora.logs.numbers import MISSING, Numbers, is_number, read_numbers
from cora.logs.text import Sheet

_PROBE = 24
_REPEATS = 1.5  # rows per time, from which another column must be telling the rows apart
_WIDE = 6  # columns of readings, from which a column of text is taken for a remark


class Series(NamedTuple):
    """What a file says about one run of readings."""

    file: str
    tag: str  # from the sensor columns
    kind: str  # from the quantity columns
    column: str
    unit: str


@dataclass
class Block:
    """A sheet's readings. Row r of column c belongs to `series[c * group_count + groups[r]]`."""

    file: str
    lines: np.ndarray
    micros: np.ndarray
    absolute: np.ndarray
    groups: np.ndarray
    values: np.ndarray  # columns by rows
    series: list[Series]
    on_change: bool

    def spread_out(self, per_series: np.ndarray) -> np.ndarray:
        """A value for each series, in a shape that broadcasts against `values`."""
        table = per_series.reshape(len(self.values), -1)
        return table[:, :1] if (table == table[:, :1]).all() else table.take(self.groups, axis=1)


def _probe(column: pd.Series) -> list[str]:
    cells = map(column.array.__getitem__, range(0, len(column), max(1, len(column) // _PROBE)))
    return list(map(words.tidy, [cell for cell in cells if pd.notna(cell)] or column.dropna()[:_PROBE].tolist()))


def _mostly(cells: list[str], test: Callable[[str], bool]) -> bool:
    return 2 * sum(map(test, cells)) > len(cells)


def _named(sheet: Sheet, pattern: re.Pattern[str], among: Sequence[int]) -> list[int]:
    return [index for index in sheet.telling if words.means(pattern, sheet.names[index]) and index in among]


def _chosen(sheet: Sheet, patterns: Sequence[str], option: str) -> list[int]:
    found = find_columns(sheet.names, patterns)
    if patterns and not found:
        raise LogError(f"--{option} {patterns[0]} matches no column; there are {listed(sheet.names, 20)}")
    return found


def upright(sheet: Sheet) -> Sheet:
    """Turns a table that has a column for each time, and a row for each sensor."""
    if len(sheet.names) < 3 or not all(map(times.looks_like_time, sheet.names[-2:])):
        return sheet
    timed = [index for index, name in enumerate(sheet.names) if times.looks_like_time(name)]
    rows = sheet.cells.dropna(how="all")
    cells = rows[timed].T.set_axis(range(1, len(rows) + 1), axis=1)
    cells.insert(0, 0, [sheet.names[index] for index in timed])
    names = ["time", *map(words.tidy, rows[0] if timed[0] else rows.index)]
    return Sheet(sheet.file, names, [""] * len(names), cells.set_axis(cells.index + 1), sheet.decimal)


def time_columns(sheet: Sheet, hints: Hints) -> list[int]:
    """One column, a date and a clock, the parts of a date, or none at all."""
    if hints.time:
        return _chosen(sheet, hints.time, "time")
    cells, ignored, kinds = sheet.cells, find_columns(sheet.names, hints.ignore), list(sheet.cells.dtypes)
    every = [index for index in range(len(sheet.names)) if index not in ignored]
    probes = {index: _probe(cells[index]) for index in every if kinds[index].kind not in "iufb"}
    clocks = [i for i, probe in probes.items() if _mostly(probe, times.is_clock)]
    dates = [i for i, probe in probes.items() if i not in clocks and _mostly(probe, times.looks_like_time)]
    named = _named(sheet, words.TIME, every)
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
        if len(texts) > 2 and not _mostly(_probe(texts[0]), times.looks_like_time):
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
    if column.dtype.kind in "iuf" or _mostly(probe := _probe(column), is_number):
        numbers = read_numbers(column, cells.index, sheet.decimal, set()).values
        return times.from_numbers(numbers, sheet.names[chosen[0]], notes)
    return times.from_clocks(column.astype("str")) if _mostly(probe, times.is_clock) else column.astype("str")


def _labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes and their names. Letter case and stray spaces make no new name; an empty cell has the name ""."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    names = ["" if pd.isna(name) else words.tidy(name) for name in distinct.tolist()]
    merged, _ = pd.factorize(np.array([name.casefold() for name in names], dtype=object))
    spelling = dict(sorted(zip(merged.tolist(), names, strict=True), reverse=True))
    return merged[codes] if len(spelling) < len(names) else codes, [spelling[code] for code in range(len(spelling))]


def _combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not first.any() or not second.any():
        return np.asarray(first + second)
    return np.asarray(pd.factorize(first * (int(second.max()) + 1) + second)[0])


def _counts_rows(values: np.ndarray) -> bool:
    if len(values) < 5 or values[0] % 1 or abs(values[-1] - values[0]) >= len(values):
        return False
    return bool(np.ptp(values) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all())


class _Roles:
    """Gives each column of one sheet its role, the surest ones first."""

    def __init__(self, sheet: Sheet, timed: list[int], micros: np.ndarray, hints: Hints, notes: Notes) -> None:
        self.sheet, self._micros, self._hints, self._notes = sheet, micros, hints, notes
        self.sensor, self.quantity = _chosen(sheet, hints.sensor, "sensor"), _chosen(sheet, hints.quantity, "quantity")
        self._value = _chosen(sheet, hints.value, "value")
        taken = {*timed, *self.sensor, *self.quantity, *self._value, *find_columns(sheet.names, hints.ignore)}
        self._free = [index for index in range(len(sheet.names)) if index not in taken]
        self.labels = {index: _labels(sheet.cells[index]) for index in (*self.sensor, *self.quantity)}
        self.numbers = {index: self._read(index) for index in self._value}
        self.unit = self._take_labels(words.UNIT)
        if not hints.quantity:
            self.quantity = self._take_labels(words.QUANTITY)
        if not hints.sensor:
            self.sensor = self._take_labels(words.SENSOR, numeric=True)
        self._leave_out("row numbers", _named(sheet, words.ROW_NUMBER, self._free) + self._matching("#"))
        self._leave_out("coordinates", _named(sheet, words.COORDINATE, self._free))
        self._leave_out("flags", _named(sheet, words.FLAG, self._free))
        self._leave_out(
            "further times", self._matching(rf"(date|time)[_ ].*|.*[_ ](date|time)|{'|'.join(words.TIME_PARTS)}")
        )
        self._leave_out("further times", _named(sheet, words.TIME, self._free))
        self._sort_the_rest()

    def _matching(self, pattern: str) -> list[int]:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [index for index in self._free if matches(self.sheet.names[index])]

    def _read(self, index: int) -> Numbers:
        cells = self.sheet.cells
        return read_numbers(cells[index], cells.index, self.sheet.decimal, set(self._hints.missing))

    def _leave_out(self, what: str, columns: Sequence[int]) -> None:
        names = (self.sheet.names[index] or f"column {index + 1}" for index in columns)
        self._notes.left_out(what, names)
        gone = set(columns)
        self._free = [index for index in self._free if index not in gone]

    def _take_labels(self, pattern: re.Pattern[str], numeric: bool = False) -> list[int]:
        taken = []
        for index in _named(self.sheet, pattern, self._free):
            probe = [cell for cell in _probe(self.sheet.cells[index]) if cell not in MISSING]
            measured = any(is_number(cell) and not (numeric and cell.isdigit()) for cell in probe)
            if probe and not (measured and all(map(is_number, probe)) and (not numeric or "." in "".join(probe))):
                _, names = self.labels[index] = _labels(self.sheet.cells[index])
                name = self.sheet.names[index]
                counts = len(names) == len(self._micros) and words.means(words.ROW_NUMBER, name)
                # In a wide table, a column of whole numbers named "room" is that room's readings.
                place = all(map(is_number, probe)) and len(names) > 1 and len(self._free) >= _WIDE
                place = place and not words.means(words.NUMBER_OF, name) and pd.Index(self._micros).is_unique
                if not counts and not place:
                    taken.append(index)
        self._free = [index for index in self._free if index not in taken]
        return taken

    def _sort_the_rest(self) -> None:
        sheet, texts, found = self.sheet, [], {}
        named_value, kinds = _named(sheet, words.VALUE, self._free), [kind.kind for kind in sheet.cells.dtypes]
        plain = [index for index in self._free if kinds[index] in "iuf"]
        # Taking a thousand columns one by one would cost more than parsing them did.
        matrix = dict(zip(plain, sheet.cells[plain].to_numpy(dtype=float, na_value=np.nan).T, strict=True))
        for index in self._free:
            if index in matrix:
                found[index] = Numbers(matrix[index])
            elif index in named_value or self._holds_numbers(sheet.cells[index]):
                found[index] = self._read(index)
            else:
                texts.append(index)
        empty = [
            index
            for index, numbers in found.items()
            if math.isnan(numbers.values[0]) and np.isnan(numbers.values).all()
        ]
        self._leave_out("empty columns", [index for index in empty if sheet.names[index]])
        counting = [index for index, numbers in found.items() if _counts_rows(numbers.values)]
        if 0 < 2 * len(counting) <= len(found):
            stems = Counter(words.stem(name) for name in sheet.names if not words.means(words.NAMELESS, name))
            self._leave_out("row numbers", [index for index in counting if stems[words.stem(sheet.names[index])] < 2])
        if 0 in self._free and not sheet.names[0] and 0 in found and not (found[0].values % 1).any():
            self._leave_out("row numbers", [0])
        self._free = [index for index in self._free if index not in empty]
        if not self._hints.sensor:
            self._find_sensor(texts, [i for i in self._free if i in found and i not in named_value], len(found))
        if self.sensor:
            axes = [index for index in self._matching("(pos_?)?[xyz]") if index in found]
            owners = self.codes(self.sensor)
            fixed = [i for i in axes if pd.Series(found[i].values).groupby(owners).nunique().max() == 1]
            self._leave_out("coordinates", fixed)
        self._leave_out("columns of text", [index for index in texts if index in self._free])
        if self._value or (self.quantity and set(named_value) & set(self._free)):
            self._leave_out("other columns", [i for i in self._free if self._value or i not in named_value])
        elif len(self._free) > _WIDE:
            self._leave_out("summaries", _named(sheet, words.SUMMARY, self._free))
        self.numbers |= {index: found[index] for index in self._free}

    def _holds_numbers(self, column: pd.Series) -> bool:
        if column.dtype.kind in "bMm":
            return False
        distinct = [words.tidy(cell) for cell in column.dropna()[:50_000].unique()[:200].tolist()]
        distinct = [cell for cell in distinct if cell not in MISSING and cell not in self._hints.missing]
        return 2 * sum(map(is_number, distinct)) >= len(distinct)

    def codes(self, columns: Sequence[int]) -> np.ndarray:
        parts = [self.labels[index][0] for index in columns]
        return functools.reduce(_combine, parts) if parts else np.zeros(len(self._micros), dtype=np.int64)

    def _find_sensor(self, texts: list[int], numeric: list[int], value_columns: int) -> None:
        """Takes any further column that tells rows of one time apart, whatever its name."""
        rows, cells = len(self._micros), self.sheet.cells
        whole = [i for i in numeric[:4] if value_columns > 1 and all(map(str.isdigit, _probe(cells[i])))]
        if not texts and not whole:
            return
        key = _combine(pd.factorize(self._micros)[0], self.codes([*self.sensor, *self.quantity, *self.unit]))
        for index in texts + whole:
            distinct = len(pd.unique(key))
            unnamed = not self.sensor and index in texts and value_columns < _WIDE
            if rows < _REPEATS * distinct and not unnamed:
                continue
            codes, names = self.labels[index] = _labels(cells[index])
            finer = _combine(key, codes)
            gain = len(pd.unique(finer)) / distinct
            if index in texts:
                fits = gain >= _REPEATS or (unnamed and _WIDE <= len(names) <= rows / 2)
            else:  # readings tell rows apart too, but less cleanly than a sensor's number
                fits = gain >= _REPEATS and gain * distinct >= 0.98 * rows and len(names) <= 3 * gain
            if fits:
                quantities = all(words.take_apart(name)[0] == "" for name in names)
                (
                    self.quantity if quantities or (self.sensor and self._names_quantities(index)) else self.sensor
                ).append(index)
                self._free.remove(index)
                key = finer

    def _names_quantities(self, index: int) -> bool:
        """Beside a sensor's name, an unknown label is safer as a quantity: those are never averaged together."""
        return len(self.labels[index][1]) < _WIDE <= self.codes(self.sensor).max() + 1


def read_block(sheet: Sheet, timed: list[int], stamps: times.Stamps, hints: Hints, notes: Notes) -> Block:
    valid = stamps.micros != times.NO_TIME
    if not valid.all():
        others = sheet.cells[~valid].replace(r"^\s*$", None, regex=True).dropna(how="all")
        if len(others) > max(3, valid.sum()) or not valid.any():
            line, cell = (others.index[0], others[timed[0]].iloc[0]) if len(others) else (sheet.cells.index[0], "")
            raise LogError(
                f"line {line}: {cell!r} is no time that Cora knows; name another column with --time, or --ignore it"
            )
        notes.found("line", "without a time left out", sheet.file, others.index, others[timed[0]].dropna()[:9])
        sheet.cells = sheet.cells[valid]
        stamps = stamps._replace(micros=stamps.micros[valid], absolute=stamps.absolute[valid])
    micros, lines = stamps.micros.copy(), sheet.cells.index.to_numpy()
    roles = _Roles(sheet, timed, micros, hints, notes)
    for numbers in roles.numbers.values():
        if numbers.unreadable is not None:
            notes.found("cell", "with no number taken as missing", sheet.file, lines[numbers.unreadable], numbers.words)
    groups = roles.codes([*roles.sensor, *roles.quantity, *roles.unit])
    for numbers in roles.numbers.values():
        if numbers.units is not None:  # a unit that changes from row to row makes another series
            units = pd.Series(numbers.units).replace("", None).groupby(groups).ffill().groupby(groups).bfill()
            numbers.units[:] = units.fillna("")
            groups = _combine(groups, pd.factorize(numbers.units)[0])
    firsts = np.zeros(groups.max() + 1, dtype=int)
    firsts[groups] = np.arange(len(groups))
    check_size(len(firsts) * len(roles.numbers), MAX_SERIES, "series of readings")

    def described(columns: list[int]) -> list[str]:
        """Columns that add nothing to the ones before them stay out of the name."""
        telling: list[int] = []
        for index in sorted(columns, key=lambda index: len(roles.labels[index][1]) == 1):
            if not telling or roles.codes([*telling, index]).max() > roles.codes(telling).max():
                telling.append(index)
        parts = [np.array(roles.labels[i][1], dtype=object)[roles.labels[i][0][firsts]] for i in telling]
        return [" ".join(each).strip() for each in zip(*parts, strict=True)] if parts else [""] * len(firsts)

    tags, kinds, row_units = described(roles.sensor), described(roles.quantity), described(roles.unit)
    series = [
        Series(sheet.file, tag, kind, sheet.names[i] or f"column {i + 1}", unit or own or sheet.units[i])
        for i, numbers in roles.numbers.items()
        for tag, kind, unit, own in zip(
            tags, kinds, row_units, [""] * len(firsts) if numbers.units is None else numbers.units[firsts], strict=True
        )
    ]
    values = np.array([numbers.values for numbers in roles.numbers.values()]).reshape(-1, len(lines))
    if any(tags) and not all(tags):
        nameless = np.array([not tag for tag in tags])[groups]
        notes.found("line", "without a sensor left out", sheet.file, lines[nameless])
        values[:, nameless] = np.nan
    on_change = any(words.means(words.ON_CHANGE, sheet.names[index]) for index in timed)
    return Block(sheet.file, lines, micros, stamps.absolute, groups, values, series, on_change)
