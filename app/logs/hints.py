"""What a user may say about a log, and the limits on its size."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Literal

from cora.common.errors import CoraError

MAX_BYTES = 1_000_000_000  # of all files together, unpacked
MAX_FILES = 100_000
MAX_COLUMNS = 100_000
MAX_SERIES = 2_000_000  # sensors times channels
MAX_CELLS = 200_000_000  # rows times columns, and rounds times sensors times channels


class LogError(CoraError):
    """A log cannot be read, or can be read in more than one way."""


def check_size(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LogError(f"the limit is {limit:,} {what}, and this log has more; split it, or take a part")


@dataclass(frozen=True, kw_only=True)
class Hints:
    """Each is the option of `cora run` with that name. Columns go by name, by pattern, or by number from 1."""

    time: Sequence[str] = ()
    sensor: Sequence[str] = ()
    quantity: Sequence[str] = ()
    value: Sequence[str] = ()
    ignore: Sequence[str] = ()
    channel: Sequence[str] = ()
    missing: Sequence[str] = ()
    every: str | float | timedelta | None = None
    hold: str | float | timedelta | None = None
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.default == ():
                given = getattr(self, field.name)
                several = [given] if isinstance(given, str | int | float) else given
                object.__setattr__(self, field.name, tuple(map(str, several)))
        if self.date_order not in (None, "dmy", "mdy", "ymd") or self.decimal not in (None, ".", ","):
            raise LogError("date_order is dmy, mdy or ymd, and decimal is '.' or ','")


def matches(name: str, pattern: str) -> bool:
    name, pattern = name.casefold(), pattern.strip().casefold()
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def find_columns(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    found: list[int] = []
    for pattern in patterns:
        named = [index for index, name in enumerate(names) if matches(name, pattern)]
        numbered = [int(pattern) - 1] if pattern.isdecimal() and 0 < int(pattern) <= len(names) else []
        found += named or numbered
    return list(dict.fromkeys(found))
