"""Results as a table, and that table as a file."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, BinaryIO

import msgspec
import pandas as pd

from cora.basestation.station import Result
from cora.common.files import writing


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


def opened(path: Path) -> AbstractContextManager[BinaryIO]:
    """An ordinary file is replaced once the new one is complete. A pipe, a device or an open stream is added to."""
    return path.open("ab") if _is_open_stream(path) or (path.exists() and not path.is_file()) else writing(path)


def _is_open_stream(path: Path) -> bool:
    """Such as /dev/stdout, which the shell may have pointed at a log."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return True
    return path.is_symlink() and path.exists() and _is_open_stream(path.parent / path.readlink())


def _with_text_times(table: pd.DataFrame) -> pd.DataFrame:
    if table["time"].dtype.kind != "M":
        return table
    codes, times = pd.factorize(table["time"])
    # One width throughout, because many readers take the format from the first row.
    digits = "microseconds" if times.microsecond.any() else "seconds"
    return table.assign(time=pd.Index([time.isoformat(timespec=digits) for time in times])[codes])


def write_csv(table: pd.DataFrame, target: IO[Any], separator: str = ",", header: bool = True) -> None:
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
    with opened(path) as stream:
        if suffix == ".parquet":
            table.to_parquet(stream, index=False)
        elif suffix in (".jsonl", ".ndjson"):
            stream.write(to_json_lines(table))
        elif suffix == ".json":
            stream.write(b"[%b]" % b",\n".join(to_json_lines(table).splitlines()))
        else:
            write_csv(table, stream, "\t" if suffix == ".tsv" else ",")
