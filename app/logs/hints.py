"""What a user may say about a log, and the limits on its size."""

import fnmatch
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Literal

from cora.common.errors import CoraError
from cora.common.options import check_types, option

MAX_BYTES = 1_000_000_000  # of all files together, unpacked
MAX_FILES = 100_000
MAX_COLUMNS = 100_000
MAX_SERIES = 2_000_000  # sensors times channels
MAX_CELLS = 200_000_000  # rows times columns, and rounds times sensors times channels
FLEET = 6  # sensors; fewer make no round under the default minimum per half
_several = functools.partial(option, (), multiple=True, metavar="COLUMN")
Duration = str | float | timedelta


class LogError(CoraError):
    """A log cannot be read, or can be read in more than one way."""


def check_size(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LogError(f"the limit is {limit:,} {what}, and this log has more; split it, or take a part")


@dataclass(frozen=True, kw_only=True)
class Hints:
    """The options that say how to read a log."""

    channel: Sequence[str] = _several("Keep only this quantity; NAME=PATTERN makes one.", metavar="NAME")
    every: Duration | None = option(None, "The length of a round.  [default: as the times suggest]", metavar="5min")
    hold: Duration | None = option(None, "How long a reading stays valid, if rows mark changes.", metavar="24h")
    time: Sequence[str] = _several("Holds the time; repeat it for a date and a clock.")
    sensor: Sequence[str] = _several("Names the sensor, in a long table.")
    quantity: Sequence[str] = _several("Names the quantity, in a long table.")
    value: Sequence[str] = _several("Holds readings. A COLUMN is a name, a pattern or a number; all may be repeated.")
    slots: Sequence[str] = _several("Holds the readings of one time of day, in a table with a row for each day.")
    ignore: Sequence[str] = _several("Is left out.")
    header: int | None = option(None, "The line that names the columns, or 0 if none does.", metavar="LINE")
    missing: Sequence[str] = _several("Another text or number that means no reading.", metavar="MARKER")
    timezone: str | None = option(None, "Of times without an offset: Europe/Paris, or +01:00.", metavar="ZONE")
    date_order: Literal["dmy", "mdy", "ymd"] | None = option(None, "The order of day, month and year.")
    decimal: Literal[".", ","] | None = option(None, "The decimal mark.")
    encoding: str | None = option(None, "Of text files.  [default: UTF-8 or UTF-16]")

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            several = [given] if isinstance(given, str | int | float) else given
            if field.default == () and isinstance(several, Iterable):
                object.__setattr__(self, field.name, tuple(map(str, several)))
        check_types(self)
        try:
            b"?".decode(self.encoding or "ascii", "ignore")
        except (LookupError, UnicodeError) as error:
            raise LogError(f"--encoding: {error}") from None

    @property
    def gathered(self) -> list[list[str]]:
        """Each channel that is given as NAME=PATTERN, with its pattern."""
        return [wish.split("=", 1) for wish in self.channel if "=" in wish[1:]]


@dataclass(frozen=True, kw_only=True)
class Wishes(Hints):
    """With what a replay's other options say about its log."""

    min_half: int = FLEET // 2
    groups: Sequence[str] = ()  # patterns for the names of sensors
    codes: Mapping[str, float] | None = None  # the numbers that words, in lower case, stand for
    in_order: bool = False  # whether the channels keep the columns' order

    def states(self, name: str) -> bool:
        """Whether a group's or a channel's pattern says that this is a sensor."""
        return any(matches(name, each) for each in [*self.groups, *(own for _, own in self.gathered)] if each != "*")


def matches(name: str, pattern: str) -> bool:
    name, pattern = name.casefold(), pattern.strip().casefold()
    return name == pattern or fnmatch.fnmatchcase(name, pattern)
