"""Puts all files' times on one line that only runs forward, whatever the local clock does."""

import zoneinfo
from collections.abc import Sequence
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from cora.logs.blocks import Block
from cora.logs.hints import LogError
from cora.logs.notes import Notes
from cora.logs.times import HOUR, SECOND, Stamps, fixed_zone, offset_in

_CHANGE_MONTHS = (3, 4, 9, 10, 11)  # in which clocks go back, in either hemisphere
_SUNDAY = 3  # days after Thursday, 1 January 1970


def _dates(micros: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(micros.astype("datetime64[us]"))


def _zone_named(name: str) -> tzinfo:
    if (offset := offset_in(name)) is not None:
        return fixed_zone(offset)
    known = {each.casefold(): each for each in zoneinfo.available_timezones()}
    if name.casefold() not in known:
        raise LogError(f"unknown time zone {name!r}; give a name such as Europe/Paris, or an offset such as +01:00")
    return zoneinfo.ZoneInfo(known[name.casefold()])


def _is_monotonic(micros: np.ndarray) -> bool:
    return bool((micros[1:] > micros[:-1]).all())


def _second_pass(block: Block, rows: np.ndarray) -> np.ndarray:
    """Which of these rows, all in hours that may repeat, come after the clock went back."""
    steps = np.sign(np.diff(block.micros[block.groups == block.groups[rows[0]]]))
    forward, back = (steps > 0).sum(), (steps < 0).sum()
    table = pd.DataFrame({"time": block.micros[rows], "key": block.groups[rows], "hour": block.micros[rows] // HOUR})
    table = table[::-1] if back > forward else table
    later = table.duplicated()
    if min(forward, back) <= 1 + 0.05 * len(steps):  # in shuffled rows, only equal times say anything
        by_hour = [table["key"], table["hour"]]
        later |= (table["time"].groupby(by_hour).diff() < 0).groupby(by_hour).cummax()
    return np.asarray(later.sort_index())


class Clock:
    """Changes the blocks' times in place, and gives the labels for rounds."""

    def __init__(self, blocks: Sequence[Block], stamps: Sequence[Stamps], zone: str | None, notes: Notes) -> None:
        self.dated = stamps[0].dated
        self._zone: tzinfo | None = None
        self._repeats = np.empty(0, dtype=np.int64)  # where each repeated hour begins for the second time
        if not self.dated:
            return
        local = [block for block in blocks if not block.absolute.all()]
        if zone:
            self._zone = _zone_named(zone)
            for block in local:
                self._localise(block)
        elif not local:
            zones = {each.zone for each in stamps}
            self._zone = (zones.pop() if len(zones) == 1 else None) or UTC
        elif any(block.absolute.any() for block in blocks):
            where = f"{local[0].file}, line {local[0].lines[~local[0].absolute][0]}"
            raise LogError(f"{where}: this time has no UTC offset, while others have one; pass --timezone")
        else:
            self._unfold(blocks, notes)

    def _localise(self, block: Block) -> None:
        local = np.flatnonzero(~block.absolute)
        dates, summer = _dates(block.micros[local]), np.ones(len(local), dtype=bool)
        twice = dates.tz_localize(self._zone, ambiguous="NaT", nonexistent="shift_forward").isna()
        if twice.any():
            summer[twice] = ~_second_pass(block, local[twice])
        placed = dates.tz_localize(self._zone, ambiguous=summer, nonexistent="NaT")
        if placed.hasnans:
            first = placed.isna().argmax()
            raise LogError(
                f"{block.file}, line {block.lines[local[first]]}: {dates[first]} does not exist in {self._zone}; "
                "for a logger without summer time, give --timezone an offset such as +01:00"
            )
        block.micros[local] = placed.asi8

    def _unfold(self, blocks: Sequence[Block], notes: Notes) -> None:
        """Without a time zone, an hour counts as repeated if most sensors pass it twice on a likely Sunday night."""
        if all(len(block.series) == len(block.values) and _is_monotonic(block.micros) for block in blocks):
            return
        nights = []
        for number, block in enumerate(blocks):
            rows = np.flatnonzero(block.micros // (4 * HOUR) % 42 == 6 * _SUNDAY)
            rows = rows[np.isin(_dates(block.micros[rows]).month, _CHANGE_MONTHS)]
            if len(rows) and (later := _second_pass(block, rows)).any() | (len(blocks) > 1):
                hours, groups = block.micros[rows] // HOUR, block.groups[rows]
                nights.append(
                    pd.DataFrame({"block": number, "row": rows, "group": groups, "hour": hours, "later": later})
                )
        if not nights:
            return
        table = pd.concat(nights)
        share = table.groupby(["hour", "block", "group"])["later"].any().groupby("hour").mean()
        twice = set(share.index[share > 0.5])
        hours = np.array(sorted(hour for hour in twice if not {hour - 1, hour + 1} & twice), dtype=np.int64)
        for number, block in enumerate(blocks if len(hours) else ()):
            later = table["row"][(table["block"] == number) & table["later"] & table["hour"].isin(hours)]
            block.micros += HOUR * np.searchsorted(hours, block.micros // HOUR)
            block.micros[later] += HOUR
            notes.found("line", "in an hour that the clock repeats kept apart", block.file, block.lines[later])
        self._repeats = (hours + 1 + np.arange(len(hours))) * HOUR

    def local(self, micros: np.ndarray) -> np.ndarray:
        """As the wall clock shows them."""
        if self._zone:
            return np.asarray(self.labels(micros).tz_localize(None).asi8)
        return np.asarray(micros - HOUR * np.searchsorted(self._repeats, micros, side="right"))

    def labels(self, micros: np.ndarray) -> pd.Index:
        if not self.dated:
            return pd.Index(micros / SECOND if (micros % SECOND).any() else micros // SECOND)
        return _dates(micros).tz_localize(UTC).tz_convert(self._zone) if self._zone else _dates(self.local(micros))

    def day_labels(self, local: np.ndarray) -> pd.Index:
        earlier = np.ones(len(local), dtype=bool)
        return _dates(local).tz_localize(self._zone, ambiguous=earlier, nonexistent="shift_forward")
