"""Delimited text as sheets of cells."""

import csv
import io
import itertools
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from cora.logs import words
from cora.logs.header import SAMPLE_LINES, Head, find_head, keyed, name_columns, split
from cora.logs.hints import MAX_CELLS, MAX_COLUMNS, Hints, LogError, check_size
from cora.logs.notes import Notes
from cora.logs.numbers import MISSING, decimal_mark, is_number
from cora.logs.sheet import Sheet
from cora.logs.times import looks_like_time

_HEAD_BYTES = 200_000
_CHUNK_BYTES, _CHUNK_BYTES_PER_COLUMN = 3_000_000, 20_000
_THREADS = min(8, os.cpu_count() or 1)
_LOOKED_AT = 64  # columns
_EXACT_DIGITS = 15


def _decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _after_lines(data: bytes, position: int, count: int, limit: int) -> int:
    for number in range(count):
        if position >= limit and number > 3:
            break
        position = data.find(b"\n", position) + 1 or len(data)
    return position


def read_text(data: bytes, file: str, hints: Hints, notes: Notes) -> Iterator[Sheet]:
    """One sheet for each header in this UTF-8: a file may hold several tables."""
    position, line = 0, 1
    while position < len(data):
        try:
            top = data[position : _after_lines(data, position, SAMPLE_LINES, position + _HEAD_BYTES)]
            head = find_head(_decoded(top).replace("\r", ""))
            names, units, used = name_columns(head)
            check_size(len(names), MAX_COLUMNS, "columns")
            skipped = [line + i for i, row in enumerate(head.rows[: head.start]) if any(row) and i not in used]
            notes.found("line", "above the readings left out", file, skipped)
            position, line = _after_lines(data, position, head.start, len(data)), line + head.start
            sheet = Sheet(file, names, units, pd.DataFrame())
            _read_rows(data, position, end := len(data), head, sheet, hints, line)
            # Another header leaves text where readings belong, so most files need no search for one.
            if (
                used
                and not _is_uniform(sheet, head)
                and (end := _next_header(data, position, head, used[0])) < len(data)
            ):
                _read_rows(data, position, end, head, sheet, hints, line)
        except csv.Error as error:
            raise LogError(f"not a table: {error}") from None
        _drop_misfits(sheet, notes)
        yield sheet
        position, line = end, line + (data.count(b"\n", position, end) if end < len(data) else 0)


def _is_uniform(sheet: Sheet, head: Head) -> bool:
    kinds = zip(head.sample[0][:_LOOKED_AT], sheet.cells.dtypes, strict=False)
    numeric = [kind.kind == "f" for cell, kind in kinds if is_number(cell)]
    return bool(numeric) and all(numeric)


def _next_header(data: bytes, position: int, head: Head, header: int) -> int:
    """Where a header with other columns begins."""
    names = head.rows[header]
    name = names[min(head.key, len(names) - 1)]
    while len(name) > 2 and (found := data.find(name.encode(), position)) >= 0:
        start, position = data.rfind(b"\n", 0, found) + 1, data.find(b"\n", found) + 1 or len(data)
        row = split(_decoded(data[start:position]).rstrip("\r\n"), head.separator)
        if keyed(row, head.key):
            break  # the name is part of the readings, and so says nothing
        if name in row and row != names and len(row) > 1 and position < len(data):
            return start
    return len(data)


def _read_rows(data: bytes, start: int, end: int, head: Head, sheet: Sheet, hints: Hints, line: int) -> None:
    """Fills the sheet, with one more column that marks the rows that do not fit the header."""
    width, sample, separator = len(sheet.names), head.sample, head.separator
    if (end - start) * width > MAX_CELLS:
        line_ends = np.frombuffer(data, np.uint8)[start:end] == ord("\n")  # quicker than bytes.count
        check_size(int(np.count_nonzero(line_ends)) * width, MAX_CELLS, "cells")
    first = dict(enumerate(sample[0][: min(width, _LOOKED_AT)]))
    numbers = [index for index, cell in first.items() if cell in MISSING or is_number(cell)]
    sheet.decimal = hints.decimal or decimal_mark(row[i] for row in sample[:4] for i in numbers if i < len(row))
    labels = [index for index, cell in first.items() if index not in numbers and not looks_like_time(cell)]
    serials = [i for i in numbers if words.means(words.SENSOR, sheet.names[i]) and len(first[i]) > _EXACT_DIGITS]
    markers = [*MISSING, *hints.missing]
    top = _decoded(data[start : _after_lines(data, start, 50, start + _HEAD_BYTES)]).splitlines()
    aligned = separator == " " and any(len(each.split(" ")) != width for each in top if each)
    # A first row with one cell to spare shows which later rows are longer than the header.
    spare = separator.join(['""'] * (width + 1)).encode() + b"\n"

    def parse(span: tuple[int, int]) -> pd.DataFrame:
        chunk = spare + memoryview(data)[slice(*span)]
        cells = pd.read_csv(
            io.BytesIO(chunk if chunk.isascii() else _decoded(chunk).encode()),
            sep=r"\s+" if aligned else separator,
            names=range(width + 1),
            usecols=range(width + 1),
            dtype=dict.fromkeys(serials, "str") or None,
            na_values={i: markers if i in numbers or i >= _LOOKED_AT else [""] for i in range(width + 1)}
            if labels
            else markers,
            keep_default_na=False,
            decimal="," if sheet.decimal == "," else ".",
            skip_blank_lines=False,
            skipinitialspace=separator != " " and f"{separator} " in top[0],
        )[1:]
        if aligned:  # with runs of spaces, nothing shows which cell a short row lacks
            rows, suspects = chunk.splitlines(), cells.index[cells[width - 1].isna() & cells[0].notna()]
            short = [index for index in suspects if len(split(_decoded(rows[index]), " ")) < width]
            cells[width] = cells[width].notna().mask(cells.index.isin(short), True).replace(False, None)
        return cells

    step = (
        end
        if data.find(b'"', start, end) >= 0
        else max(_CHUNK_BYTES, _CHUNK_BYTES_PER_COLUMN * width, (end - start) // (2 * _THREADS))
    )
    cuts = [data.find(b"\n", cut, end) + 1 or end for cut in range(start + step, end - step // 2, step)]
    try:
        mixed_types = warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning)
        with mixed_types, ThreadPoolExecutor(_THREADS) as threads:
            parts = list(threads.map(parse, itertools.pairwise([start, *cuts, end])))
    except pd.errors.ParserError as error:
        raise LogError(f"the table that begins in line {line} has an unclosed quote or a broken row: {error}") from None
    sheet.cells = pd.concat(parts) if cuts else parts[0]
    sheet.cells.index = pd.RangeIndex(line, line + len(sheet.cells))


def _drop_misfits(sheet: Sheet, notes: Notes) -> None:
    width = len(sheet.names)
    cells, misfit = sheet.cells, sheet.cells[width].notna().to_numpy()
    if 2 * np.count_nonzero(misfit) > len(cells):
        raise LogError(
            f"line {cells.index[misfit][0]} and most others do not have the header's {width} cells; "
            "a decimal comma needs quotes or another separator"
        )
    if misfit.any():
        notes.found("line", f"without the header's {width} cells left out", sheet.file, cells.index[misfit])
        sheet.cells = cells[~misfit]
