"""Step 5: each series gets its sensor and its channel."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import natsort_key

from cora.aggregation.task import MAX_CHANNELS
from cora.logs import words
from cora.logs.hints import FLEET, Hints, LogError, check_size, matches
from cora.logs.notes import Notes, listed
from cora.logs.readings import Trace

_ANONYMOUS = "value"
# Where a name may divide: between words, between words without a space, or before a number.
_BREAKS = r"[_ .:/|,{(\[-]+", r"(?<=[a-z0-9])(?=[A-Z])", r"(?<=\D)(?=\d+$)"
_UNLIKE_NAMELESS, _UNLIKE = 4, 20  # ratios of sizes
_SORTED_CHARACTERS = 1000  # Python reads no integer of over 4,300 digits
_FEW_SENSORS = 2
_LONGEST_CODE = 3  # characters; a longer name may be a place's


class Name(NamedTuple):
    sensor: str
    channel: str
    detail: str = ""  # makes a channel of its own, if the quantity has several


class Fleet(NamedTuple):
    sensors: list[str]
    channels: list[str]
    names: dict[Trace, Name]  # of the series that are kept

    def targets(self, columns: int, groups: int) -> np.ndarray:
        """By column and group, the series' index among a round's sensors by channels, or -1."""
        sensor_at = {name: index for index, name in enumerate(self.sensors)}
        channel_at = {name: index for index, name in enumerate(self.channels)}
        targets = np.full((columns, groups), -1, dtype=np.int32)
        for series, name in self.names.items():
            targets[series.column, series.group] = sensor_at[name.sensor] * len(channel_at) + channel_at[name.channel]
        return targets


def find_fleet(series: list[Trace], hints: Hints, min_half: int, notes: Notes) -> Fleet:
    """Channels come in the order of `series`, unless that would be the order of the rows."""
    gathered = [wish.split("=", 1) for wish in hints.channel if "=" in wish[1:]]
    wanted = [wish for wish in hints.channel if "=" not in wish[1:]]
    names = _keep_wanted(_with_details(_first_names(series)), wanted) if wanted or not gathered else {}
    for channel, pattern in gathered:
        names |= _gather(series, channel, pattern)
    long = len({each.column for each in series}) == 1
    names = _without_strays(_tell_twins_apart(names), long, min_half, notes)
    channels = list(dict.fromkeys(name.channel for name in names.values()))
    if long or len({each.kind for each in series}) > 1:
        channels.sort(key=_naturally)
    check_size(len(channels), MAX_CHANNELS, "channels (--channel picks some)")
    return Fleet(sorted({name.sensor for name in names.values()}, key=_naturally), channels, names)


def _naturally(name: str) -> tuple[object, str]:
    return natsort_key(name.casefold()[:_SORTED_CHARACTERS]), name


def _gather(series: list[Trace], channel: str, pattern: str) -> dict[Trace, Name]:
    found = [each for each in series if any(matches(label, pattern) for label in (each.tag, each.kind, each.name))]
    if not found:
        raise LogError(f"--channel {channel}={pattern} matches no column, sensor or quantity")
    if len({each.column for each in found}) == 1:
        return {each: Name(each.tag or each.kind, channel) for each in found}
    return {each: Name(f"{each.tag} {each.name}".strip(), channel) for each in found}


def _tell_twins_apart(names: dict[Trace, Name]) -> dict[Trace, Name]:
    """Two columns, or two tags, are two sensors even if their names come to the same."""
    spellings: dict[str, str] = {}
    origins: dict[Name, dict[tuple[int, str], int]] = defaultdict(dict)
    for each, name in names.items():
        name = Name(spellings.setdefault(name.sensor.casefold(), name.sensor) or "unnamed", name.channel)
        twin = origins[name].setdefault((each.column, each.tag), len(origins[name]) + 1)
        names[each] = Name(f"{name.sensor} #{twin}", name.channel) if twin > 1 else name
    return names


def _without_strays(names: dict[Trace, Name], long: bool, min_half: int, notes: Notes) -> dict[Trace, Name]:
    """Leaves out what is no part of any fleet, such as a logger's battery."""
    sizes = Counter(name.channel for name in set(names.values()))
    fleet = {name.sensor for name in names.values() if sizes[name.channel] >= 2 * min_half}
    kept = {each: name for each, name in names.items() if name.sensor in fleet} or names
    strays = [(long and each.tag) or each.name for each in names if each not in kept]
    notes.left_out["quantities that too few sensors share"] += strays
    return kept


def _first_names(series: list[Trace]) -> dict[Trace, Name]:
    def split(labels: list[str]) -> dict[Trace, Name]:
        names = _split_labels({label: each.size for label, each in zip(labels, series, strict=True)})
        return {each: names[label] for label, each in zip(labels, series, strict=True)}

    tags, columns = {each.tag for each in series}, {each.column: each.name for each in series}
    if len(tags) == 1:
        if len(columns) == 1 and all(each.kind for each in series):  # the only label must name the sensor
            return split([each.kind for each in series])
        names = _repeated_columns(series, columns) or split([each.name for each in series])
        return {each: name._replace(channel=each.kind or name.channel) for each, name in names.items()}
    if len(columns) == 1 and not any(each.kind for each in series):
        anonymous = words.means(series[0].name, words.VALUE, words.NAMELESS)
        sizes = {each.tag: each.size for each in series}
        in_grid = not words.take_apart(series[0].name).quantity and _split_grid(sizes)
        if anonymous or in_grid or len({words.take_apart(tag).quantity for tag in tags} - {""}) > 1:
            return split([each.tag for each in series])
    names, kinds = {}, {each.kind for each in series}
    for each in series:
        element = _array_element(each.name) or Name("", each.name)
        both = f"{each.kind} {element.channel}".strip() if len(kinds) > 1 else element.channel
        channel = each.kind if each.kind and len(columns) == 1 else both
        names[each] = Name(f"{each.tag} {element.sensor}".strip(), channel)
    return names


def _repeated_columns(series: list[Trace], columns: dict[int, str]) -> dict[Trace, Name]:
    """A name that a whole fleet of columns shares is their quantity, and the sensors are known only by their order."""
    copies, ranks = Counter[str](), {}
    for column, name in columns.items():
        copies[name] += 1
        ranks[column] = str(copies[name])
    if len(copies) > 1 and all(1 < count < FLEET for count in copies.values()):
        raise LogError(
            "each name comes in several columns, which may hold several quantities; "
            "pick columns with --value and their numbers, or take them all with --channel 'NAME=*'"
        )
    return {each: Name(ranks[each.column], each.name) for each in series} if max(copies.values()) >= FLEET else {}


def _with_details(names: dict[Trace, Name]) -> dict[Trace, Name]:
    """One spelling for each channel, and a channel of its own for each unit of a quantity."""
    details = {each: name.detail or each.unit.strip("()[]") for each, name in names.items()}
    kinds = defaultdict(set)
    for each, name in names.items():
        kinds[name.channel.casefold()].add(words.unit_key(details[each]))
    spellings: dict[tuple[str, str], str] = {}
    for each, name in names.items():
        channel = name.channel or _ANONYMOUS
        detail = details[each] if len(kinds[name.channel.casefold()] - {""}) > 1 else ""
        spelt = f"{channel} ({detail})" if detail else channel
        names[each] = Name(name.sensor, spellings.setdefault((channel.casefold(), words.unit_key(detail)), spelt))
    return names


def _keep_wanted(names: dict[Trace, Name], wanted: Sequence[str]) -> dict[Trace, Name]:
    channels = list(dict.fromkeys(name.channel for name in names.values()))
    if channels == [_ANONYMOUS] and len(wanted) == 1:
        return {each: Name(name.sensor, wanted[0]) for each, name in names.items()}
    kept = set() if wanted else set(channels)
    for wish in wanted:
        meant = words.take_apart(wish)
        exact = [channel for channel in channels if matches(channel, wish)]
        bare_quantity = meant.quantity and not meant.rest
        alike = [each for each in channels if bare_quantity and words.take_apart(each).quantity == meant.quantity]
        if not exact and not alike:
            raise LogError(f"the log has no channel {wish!r}; it has {listed(channels, 40)}")
        kept.update(exact or alike)
    return {each: name for each, name in names.items() if name.channel in kept}


def _array_element(label: str) -> Name | None:
    if not (match := words.ARRAY.fullmatch(label)):
        return None
    if match["vector"]:
        return Name(match["element"], match["vector"])
    return Name(match["row"], f"{match['matrix']}(*{match['column']})")


def _split_labels(sizes: dict[str, float]) -> dict[str, Name]:
    """`sizes` has each label with the size of its readings."""
    grid = _split_grid(sizes)
    names = {label: _array_element(label) or grid.get(label) or Name(*words.take_apart(label)) for label in sizes}
    plain = {label: sizes[label] for label, name in names.items() if not name.channel and sizes[label] > 0}
    if 2 * len(plain) > len(names):  # among plain names, a lone "Power Station" that reads like the others is a place
        members = Counter(name.channel for name in names.values())
        least, most = min(plain.values()), max(plain.values())
        for label, name in names.items():
            lone = members[name.channel] <= _FEW_SENSORS
            reads_alike = 2 * least - most <= sizes[label] <= 2 * most - least
            if lone and reads_alike and len(name.sensor) > _LONGEST_CODE:
                names[label] = Name(label, "")
    if len(plain) >= FLEET and len({names[label].detail for label in plain}) == 1:
        _refuse_unlike(plain)
    return names


def _refuse_unlike(sizes: dict[str, float]) -> None:
    """Names that say nothing may hide several quantities. Numbered sensors are a fleet, however they differ."""
    nameless = all(words.means(label, words.NAMELESS) for label in sizes)
    numbered = 2 * len(set(map(words.stem, sizes))) <= len(sizes) and not nameless
    low, high = np.quantile(list(sizes.values()), [0.2, 0.8])
    if not numbered and high > (_UNLIKE_NAMELESS if nameless else _UNLIKE) * low:
        raise LogError(
            f"{listed(sizes)} read too differently to be surely one quantity; "
            "pick columns with --value, name a --sensor column, or take them all with --channel 'NAME=*'"
        )


def _split_grid(sizes: dict[str, float]) -> dict[str, Name]:
    """Finds the ends, or else the beginnings, of names that divide the same sensors into groups."""

    def quantities(grid: dict[str, Name]) -> set[str]:
        return {words.take_apart(name.channel).quantity for name in grid.values()}

    def merit(grid: dict[str, Name]) -> tuple[bool, float]:
        """A quantity has a known name, or readings of one size."""
        levels = pd.Series(np.log([sizes[label] for label in grid]))
        return any(quantities(grid)), -levels.groupby([name.channel for name in grid.values()]).std().fillna(0).mean()

    if len({label.rstrip("0123456789") for label in sizes}) == 1:
        return {}
    ways = []
    for breaks in _BREAKS:
        cuts = {label: list(re.finditer(breaks, label)) for label in sizes}
        ends = {
            label: [(label[: at.start()], label[at.end() :].rstrip(")]}")) for at in cuts[label]] for label in sizes
        }
        ways += [ends, {label: [(tail, head) for head, tail in pairs] for label, pairs in ends.items()}]
    grids = [grid for each in ways if (grid := _fleets(each, FLEET))]
    if not grids:  # with fewer sensors, only known quantities are evidence enough
        small = [_fleets(each, _FEW_SENSORS) for each in ways]
        grids = [grid for grid in small if len(quantities(grid)) > 1 and len(grid) == len(sizes)]
    best = max(grids, key=merit, default={})
    # "rh" gets the usual name of its quantity, but "wind_speed" and "temp_min" say more than that.
    parts = {name.channel: words.take_apart(name.channel) for name in best.values()}
    shared = Counter(each.quantity for each in parts.values())
    one_rest = len({each.rest for each in parts.values()}) == 1
    usual = {
        written: each.quantity
        for written, each in parts.items()
        if each.quantity and shared[each.quantity] == 1 and (one_rest or not each.rest)
    }
    return {label: Name(name.sensor, usual.get(name.channel, name.channel)) for label, name in best.items()}


def _fleets(ways: dict[str, list[tuple[str, str]]], least: int) -> dict[str, Name]:
    """Of each label's ways to be a sensor and a quantity, that with the longest quantity that `least` sensors share."""
    members = Counter(quantity.casefold() for pairs in ways.values() for _, quantity in pairs)
    usable = {each for each, count in members.items() if count >= least and re.match(r"[^\W\d_]", each)}

    def is_channel(quantity: str) -> bool:
        if quantity.casefold() not in usable:
            return False
        parts = words.take_apart(quantity)
        return bool(parts.rest or parts.quantity)

    chosen, fleets = {}, defaultdict(set)
    for label, pairs in ways.items():
        if shared := [Name(sensor, quantity) for sensor, quantity in pairs if is_channel(quantity)]:
            chosen[label] = name = max(shared, key=lambda name: len(name.channel))
            fleets[name.channel.casefold()].add(name.sensor.casefold())
    whole = {quantity: sensors for quantity, sensors in fleets.items() if len(sensors) >= least}
    largest = max(whole.values(), key=len, default=set())
    places = len(whole) >= FLEET and (len(set(map(words.stem, whole))) == 1 or max(map(len, whole)) == 1)  # A1 to F6
    if len(whole) < 2 or places or any(2 * len(sensors & largest) <= len(sensors) for sensors in whole.values()):
        return {}
    return {label: name for label, name in chosen.items() if name.channel.casefold() in whole}
