"""Gives each series of readings its sensor and its channel."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cora.logs import words
from cora.logs.blocks import Series
from cora.logs.hints import Hints, LogError, matches
from cora.logs.notes import listed

ANONYMOUS = "value"

_FLEET = 6  # sensors; fewer make no round under the default minimum per half
_ARRAY = re.compile(r"(.+)\((\d+)(, ?\d+)?\)")  # a logger's Name(sensor) or Name(sensor, quantity)
_SERIAL = re.compile(r" ?\([^()]*(\d{5}[^()]*)?\)$")
_SPLITS = [
    re.compile(r"(?P<sensor>.+)[_ .:/-](?P<quantity>[^\W\d_][^_ .:/-]*)"),
    re.compile(r"(?P<quantity>[^\W\d_][^_ .:/-]*)[_ .:/-](?P<sensor>.+)"),
    re.compile(r"(?P<quantity>[^\W\d_]+)(?P<sensor>\d+)"),
]


class Name(NamedTuple):
    sensor: str
    channel: str
    unit: str = ""


class Extent(NamedTuple):
    """Of a series: when its file begins and ends, and a way to get its readings' typical size, which takes time."""

    first: int
    last: int
    size: Callable[[], float]


def _file_name(file: str) -> str:
    """Without its type and any date, so that a sensor's daily files are one sensor."""
    stem = re.sub(r"(\.(csv|tsv|tab|txt|dat|log|gz|xlsx|parquet))+(?=/|$)", "", file, flags=re.IGNORECASE)
    return re.sub(r"(?<!\d)(19|20)\d\d-[01]\d(-[0-3]\d)?(?!\d)", "", stem).strip("_- /")


def _files_are_parallel(series: Sequence[Series], extents: Sequence[Extent]) -> bool:
    """Whether files repeat the same columns for the same time, so that they are not parts of one table."""
    spans: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for each, extent in zip(series, extents, strict=True):
        spans[_column_key(each.column)][_file_name(each.file)] = extent[:2]
    overlapping = 0
    for files in spans.values():
        ordered = np.array(sorted(files.values()), dtype=float)
        shared = np.minimum(ordered[:-1, 1], ordered[1:, 1]) - ordered[1:, 0]
        shorter = np.minimum(*(np.ptp(part, axis=1) for part in (ordered[:-1], ordered[1:])))
        overlapping += len(files) * (2 * (2 * shared >= shorter).sum() > len(shared))
    return 2 * overlapping > sum(map(len, spans.values()))


def _column_key(column: str) -> str:
    return _SERIAL.sub("", column).casefold() if re.search(r"\(\)|S/N", column) else column.casefold()


def _from_labels(labels: Sequence[str], units: Sequence[str], extents: Sequence[Extent]) -> list[Name]:
    """For labels that name a sensor, and perhaps a quantity too."""
    names = []
    for label, unit in zip(labels, units, strict=True):
        if (array := _ARRAY.fullmatch(label)) and (array[3] or not array[1].endswith(" ")):
            names.append(Name(array[2], f"{array[1]}(*{array[3]})" if array[3] else array[1], unit))
        else:
            rest, quantity, own_unit = words.take_apart(label)
            names.append(Name(rest if quantity or own_unit else label, quantity, unit or own_unit))
    plain = [index for index, name in enumerate(names) if not name.channel]
    for split in _SPLITS:
        parts = {index: match for index in plain if (match := split.fullmatch(names[index].sensor))}
        members = defaultdict(set)
        for match in parts.values():
            members[match["quantity"].casefold()].add(match["sensor"].casefold())
        fleets = {quantity: sensors for quantity, sensors in members.items() if len(sensors) >= _FLEET}
        if len(fleets) > 1 and 2 * len(set.intersection(*fleets.values())) > min(map(len, fleets.values())):
            if len(fleets) >= _FLEET and all(len(quantity) < 2 for quantity in fleets):
                break  # a grid of places, such as A1 to F6
            for index, match in parts.items():
                if match["quantity"].casefold() in fleets:
                    names[index] = Name(match["sensor"], match["quantity"], names[index].unit)
            return names
    # Among plain names, a lone "Power Station" that reads like the others is a place.
    sizes = Counter(name.channel for name in names)
    lone = [i for i, name in enumerate(names) if name.channel and sizes[name.channel] < 3 and len(name.sensor) > 3]
    if lone and 2 * len(plain) > len(names):
        levels = [extents[index].size() for index in plain[:50]]
        low, high = min(levels), max(levels)
        for index in lone:
            if 2 * low - high <= extents[index].size() <= 2 * high - low:
                names[index] = Name(labels[index], "", names[index].unit)
    _refuse_unlike(labels, names, extents)
    return names


def _refuse_unlike(labels: Sequence[str], names: Sequence[Name], extents: Sequence[Extent]) -> None:
    """Names that say nothing may hide several quantities. Numbered sensors are a fleet, however they differ."""
    unknown = [index for index, name in enumerate(names) if not name.channel][:50]
    nameless = all(words.means(words.NAMELESS, labels[index]) for index in unknown)
    if len(unknown) < _FLEET or not (nameless or len({words.stem(labels[i]) for i in unknown}) > len(unknown) / 2):
        return
    low, high = np.quantile([size for index in unknown if (size := extents[index].size())] or [0], [0.2, 0.8])
    if high > (4 if nameless else 20) * low:
        raise LogError(
            f"{listed(labels[index] for index in unknown)} read too differently to be surely one quantity; "
            "pick columns with --value, name a --sensor column, or take them all with --channel 'NAME=*'"
        )


def _first_names(series: Sequence[Series], extents: Sequence[Extent]) -> list[Name]:
    owners = [each.tag for each in series]
    columns, files = {_column_key(each.column) for each in series}, {each.file for each in series}
    if len(set(owners)) == 1 or not all(owners):
        if len(files) == 1 or not _files_are_parallel(series, extents):
            if len(columns) == 1 and all(each.kind for each in series):  # the only label must name the sensor
                return _from_labels([each.kind for each in series], [each.unit for each in series], extents)
            names = _from_labels([each.column for each in series], [each.unit for each in series], extents)
            return [Name(n.sensor, each.kind or n.channel, n.unit) for n, each in zip(names, series, strict=True)]
        owners = [_file_name(each.file) for each in series]
        if len(files) < _FLEET <= len(columns) and not any(_ARRAY.fullmatch(column) for column in columns):
            return [Name(each.column, owner, each.unit) for owner, each in zip(owners, series, strict=True)]
    if len(columns) == 1 and not any(each.kind for each in series):
        column = _SERIAL.sub("", series[0].column)
        if words.means(words.VALUE, column) or len({words.take_apart(owner)[1] for owner in owners} - {""}) > 1:
            return _from_labels(owners, [each.unit for each in series], extents)
    names = []
    for owner, each in zip(owners, series, strict=True):
        column = each.column[: len(_column_key(each.column))]
        if array := _ARRAY.fullmatch(column):
            owner, column = f"{owner} {array[2]}", f"{array[1]}(*{array[3]})" if array[3] else array[1]
        channel = each.kind if each.kind and len(columns) == 1 else f"{each.kind} {column}".strip()
        names.append(Name(owner, channel, each.unit))
    return names


def name_series(series: Sequence[Series], extents: Sequence[Extent], hints: Hints) -> list[Name | None]:
    """None for a series that no --channel asks for."""
    gathered = [wish.split("=", 1) for wish in hints.channel if "=" in wish[1:]]
    wanted = [wish for wish in hints.channel if "=" not in wish[1:]]
    names: list[Name | None] = [None] * len(series)
    if wanted or not gathered:
        found = _with_units(_first_names(series, extents))
        channels = list(dict.fromkeys(name.channel for name in found))
        if channels == [ANONYMOUS] and len(wanted) == 1:
            found, channels = [name._replace(channel=wanted[0]) for name in found], wanted
        kept = set() if wanted else set(channels)
        for wish in wanted:
            quantity = words.take_apart(wish)[:2]
            exact = [channel for channel in channels if matches(channel, wish)]
            alike = [channel for channel in channels if quantity[1] and words.take_apart(channel)[:2] == quantity]
            if not exact + alike:
                raise LogError(f"the log has no channel {wish!r}; it has {listed(channels, 40)}")
            kept.update(exact or alike)
        names = [name if name.channel in kept else None for name in found]
    several = len({each.file for each in series}) > 1 and _files_are_parallel(series, extents)
    for channel, pattern in gathered:
        members = [i for i, each in enumerate(series) if any(matches(part, pattern) for part in each[1:4] if part)]
        if not members:
            raise LogError(f"--channel {channel}={pattern} matches no column, sensor or quantity")
        one_column = len({series[index].column for index in members}) == 1
        for index in members:
            each = series[index]
            owner = each.tag or (_file_name(each.file) if several else "")
            names[index] = Name(owner if one_column else f"{owner} {each.column}".strip(), channel)
    return names


def _with_units(names: list[Name]) -> list[Name]:
    """One spelling for each channel, and one channel for each unit."""
    units = defaultdict(set)
    spellings: dict[tuple[str, str], str] = {}
    for name in names:
        units[name.channel.casefold()].add(words.unit_key(name.unit))
    renamed = []
    for sensor, channel, unit in names:
        several = unit and len(units[channel.casefold()] - {""}) > 1
        key = channel.casefold(), words.unit_key(unit) if several else ""
        spelt = f"{channel or ANONYMOUS} ({unit.strip('()[]')})" if several else channel or ANONYMOUS
        renamed.append(Name(sensor, spellings.setdefault(key, spelt)))
    return renamed
