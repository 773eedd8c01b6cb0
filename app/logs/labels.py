"""Labels such as `kitchen_temp` or `Teros(3,2)`, divided into a sensor and a quantity."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from cora.logs import words
from cora.logs.hints import FLEET
from cora.logs.words import Name, take_apart

# Where a label may divide: between words, between words without a space, or before a number.
_BREAKS = r"[_ .:/|,{(\[-]+", r"(?<=[a-z0-9])(?=[A-Z])", r"(?<=\D)(?=\d+$)"
_FEW = 2  # sensors
_LONGEST_CODE = 3  # characters; a longer name may be a place's

type Grid = dict[str, Name]  # labels that cross the same sensors with several quantities


def split_labels(sizes: dict[str, float]) -> dict[str, Name]:
    """`sizes` has each label with the size of its readings."""
    grid = best_grid(sizes)
    names = {label: words.array_element(label) or grid.get(label) or take_apart(label) for label in sizes}
    plain = [sizes[label] for label, name in names.items() if not name.channel and sizes[label] > 0]
    if 2 * len(plain) > len(names):  # among plain names, a lone "Power Station" that reads like the others is a place
        members = Counter(name.channel for name in names.values())
        least, most = 2 * min(plain) - max(plain), 2 * max(plain) - min(plain)
        for label, name in names.items():
            is_lone = name.channel and members[name.channel] <= _FEW
            if is_lone and least <= sizes[label] <= most and len(name.sensor) > _LONGEST_CODE:
                names[label] = Name(label, "")
    return names


def is_crossed(labels: Collection[str]) -> bool:
    """Whether most are like `a_in, a_out, b_in, b_out`, which may be two sensors or four."""
    return any(3 * len(grid) > 2 * len(labels) for grid in _grids(labels, _FEW))


def best_grid(sizes: dict[str, float]) -> Grid:
    def quantities(grid: Grid) -> set[str]:
        return {take_apart(name.channel).channel for name in grid.values()}

    def merit(grid: Grid) -> tuple[bool, float]:
        """A quantity has a known name, or readings of one size."""
        levels = pd.Series(np.log([sizes[label] for label in grid]))
        return any(quantities(grid)), -levels.groupby([name.channel for name in grid.values()]).std().fillna(0).mean()

    grids = list(_grids(sizes, FLEET))
    if not any(any(quantities(grid)) for grid in grids):  # for fewer sensors, only known quantities are evidence
        small = [grid for grid in _grids(sizes, _FEW) if len(grid) == len(sizes)]
        grids += [grid for grid in small if len(quantities(grid)) > (2 if grids else 1)]
    best = max(grids, key=merit, default={})
    for label, name in best.items():  # "rh" gets its usual name, but "wind_speed" and "temp_min" say more than that
        if not (parts := take_apart(name.channel)).sensor and not parts.variant:
            best[label] = parts._replace(sensor=name.sensor)
    return best


def _grids(labels: Collection[str], least: int) -> Iterator[Grid]:
    """By the labels' ends, or by their beginnings, with `least` sensors for each quantity."""
    for breaks in _BREAKS if len({label.rstrip("0123456789") for label in labels}) > 1 else ():
        ends = {
            label: [Name(label[: at.start()], label[at.end() :].rstrip(")]}")) for at in re.finditer(breaks, label)]
            for label in labels
        }
        beginnings = {label: [Name(name.channel, name.sensor) for name in names] for label, names in ends.items()}
        yield from filter(None, (_grid(ends, least), _grid(beginnings, least)))


def _grid(ways: dict[str, list[Name]], least: int) -> Grid:
    """Of each label's ways to divide, that with the longest quantity that `least` sensors share."""
    members = Counter(name.channel.casefold() for names in ways.values() for name in names)
    usable = {each for each, count in members.items() if count >= least and re.match(r"[^\W\d_]", each)}
    chosen, fleets = {}, defaultdict(set)
    for label, names in ways.items():
        if shared := [name for name in names if name.channel.casefold() in usable and not words.is_unit(name.channel)]:
            chosen[label] = name = max(shared, key=lambda name: len(name.channel))
            fleets[name.channel.casefold()].add(name.sensor.casefold())
    whole = {quantity: sensors for quantity, sensors in fleets.items() if len(sensors) >= least}
    largest = max(whole.values(), key=len, default=set())
    places = len(whole) >= FLEET and (len(set(map(words.stem, whole))) == 1 or max(map(len, whole)) == 1)  # A1 to F6
    if len(whole) < 2 or places or any(2 * len(sensors & largest) <= len(sensors) for sensors in whole.values()):
        return {}
    return {label: name for label, name in chosen.items() if name.channel.casefold() in whole}
