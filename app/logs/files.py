"""Files, folders, standard input and DataFrames, each as one or more sheets."""

import codecs
import csv
import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from cora.logs import words
from cora.logs.header import NoTable
from cora.logs.hints import MAX_BYTES, MAX_CELLS, MAX_COLUMNS, MAX_FILES, Hints, LogError, check_size
from cora.logs.notes import Notes
from cora.logs.sheet import Sheet
from cora.logs.text import read_text

STDIN = "-"
_TABLE_SUFFIXES = {"", ".csv", ".tsv", ".tab", ".txt", ".dat", ".log", ".gz", ".xlsx", ".parquet"}


def frame_sheet(frame: pd.DataFrame, file: str = "the table") -> Sheet:
    """Its line numbers count rows from 1."""
    check_size(frame.shape[1], MAX_COLUMNS, "columns")
    timed = any(kind.kind == "M" or words.means(words.TIME, str(name)) for name, kind in frame.dtypes.items())
    only_counts = frame.index.dtype.kind == "i" and (timed or frame.index.equals(pd.RangeIndex(len(frame))))
    if any(frame.index.names) or not only_counts:
        frame = frame.reset_index(allow_duplicates=True)
    parts = (name if isinstance(name, tuple) else (name,) for name in frame.columns)
    names = [" ".join(map(words.tidy, name)).strip() for name in parts]
    cells = frame.set_axis(range(len(names)), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Sheet(file, names, [""] * len(names), cells)


def _expand(paths: Sequence[str | os.PathLike[str]], notes: Notes) -> dict[Path, bool]:
    """Each file once, and whether the user named it."""
    files: dict[Path, tuple[Path, bool]] = {}
    for path in map(Path, paths):
        if not path.is_dir():
            files[path.resolve()] = path, True
            continue
        for each in path.rglob("*"):
            if each.is_file() and not any(part.startswith((".", "~$")) for part in each.relative_to(path).parts):
                if each.suffix.lower() in _TABLE_SUFFIXES:
                    files.setdefault(each.resolve(), (each, False))
                    check_size(len(files), MAX_FILES, "files")
                else:
                    notes.left_out("files that hold no table", [each.name])
    return dict(sorted(files.values()))


def read_sheets(paths: Sequence[str | os.PathLike[str]], hints: Hints, notes: Notes) -> list[Sheet]:
    files = _expand(paths, notes)
    check_size(sum(path.stat().st_size for path in files if str(path) != STDIN), MAX_BYTES, "bytes")
    root = os.path.commonpath([path.absolute().parent for path in files]) if files else ""
    sheets: list[Sheet] = []
    total = 0
    for path, named in files.items():
        file = "standard input" if str(path) == STDIN else os.path.relpath(path, root)
        try:
            data = _read_bytes(path, MAX_BYTES - total)
            check_size(total := total + len(data), MAX_BYTES, "bytes")
            sheets += _sheets_of(data, file, hints, notes)
        except NoTable as error:
            if named and len(files) == 1:
                raise LogError(f"{file}: {error}") from None
            notes.left_out("files that hold no table", [file])
        except LogError as error:
            raise LogError(f"{file}: {error}") from None
    if not sheets:
        raise LogError(f"found no table of readings in {', '.join(map(str, paths))}")
    return sheets


def _read_bytes(path: Path, most: int) -> bytes:
    if str(path) == STDIN:
        data = sys.stdin.buffer.read(most + 1)
    else:
        with path.open("rb") as stream:
            data = stream.read(-1 if path.is_file() else most + 1)  # a file's size has been checked
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"the gzip file is damaged: {error}") from None


def _sheets_of(data: bytes, file: str, hints: Hints, notes: Notes) -> Iterator[Sheet]:
    if data.startswith(b"PAR1"):
        yield frame_sheet(_read_parquet(data), file)
    elif data.startswith(b"PK\x03\x04"):
        for name, text in _read_workbook(data).items():
            try:
                yield from read_text(text.encode(), f"{file}/{name}", hints, notes)
            except NoTable:
                notes.left_out("worksheets that hold no table", [name])
    else:
        try:
            data = data.decode(hints.encoding).encode() if hints.encoding else data
        except (LookupError, UnicodeError) as error:
            raise LogError(f"--encoding: {error}") from None
        if b"\0" in data[:200]:
            raise LogError("this is not UTF-8 text; if it is UTF-16, pass --encoding utf-16")
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"?")  # the parser would end a cell at a NUL
        yield from read_text(data if b"\n" in data else data.replace(b"\r", b"\n"), file, hints, notes)


def _read_parquet(data: bytes) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        check_size(table.metadata.num_rows * table.metadata.num_columns, MAX_CELLS, "cells")
        flat = [field.name for field in table.schema_arrow if not pyarrow.types.is_nested(field.type)]
        return table.read(flat, use_pandas_metadata=True).to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise LogError(f"the Parquet file is damaged: {error}") from None


def _read_workbook(data: bytes) -> dict[str, str]:
    """Each worksheet as text, so that one reader finds every table."""
    from python_calamine import CalamineError, CalamineWorkbook

    def spelt(cell: Any) -> Any:
        if isinstance(cell, datetime):  # a spreadsheet's times are floats, and not exact
            return (cell + timedelta(microseconds=500)).isoformat(timespec="milliseconds")
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    texts = {}
    try:
        check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()), MAX_BYTES, "bytes")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(
                map(spelt, r) for r in rows
            )
            texts[name] = text.getvalue()
    except (CalamineError, zipfile.BadZipFile) as error:
        raise LogError(f"not a readable xlsx workbook: {error}") from None
    return texts
