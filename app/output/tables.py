"""Results as a table, and that table as a file."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
import pandas as pd

from cora.basestation.station import Result
from cora.common.files import writing

_NAMES = ("channel", "group", "log", "figure", "method")


def to_frame(times: Sequence[object], results: Sequence[Result]) -> pd.DataFrame:
    """One row per result; a protocol's extras follow the fixed columns."""
    table = pd.DataFrame(
        {
            "time": times,
            "channel": [result.channel for result in results],
            "estimate": pd.array([result.estimate for result in results], dtype="float64"),
            "mean": pd.array([result.mean for result in results], dtype="float64"),
            "status": [str(result.status) for result in results],
            "alarm": [int(result.alarm) for result in results],
            "count": [result.count for result in results],
            "total": pd.array([result.total for result in results], dtype="float64"),
            "uncertainty": pd.array([result.uncertainty for result in results], dtype="float64"),
        }
    )
    if any(result.group for result in results):
        table["group"] = [result.group for result in results]
    if any(result.extras for result in results):
        extras = pd.DataFrame([result.extras or {} for result in results])
        table = table.join(extras.rename(columns={name: f"extra_{name}" for name in table.columns}))
    return table


def opened(path: Path) -> AbstractContextManager[BinaryIO]:
    """An ordinary file is replaced once the new one is complete. A pipe, a device or an open stream is added to."""
    return path.open("ab") if _is_open_stream(path) or (path.exists() and not path.is_file()) else writing(path)


def _is_open_stream(path: Path) -> bool:
    """Such as /dev/stdout, which the shell may have pointed at a log."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return True
    return path.is_symlink() and path.exists() and _is_open_stream(path.parent / path.readlink())


def _with_text_times(table: pd.DataFrame, fractions: bool) -> pd.DataFrame:
    if "time" not in table or table["time"].dtype.kind != "M":
        return table
    codes, times = pd.factorize(table["time"])
    # One width throughout, because many readers take the format from the first row.
    digits = "microseconds" if fractions or times.microsecond.any() else "seconds"
    return table.assign(time=pd.Index([time.isoformat(timespec=digits) for time in times])[codes])


def to_csv(table: pd.DataFrame, separator: str = ",", *, header: bool = True, fractions: bool = False) -> str:
    """With `fractions`, times show parts of a second even if this table's have none."""
    # A spreadsheet would run a name that begins like a formula.
    names = {name: table[name].str.replace(r"^(\s*[=+@-])", r"'\1", regex=True) for name in _NAMES if name in table}
    text = _with_text_times(table, fractions).assign(**names)
    return str(text.to_csv(sep=separator, header=header, index=False, lineterminator="\n"))


def to_json(table: pd.DataFrame, *, fractions: bool = False) -> list[bytes]:
    """An object for each row."""
    return [msgspec.json.encode(row) for row in _with_text_times(table, fractions).to_dict("records")]


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    write_tables([table], path)


def write_tables(tables: Iterable[pd.DataFrame], path: Path | None, *, fractions: bool = False) -> None:
    """The parts of one table, with only one in memory. In the format that the extension names, and otherwise CSV."""
    suffix = path.suffix.lower() if path else ""
    with opened(path) if path else nullcontext(sys.stdout.buffer) as stream:
        if suffix == ".parquet":
            _write_parquet(tables, stream)
        elif suffix in (".jsonl", ".ndjson"):
            for table in tables:
                stream.writelines(row + b"\n" for row in to_json(table, fractions=fractions))
        elif suffix == ".json":
            stream.write(b"[")
            for index, table in enumerate(tables):
                stream.write((b",\n" if index else b"") + b",\n".join(to_json(table, fractions=fractions)))
            stream.write(b"]")
        else:
            separator = "\t" if suffix == ".tsv" else ","
            for index, table in enumerate(tables):
                stream.write(to_csv(table, separator, header=index == 0, fractions=fractions).encode())
        stream.flush()


def _write_parquet(tables: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    parts = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(parts)
    with pq.ParquetWriter(stream, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
