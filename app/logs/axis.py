"""Step 2: each row gets its time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs import times, words
from cora.logs.hints import FLEET, Hints, LogError
from cora.logs.notes import LINES, Notes, listed
from cora.logs.table import Column, Table, made_column
from cora.logs.times import DAY, MINUTE, NO_TIME, SECOND, Stamps

Axis: TypeAlias = dict[str, Column]  # by their part in the time: "time", or a key of words.TIME_PARTS

_CALENDAR = {"year": 2100, "month": 12, "day": 366}  # with the greatest of each
_ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
_CLOCK_IN_NAME = re.compile(rf"(?i)(?<![\d:])(?:{times.CLOCK})(?![\w:])")
_MONTH = re.compile(rf"(?i)({times.MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?")


def with_times(tables: Sequence[Table], hints: Hints, notes: Notes) -> list[tuple[Table, Stamps]]:
    """Each table's rows that have a time, and that time. All tables settle the order of day and month together."""
    found = [_unfold_slots(table, _find_axis(table, hints), hints, notes) for table in tables]
    order = hints.date_order or _settle_order([axis for _, axis in found], notes)
    return [_timed_rows(table, axis, order, notes) for table, axis in found]


def _find_axis(table: Table, hints: Hints) -> Axis:
    if chosen := table.find(hints.time, "time"):
        parts = ["time", "clock", "minute"] if len(chosen) < 3 or chosen[0].kind == "date" else words.TIME_PARTS
        return guess if len(guess := _by_name(chosen)) == len(chosen) else dict(zip(parts, chosen, strict=False))
    taken = table.find([*hints.ignore, *hints.sensor, *hints.quantity, *hints.value, *hints.slots])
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
        axis = {"time": max(dates, key=lambda each: (len(each.sample) > 1, not each.means(words.END), each in named))}
        if axis["time"].kind != "date" or times.have_clocks(axis["time"].sample):
            return axis
    elif len(axis) < 2 and (named or (axis and "year" not in axis)):
        axis = {"time": [*named, *axis.values()][0]}
    clocks = sorted((each for each in columns if each.kind == "clock"), key=lambda each: each.means(words.END))
    if not clocks and "clock" in parts:
        return axis | parts if axis else {"time": parts["clock"]}
    numbered = [each for each in columns if len(each.whole) > 1 and each.means(words.TIME, words.PERIOD)]
    clocks += [each for each in numbered if each not in (*dates, *axis.values())]
    return axis | {"clock" if axis else "time": clocks[0]} if clocks else axis


def _may_be(part: str, column: Column) -> bool:
    if column.whole:
        return max(column.whole) <= _CALENDAR.get(part, 2400)
    return part == "month" and any(map(_MONTH.fullmatch, column.sample))


def _is_epoch(column: Column) -> bool:
    return len(column.whole) > 1 and times.epoch_unit(column.whole[0]) is not None


def _by_course(columns: list[Column]) -> Axis:
    """Numbers whose name does not say that they are times must run like them."""
    numeric = [each for each in columns if each.kind == "number" and not each.means(words.SENSOR, words.SENSOR_ID)]
    if len(numeric) < 2:
        return {}
    calendar = dict(zip(_CALENDAR, numeric, strict=False))
    if len(numeric) > 3 and all(map(_may_be, calendar, numeric)) and min(numeric[0].whole, default=0) > 1800:
        hourly = _may_be("clock", numeric[3]) and len(numeric[3].labels.names) == 24 >= max(numeric[3].whole)
        return calendar | {"clock": numeric[3]} if hourly else calendar
    first, second = numeric[:2]
    rises = [np.mean(np.diff(each.numbers, append=np.inf) > 0) > 0.9 for each in (first, second)]
    named = [
        each
        for each in numeric
        if each.means(words.COUNTS_TIME) and (each.whole or each is first) and _never_falls(each)
    ]
    if named or len(named := list(filter(_is_epoch, numeric))) == 1:
        return {"time": named[0]}
    numbered = words.stem(first.name) == words.stem(second.name) and not first.means(words.NAMELESS)
    if first is not columns[0] or len(first.sample) < 2 or numbered:
        return {}
    if first.name in ("", "t") or first.means(words.ROW_NUMBER) or rises == [True, False]:
        return {"time": first}
    if first.whole and len(numeric) < FLEET and _never_falls(first):
        raise LogError(f"{first.name} may count rounds or number the sensors; name it with --time or --sensor")
    return {}


def _never_falls(column: Column) -> bool:
    """But where another file or sensor begins."""
    return bool(np.mean(np.diff(column.numbers, append=np.inf) >= 0) > 0.9)


def _unfold_slots(table: Table, axis: Axis, hints: Hints, notes: Notes) -> tuple[Table, Axis]:
    """Gives a row to each cell of columns whose names are times, such as a day's half hours."""
    chosen, families = table.find(hints.slots, "slots"), defaultdict(list)
    if not chosen and (hints.value or any("=" in wish for wish in hints.channel)):
        return table, axis
    for column in chosen or table.columns:
        if column.kind in ("number", "empty") and column not in axis.values():
            families[_family(column.name)].append(column)
    labels = (each.kind == "text" or each.means(words.SENSOR, words.SENSOR_ID, words.CODE) for each in table.columns)
    labelled = bool(chosen or hints.sensor) or any(labels)
    slots: dict[Column, str] = {}
    for family, columns in families.items():
        if found := _read_slots([column.name for column in columns], family, axis, labelled):
            part, cells = found
            slots.update(zip(columns, cells, strict=True))
    if chosen and not slots:
        raise LogError(f"--slots: the names of {chosen[0].name} and the others are no run of times")
    if not slots:
        return table, axis
    notes.remarks.append(f"These columns are times, unless --value names them: {listed((c.name for c in slots), 2)}.")
    rest = [column for column in table.columns if column not in slots]
    rest = rest or [made_column("sensor", pa.array((table.places % LINES).astype(str)))]
    row, slot = np.divmod(np.arange(len(table.places) * len(slots)), len(slots))
    long = Table(rest, table.places).take(row)
    axis = {each: long.columns[rest.index(column)] for each, column in axis.items()}
    axis[part if axis else "time"] = when = made_column("slot", pa.array(slots.values()).take(slot))
    values = pa.chunked_array([chunk for column in slots for chunk in column.cells.chunks])
    long.columns.extend([when, made_column("value", values.take(slot * len(table.places) + row))])
    if len(set(quantities := [_family(column.name) or "value" for column in slots])) > 1:
        long.columns.append(made_column("quantity", pa.array(quantities).take(slot)))
    return long, axis


def _family(name: str) -> str:
    """What a slot's name says besides its time."""
    whole_time = times.is_date(name) or _MONTH.fullmatch(name)
    return "" if whole_time else words.trimmed(re.sub(r"\d|\bto\b", "", _CLOCK_IN_NAME.sub("", name)))


def _read_slots(names: list[str], family: str, axis: Axis, labelled: bool) -> tuple[str, list[str]] | None:
    """Which part of the time these names give, and each one's cell for it. `labelled` rows may be a sensor's."""
    if len(names) < 2 or "clock" in axis or ("time" in axis and times.have_clocks(axis["time"].sample)):
        return None
    if not axis and all(
        times.is_date(name) or (labelled and re.fullmatch(r"(19|20)\d\d(\d{4})?", name)) for name in names
    ):
        return "time", names
    if list(axis) == ["year"] and all(map(_MONTH.fullmatch, names)):
        return "month", names
    clocks = [match[0] for name in names if (match := _CLOCK_IN_NAME.search(name))]
    if len(clocks) == len(names) > 2:
        minutes = times.from_clocks(clocks) // MINUTE
        minutes[1:] += 24 * 60 * np.cumsum(np.diff(minutes) < -12 * 60)  # past midnight
        return "clock", [f"{each // 60}:{each % 60:02}" for each in minutes]
    numbers = np.array([int([*re.findall(r"\d{1,9}", name), -1][0]) for name in names])
    counts, by_name = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all(), words.means(family, words.SLOT)
    if counts and len(names) == 31 and list(axis) == ["year", "month"]:
        return "day", list(map(str, numbers))
    through_day = times.periods_per_day(len(names)) and (counts or 2300 <= numbers[-1] <= 2500)
    by_day = "day" in axis or (
        "time" in axis and (axis["time"].kind == "date" or axis["time"].means(words.TIME_PARTS["day"]))
    )
    if not through_day or not by_day or words.means(family, words.SENSOR):
        return None
    if not labelled and not by_name:
        raise LogError(f"{names[0]} to {names[-1]} may be sensors, or times of day; name them with --value or --slots")
    return "clock", list(map(str, numbers))


def _settle_order(axes: list[Axis], notes: Notes) -> str:
    pattern = rf"^\D*(?P<date>{times.UNCLEAR_DATE})"
    unclear = [axis for axis in axes if "time" in axis and any(re.match(pattern, each) for each in axis["time"].sample)]
    if not (unclear := [axis for axis in unclear if axis["time"].kind == "date"]):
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
        if ((steps < -DAY // 2) & (micros[1:] != NO_TIME)).any() and (steps > 0).any():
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
    defaults = {"year": "2000", "month": "1", "day": "1"}
    by_year = "day" in axis and "month" not in axis  # days count through the year
    parts = [
        axis[part].cells if part in axis and (part == "year" or not by_year) else defaults[part] for part in defaults
    ]
    codes, dates = pd.factorize(pc.binary_join_element_wise(*parts, " ").fill_null("").to_pandas())
    stamps = Stamps.of(times.midnights(dates.tolist(), "ymd")[codes])
    return stamps.plus(times.scaled(axis["day"].numbers - 1, DAY)) if by_year else stamps


def _read_clock(column: Column) -> np.ndarray:
    if column.kind != "number":
        return np.asarray(times.from_clocks(column.labels.names)[column.labels.codes])
    if (micros := times.from_day_parts(column.numbers, column.means(words.PERIOD))) is None:
        raise LogError(f"the numbers in {column.name} are no times of day; name the time with --time, or --ignore them")
    return micros
