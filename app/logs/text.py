"""Finds the table in delimited text: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs import words
from cora.logs.hints import MAX_CELLS, MAX_COLUMNS, Hints, LogError, check_size, find_columns
from cora.logs.notes import Notes
from cora.logs.numbers import MISSING, decimal_mark, is_number
from cora.logs.times import looks_like_time

_SEPARATORS = "\t;|, "  # by precedence: a file with semicolons may well have commas in its numbers
_SAMPLE_LINES, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 500, 12, 16
_SAMPLE_CHARACTERS = 4_000_000


class NoTable(LogError):
    """A file or worksheet holds no readings at all."""


@dataclass
class Sheet:
    file: str
    names: list[str]
    units: list[str]
    cells: pd.DataFrame  # its columns are numbered from 0, and its index holds line numbers
    decimal: str | None = None


class _Head(NamedTuple):
    separator: str
    rows: list[list[str]]  # one for each line
    start: int  # the first row of readings
    key: int  # the column that tells readings from other rows

    @property
    def sample(self) -> list[list[str]]:
        return [row for row in self.rows[self.start : self.start + _SAMPLE_ROWS] if _keyed(row, self.key)]


def _split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _keyed(row: list[str], key: int) -> bool:
    return len(row) > max(key, 1) and not row[0].startswith("#") and (looks_like_time(row[key]) or is_number(row[key]))


def _key_column(rows: list[list[str]]) -> int | None:
    """The first column that holds times in half of these rows or, failing that, numbers."""
    for test in (looks_like_time, is_number):
        for column in range(_SAMPLE_COLUMNS):
            if 2 * sum(len(row) > max(column, 1) and test(row[column]) for row in rows) >= len(rows):
                return column
    return None


def _find_head(text: str) -> _Head:
    lines = text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    check_size(max(lines[0].count(separator) for separator in _SEPARATORS[:-1]) + 1, MAX_COLUMNS, "columns")
    filled = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    late = filled[len(filled) // 2 :]  # past any title
    probe = late[:: max(1, len(late) // _SAMPLE_ROWS)]
    for separator in (each for each in _SEPARATORS if any(each in line for line in probe)):
        rows = [_split(line, separator) for line in probe]
        if (key := _key_column(rows)) is None:
            continue
        width = Counter(len(row) for row in rows if _keyed(row, key)).most_common(1)[0][0]
        test = looks_like_time if any(len(row) > key and looks_like_time(row[key]) for row in rows) else is_number
        rows, start = [], None
        for index, line in enumerate(lines):
            rows.append(row := _split(line, separator))
            if _keyed(row, key) and test(row[key]) and (start is not None or 2 * len(row) > width):
                start = index if start is None else start
            elif len(row) > key and words.means(words.TIME, row[key]) and (start is None or index < start + 3):
                start = None  # what looked like readings was part of a title
            if start is not None and index > start + _SAMPLE_ROWS:
                break
        if start is not None:
            earlier = [row for row in rows[:start] if any(map(looks_like_time, row)) and any(map(is_number, row))]
            # With several tables, the sample may have been drawn from a later one.
            return _find_head("\n".join(lines[:start])) if len(earlier) > 3 else _Head(separator, rows, start, key)
    raise NoTable("found no rows with a time and readings")


def _find_header(head: _Head, width: int) -> int | None:
    """Titles and units rows have fewer different cells than the header, and no name for the time."""

    def merit(index: int) -> tuple[bool, bool, int]:
        row = head.rows[index]
        annotation = row[0].startswith("#") and len(row[0]) > 1
        named = any(words.means(words.TIME, cell) for cell in row[: head.key + 1][-2:])
        return named, not annotation, len(set(row[:width]) - {""})

    full = [index for index, row in enumerate(head.rows[: head.start]) if 2 * sum(map(bool, row)) >= max(width, 1)]
    return max(full, key=merit, default=None)


def _name_columns(head: _Head) -> tuple[list[str], list[str], list[int]]:
    """Each column's name and unit, and the rows that they came from."""
    sample = head.sample
    width = max(max(i + 1 for i, cell in enumerate(row) if cell) for row in sample)
    usual = Counter(map(len, sample)).most_common(1)[0][0]
    header = _find_header(head, min(width, usual))
    if header is None:
        return [f"column {index + 1}" for index in range(usual)], [""] * usual, []
    names = list(head.rows[header])
    if head.separator == " " and names[0] == "#" and len(names) > usual:
        del names[0]
    shift = len(names) + 1 == usual == width and (head.key > 0 or looks_like_time(sample[0][1]))
    below = [index for index in range(header + 1, head.start) if any(head.rows[index])][:1]
    units = head.rows[below[0]] if below else []
    if sum(map(is_number, units)) > len(units) / 2 or (units and units[0].startswith("#")):
        below, units = [], []
    elif not below and header and len(set(names)) < len(names) and len(set(head.rows[header - 1][1:]) - {""}) > 1:
        # A row of merged cells above names that repeat.
        above = pd.Series(head.rows[header - 1][: len(names)]).replace("", None).ffill().fillna("")
        names[1 : len(above)] = (f"{group} {name}" for group, name in list(zip(above, names, strict=False))[1:])
        below = [header - 1]
    if shift:  # the header has no name for the row numbers, or only one for the date and the clock
        names, units = ["", *names], ["", *units]
    units = (units + [""] * len(names))[: len(names)]
    return list(map(words.tidy, names)), list(map(words.tidy, units)), [header, *below]


def read_text(text: str, file: str, hints: Hints, notes: Notes) -> Iterator[Sheet]:
    """One sheet for each header: a file may hold several tables."""
    position, line = 0, 1
    while position < len(text):
        try:
            head = _find_head(text[position : position + _SAMPLE_CHARACTERS])
            names, units, used = _name_columns(head)
        except csv.Error as error:
            raise LogError(f"not a table: {error}") from None
        check_size(len(names), MAX_COLUMNS, "columns")
        skipped = [line + i for i, row in enumerate(head.rows[: head.start]) if any(row) and i not in used]
        notes.found("line", "above the readings left out", file, skipped)
        for _ in range(head.start):
            position, line = text.index("\n", position) + 1, line + 1
        end = _next_header(text, position, head, used[0]) if used else len(text)
        body = text[position:end]
        check_size(body.count("\n") * len(names), MAX_CELLS, "cells")
        sheet = _read_rows(body, head, Sheet(file, names, units, pd.DataFrame()), hints, line, notes)
        yield sheet
        position, line = end, line + (body.count("\n") if end < len(text) else 0)


def _next_header(text: str, position: int, head: _Head, header: int) -> int:
    """Where a header with other columns begins."""
    names = head.rows[header]
    name = names[min(head.key, len(names) - 1)]
    while len(name) > 2 and (found := text.find(name, position)) >= 0:
        start, position = text.rfind("\n", 0, found) + 1, text.find("\n", found) + 1 or len(text)
        row = _split(text[start:position].rstrip("\n"), head.separator)
        if _keyed(row, head.key):
            break  # the name is part of the readings, and so says nothing
        if name in row and row != names and len(row) > 1 and position < len(text):
            return start
    return len(text)


def _read_rows(body: str, head: _Head, sheet: Sheet, hints: Hints, line: int, notes: Notes) -> Sheet:
    width, sample = len(sheet.names), head.sample
    labels = set(find_columns(sheet.names, [*hints.sensor, *hints.quantity]))
    types, markers = {}, {}
    for index, name in enumerate(sheet.names):
        cells = [row[index] for row in sample[:3] if index < len(row) and row[index] not in MISSING]
        if cells and looks_like_time(cells[0]):
            types[index] = "str"
        elif index in labels or words.means(words.SENSOR, name) or (cells and not any(map(is_number, cells))):
            types[index] = "category"
        markers[index] = [""] if index in types else [*MISSING, *hints.missing]
    numeric = [index for index in range(width) if index not in types][: 4 * _SAMPLE_COLUMNS]
    sheet.decimal = hints.decimal or decimal_mark(row[i] for row in sample[:4] for i in numeric if i < len(row))
    aligned = head.separator == " " and any(len(each.split(" ")) != width for each in body.split("\n", 50)[:-1] if each)
    # A first row with one cell to spare shows which later rows are longer than the header.
    spare = head.separator.join(['""'] * (width + 1))
    try:
        cells = pd.read_csv(
            io.BytesIO(f"{spare}\n{body}".encode()),
            sep=r"\s+" if aligned else head.separator,
            names=range(width + 1),
            usecols=range(width + 1),
            dtype=types,
            na_values=markers | {width: [""]},
            keep_default_na=False,
            decimal="," if sheet.decimal == "," else ".",
            skip_blank_lines=False,
            skipinitialspace=head.separator != " ",
            low_memory=False,
        )[1:]
    except pd.errors.ParserError as error:
        raise LogError(f"the table that begins in line {line} has an unclosed quote or a broken row: {error}") from None
    cells.index = pd.RangeIndex(line, line + len(cells))
    misfit = cells.pop(width).notna().to_numpy()
    if aligned and len(short := np.flatnonzero(cells[width - 1].isna() & cells[head.key].notna())):
        rows = body.split("\n")  # with runs of spaces, nothing shows which cell a short row lacks
        misfit = misfit.copy()
        misfit[short] = [len(_split(rows[index], " ")) < width for index in short]
    if 2 * misfit.sum() > len(cells):
        raise LogError(
            f"line {cells.index[misfit][0]} and most others do not have the header's {width} cells; "
            "a decimal comma needs quotes or another separator"
        )
    notes.found("line", f"without the header's {width} cells left out", sheet.file, cells.index[misfit])
    sheet.cells = cells[~misfit] if misfit.any() else cells
    return sheet
