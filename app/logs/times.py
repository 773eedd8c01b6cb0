"""Time columns as whole microseconds."""

import functools
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs.hints import LogError
from cora.logs.notes import Notes

SECOND = 1_000_000
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
NO_TIME = np.iinfo(np.int64).min  # as numpy stores NaT

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DATE = (
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)|\d{4}-\d\d|(?:19|20)\d{6}"
    rf"|\d\d?\.?[- /]?{_MONTH}[- /,]*(?:\d{{4}}|\d\d)|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]\d\d?"
)
_CLOCK = r"\d\d?[:.h]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?|\d{6}|\d\d?"
_STAMP = (
    rf"(?i)^(?:[a-z]{{3,9}},? )??(?P<date>{_DATE})(?:(?:T|_|,? +| at |,)(?P<clock>{_CLOCK})\s*(?P<half>[ap]\.?m\.?)?)?"
    r" ?(?P<zone>z|utc|gmt|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?)?(?: ?\(?[a-z]{3,5}\)?)?$"
)
_TIME = re.compile(_STAMP)
_CLOCK_ONLY = re.compile(r"\d+(:\d\d|[:.]\d\d[:.]\d\d([.,]\d+)?)( ?[ap]m)?", re.IGNORECASE)
_OFFSET = re.compile(r"(?:^|utc|gmt) ?([-+])(\d\d?):?(\d\d)?", re.IGNORECASE)
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCH_SECONDS = 6e8, 4.2e9  # 1989 to 2103
_SERIAL_DAYS = 36_526, 55_153  # a spreadsheet's 2000 to 2050
_SERIAL_OF_1970 = 25_569
_CLEARLY_CLOSER = 3


class Stamps(NamedTuple):
    micros: np.ndarray  # NO_TIME where a row has none
    absolute: np.ndarray  # whether each is in UTC, not on a local clock
    dated: bool = True  # false for a plain count, such as seconds from the start
    zone: tzinfo | None = None  # that the absolute times were written in


def is_clock(cell: str) -> bool:
    return bool(_CLOCK_ONLY.fullmatch(cell))


def looks_like_time(cell: str) -> bool:
    return len(cell) < 60 and not cell.isdigit() and bool(_TIME.match(" ".join(cell.split())) or is_clock(cell))


def offset_in(text: str) -> int | None:
    """The UTC offset in `+01:00` or `Time, GMT+01:00`."""
    match = _OFFSET.search(text)
    return int(f"{match[1]}1") * (int(match[2]) * 60 + int(match[3] or 0)) * 60 * SECOND if match else None


def fixed_zone(offset: int) -> tzinfo:
    return timezone(timedelta(microseconds=offset)) if 0 < abs(offset) < DAY else UTC


def _uniform(micros: np.ndarray, absolute: bool = False, dated: bool = True, zone: tzinfo | None = None) -> Stamps:
    return Stamps(micros, np.full(len(micros), absolute), dated, zone)


def with_offset_in(name: str, stamps: Stamps) -> Stamps:
    """Applies the UTC offset that a column's name may give for its local times."""
    offset = offset_in(name)
    if offset is None or not stamps.dated or stamps.absolute.any():
        return stamps
    return _uniform(np.where(stamps.micros == NO_TIME, NO_TIME, stamps.micros - offset), True, zone=fixed_zone(offset))


def from_datetimes(column: pd.Series) -> Stamps:
    index = pd.DatetimeIndex(column)
    return _uniform(index.as_unit("us").asi8, index.tz is not None, zone=index.tz)


def from_numbers(numbers: np.ndarray, name: str, notes: Notes) -> Stamps:
    """Dates without separators, Unix time, a spreadsheet's day numbers, or else a plain count."""

    def scaled(values: np.ndarray, unit: float) -> np.ndarray:
        usable = np.abs(values * unit) < 2.0**62
        whole = np.where(usable, values, 0)
        return np.where(usable, np.rint(whole * unit).astype(np.int64), NO_TIME)

    known = numbers[np.isfinite(numbers)]
    middle = float(np.median(known)) if len(known) else 0.0
    digits = f"{middle:.0f}"
    if digits[:2] in ("19", "20") and len(digits) in _COMPACT and not (known % 1).any():
        codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
        dates = pd.to_datetime([f"{x:.0f}" for x in distinct], format=_COMPACT[len(digits)], errors="coerce")
        if dates.notna()[codes].sum() >= 0.95 * len(known):
            return _uniform(dates.as_unit("us").asi8[codes])
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EPOCH_SECONDS[0] < middle / per_second < _EPOCH_SECONDS[1]:
            return _uniform(scaled(numbers, SECOND / per_second), absolute=True)
    in_days = len(known) and _SERIAL_DAYS[0] < known.min() and known.max() < _SERIAL_DAYS[1]
    if in_days and ("dat" in name.lower() or (np.abs(known * 1000 - np.rint(known * 1000)) > 1e-4).any()):
        notes.say(f"Column {name!r} is read as a spreadsheet's day numbers.")
        return _uniform(scaled(np.rint((numbers - _SERIAL_OF_1970) * 86_400), SECOND))
    return _uniform(scaled(numbers, SECOND), dated=False)


def from_clocks(column: pd.Series) -> Stamps:
    micros = _by_distinct(column.fillna(""), lambda text: _clock(text) if is_clock(text) else NO_TIME)
    steps = np.diff(micros[micros != NO_TIME])
    if (steps < -DAY // 2).any() and (steps > 0).any():
        raise LogError("the times have no date, and pass midnight; name the date's column too with --time")
    return _uniform(micros, dated=False)


def _by_distinct(texts: pd.Series, parse: Callable[[str], int]) -> np.ndarray:
    codes, distinct = pd.factorize(texts)
    return np.asarray(np.array([parse(text) for text in distinct.tolist()], dtype=np.int64)[codes])


def _clock(text: str) -> int:
    numbers = re.findall(r"\d\d" if re.match(r"\d{6}", text) else r"\d+", text)
    hour, minute, second, fraction = (*numbers, "0", "0", "0", "0")[:4]
    hours = int(hour) % 12 + 12 * ("p" in text.lower()) if "m" in text.lower() else int(hour)
    if int(minute) > 59 or int(second) > 60 or hours > 1e6:
        return NO_TIME
    return (hours * 3600 + int(minute) * 60 + int(second)) * SECOND + int(fraction[:6].ljust(6, "0"))


def _day(text: str, order: str) -> int:
    """`order` applies only where the text leaves it open."""
    numbers = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+", text)
    if month := re.search("[a-z]{3}", text.lower()):
        order, numbers = "ymd" if len(numbers[0]) == 4 else "dmy", [numbers[0], "0", numbers[1]]
        numbers[1] = str(_MONTHS.index(month[0]) + 1)
    elif numbers and len(numbers[0]) == 4:
        order = "ymd"
    parts = dict(zip(order, map(int, [*numbers, "1"]), strict=False))
    try:
        year = parts["y"] if parts["y"] > 99 else parts["y"] + (2000 if parts["y"] < 70 else 1900)
        return (date(year, parts["m"], parts["d"]) - date(1970, 1, 1)).days * DAY
    except (KeyError, ValueError):
        return NO_TIME


def _settle_order(dates: Sequence[str], with_clocks: bool, notes: Notes) -> str:
    """The order of day and month in which most dates exist and, among those, lie much closer together."""
    unclear = [text for text in dates if re.fullmatch(r"\d\d?\D+\d\d?\D+\d+", text) and not re.search("[A-Za-z]", text)]
    if not unclear:
        return "ymd"
    orders = ("dmy", "ymd") if "." in unclear[0] else ("dmy", "mdy", "ymd")
    readings = {order: np.array([_day(text, order) for text in unclear]) for order in orders}
    most = max((days != NO_TIME).sum() for days in readings.values())
    possible = {order: days[days != NO_TIME] for order, days in readings.items() if (days != NO_TIME).sum() == most}
    spans = {order: int(np.ptp(days)) if most else 0 for order, days in possible.items()}
    if len(spans) > 1 and "ymd" in spans and spans["ymd"] * _CLEARLY_CLOSER >= sorted(spans.values())[-1]:
        del spans["ymd"]  # it is the rarest, so only the spacing can speak for it
    best, *others = sorted(spans, key=spans.__getitem__)
    for other in others:
        # Without clocks, the first of each month looks just like the first days of one month.
        monthly = not with_clocks and len({date.fromordinal(719_163 + day // DAY).day for day in possible[other]}) == 1
        unsettled = spans[best] * _CLEARLY_CLOSER >= spans[other] or (monthly and "ymd" not in (best, other))
        if unsettled and not np.array_equal(possible[best], possible[other]):
            raise LogError(f"dates such as {unclear[0]!r} can be read in two ways; pass --day-first or --month-first")
    notes.say(f"Dates are read as {'/'.join({'d': 'day', 'm': 'month', 'y': 'year'}[part] for part in best)}.")
    return best


def from_text(column: pd.Series, order: str | None, notes: Notes) -> Stamps:
    """Give it the times of all files at once, so that they settle the order of day and month together."""
    if stamps := _from_iso(pa.chunked_array(pa.array(column))):
        return stamps
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    stamps = _from_any(pa.array(distinct.tolist(), pa.string(), from_pandas=True), order, notes)
    return stamps._replace(micros=stamps.micros[codes], absolute=stamps.absolute[codes])


def _from_iso(texts: pa.ChunkedArray) -> Stamps | None:
    """Many times quicker than the general way, for a column that is ISO 8601 throughout."""
    first = _TIME.match(next(iter(texts.drop_null()[:1].to_pylist()), ""))
    zone = first["zone"] if first else None
    try:
        texts[:1].cast(kind := pa.timestamp("us", "UTC" if zone else None))
        with ThreadPoolExecutor() as threads:
            micros = pa.chunked_array(threads.map(lambda chunk: chunk.cast(kind), texts.chunks), kind).to_numpy()
    except pa.ArrowInvalid:
        return None
    offset = offset_in(zone or "")
    shown = fixed_zone(offset) if offset and pc.all(pc.ends_with(texts, zone)).as_py() else None
    return _uniform(micros.view(np.int64), bool(zone), zone=shown)


def _from_any(texts: pa.Array, order: str | None, notes: Notes) -> Stamps:
    found = pc.extract_regex(texts, _STAMP)
    if found.null_count:
        tidy = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"\s+", " ")
        found = pc.extract_regex(pc.utf8_trim_whitespace(tidy), _STAMP)
    dates, clocks, halves, zones = (part.fill_null("").to_pandas() for part in found.flatten())
    order = order or _settle_order(dates.unique().tolist(), clocks.nunique() > 2, notes)
    days, times = _by_distinct(dates, functools.partial(_day, order=order)), _by_distinct(clocks + halves, _clock)
    offsets, absolute = _by_distinct(zones, lambda zone: offset_in(zone) or 0), (zones != "").to_numpy()
    valid = (days != NO_TIME) & (times >= 0) & (times <= DAY)
    used = np.unique(offsets[absolute])
    zone = fixed_zone(int(used[0])) if len(used) == 1 else None
    return Stamps(np.where(valid, days + times - offsets, NO_TIME), absolute, True, zone)
