"""A sheet's readings as numbers, each with its time and its series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs import times, words
from cora.logs.hints import MAX_SERIES, Hints, LogError, check_size
from cora.logs.notes import Notes
from cora.logs.roles import Roles, combine
from cora.logs.sheet import Sheet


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
    roles = Roles(sheet, timed, micros, hints, notes)
    for numbers in roles.numbers.values():
        if numbers.unreadable is not None:
            notes.found("cell", "with no number taken as missing", sheet.file, lines[numbers.unreadable], numbers.words)
    groups = roles.codes([*roles.sensor, *roles.quantity, *roles.unit])
    for numbers in roles.numbers.values():
        if numbers.units is not None:  # a unit that changes from row to row makes another series
            units = pd.Series(numbers.units).replace("", None).groupby(groups).ffill().groupby(groups).bfill()
            numbers.units[:] = units.fillna("")
            groups = combine(groups, pd.factorize(numbers.units)[0])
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
