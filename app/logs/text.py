"""Delimited text as tables: the separator, the header and the rows."""

import csv
import functools
import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cora.logs import words
from cora.logs.hints import MAX_CELLS, MAX_COLUMNS, LogError, check_size
from cora.logs.notes import LINES, Notes
from cora.logs.table import Column, Table, is_number, mostly
from cora.logs.times import is_time

_HEAD_LINES, _HEAD_SIZE = 500, 2_000_000  # in which the header is sought
_ROWS, _COLUMNS = 8, 24  # that are looked at
_BLANK = "", " "
_SERIAL = re.compile(r" ?\(([^()]*S/N[^()]*)?\)$")  # a logger's own number, in the name of each of its columns

Row = list[str]


class Head(NamedTuple):
    separator: str
    start: int  # the index of the first line of readings
    width: int  # the number of cells in most of them
    header: Row  # as written; empty if there is none
    names: Row
    units: Row
    used: list[int]  # the lines that names and units came from


def read_text(text: str, place: int, header_line: int | None, notes: Notes) -> Iterator[Table]:
    """One table for each header, if any. `place` is that of the first line, and `header_line` is the user's."""
    if re.match(r'"?100"?,"?NEM1[23]', text):
        raise LogError("this is a NEM12 or NEM13 file, whose records form no table; convert it, as nemreader does")
    text = text.replace("\0", "").replace("\r", "" if "\n" in text else "\n")  # a power cut leaves NULs
    end = 0
    while end < len(text):
        found = re.compile(r"(.*)\n?").finditer(text, end, end + _HEAD_SIZE)
        lines = [line[1] for line in itertools.islice(found, _HEAD_LINES)]
        check_size(max(map(lines[0].count, "\t;|,")) + 1, MAX_COLUMNS, "columns")
        if not (head := _find_head(lines, None if end else header_line)):
            return
        titles = [index for index in range(head.start) if index not in head.used and re.search(r"\w", lines[index])]
        notes.found("line", "above the readings left out", place + np.array(titles))
        start = end + sum(len(line) + 1 for line in lines[: head.start])
        end = _next_header(text, start, head)
        if table := _read_rows(text[start:end], head, place + head.start, notes):
            yield table
        place += head.start + (text.count("\n", start, end) if end < len(text) else 0)


def _split(line: str, separator: str) -> Row:
    line = line.strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_data(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def _has_data(row: Row) -> bool:
    return any(map(_is_data, row[:_COLUMNS]))


def _names_time(row: Row) -> bool:
    return any(words.means(cell, words.TIME) for cell in row[:_COLUMNS])


def _find_head(lines: list[str], header_line: int | None) -> Head | None:
    numbered = [line for line in lines[header_line:] if re.search(r"\d", line) and not line.startswith("#")]
    probe = numbered[len(numbered) // 2 :: len(numbered) // (2 * _ROWS) + 1]  # past any title
    separator = _find_separator(probe)
    if not separator or (start := _find_start(lines, probe, separator, header_line or 0)) is None:
        return None
    rows = [_split(line, separator) for line in lines[: start + _ROWS]]
    named = start and sum(map(bool, rows[start - 1])) >= len(rows[start]) - 1
    if header_line is None and not named and _holds_ids(rows[start], rows[start + 1 :]):
        header_line = start = start + 1
    sample = list(filter(_has_data, rows[start:]))
    width = statistics.mode(map(len, sample))
    filled = min(width, max(index + 1 for row in sample for index, cell in enumerate(row) if cell))

    def merit(index: int) -> tuple[bool, int, int]:
        """Titles and rows of units have fewer different names than the header, and none for the time."""
        names = {cell for cell in rows[index][:_COLUMNS] if not words.is_unit(cell)}
        return _names_time(rows[index]) and len(rows[index]) >= filled - 1, min(len(names), filled), index

    full = [index for index in range(start) if 2 * sum(map(bool, rows[index])) >= filled and len(rows[index]) > 1]
    header = max(full, key=merit, default=-1) if header_line is None else header_line - 1
    if header < 0 and len(sample) == 1 and not mostly(_is_data, sample[0]):
        return None  # a lone header with numbers in its names
    if header < 0:
        return Head(separator, start, width, [], [f"column {index + 1}" for index in range(width)], [], [])
    names, units, used = _name_columns(rows[:start], header, separator)
    if len(names) + 1 == filled == width and (is_time(sample[0][1]) or not is_time(sample[0][0])):
        names, units = ["", *names], ["", *units]  # no name for the row numbers, or one for the date and the clock
    return Head(separator, start, width, rows[header], names, units, used)


def _find_separator(probe: list[str]) -> str | None:
    """By precedence: a file with semicolons may well have commas in its numbers, and spaces in its times."""
    in_numbers = all(is_number(cell) for line in probe for cell in line.split()[:_COLUMNS] if "," in cell)
    decimal_commas = in_numbers and not all(_is_data(cell) for line in probe for cell in line.split(",")[:_COLUMNS])
    for separator in "\t;| ," if decimal_commas else "\t;|, ":
        rows = [_split(line, separator) for line in probe if separator in line]
        if 2 * sum(len(row) > 1 and _has_data(row) for row in rows) >= len(probe) > 0:
            return separator
    return None


def _find_start(lines: list[str], probe: list[str], separator: str, skip: int) -> int | None:
    """The first line that is like those of the probe, unless the header is yet to come."""
    rows = [_split(line, separator) for line in probe]
    width = statistics.median_low(map(len, rows))
    usual_times = statistics.median_low(sum(map(is_time, row[:_COLUMNS])) for row in rows)
    test = is_time if usual_times else is_number
    found: list[int] = []
    headed = False
    for index, line in enumerate(lines[skip:], skip):
        row = _split(line, separator)
        full, hits = sum(map(bool, row)) >= max(width - 1, 2), sum(map(test, row[:_COLUMNS]))
        has_slots = test is is_time and hits > usual_times + 2
        holds_names = has_slots or not _has_data(row) or (_names_time(row) and not any(map(is_time, row)))
        if full and holds_names and not (headed and found):
            found, headed = [], headed or _names_time(row)  # what came before were details of the export
        elif hits and not has_slots and (headed or 2 * len(row) > width) and not line.startswith("#"):
            found.append(index)
        if len(found) > 2 * _ROWS:
            break
    return min(found, default=None)


def _holds_ids(first: Row, below: list[Row]) -> bool:
    """Whether a row of different whole numbers names the columns, since it is unlike the rows below it."""
    ids = {index: cell for index, cell in enumerate(first[:_COLUMNS]) if _is_data(cell)}
    below = [row for row in below if len(row) == len(first) and _has_data(row)]
    if len(set(ids.values())) < max(len(ids), 4) or not all(map(str.isdecimal, ids.values())) or not below:
        return False
    alike = 0
    for index, cell in ids.items():
        whole = [float(row[index]) for row in below if row[index].isdecimal()]
        alike += 2 * len(whole) > len(below) and min(whole) / 10 <= float(cell) <= 10 * max(whole) + 10
    if 4 * alike >= len(ids) and (np.diff(list(map(float, ids.values()))) == 1).all():
        raise LogError("the first row may be readings or the sensors' numbers; pass --header 0, or its line number")
    return 4 * alike < len(ids)


def _name_columns(above: list[Row], header: int, separator: str) -> tuple[Row, Row, list[int]]:
    """The names and the units, and the lines that they came from."""
    names, units, used = list(above[header] or [""]), [], [header]
    if len(names[0]) > 1 or separator == " ":  # the header may be written as a comment
        names[:1] = [names[0].lstrip("# ")] if names[0] != "#" else []
    below = next((index for index in range(header + 1, len(above)) if any(above[index][1:])), None)
    other, written = below or header - 1, list(filter(None, names))
    incomplete = len(set(written)) < len(written) or (below and 3 * len(written) < 2 * len(names))
    if incomplete and other >= 0 and len(set(above[other][1:]) - {""}) > 1:  # two rows of names
        used = sorted([header, other])
        upper, lower = above[used[0]], above[used[1]]
        groups = pd.Series(upper[1:] + [""] * len(lower)).replace("", None).ffill().fillna("")  # of merged cells
        names = [lower[0] or upper[0], *(f"{group} {name}" for group, name in zip(groups, lower[1:], strict=False))]
    elif below and not mostly(is_number, above[below]):
        units, used = above[below], [header, below]
    return [_SERIAL.sub("", words.tidy(name)) for name in names], units, used


def _next_header(text: str, position: int, head: Head) -> int:
    """Where a header with other columns begins. It is known by the name of the time."""
    name = next((name for name in head.header if words.means(name, words.TIME)), None)
    if not name or any(text.find(letter, position) < 0 for letter in name):  # a far quicker search
        return len(text)
    while (found := text.find(name, position)) >= 0:
        start, position = text.rfind("\n", 0, found) + 1, text.find("\n", found) + 1 or len(text)
        row = _split(text[start:position], head.separator)
        if name in row and row != head.header and len(row) > 1 and not _has_data(row):
            return start
    return len(text)


def _read_rows(body: str, head: Head, place: int, notes: Notes) -> Table | None:
    separator, named, width = head.separator, len(head.names), max(len(head.names), head.width)
    if len(body) * width > 10 * MAX_CELLS:  # counting takes time
        check_size(body.count("\n") * width, MAX_CELLS, "cells")
    if separator == " ":
        body = "\n".join(" ".join(line.split()) for line in body.split("\n"))
    if (quote := body.rfind('"')) >= 0:
        if body[quote - 1] in (separator, "\n") and body.count('"') % 2:
            raise LogError(f"line {place % LINES + body[:quote].count(chr(10))} has a quote that is never closed")
        body = body.replace(f'{separator} "', f'{separator}"')
    try:
        cells = _parse(body, separator, width)
    except pa.ArrowInvalid:  # a row that does not fit gets a cell beyond the last name
        cells = _parse("".join(_fit(line, separator, width) for line in body.split("\n")), separator, width + 1)
    misfit = _any_filled(cells.columns[named:], len(cells))
    kept = _any_filled(cells.columns, len(cells)) & ~misfit
    if head.header and not _is_data(head.header[0]):  # the header may come again
        kept &= pc.not_equal(cells[0], head.header[0]).fill_null(True).to_numpy()
    if misfit.sum() > kept.sum() or not kept.any():
        if separator == " " and not _names_time(head.header):
            return None  # it is prose
        raise LogError(
            f"line {place % LINES + misfit.argmax()} and most others do not have the header's {named} cells; "
            "a decimal comma needs quotes or another separator, and --header names another line"
        )
    notes.found("line", "not fitting the header left out", place + np.flatnonzero(misfit))
    columns = list(map(Column, head.names, cells.columns, head.units + [""] * named, strict=False))
    table = Table(columns, place + np.arange(len(kept)))
    return table if kept.all() else table.take(np.flatnonzero(kept))


def _parse(body: str, separator: str, width: int) -> pa.Table:
    """All cells stay text, so that 007 is still a name and 1.000 may be a thousand."""
    types = dict.fromkeys(map(str, range(width)), pa.string())
    return pyarrow.csv.read_csv(
        pa.BufferReader(body.encode(errors="replace")),
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=2**20 + 2**13 * width),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in body, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=_BLANK, strings_can_be_null=True, check_utf8=False),
    )


def _fit(line: str, separator: str, width: int) -> str:
    """The line with `width` + 1 cells. It fits if it lacks only its last cells, or has empty ones to spare."""
    if line.count(separator) == width - 1 and '"' not in line:
        return f"{line}{separator}\n"
    row = _split(line, separator)
    lacks_any = separator == " " and len(row) < width  # between spaces, nothing shows which cells
    if any(row) and (lacks_any or any(row[width:]) or line.count('"') % 2 or not _has_data(row)):
        return f"{separator * width}?\n"
    return "".join('"' + cell.replace('"', '""') + '"' + separator for cell in (row + [""] * width)[:width]) + "\n"


def _any_filled(columns: list[pa.ChunkedArray], rows: int) -> np.ndarray:
    if not columns or any(column.null_count == 0 for column in columns):
        return np.full(rows, bool(columns))
    return np.asarray(functools.reduce(pc.or_, map(pc.is_valid, columns)))
