"""Results as a table, and that table as a file."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from cora.basestation.results import Row, split_label
from cora.common.errors import CoraError
from cora.common.files import writing
from cora.common.floats import Floats

COLUMNS = (  # of every table of rounds, if it needs them
    *("time", "channel", "estimate", "mean", "status", "alarm"),
    *("count", "total", "uncertainty", "arrears", "group", "cause"),
)
_NAMES = ("channel", "group", "log", "figure", "method")


def to_frame(times: Sequence[object], rows: Sequence[Row]) -> pd.DataFrame:
    """A protocol's extras follow the fixed columns."""
    table = pd.DataFrame(
        {
            "time": times,
            "channel": [row.label for row in rows],
            "estimate": pd.array([row.estimate for row in rows], dtype="float64"),
            "mean": pd.array([row.mean for row in rows], dtype="float64"),
            "status": [str(row.status) for row in rows],
            "alarm": [row.alarm for row in rows],
            "count": [row.count for row in rows],
            "total": pd.array([row.total for row in rows], dtype="float64"),
            "uncertainty": pd.array([row.uncertainty for row in rows], dtype="float64"),
        }
    )
    if any(row.arrears is not None for row in rows):
        table["arrears"] = pd.array([row.arrears for row in rows], dtype="float64")
    if any(row.group for row in rows):
        table["group"] = [row.group for row in rows]
    table["cause"] = [row.cause for row in rows]
    if any(row.extras for row in rows):
        extras = pd.DataFrame([row.extras or {} for row in rows])
        table = table.join(extras.rename(columns={name: f"extra_{name}" for name in COLUMNS}))
    return table


def to_array(table: pd.DataFrame, column: str = "estimate", channel: str | None = None, group: str = "") -> Floats:
    """One column of a vector's results, as an array of rounds by entries."""
    if column not in table:
        raise CoraError(f"the results have no column {column!r}; they have {', '.join(table.columns)}")
    groups = table["group"].fillna("") if "group" in table else pd.Series("", table.index)
    rows = table[groups == group]
    labels: dict[str, list[str]] = {}  # by channel
    for label in rows["channel"].unique():
        name, entry = split_label(label)
        if entry is not None:
            labels.setdefault(name, []).append(label)
    chosen = next(iter(labels)) if channel is None and len(labels) == 1 else channel
    if chosen is None or chosen not in labels:
        known = ", ".join(labels) or "none"
        raise CoraError(
            f"name a channel of vectors; those of {f'group {group!r}' if group else 'the results'}: {known}"
        )
    own = rows.loc[rows["channel"].isin(labels[chosen]), column]
    return np.asarray(own.to_numpy(dtype=float).reshape(-1, len(labels[chosen])))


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
    parts = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(parts)
    with pq.ParquetWriter(stream, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
