"""Step 1: files, folders, archives, standard input and DataFrames as tables."""

import csv
import gzip
import io
import json
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from cora.logs import words
from cora.logs.hints import MAX_BYTES, MAX_CELLS, MAX_COLUMNS, MAX_FILES, Hints, LogError, check_size
from cora.logs.notes import Notes
from cora.logs.table import Column, Table
from cora.logs.text import read_text

_STDIN = Path("-")
_GZIP, _ZIP, _PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1"
_FOREIGN = re.compile(rb"(?s)7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\xd0\xcf\x11\xe0|.{257}ustar[ \0]")
_NO_TABLE = "files that hold no table"
_DEEPEST = 4  # archives within each other


def read_files(paths: Sequence[str | os.PathLike[str]], hints: Hints, notes: Notes) -> list[Table]:
    files: dict[Path, Path] = {}  # each once, however it is reached
    for path in map(Path, paths):
        for each in path.rglob("*") if path.is_dir() else [path]:
            if each == path or (each.is_file() and _may_hold_table(each.relative_to(path), notes)):
                files.setdefault(each.resolve(), each)
                check_size(len(files), MAX_FILES, "files")
    check_size(sum(path.stat().st_size for path in files.values() if path != _STDIN), MAX_BYTES, "bytes")
    root = os.path.commonpath([path.absolute().parent for path in files.values()] or [Path()])
    tables: list[Table] = []
    size = 0
    for path in sorted(files.values()):
        name = "standard input" if path == _STDIN else os.path.relpath(path, root)
        try:
            for member, data in _unpack(name, _read_bytes(path), notes):
                size += len(data)
                check_size(size, MAX_BYTES, "bytes")
                check_size(len(notes.files), MAX_FILES, "files")
                tables += (found := _tables(member, data, hints, notes))
                notes.left_out[_NO_TABLE] += [] if found else [member]
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, CalamineError, RuntimeError) as error:
            raise LogError(f"{name}: not a readable gzip, zip or xlsx file: {error}") from None
    if not tables:
        skipped = " ".join(notes.sentences())
        raise LogError(f"found no table in {', '.join(map(str, paths))}: no rows have a time and readings. {skipped}")
    return tables


def _may_hold_table(member: PurePath, notes: Notes) -> bool:
    hidden = any(part.startswith((".", "~$")) for part in member.parts)
    known = (not member.suffix or bool(words.FILE_TYPE.match(member.suffix))) and "metadat" not in member.name.lower()
    if not hidden and not known:
        notes.left_out[_NO_TABLE].append(member.name)
    return known and not hidden


def _read_bytes(path: Path) -> bytes:
    if path != _STDIN:
        with path.open("rb") as stream:
            return stream.read(-1 if path.is_file() else MAX_BYTES + 1)  # a pipe's size is not known beforehand
    if sys.stdin is None:
        raise LogError("standard input is closed; pipe a log into it, or name a file")
    return sys.stdin.buffer.read(MAX_BYTES + 1)


def _unpack(name: str, data: bytes, notes: Notes, depth: int = 0) -> Iterator[tuple[str, bytes | str]]:
    """The files in an archive, a workbook's sheets as text, or else just this file."""
    check_size(depth, _DEEPEST, "archives within each other")
    if _FOREIGN.match(data):
        raise LogError(f"{name} is a tar, 7z, rar, bz2, xz, zstd or xls file; unpack it, or save it as xlsx")
    if data.startswith(_GZIP):
        yield from _unpack(name, gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1), notes, depth + 1)
    elif data.startswith(_ZIP):
        archive = zipfile.ZipFile(io.BytesIO(data))
        check_size(sum(member.file_size for member in archive.infolist()), MAX_BYTES, "bytes")
        if "[Content_Types].xml" in archive.namelist():
            yield from _worksheets(name, data)
            return
        for member in sorted(set(archive.namelist())):
            if not member.endswith("/") and _may_hold_table(PurePath(member), notes):
                yield from _unpack(f"{name}/{member}", archive.read(member), notes, depth + 1)
    else:
        yield name, data


def _worksheets(name: str, data: bytes) -> Iterator[tuple[str, str]]:
    def spelt(cell: object) -> object:
        if isinstance(cell, datetime):  # a spreadsheet's times are floats, and not exact
            return (cell + timedelta(microseconds=500)).isoformat(timespec="milliseconds")
        if isinstance(cell, timedelta):  # as 24:00 is stored
            return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for sheet in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(spelt, row) for row in rows)
        yield f"{name}/{sheet}", text.getvalue()


def _tables(name: str, data: bytes | str, hints: Hints, notes: Notes) -> list[Table]:
    place = notes.add_file(name)
    try:
        if isinstance(data, bytes) and data.startswith(_PARQUET):
            return [read_frame(_read_parquet(data), place)]
        text = data.decode(hints.encoding or json.detect_encoding(data)) if isinstance(data, bytes) else data
        return list(read_text(text.removeprefix("\ufeff"), place, hints.header, notes))
    except UnicodeError as error:
        raise LogError(f"{name}: {error}; name the file's encoding, as in --encoding cp1252") from None
    except (LogError, csv.Error, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise LogError(f"{name}: {error}") from None


def _read_parquet(data: bytes) -> pd.DataFrame:
    """Without threads, which a process whose memory is capped may not get."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), pre_buffer=False)
    check_size(file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
    flat = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
    return file.read(flat, use_threads=False, use_pandas_metadata=True).to_pandas(use_threads=False)


def read_frame(frame: pd.DataFrame, first_place: int) -> Table:
    if frame.empty:
        raise LogError("the table is empty")
    check_size(frame.shape[1], MAX_COLUMNS, "columns")
    timed = any(kind.kind == "M" or words.means(str(name), words.TIME) for name, kind in frame.dtypes.items())
    only_counts = frame.index.dtype.kind == "i" and (timed or frame.index.equals(pd.RangeIndex(len(frame))))
    if any(frame.index.names) or not only_counts:
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for name, cells in frame.items():
        cells = cells.dt.total_seconds() if cells.dtype.kind == "m" else cells
        array = pa.chunked_array(pa.array(cells if cells.dtype.kind in "iufM" else cells.astype("str")))
        name = " ".join(map(words.tidy, name if isinstance(name, tuple) else [name])).strip()
        columns.append(Column(name, array if cells.dtype.kind == "M" else array.cast(pa.string())))
    return Table(columns, first_place + np.arange(len(frame)))
