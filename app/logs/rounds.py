"""Step 6: the times on one line that only runs forward, each row's round, and each sensor's reading in it."""

import contextlib
import math
import re
import warnings
import zoneinfo
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs import times, words
from cora.logs.hints import MAX_CELLS, Duration, Hints, LogError, check_size
from cora.logs.notes import Notes, counted
from cora.logs.times import DAY, HOUR, MINUTE, NO_TIME, SECOND, Stamps

_CHANGE_MONTHS = (3, 4, 9, 10, 11)  # in which clocks go back, in either hemisphere
_FIRST_SUNDAY = 3 * DAY  # of 1970
_WEEK, _NIGHT = 7 * DAY, 4 * HOUR
_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_INTERVALS = sorted(
    [size * 10**power for size in (1, 2, 5) for power in range(6)]
    + [size * unit for size in (1, 2, 5, 10, 15, 20, 30) for unit in (SECOND, MINUTE)]
    + [size * HOUR for size in (1, 2, 3, 4, 6, 12)]
)
_LONGEST_GAP = 1000  # empty rounds; a longer silence is skipped
_LONGEST_DURATION = pd.Timedelta(days=36_500)
_SAMPLED_SERIES = 12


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


def straighten(
    stamps: Stamps, places: np.ndarray, groups: np.ndarray, zone_name: str | None, notes: Notes
) -> tuple[np.ndarray, Timeline]:
    """Each row's time on that line, or NO_TIME if the zone skips it. Rows of one group share one clock."""
    rows = pd.DataFrame({"time": stamps.micros, "place": places, "group": groups}, copy=False)
    if not stamps.dated:
        return stamps.micros, Timeline(dated=False)
    if zone_name:
        zone = zone_named(zone_name)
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


def zone_named(name: str) -> tzinfo:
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


class Cells(NamedTuple):
    """Of a table's readings."""

    values: np.ndarray  # columns by rows
    targets: np.ndarray  # likewise: each one's index within a round, or -1
    micros: np.ndarray  # by row
    places: np.ndarray  # by row


def _read_duration(given: Duration, option: str) -> int:
    """A bare number counts seconds."""
    with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        if re.fullmatch(r"[\d. ]+", str(given)):
            length = pd.Timedelta(seconds=float(str(given)))
        else:
            length = pd.Timedelta(re.sub("(?<=min|sec)s$|(?<=hr)s$|(?<=w)eeks?$", "", str(given).lower()))
        if pd.Timedelta(0 if option == "hold" else "1us") <= length < _LONGEST_DURATION:
            return int(length // pd.Timedelta(microseconds=1))
    raise LogError(f"--{option} takes a duration such as 30s, 5min, 1h or 1d, not {given!r}")


def _spelt(micros: int) -> str:
    return next(f"{micros // unit}{name}" for name, unit in _UNITS.items() if micros % unit == 0)


def reports_on_change(columns: list[str], micros: np.ndarray, groups: np.ndarray) -> bool:
    """By the names in Home Assistant's exports. A poller writes `last_updated` too, but at a steady pace."""
    if not any(words.means(name, words.LAST_UPDATE) for name in columns):
        return False
    steps = pd.Series(micros).sort_values().groupby(pd.Series(groups)).diff().dropna()
    is_steady = steps.between(0.75 * steps.median(), 1.25 * steps.median()).mean() > 0.75
    return not is_steady or any(words.means(name, words.ON_CHANGE) for name in columns)


def into_rounds(cells: Cells, width: int, line: Timeline, hints: Hints, notes: Notes) -> tuple[pd.Index, np.ndarray]:
    """The rounds' labels, and their `width` readings each."""
    codes, instants = pd.factorize(cells.micros, sort=True)
    crowds = np.bincount(codes, (~np.isnan(cells.values)).sum(axis=0))
    attended = instants[crowds > 0]
    if not len(attended):
        raise LogError("every reading is missing")
    hold = 0 if hints.hold is None else _read_duration(hints.hold, "hold")
    every = 0 if hints.every is None else _read_duration(hints.every, "every")
    if not every and (every := _choose_interval(cells, attended, crowds[crowds > 0], width)):
        notes.remarks.append(f"The times do not line up, so a round is {_spelt(every)}; --every sets another interval.")
    if not every and hold and len(instants) > 1:
        every = int(np.quantile(np.diff(instants), 0.25, method="lower"))
        notes.remarks.append(f"A round is {_spelt(every)}; --every sets another interval.")
    if every:
        rounds, numbers, labels = _bin(instants, every, hold // every, line, notes)
    else:
        # A time without readings is a round if it keeps the beat; a logger's event does not.
        beat = int(np.median(np.diff(attended))) if len(attended) > 1 else 1
        kept = (crowds > 0) | ((instants - attended[0]) % beat == 0)
        rounds, labels = np.maximum(np.cumsum(kept) - 1, 0), line.labels(instants[kept])
    check_size(len(labels) * width, MAX_CELLS, "rounds times sensors times channels (a longer --every makes fewer)")
    if hold and every:
        notes.remarks.append(f"A reading holds until the next, for up to {_spelt(hold)}; --hold sets another age.")
        return labels, _held(cells, rounds[codes], numbers, width, hold // every)
    grid, repeated = _averaged(cells, (width * rounds)[codes], len(labels) * width)
    if every and len(repeated):
        notes.remarks.append("A sensor's readings in one round are averaged.")
    else:
        notes.found("line", "with the same sensor and time averaged", repeated)
    return labels, grid


def _choose_interval(cells: Cells, instants: np.ndarray, crowds: np.ndarray, width: int) -> int:
    """0 if the times line up: hardly any two are so close and so thinly attended that they belong together."""
    thin = crowds[1:] + crowds[:-1] <= width
    if thin.sum() <= 0.01 * len(instants):
        return 0
    paces = []  # of some series: the lower quartile and the median of the time from one reading to the next
    column, row = np.nonzero(~np.isnan(cells.values))
    targets = cells.targets[column, row]
    present = np.flatnonzero(np.bincount(targets) > 1)
    for target in present[:: len(present) // _SAMPLED_SERIES + 1]:
        if len(gaps := np.diff(np.unique(cells.micros[row[targets == target]]))):
            paces.append(np.quantile(gaps, [0.25, 0.5], method="higher"))
    shortest, usual = np.median(paces or [np.zeros(2)], axis=0)
    if (thin & (2 * np.diff(instants) <= shortest)).sum() <= 0.01 * len(instants):
        return 0
    return int(next((each for each in _INTERVALS if each >= 0.95 * usual), math.ceil(0.95 * usual / DAY) * DAY))


def _bin(
    instants: np.ndarray, every: int, reach: int, line: Timeline, notes: Notes
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Each instant's round, and each round's number on the clock and label. A reading holds for `reach` rounds."""
    by_day = line.dated and every % DAY == 0
    shift = 0 if by_day else int(line.local(instants[:1])[0] - instants[0])
    local = line.local(instants) if by_day else instants + shift
    # Sensors that aim at the full interval, and are a little early, belong to the round that they aimed at.
    margin = every // 10
    if np.mean((local + margin) % every <= 2 * margin) > 0.95:
        local = local + margin
    occupied, index = np.unique(local // every, return_inverse=True)
    lengths = np.append(np.diff(occupied), 1)  # each occupied round, with the empty ones after it
    silent = lengths > _LONGEST_GAP + reach
    lengths[silent] = 1 + reach
    if silent.any():
        notes.remarks.append(f"Skipped {counted(silent.sum(), 'silence')} of more than {_LONGEST_GAP:,} rounds.")
    check_size(lengths.sum(), MAX_CELLS // 10, "rounds")
    starts = np.cumsum(lengths) - lengths
    numbers = np.repeat(occupied - starts, lengths) + np.arange(lengths.sum())
    if not by_day:
        return starts[index], numbers, line.labels(numbers * every - shift)
    return starts[index], numbers, _dates(numbers * every).tz_localize(line.zone, True, "shift_forward")


def _averaged(cells: Cells, starts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """All rounds in a row, and the places of averaged readings. `starts` has where each row's round begins."""
    known = ~np.isnan(cells.values)
    where = cells.targets + starts
    filled, values = (where.ravel(), cells.values.ravel()) if known.all() else (where[known], cells.values[known])
    grid = np.full(size, np.nan)
    grid[filled] = values
    if np.count_nonzero(~np.isnan(grid)) == len(values):
        return grid, np.zeros(0)
    counts = np.bincount(filled, minlength=size)
    order = np.argsort(values)  # so that the order of the rows cannot change a sum's rounding
    grid[counts > 1] = np.bincount(filled[order], values[order], size)[counts > 1] / counts[counts > 1]
    return grid, np.unique(cells.places[((counts[where] > 1) & known).any(axis=0)])


def _held(cells: Cells, rounds: np.ndarray, numbers: np.ndarray, width: int, reach: int) -> np.ndarray:
    """Each series' latest reading at the end of each round. In a long table, a row without a number ends the hold."""
    column, row = np.nonzero(cells.targets >= 0 if len(cells.values) == 1 else ~np.isnan(cells.values))
    order = np.lexsort((cells.values[column, row], cells.micros[row]))
    column, row = column[order], row[order]
    latest = np.full((len(numbers), width), -1)  # an index into that order
    np.maximum.at(latest, (rounds[row], cells.targets[column, row]), np.arange(len(row)))
    latest = np.maximum.accumulate(latest)
    age = numbers[:, None] - numbers[rounds[row]][latest]
    return np.where((latest >= 0) & (age <= reach), cells.values[column, row][latest], np.nan)
