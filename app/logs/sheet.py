"""One table of a file, before its columns have roles."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cora.logs import times, words
from cora.logs.hints import LogError, find_columns
from cora.logs.notes import listed

_PROBE = 24


@dataclass
class Sheet:
    file: str
    names: list[str]
    units: list[str]
    cells: pd.DataFrame  # by line number and column number; any column beyond `names` means nothing
    decimal: str | None = None

    @functools.cached_property
    def _telling(self) -> list[int]:
        """The columns whose names may give them a role."""
        return [index for index, name in enumerate(self.names) if words.means(words.ANY_ROLE, name)]

    def named(self, pattern: re.Pattern[str], among: Sequence[int]) -> list[int]:
        return [index for index in self._telling if words.means(pattern, self.names[index]) and index in among]

    def chosen(self, patterns: Sequence[str], option: str) -> list[int]:
        found = find_columns(self.names, patterns)
        if patterns and not found:
            raise LogError(f"--{option} {patterns[0]} matches no column; there are {listed(self.names, 20)}")
        return found

    def encode(self, codes: Mapping[str, float]) -> None:
        """Put numbers in the place of these words, which are in lower case."""
        self.cells = self.cells.copy()
        for index, column in self.cells.items():
            if column.dtype.kind in "OUb":
                numbers = column.astype(str).str.strip().str.casefold().map(codes)
                if numbers.notna().any():
                    self.cells[index] = numbers.astype(str).where(numbers.notna(), column.astype(str))

    def probe(self, index: int) -> list[str]:
        """A few filled cells from all over a column, as text."""
        column = self.cells[index]
        cells = map(column.array.__getitem__, range(0, len(column), max(1, len(column) // _PROBE)))
        return list(map(words.tidy, [cell for cell in cells if pd.notna(cell)] or column.dropna()[:_PROBE].tolist()))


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
