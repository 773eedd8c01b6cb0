"""Dates, clocks and numbers as times, in whole microseconds."""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs.hints import LogError

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
NO_TIME = np.iinfo(np.int64).min  # as numpy stores NaT
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mär|mai|okt|dez"
_IN_ENGLISH = {"mär": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
MONTH_NAME = re.compile(rf"(?i)({MONTHS})(r?uary?|ch|z|il|[eiyt]|ust|t?ember|ober)?\.?")
CLOCK = r"\d{1,6}(?::\d\d|[:.]\d\d[:.]\d\d(?:[.,]\d+)?)(?: ?[ap]m)?|\d\d? ?[ap]m"
UNCLEAR_DATE = r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)"  # whose meaning depends on the order of day and month

_MONTH = rf"(?:{MONTHS})[a-z]*\.?"
_DATE = (
    rf"\d{{4}}[-/.年] ?\d\d?[-/.月] ?\d\d?日?|{UNCLEAR_DATE}|\d{{4}}[-/][01]\d\b|(?:18|19|20)\d{{6}}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*(?:\d{{4}}|\d\d)|{_MONTH}[- ](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]\d\d?"
)
_CLOCK = r"(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-6]\d(?:[.,]\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
_ZONE = r" ?(?P<zone>z|utc|gmt|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?)?(?: ?\(?[a-z]{3,5}\)?| ?[(\[][\w/ ]+[)\]])?"
_PERIOD_END = r"(?:(?: (?:to|bis|au?|-) | ?[–—~] ?|/)\d.*[-:/. ].*)?"  # a period counts for its start
_STAMP = (
    rf"(?i)^(?:[a-z]{{2,9}}[,.]? )??(?P<date>{_DATE})(?:(?:T|_|,? | at | - |[,:]|\B)(?P<hour>\d\d?){_CLOCK})?"
    rf"{_ZONE}{_PERIOD_END}$"
)
_IS_STAMP = re.compile(_STAMP)
is_compact = re.compile(r"(18|19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?").fullmatch
is_clock = re.compile(rf"(?i)(?:{CLOCK})(?: ?(?:-|–|to) ?\d.*)?").fullmatch
_CLEAR_FORMATS = ("%Y %m %d", "%Y%m%d", "%Y %m", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d", "%b %Y")
_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_LAST_YEAR = 2050  # that two digits stand for
_EPOCH_SECONDS = 6e8, 4.2e9  # 1989 to 2103
_SERIAL_DAYS, _SERIAL_OF_1970 = (36_526, 55_153), 25_569  # a spreadsheet's 2000 to 2050
_CLEARLY_CLOSER = 3


class Stamps(NamedTuple):
    micros: np.ndarray  # NO_TIME where a row has none
    absolute: np.ndarray  # whether each is in UTC, not on a local clock
    dated: bool = True  # false for a plain count, such as seconds from the start
    zone: tzinfo | None = None  # that the absolute times were written in

    @classmethod
    def of(cls, micros: np.ndarray, zone: tzinfo | None = None, dated: bool = True) -> Stamps:
        return cls(micros, np.full(len(micros), zone is not None), dated, zone)

    @classmethod
    def joined(cls, parts: Sequence[Stamps]) -> Stamps:
        micros, absolute, dated, zones = zip(*parts, strict=True)
        zone = zones[0] if len(set(zones)) == 1 else None
        return cls(np.concatenate(micros), np.concatenate(absolute), dated[0], zone)

    def take(self, rows: np.ndarray) -> Stamps:
        return self._replace(micros=self.micros[rows], absolute=self.absolute[rows])

    def plus(self, micros: np.ndarray | int) -> Stamps:
        unknown = (self.micros == NO_TIME) | (micros == NO_TIME)
        return self._replace(micros=np.where(unknown, NO_TIME, self.micros + micros))


def is_date(cell: str) -> bool:
    return not re.fullmatch(r"\d*\.?\d*|.{99,}", cell) and bool(_IS_STAMP.match(" ".join(cell.split())))


def have_clocks(dates: Sequence[str]) -> bool:
    """Whether they come with different times of day."""
    return len({match.group("hour", "minute", "second", "half") for match in map(_IS_STAMP.match, dates) if match}) > 1


def is_time(cell: str) -> bool:
    return is_date(cell) or bool(is_clock(cell))


def offset_in(text: str) -> int | None:
    """The UTC offset in `+01:00` or `Time, GMT+01:00`."""
    match = re.search(r"(?i)(?:^|utc|gmt) ?([-+])(\d\d?):?(\d\d)?", text)
    return int(f"{match[1]}1") * (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE) if match else None


def fixed_zone(offset: int) -> tzinfo:
    return timezone(timedelta(microseconds=offset)) if 0 < abs(offset) < DAY else UTC


def scaled(numbers: np.ndarray, unit: float) -> np.ndarray:
    usable = np.abs(numbers) < 2.0**61 / unit
    return np.asarray(np.where(usable, np.rint(np.where(usable, numbers, 0) * unit).astype(np.int64), NO_TIME))


def micros_of(dates: pd.Series | pd.Index) -> np.ndarray:
    return np.asarray(pd.DatetimeIndex(dates).as_unit("us").asi8)


def epoch_unit(number: float) -> float | None:
    """The microseconds in one step of this Unix time, if it can be one."""
    units = (SECOND, 1000, 1, 0.001)
    return next((unit for unit in units if _EPOCH_SECONDS[0] < number * unit / SECOND < _EPOCH_SECONDS[1]), None)


def midnights(dates: Sequence[str], order: str) -> np.ndarray:
    parts = (re.findall(rf"\d+|{MONTHS}", date.lower()) for date in dates)
    plain = pd.Series([" ".join(_IN_ENGLISH.get(part, part) for part in each) for each in parts], dtype=object)
    days = np.full(len(dates), NO_TIME)
    for form in (*_FORMATS[order], *_CLEAR_FORMATS):
        if (days == NO_TIME).any():
            parsed = pd.to_datetime(plain, format=form, errors="coerce")
            if "%y" in form:
                parsed = parsed.mask(parsed.dt.year > _LAST_YEAR, parsed - pd.DateOffset(years=100))
            days = np.where(days == NO_TIME, micros_of(parsed), days)
    return days


def settle_order(dates: Sequence[str], with_clocks: bool) -> str:
    """The order of day and month in which most of these dates exist and, among those, lie much closer together."""
    readings = {order: midnights(dates, order) for order in _FORMATS if order != "mdy" or "." not in dates[0]}
    existing = {order: days[days != NO_TIME] for order, days in readings.items()}
    most = max(map(len, existing.values()))
    spans = {order: int(np.ptp(days)) if most else 0 for order, days in existing.items() if len(days) == most}
    if len(spans) > 1 and "ymd" in spans and spans["ymd"] * _CLEARLY_CLOSER >= max(spans.values()):
        del spans["ymd"]  # it is the rarest, so only the spacing can speak for it
    best, *others = sorted(spans, key=spans.__getitem__)
    for other in others:
        # Without clocks, the first of each month looks just like the first days of one month.
        monthly = pd.to_datetime(existing[other], unit="us").day.nunique() == 1 and not with_clocks
        unsettled = spans[best] * _CLEARLY_CLOSER >= spans[other] or (monthly and "ymd" not in (best, other))
        if unsettled and not np.array_equal(existing[best], existing[other]):
            raise LogError(f"dates such as {dates[0]!r} can be read in two ways; pass --day-first or --month-first")
    return best


def _clocks(found: pa.StructArray) -> np.ndarray:
    """From the parts that `_CLOCK` names."""
    digits = (pc.replace_substring(pc.struct_field(found, part), ",", ".") for part in ("hour", "minute", "second"))
    hour, minute, second = (pc.utf8_lpad(each, 1, "0").cast(pa.float64()).to_numpy(False) for each in digits)
    half = pc.utf8_lower(pc.struct_field(found, "half")).to_pandas()
    return scaled(np.where(half == "", hour, hour % 12 + 12 * (half == "p")) * 3600 + minute * 60 + second, SECOND)


def from_clocks(texts: Sequence[str]) -> np.ndarray:
    """The time since midnight, or since the start of a log: the hours may pass 24."""
    return _clocks(pc.extract_regex(pa.array(texts, pa.string()), rf"(?i)^(?P<hour>\d{{1,6}}){_CLOCK}(?:$|[^:\d])"))


def periods_per_day(count: float) -> int | None:
    """If this many periods fill a day, or the day on which the clock goes back."""
    return next((each for each in (24, 48, 96, 144, 288, 1440) if each <= count <= each + each // 24), None)


def from_day_parts(numbers: np.ndarray, are_periods: bool) -> np.ndarray | None:
    """Times of day: as the numbers of a day's periods, as hours or a share of the day, or as HHMM or HHMMSS."""
    first, last = np.nanmin(numbers), np.nanmax(numbers)
    periods = periods_per_day(last - first + 1) if first <= 1 else None
    if periods and (are_periods or periods > 24):
        return scaled(np.where(numbers - first < periods, numbers - first, np.nan), DAY // periods)
    if last <= 25 and not are_periods:
        return scaled(np.where(numbers <= 24, numbers, np.nan), DAY if last < 1 else HOUR)
    digits = numbers * 100 if last <= 2500 else numbers
    seconds = np.where(digits <= 240_000, digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100, np.nan)
    return scaled(seconds, SECOND) if 100 <= last <= 250_000 and not (numbers % 100 >= 60).any() else None


def from_numbers(numbers: np.ndarray, are_dates: bool) -> Stamps:
    """Unix time, a spreadsheet's day numbers, or else a plain count."""
    distinct = np.sort(pd.unique(numbers[np.isfinite(numbers)]))
    if len(distinct) and (unit := epoch_unit(np.median(distinct))):
        return Stamps.of(scaled(numbers, unit), UTC)
    in_range = len(distinct) and _SERIAL_DAYS[0] < distinct[0] and distinct[-1] < _SERIAL_DAYS[1]
    if in_range and (are_dates or np.median(np.diff(distinct, append=np.inf)) <= 1):  # seconds take longer steps
        return Stamps.of(scaled(np.rint((numbers - _SERIAL_OF_1970) * (DAY // SECOND)), SECOND))
    return Stamps.of(scaled(numbers, SECOND), dated=False)


def from_text(texts: pa.Array, order: str) -> Stamps:
    first = _IS_STAMP.match(texts[0].as_py() or "")
    zone = first["zone"] if first else None
    # ISO 8601 with one offset throughout needs none of the general way, which takes many times longer.
    if not zone or pc.all(pc.ends_with(texts, zone)).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            micros = texts.cast(pa.timestamp("us", "UTC" if zone else None)).to_numpy(False).view(np.int64)
            return Stamps.of(micros, fixed_zone(offset_in(zone) or 0) if zone else None)
    found = pc.extract_regex(texts, _STAMP)
    if found.null_count:
        tidy = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"\s+", " ")
        found = pc.extract_regex(pc.utf8_trim_whitespace(tidy), _STAMP)
    codes, dates = pd.factorize(pc.struct_field(found, "date").fill_null("").to_pandas())
    clocks = _clocks(found)
    local = Stamps.of(midnights(dates.tolist(), order)[codes]).plus(np.where(clocks <= DAY, clocks, NO_TIME))
    codes, zones = pd.factorize(pc.struct_field(found, "zone").fill_null("").to_pandas())
    offsets, absolute = np.array([offset_in(each) or 0 for each in zones])[codes], (zones != "")[codes]
    used = np.unique(offsets[absolute])
    if len(used) > 2 and len(np.unique((clocks + offsets)[absolute] % DAY)) <= 2:
        return local  # in "10:00-11:00", what follows the clock is no offset, but the end of a period
    return Stamps(local.micros, absolute, True, fixed_zone(int(used[0]) if len(used) == 1 else 0)).plus(-offsets)
