"""Columns whose names are times: a day's half hours, a month's days, a year's months, or whole dates."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa

from cora.logs import times, words
from cora.logs.hints import Hints, LogError
from cora.logs.notes import LINES, Notes, listed
from cora.logs.table import Axis, Column, Table, made_column

_CLOCK = re.compile(rf"(?i)(?<![\d:])(?:{times.CLOCK})(?![\w:])")
_DAY = 24 * 60  # minutes
_YEAR_OR_DAY = re.compile(r"(19|20)\d\d(\d{4})?")


def unfold_slots(table: Table, axis: Axis, hints: Hints, notes: Notes) -> tuple[Table, Axis]:
    """Gives each cell of such columns a row of its own, with the column's name as a part of its time."""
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
            part = found[0]
            slots |= dict(zip(columns, found[1], strict=True))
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
    minutes[1:] += _DAY * np.cumsum(np.diff(minutes) < -_DAY / 2)  # past midnight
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
        return "clock", _spelt(slots * _DAY)
    if "day" not in axis and not (date and (date.kind == "date" or date.means(words.TIME_PARTS["day"]))):
        return None
    periods, named = times.periods_per_day(len(names)), hints.slots or (in_steps and words.means(family, words.SLOT))
    if named and not periods and words.means(family, words.TIME_PARTS["clock"]) and numbers[-1] <= 24:
        return "clock", _spelt(numbers * 60)  # some hours of the day
    sensors = family.lower() in ("s", "m", "n") or words.means(family, words.SENSOR)
    counts = periods and in_steps and numbers[0] <= step and not sensors
    as_clocks = periods and re.match("00|0?[01]\\D|0100", digits[0]) and re.match(r"2[234]\D?\d\d", digits[-2])
    if (named and (periods or _DAY % len(names) == 0)) or as_clocks or (counts and (labelled or family == "h")):
        minutes = slots * _DAY // (periods or len(names))
        return "clock", [clock if minute < _DAY else "" for minute, clock in zip(minutes, _spelt(minutes), strict=True)]
    headerless = family == "column" and (periods or times.periods_per_day(len(names) - 1))  # one may be an id
    if (counts and len(names) == periods) or headerless or (named and not hints.slots):
        raise LogError(f"{names[0]} to {names[-1]} may be sensors, or times of day; name them with --value or --slots")
    return None
