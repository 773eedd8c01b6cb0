"""Which columns of a sheet name the sensor and the quantity, and which hold readings."""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cora.logs import words
from cora.logs.hints import Hints, find_columns
from cora.logs.notes import Notes
from cora.logs.numbers import MISSING, Numbers, is_number, read_numbers
from cora.logs.sheet import Sheet

_REPEATS = 1.5  # rows per time, from which another column must be telling the rows apart
_WIDE = 6  # columns of readings, from which a column of text is taken for a remark


def _labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes and their names. Letter case and stray spaces make no new name; an empty cell has the name ""."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    names = ["" if pd.isna(name) else words.tidy(name) for name in distinct.tolist()]
    merged, _ = pd.factorize(np.array([name.casefold() for name in names], dtype=object))
    spelling = dict(sorted(zip(merged.tolist(), names, strict=True), reverse=True))
    return merged[codes] if len(spelling) < len(names) else codes, [spelling[code] for code in range(len(spelling))]


def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not first.any() or not second.any():
        return np.asarray(first + second)
    return np.asarray(pd.factorize(first * (int(second.max()) + 1) + second)[0])


def _counts_rows(values: np.ndarray) -> bool:
    if len(values) < 5 or values[0] % 1 or abs(values[-1] - values[0]) >= len(values):
        return False
    return bool(np.ptp(values) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all())


class Roles:
    """Gives each column of one sheet its role, the surest ones first."""

    def __init__(self, sheet: Sheet, timed: list[int], micros: np.ndarray, hints: Hints, notes: Notes) -> None:
        self.sheet, self._micros, self._hints, self._notes = sheet, micros, hints, notes
        self.sensor, self.quantity = sheet.chosen(hints.sensor, "sensor"), sheet.chosen(hints.quantity, "quantity")
        self._value = sheet.chosen(hints.value, "value")
        taken = {*timed, *self.sensor, *self.quantity, *self._value, *find_columns(sheet.names, hints.ignore)}
        self._free = [index for index in range(len(sheet.names)) if index not in taken]
        self.labels = {index: _labels(sheet.cells[index]) for index in (*self.sensor, *self.quantity)}
        self.numbers = {index: self._read(index) for index in self._value}
        self.unit = self._take_labels(words.UNIT)
        if not hints.quantity:
            self.quantity = self._take_labels(words.QUANTITY)
        if not hints.sensor:
            self.sensor = self._take_labels(words.SENSOR)
        self._leave_out("row numbers", self._whole(sheet.named(words.ROW_NUMBER, self._free) + self._matching("#")))
        self._leave_out("coordinates", sheet.named(words.COORDINATE, self._free))
        self._leave_out("flags", sheet.named(words.FLAG, self._free))
        self._leave_out("further times", self._matching("(date|time)[_ ].*|.*[_ ](date|time)"))
        self._leave_out("further times", self._whole(self._matching("|".join(words.TIME_PARTS))))
        self._leave_out("further times", sheet.named(words.TIME, self._free))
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

    def _whole(self, columns: Sequence[int]) -> list[int]:
        """Those without fractions, which alone can be a count or an identifier."""
        return [i for i in columns if not any(is_number(x) and not x.isalnum() for x in self.sheet.probe(i))]

    def _take_labels(self, pattern: re.Pattern[str]) -> list[int]:
        taken = []
        for index in self.sheet.named(pattern, self._free):
            probe = [cell for cell in self.sheet.probe(index) if cell not in MISSING]
            if probe and (not all(map(is_number, probe)) or (pattern is words.SENSOR and self._identifies(index))):
                self.labels[index] = _labels(self.sheet.cells[index])
                counts_rows = len(self.labels[index][1]) == len(self._micros)
                if not (counts_rows and words.means(words.ROW_NUMBER, self.sheet.names[index])):
                    taken.append(index)
        self._free = [index for index in self._free if index not in taken]
        return taken

    def _identifies(self, index: int) -> bool:
        """In a wide table, a column of numbers named "room" is that room's readings."""
        probe = self.sheet.probe(index)
        if any("." in cell or "," in cell for cell in probe):
            return False
        numbered = words.means(words.NUMBER_OF, self.sheet.names[index])
        return numbered or len(set(probe)) == 1 or len(self._free) < _WIDE or not pd.Index(self._micros).is_unique

    def _read_the_numbers(self, named_value: list[int]) -> dict[int, Numbers]:
        cells, kinds = self.sheet.cells, [kind.kind for kind in self.sheet.cells.dtypes]
        plain = [index for index in self._free if kinds[index] in "iuf"]
        # Taking a thousand columns one by one would cost more than parsing them did.
        matrix = dict(zip(plain, cells[plain].to_numpy(dtype=float, na_value=np.nan).T, strict=True))
        return {
            index: Numbers(matrix[index]) if index in matrix else self._read(index)
            for index in self._free
            if index in matrix or index in named_value or self._holds_numbers(cells[index])
        }

    def _leave_out_blanks_and_counters(self, found: dict[int, Numbers]) -> None:
        names, columns = self.sheet.names, {index: numbers.values for index, numbers in found.items()}
        empty = {index for index, values in columns.items() if math.isnan(values[0]) and np.isnan(values).all()}
        self._leave_out("empty columns", [index for index in sorted(empty) if names[index]])
        self._free = [index for index in self._free if index not in empty]
        counting = [index for index, values in columns.items() if _counts_rows(values)]
        if 0 < 2 * len(counting) <= len(found):
            stems = Counter(words.stem(name) for name in names if not words.means(words.NAMELESS, name))
            self._leave_out("row numbers", [index for index in counting if stems[words.stem(names[index])] < 2])
        if 0 in self._free and not names[0] and 0 in found and not (columns[0] % 1).any():
            self._leave_out("row numbers", [0])

    def _fixed_per_sensor(self, values: np.ndarray) -> bool:
        return bool(self.sensor and pd.Series(values).groupby(self.codes(self.sensor)).nunique().max() == 1)

    def _sort_the_rest(self) -> None:
        named_value = self.sheet.named(words.VALUE, self._free)
        found = self._read_the_numbers(named_value)
        texts = [index for index in self._free if index not in found]
        self._leave_out_blanks_and_counters(found)
        if not self._hints.sensor:
            self._find_sensor(texts, [i for i in self._free if i in found and i not in named_value], len(found))
        axes = [index for index in self._matching("(pos_?)?[xyz]") if index in found]
        self._leave_out("coordinates", [index for index in axes if self._fixed_per_sensor(found[index].values)])
        self._leave_out("columns of text", [index for index in texts if index in self._free])
        if self._value or (self.quantity and set(named_value) & set(self._free)):
            self._leave_out("other columns", [i for i in self._free if self._value or i not in named_value])
        elif len(self._free) > _WIDE:
            self._leave_out("summaries", self.sheet.named(words.SUMMARY, self._free))
        self.numbers |= {index: found[index] for index in self._free}
        if not self._hints.quantity and all(words.take_apart(self.sheet.names[index])[1] for index in self.numbers):
            # The columns name their own quantities, so a sensor's "type" is only its make.
            makes = [index for index in self.quantity if self._fixed_per_sensor(self.labels[index][0])]
            self._leave_out("columns of text", makes)
            self.quantity = [index for index in self.quantity if index not in makes]

    def _holds_numbers(self, column: pd.Series) -> bool:
        if column.dtype.kind in "bMm":
            return False
        distinct = [words.tidy(cell) for cell in column.dropna()[:50_000].unique()[:200].tolist()]
        distinct = [cell for cell in distinct if cell not in MISSING and cell not in self._hints.missing]
        return 2 * sum(map(is_number, distinct)) >= len(distinct)

    def codes(self, columns: Sequence[int]) -> np.ndarray:
        parts = [self.labels[index][0] for index in columns]
        return functools.reduce(combine, parts) if parts else np.zeros(len(self._micros), dtype=np.int64)

    def _find_sensor(self, texts: list[int], numeric: list[int], value_columns: int) -> None:
        """Takes any further column that tells rows of one time apart, whatever its name."""
        rows, sheet = len(self._micros), self.sheet
        whole = [i for i in numeric[:4] if value_columns > 1 and all(map(str.isdigit, sheet.probe(i)))]
        if not texts and not whole:
            return
        key = combine(pd.factorize(self._micros)[0], self.codes([*self.sensor, *self.quantity, *self.unit]))
        for index in texts + whole:
            distinct = len(pd.unique(key))
            unnamed = not self.sensor and index in texts and value_columns < _WIDE
            if rows < _REPEATS * distinct and not unnamed:
                continue
            codes, names = self.labels[index] = _labels(sheet.cells[index])
            finer = combine(key, codes)
            gain = len(pd.unique(finer)) / distinct
            if index in texts:
                fits = gain >= _REPEATS or (unnamed and _WIDE <= len(names) <= rows / 2)
            else:  # readings tell rows apart too, but less cleanly than a sensor's number
                fits = gain >= _REPEATS and gain * distinct >= 0.98 * rows and len(names) <= 3 * gain
            if fits:
                (self.quantity if self._names_quantities(names) else self.sensor).append(index)
                self._free.remove(index)
                key = finer

    def _names_quantities(self, names: list[str]) -> bool:
        """Beside a sensor's name, an unknown label is safer as a quantity: those are never averaged together."""
        known = not any(words.take_apart(name)[0] for name in names)
        return known or len(names) < _WIDE <= self.codes(self.sensor).max() + 1
