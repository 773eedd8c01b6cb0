"""Step 2: each row gets its time, from its cells or from the names of the columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs import times, words
from cora.logs.hints import FLEET, Hints, LogError
from cora.logs.notes import LINES, Notes, listed
from cora.logs.table import Column, Table, made_column
from cora.logs.times import DAY, MINUTE, NO_TIME, SECOND, Stamps

_CALENDAR = {"year": 2100, "month": 12, "day": 366}  # with the greatest of each
_ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
_CLOCK = re.compile(rf"(?i)(?<![\d:])(?:{times.CLOCK})(?![\w:])")
_DAY_MINUTES = 24 * 60
_YEAR_OR_DAY = re.compile(r"(19|20)\d\d(\d{4})?")
type Axis = dict[str, Column]  # by their part in the time: "time", or a key of words.TIME_PARTS


def with_times(tables: Sequence[Table], hints: Hints, notes: Notes) -> list[tuple[Table, Stamps]]:
    """Each table's rows that have a time, and that time. All tables settle the order of day and month together."""
    found = [_unfold_slots(table, _find_axis(table, hints), hints, notes) for table in tables]
    order = hints.date_order or _settle_order([axis for _, axis in found], notes)
    return [_timed_rows(table, axis, order, notes) for table, axis in found]


def _find_axis(table: Table, hints: Hints) -> Axis:
    if chosen := table.find(hints.time, "time"):
        parts = ["time", "clock", "minute"] if len(chosen) < 3 or chosen[0].kind == "date" else words.TIME_PARTS
        guess = _by_name(chosen)
        return guess if len(guess) == len(chosen) else dict(zip(parts, chosen, strict=False))
    taken = set(table.find([*hints.ignore, *hints.sensor, *hints.quantity]))
    taken |= {column for column in table.find([*hints.value, *hints.slots]) if column.kind == "number"}
    columns = [column for column in table.columns if column not in taken and column.kind != "empty"]
    return _by_name(columns) or _by_course(columns)


def _by_name(columns: list[Column]) -> Axis:
    """A date, the parts of one or a count; and then whatever gives the time of day."""
    parts: Axis = {}
    for column in columns:
        for part, pattern in words.TIME_PARTS.items():
            if part not in parts and column.means(pattern) and _may_be(part, column):
                parts[part] = column
                break
    axis = {part: parts.pop(part) for part in _CALENDAR if part in parts}
    named = [column for column in columns if column.means(words.TIME) and column.kind != "clock"]
    dates = [each for each in columns if each.kind == "date" or (each in named and _is_epoch(each))]
    if dates:
        date = max(dates, key=_merit)
        axis = {"time": date}
        if date.kind != "date" or times.have_clocks(date.sample):
            return axis
        if len(date.labels.names) == len(date.cells) > 1:  # with one row a day, HR is a place or a humidity
            parts = {}
    elif len(axis) < 2 and (named or (axis and "year" not in axis)):
        axis = {"time": [*named, *axis.values()][0]}
    clocks = sorted((each for each in columns if each.kind == "clock"), key=lambda each: each.means(words.END))
    numbered = [each for each in columns if len(each.whole) > 1 and each.means(words.TIME, words.PERIOD)]
    if clocks or "clock" not in parts:
        clocks += [each for each in numbered if each not in (*dates, *axis.values())]
        parts = {"clock": clocks[0]} if clocks else {}
    return {"time": parts["clock"]} if parts and not axis else axis | parts


def _merit(date: Column) -> tuple[bool, ...]:
    """The rows' own time changes, is no period's end, and is more likely than others to be named so and exact."""
    return len(date.sample) > 1, not date.means(words.END), date.means(words.TIME), times.have_clocks(date.sample)


def _may_be(part: str, column: Column) -> bool:
    if column.whole:
        return max(column.whole) <= _CALENDAR.get(part, 2400)
    return part == "month" and any(map(times.MONTH_NAME.fullmatch, column.sample))


def _is_epoch(column: Column) -> bool:
    return len(column.whole) > 1 and times.epoch_unit(column.whole[0]) is not None


def _by_course(columns: list[Column]) -> Axis:
    """Numbers whose name does not say that they are times must run like them."""
    numeric = [each for each in columns if each.kind == "number" and not each.means(words.SENSOR, words.SENSOR_ID)]
    if len(numeric) < 2:
        return {}
    if calendar := _unnamed_calendar(numeric):
        return calendar
    first, second = numeric[:2]
    named = [each for each in numeric if each.means(words.COUNTS_TIME) and _rises(each, or_stays=True)]
    epochs = list(filter(_is_epoch, numeric))
    if named or len(epochs) == 1:
        return {"time": (named or epochs)[0]}
    numbered = words.stem(first.name) == words.stem(second.name) and not first.means(words.NAMELESS)
    if first is not columns[0] or len(first.sample) < 2 or numbered:
        return {}
    if first.name in ("", "t") or first.means(words.ROW_NUMBER) or _rises(first) > _rises(second):
        return {"time": first}
    if first.whole and len(numeric) < FLEET and _rises(first, or_stays=True):
        raise LogError(f"{first.name} may count rounds or number the sensors; name it with --time or --sensor")
    return {}


def _unnamed_calendar(numeric: list[Column]) -> Axis:
    """A year, a month and a day that go from each day to the next, and the hours after them."""
    if len(numeric) < 4 or len(numeric[0].cells) < 2 or not all(map(_may_be, _CALENDAR, numeric, strict=False)):
        return {}
    year, month, day, hour = numeric[:4]
    steps = np.abs(np.diff((year.numbers * 12 + month.numbers) * 31 + day.numbers))
    if min(year.whole, default=0) < 1800 and not (np.mean(steps <= 1) > 0.9 and len(day.whole) > 2):
        return {}
    hourly = max(hour.whole, default=99) <= 24 and np.mean(steps == 0) > 0.5 and len(hour.labels.names) in (4, 8, 24)
    return {"year": year, "month": month, "day": day} | ({"clock": hour} if hourly else {})


def _rises(column: Column, or_stays: bool = False) -> bool:
    """But where another file or sensor begins."""
    steps = np.diff(column.numbers, append=np.inf)
    return bool(np.mean(steps >= 0 if or_stays else steps > 0) > 0.9)


def _settle_order(axes: list[Axis], notes: Notes) -> str:
    pattern = rf"^\D*(?P<date>{times.UNCLEAR_DATE})"
    dated = [axis for axis in axes if "time" in axis and axis["time"].kind == "date"]
    if not (unclear := [axis for axis in dated if any(re.match(pattern, each) for each in axis["time"].sample)]):
        return "ymd"
    found = pc.extract_regex(pa.concat_arrays([axis["time"].cells.unique() for axis in unclear]), pattern)
    with_clocks = any("clock" in axis or times.have_clocks(axis["time"].sample) for axis in unclear)
    order = times.settle_order(pc.struct_field(found, "date").unique().drop_null().to_pylist(), with_clocks)
    notes.remarks.append(f"Dates are read as {_ORDERS[order]}.")
    return order


def _timed_rows(table: Table, axis: Axis, order: str, notes: Notes) -> tuple[Table, Stamps]:
    if not axis:
        notes.remarks.append("No column holds times, so each row is a round; --time names one.")
        rows = pd.Series(table.places).groupby(table.places // LINES).cumcount().to_numpy()
        return table, Stamps.of(rows * SECOND, dated=False)
    stamps, parts = _read_times(axis, order, notes), {column: part for part, column in axis.items()}
    table = Table([replace(each, part=parts[each]) if each in parts else each for each in table.columns], table.places)
    if not (lost := stamps.micros == NO_TIME).any():
        return table, stamps
    written = zip(*(column.cells.filter(lost).to_pylist() for column in parts), strict=True)
    cells = pd.Series([" ".join(map(str, filter(None, row))) for row in written], table.places[lost])
    attempts = cells if lost.all() else cells[cells.str.contains(r"\d")]  # closing lines and totals make none
    if lost.all() or len(attempts) > max(3, len(lost) / 10):
        where, cell = notes.where(attempts.index[0]), attempts.iloc[0]
        raise LogError(f"{where}: {cell!r} is no time that Cora knows; name another column with --time, or --ignore it")
    notes.found("line", "without a time left out", np.unique(cells.index), filter(None, cells.iloc[:9]))
    return table.take(np.flatnonzero(~lost)), stamps.take(~lost)


def _read_times(axis: Axis, order: str, notes: Notes) -> Stamps:
    stamps = _read_column(axis["time"], order, notes) if "time" in axis else _read_calendar(axis, notes)
    if "clock" in axis:
        if not stamps.dated and max(axis["time"].whole, default=0) > 9999:
            raise LogError(f"{axis['time'].sample[0]} in {axis['time'].name} is no date, nor a day's number")
        days = stamps if stamps.dated else stamps._replace(micros=times.scaled(axis["time"].numbers, DAY))
        stamps = days.plus(_read_clock(axis["clock"]))
    for part, unit in ("minute", MINUTE), ("second", SECOND):
        stamps = stamps.plus(times.scaled(axis[part].numbers, unit)) if part in axis else stamps
    offset = times.offset_in(" ".join(["", *(column.name for column in axis.values())]))
    if offset is not None and stamps.dated and not stamps.absolute.any():
        return Stamps.of(stamps.plus(-offset).micros, times.fixed_zone(offset))
    return stamps


def _read_column(column: Column, order: str, notes: Notes) -> Stamps:
    if pa.types.is_timestamp(column.cells.type):
        dates = pd.DatetimeIndex(column.cells.to_pandas())
        return Stamps.of(times.micros_of(dates), dates.tz)
    if column.kind == "clock":
        steps = np.diff(micros := _read_clock(column))
        if ((steps < -DAY // 2) & (micros[1:] != NO_TIME)).any() and (steps > 0).any() and not column.is_made:
            raise LogError("the times have no date, and pass midnight; name the date's column too with --time")
        return Stamps.of(micros, dated=False)
    if column.kind != "number":
        encoded = column.cells.dictionary_encode("encode").combine_chunks()
        return times.from_text(encoded.dictionary, order).take(encoded.indices.to_numpy())
    stamps = times.from_numbers(column.numbers, "dat" in column.name.lower())
    if stamps.dated and not stamps.zone:
        notes.remarks.append(f"Column {column.name!r} is read as a spreadsheet's day numbers.")
    return stamps


def _read_calendar(axis: Axis, notes: Notes) -> Stamps:
    if "year" not in axis:
        notes.remarks.append("No column holds the year, so 2000 stands in for it.")
    by_year = "day" in axis and "month" not in axis  # days count through the year
    given = {part: column.cells for part, column in axis.items() if part != "day" or not by_year}
    parts = given.get("year", "2000"), given.get("month", "1"), given.get("day", "1")
    codes, dates = pd.factorize(pc.binary_join_element_wise(*parts, " ").fill_null("").to_pandas())
    stamps = Stamps.of(times.midnights([re.sub(r"\.0+", "", date) for date in dates], "ymd")[codes])
    return stamps.plus(times.scaled(axis["day"].numbers - 1, DAY)) if by_year else stamps


def _read_clock(column: Column) -> np.ndarray:
    if column.kind != "number":
        return np.asarray(times.from_clocks(column.labels.names)[column.labels.codes])
    if (micros := times.from_day_parts(column.numbers, column.means(words.PERIOD))) is None:
        raise LogError(f"the numbers in {column.name} are no times of day; name the time with --time, or --ignore them")
    return micros


def _unfold_slots(table: Table, axis: Axis, hints: Hints, notes: Notes) -> tuple[Table, Axis]:
    """Slots are columns whose names are times, such as a day's half hours. Each of their cells gets its own row."""
    part, slots = _find_slots(table, axis, hints)
    if not slots:
        return table, axis
    notes.remarks.append(f"These columns are times, unless --value names them: {listed((c.name for c in slots), 2)}.")
    rest = [column for column in table.columns if column not in slots]
    rest = rest or [made_column("sensor", pa.array((table.places % LINES).astype(str)))]
    row, slot = np.divmod(np.arange(len(table.places) * len(slots)), len(slots))
    long = Table(rest, table.places).take(row)
    if part == "time":  # whole dates leave room only for a clock
        axis = {"clock": axis["time"]} if "time" in axis and axis["time"].kind == "clock" else {}
    axis = {each: long.columns[rest.index(column)] for each, column in axis.items()}
    axis[part if axis else "time"] = when = made_column("slot", pa.array(slots.values()).take(slot))
    values = pa.chunked_array([chunk for column in slots for chunk in column.cells.chunks])
    long.columns.extend([when, made_column("value", values.take(slot * len(table.places) + row))])
    if len(set(quantities := [_family(column.name) or "value" for column in slots])) > 1:
        long.columns.append(made_column("quantity", pa.array(quantities).take(slot)))
    return long, axis


def _family(name: str) -> str:
    """What a slot's name says besides its time."""
    whole_time = times.is_date(name) or times.MONTH_NAME.fullmatch(name)
    return "" if whole_time else words.trimmed(re.sub(r"\d|\bto\b", "", _CLOCK.sub("", name)))


def _find_slots(table: Table, axis: Axis, hints: Hints) -> tuple[str, dict[Column, str]]:
    """The part of the time that they give, and the columns, each with its cell for that part."""
    chosen, families = table.find(hints.slots, "slots"), defaultdict(list)
    timed = "clock" in axis or ("time" in axis and times.have_clocks(axis["time"].sample))
    if not chosen and (timed or hints.value or hints.gathered):
        return "", {}
    taken = {*axis.values(), *table.find([*hints.sensor, *hints.quantity, *hints.ignore])}
    for column in chosen or table.columns:
        if column.name and column.kind in ("number", "empty") and column not in taken:
            families[_family(column.name)].append(column)
    labels = (each.kind == "text" or each.means(words.SENSOR, words.SENSOR_ID, words.CODE) for each in table.columns)
    labelled = bool(hints.sensor) or any(labels)
    part, slots = "", dict[Column, str]()
    for columns in families.values():
        names = [column.name for column in columns]
        if len(names) > 1 and (found := _as_times(names, axis, labelled) or _as_counts(names, axis, labelled, hints)):
            part, cells = found
            slots |= dict(zip(columns, cells, strict=True))
    if chosen and not slots:
        raise LogError(f"--slots: {listed(column.name for column in chosen)} are no times, and fill no day")
    return part, slots


def _as_times(names: list[str], axis: Axis, labelled: bool) -> tuple[str, list[str]] | None:
    """`labelled` says whether some column may name each row's sensor."""
    if all(map(times.is_date, names)) or (labelled and not axis and all(map(_YEAR_OR_DAY.fullmatch, names))):
        return "time", names
    months = all(map(times.MONTH_NAME.fullmatch, names)) or names == list(map(str, range(1, 13)))
    if months and "year" in axis and "month" not in axis:
        return "month", names
    clocks = [match[0] for name in names if (match := _CLOCK.search(name))]
    if len(clocks) < max(len(names), 3):
        return None
    minutes = times.from_clocks(clocks) // times.MINUTE
    minutes[1:] += _DAY_MINUTES * np.cumsum(np.diff(minutes) < -_DAY_MINUTES / 2)  # past midnight
    return "clock", _spelt(minutes)


def _spelt(minutes: np.ndarray) -> list[str]:
    return [f"{each // 60:.0f}:{each % 60:02.0f}" for each in minutes]


def _as_counts(names: list[str], axis: Axis, labelled: bool, hints: Hints) -> tuple[str, list[str]] | None:
    """Numbered columns are times if they fill their row's month or day, and cannot well be sensors."""
    digits = [[*re.findall(r"\d[\d._h]*", name), "0"][0].rstrip("._h") for name in names]
    numbers = pd.to_numeric(pd.Series(digits), errors="coerce").to_numpy()
    family, slots, step = _family(names[0]), np.arange(len(names)), numbers[1] - numbers[0]
    in_steps = step > 0 and np.allclose(np.diff(numbers), step, rtol=0.01)
    date = axis.get("time")
    if in_steps and len(names) == 31 and list(axis) == ["year", "month"]:
        return "day", list(map(str, slots + 1))
    if in_steps and len(names) == 31 and date and re.fullmatch(r"\d{4}[-/]\d\d", date.sample[0]):
        return "clock", _spelt(slots * _DAY_MINUTES)
    if "day" not in axis and not (date and (date.kind == "date" or date.means(words.TIME_PARTS["day"]))):
        return None
    periods, named = times.periods_per_day(len(names)), hints.slots or (in_steps and words.means(family, words.SLOT))
    if named and not periods and words.means(family, words.TIME_PARTS["clock"]) and numbers[-1] <= 24:
        return "clock", _spelt(numbers * 60)  # some hours of the day
    sensors = family.lower() in ("s", "m", "n") or words.means(family, words.SENSOR)
    counts = periods and in_steps and numbers[0] <= step and not sensors
    as_clocks = periods and re.match("00|0?[01]\\D|0100", digits[0]) and re.match(r"2[234]\D?\d\d", digits[-2])
    if (named and (periods or _DAY_MINUTES % len(names) == 0)) or as_clocks or (counts and (labelled or family == "h")):
        minutes = slots * _DAY_MINUTES // (periods or len(names))
        return "clock", np.where(minutes < _DAY_MINUTES, _spelt(minutes), "").tolist()
    headerless = family == "column" and (periods or times.periods_per_day(len(names) - 1))  # one may be an id
    if (counts and len(names) == periods) or headerless or (named and not hints.slots):
        raise LogError(f"{names[0]} to {names[-1]} may be sensors, or times of day; name them with --value or --slots")
    return None
