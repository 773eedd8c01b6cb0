"""Puts all times on one line that only runs forward, whatever the local clock does."""

import zoneinfo
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs import times
from cora.logs.hints import LogError
from cora.logs.notes import Notes
from cora.logs.times import DAY, HOUR, NO_TIME, SECOND, Stamps

_CHANGE_MONTHS = (3, 4, 9, 10, 11)  # in which clocks go back, in either hemisphere
_FIRST_SUNDAY = 3 * DAY  # of 1970
_WEEK, _NIGHT = 7 * DAY, 4 * HOUR


class Timeline(NamedTuple):
    """Shows times on that line as people know them."""

    dated: bool
    zone: tzinfo | None = None
    repeats: np.ndarray = np.empty(0)  # without a zone: where the clock goes back

    def local(self, micros: np.ndarray) -> np.ndarray:
        if self.zone:
            return times.micros_of(self.labels(micros).tz_localize(None))
        return np.asarray(micros - HOUR * np.searchsorted(self.repeats, micros, side="right"))

    def labels(self, micros: np.ndarray) -> pd.Index:
        if not self.dated:
            return pd.Index(micros / SECOND if (micros % SECOND).any() else micros // SECOND)
        return _dates(micros).tz_localize(UTC).tz_convert(self.zone) if self.zone else _dates(self.local(micros))

    def day_labels(self, local: np.ndarray) -> pd.Index:
        return _dates(local).tz_localize(self.zone, ambiguous=np.full(len(local), True), nonexistent="shift_forward")


def straighten(
    stamps: Stamps, places: np.ndarray, groups: np.ndarray, zone_name: str | None, notes: Notes
) -> tuple[np.ndarray, Timeline]:
    """Each row's time on that line, or NO_TIME if the zone skips it. Rows of one group share one clock."""
    rows = pd.DataFrame({"time": stamps.micros, "place": places, "group": groups}, copy=False)
    if not stamps.dated:
        return stamps.micros, Timeline(dated=False)
    if zone_name:
        zone = _zone_named(zone_name)
        micros = stamps.micros.copy()
        micros[~stamps.absolute] = _localise(rows[~stamps.absolute], zone)
        skipped = rows[micros == NO_TIME]
        what = f"with a time that {zone} skips left out; give a logger without summer time an offset such as +01:00"
        notes.found("line", what, skipped["place"].unique(), _dates(skipped["time"].unique()[:9]))
        return micros, Timeline(True, zone)
    if stamps.absolute.all():
        return stamps.micros, Timeline(True, stamps.zone or UTC)
    if stamps.absolute.any():
        where = notes.where(rows["place"][~stamps.absolute].iloc[0])
        raise LogError(f"{where}: this time has no UTC offset, while others have one; pass --timezone")
    return _unfold(rows, notes)


def _dates(micros: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(micros.astype("datetime64[us]"))


def _zone_named(name: str) -> tzinfo:
    if (offset := times.offset_in(name)) is not None:
        return times.fixed_zone(offset)
    known = {each.casefold(): each for each in zoneinfo.available_timezones()}
    if name.casefold() not in known:
        raise LogError(f"unknown time zone {name!r}; give a name such as Europe/Paris, or an offset such as +01:00")
    return zoneinfo.ZoneInfo(known[name.casefold()])


def _localise(rows: pd.DataFrame, zone: tzinfo) -> np.ndarray:
    dates, summer = _dates(rows["time"].to_numpy()), np.ones(len(rows), dtype=bool)
    twice = dates.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    if twice.any():
        summer[twice] = ~_second_pass(rows[twice], rows)
    return times.micros_of(dates.tz_localize(zone, ambiguous=summer, nonexistent="NaT"))


def _second_pass(night: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """Which rows of the `night`, all in hours that may repeat, come after the clock went back."""
    steps = rows["time"][rows["group"] == night["group"].iloc[0]].diff()
    forward, back = (steps > 0).sum(), (steps < 0).sum()
    night = night[::-1] if back > forward else night
    later = night.duplicated(["group", "time"])
    if min(forward, back) <= 1 + 0.05 * len(steps):  # in shuffled rows, only equal times say anything
        by_hour = [night["group"], night["time"] // HOUR]
        later |= (night["time"].groupby(by_hour).diff() < 0).groupby(by_hour).cummax()
    return later.sort_index()


def _unfold(rows: pd.DataFrame, notes: Notes) -> tuple[np.ndarray, Timeline]:
    """Without a time zone, an hour counts as repeated if most sensors pass it twice on a likely Sunday night."""
    micros = rows["time"].to_numpy()
    night = rows[micros - (micros - _FIRST_SUNDAY) // _WEEK * _WEEK < _FIRST_SUNDAY + _NIGHT]
    night = night[np.isin(_dates(night["time"].to_numpy()).month, _CHANGE_MONTHS)]
    if night.empty or not (later := _second_pass(night, rows)).any():
        return micros, Timeline(True)
    share = later.groupby([night["time"] // HOUR, night["group"]]).any().groupby(level=0).mean()
    twice = set(share.index[share > 0.5])
    hours = np.array(sorted(hour for hour in twice if not {hour - 1, hour + 1} & twice), dtype=np.int64)
    moved = night[later & (night["time"] // HOUR).isin(hours)]
    notes.found("line", "in an hour that the clock repeats kept apart", moved["place"].to_numpy())
    micros = micros + HOUR * np.searchsorted(hours, micros // HOUR)
    micros[moved.index] += HOUR
    return micros, Timeline(True, repeats=(hours + 1 + np.arange(len(hours))) * HOUR)
