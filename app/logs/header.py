"""Finds where the table is in delimited text: its separator, its header and its first row."""

import csv
import re
from collections import Counter
from typing import NamedTuple

import pandas as pd

from cora.logs import words
from cora.logs.hints import MAX_COLUMNS, LogError, check_size
from cora.logs.numbers import is_number
from cora.logs.times import looks_like_time

_SEPARATORS = "\t;|, "  # by precedence: a file with semicolons may well have commas in its numbers
SAMPLE_LINES, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 500, 12, 16


class NoTable(LogError):
    """A file or worksheet holds no readings at all."""


class Head(NamedTuple):
    separator: str
    rows: list[list[str]]  # one for each line
    start: int  # the first row of readings
    key: int  # the column that tells readings from other rows

    @property
    def sample(self) -> list[list[str]]:
        return [row for row in self.rows[self.start : self.start + _SAMPLE_ROWS] if keyed(row, self.key)]


def split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def keyed(row: list[str], key: int) -> bool:
    return len(row) > max(key, 1) and not row[0].startswith("#") and (looks_like_time(row[key]) or is_number(row[key]))


def _key_column(rows: list[list[str]]) -> int | None:
    """The first column that holds times in half of these rows or, failing that, numbers."""
    for test in (looks_like_time, is_number):
        for column in range(_SAMPLE_COLUMNS):
            if 2 * sum(len(row) > max(column, 1) and test(row[column]) for row in rows) >= len(rows):
                return column
    return None


def find_head(text: str) -> Head:
    lines = text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    check_size(max(lines[0].count(separator) for separator in _SEPARATORS[:-1]) + 1, MAX_COLUMNS, "columns")
    filled = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    late = filled[len(filled) // 2 :]  # past any title
    probe = late[:: max(1, len(late) // _SAMPLE_ROWS)]
    for separator in (each for each in _SEPARATORS if any(each in line for line in probe)):
        rows = [split(line, separator) for line in probe]
        if (key := _key_column(rows)) is None:
            continue
        width = Counter(len(row) for row in rows if keyed(row, key)).most_common(1)[0][0]
        test = looks_like_time if any(len(row) > key and looks_like_time(row[key]) for row in rows) else is_number
        rows, start = [], None
        for index, line in enumerate(lines):
            rows.append(row := split(line, separator))
            if keyed(row, key) and test(row[key]) and (start is not None or 2 * len(row) > width):
                start = index if start is None else start
            elif len(row) > key and words.means(words.TIME, row[key]) and (start is None or index < start + 3):
                start = None  # what looked like readings was part of a title
            if start is not None and index > start + _SAMPLE_ROWS:
                break
        if start is not None:
            earlier = [row for row in rows[:start] if any(map(looks_like_time, row)) and any(map(is_number, row))]
            # With several tables, the sample may have been drawn from a later one.
            return find_head("\n".join(lines[:start])) if len(earlier) > 3 else Head(separator, rows, start, key)
    raise NoTable("found no rows with a time and readings")


def _find_header(head: Head, width: int) -> int | None:
    """Titles and units rows have fewer different cells than the header, and no name for the time."""

    def merit(index: int) -> tuple[bool, bool, int]:
        row = head.rows[index]
        annotation = row[0].startswith("#") and len(row[0]) > 1
        named = any(words.means(words.TIME, cell) for cell in row[: head.key + 1][-2:])
        return named, not annotation, len(set(row[:width]) - {""})

    full = [index for index, row in enumerate(head.rows[: head.start]) if 2 * sum(map(bool, row)) >= max(width, 1)]
    return max(full, key=merit, default=None)


def name_columns(head: Head) -> tuple[list[str], list[str], list[int]]:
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
