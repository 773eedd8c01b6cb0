"""Results as a table, and that table as a file."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import msgspec
import pandas as pd

from cora.basestation.station import Result


def to_frame(times: Sequence[Any], results: Sequence[Result]) -> pd.DataFrame:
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
        }
    )
    if any(result.extras for result in results):
        extras = pd.DataFrame([result.extras or {} for result in results])
        table = table.join(extras.rename(columns={name: f"extra_{name}" for name in table.columns}))
    return table


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device cannot be replaced
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cora-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        os.replace(scratch, path)


def _with_text_times(table: pd.DataFrame) -> pd.DataFrame:
    if table["time"].dtype.kind != "M":
        return table
    codes, times = pd.factorize(table["time"])
    # One width throughout, because many readers take the format from the first row.
    digits = "microseconds" if times.microsecond.any() else "seconds"
    return table.assign(time=pd.Index([time.isoformat(timespec=digits) for time in times])[codes])


def write_csv(table: pd.DataFrame, target: Path | TextIO, separator: str = ",", header: bool = True) -> None:
    # A spreadsheet would run a name that begins like a formula.
    names = table["channel"].str.replace(r"^(\s*[=+@-])", r"'\1", regex=True)
    text = _with_text_times(table).assign(channel=names)
    text.to_csv(target, sep=separator, header=header, index=False, lineterminator="\n")


def to_json_lines(table: pd.DataFrame) -> bytes:
    return msgspec.json.Encoder().encode_lines(_with_text_times(table).to_dict("records"))


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """In the format that the extension names, and otherwise as CSV."""
    if path is None:
        write_csv(table, sys.stdout)
        return
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            table.to_parquet(scratch, index=False)
        elif suffix in (".jsonl", ".ndjson"):
            scratch.write_bytes(to_json_lines(table))
        elif suffix == ".json":
            scratch.write_bytes(b"[%b]" % b",\n".join(to_json_lines(table).splitlines()))
        else:
            write_csv(table, scratch, "\t" if suffix == ".tsv" else ",")
