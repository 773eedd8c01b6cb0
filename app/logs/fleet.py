"""Which series of readings make up the fleet."""

import functools
from collections import Counter, defaultdict

import numpy as np

from cora.logs.blocks import Block
from cora.logs.hints import Hints, LogError
from cora.logs.naming import Extent, Name, name_series
from cora.logs.notes import Notes


def _typical_size(block: Block, index: int) -> float:
    column, group = divmod(index, len(block.series) // len(block.values))
    sizes = np.abs(block.values[column, block.groups == group])
    sizes = sizes[~np.isnan(sizes)]
    return float(np.quantile(sizes[:: len(sizes) // 500 + 1].clip(max=1e300), 0.9))


def choose_series(blocks: list[Block], hints: Hints, min_half: int, notes: Notes) -> list[list[Name | None]]:
    """Each block's series by name, with None for those that are left out."""
    series, extents, origins = [], [], []
    for number, block in enumerate(blocks):
        span, count = (block.micros.min(), block.micros.max()), len(block.series) // len(block.values)
        known = ~np.isnan(block.values)
        filled = known.any(axis=1, keepdims=True).repeat(count, axis=1)
        for column in np.flatnonzero(~known.all(axis=1)).tolist() if count > 1 else ():
            filled[column] = np.bincount(block.groups, known[column], count) > 0
        for index, each in enumerate(block.series):
            if filled.flat[index]:
                series.append(each)
                extents.append(Extent(*span, functools.partial(_typical_size, block, index)))
                origins.append((number, index, index // count))
            elif each.tag and len(block.values) == 1:
                notes.left_out("series without a number", [f"{each.tag} {each.kind}".strip()])
    if not series:
        raise LogError(f"{blocks[0].file} holds no readings")
    named: list[list[Name | None]] = [[None] * len(block.series) for block in blocks]
    columns: dict[tuple[int, Name], list[int]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for (number, index, column), name in zip(origins, name_series(series, extents, hints), strict=True):
        if name:
            name = name._replace(sensor=spellings.setdefault(name.sensor.casefold(), name.sensor) or "unnamed")
            if column not in (same := columns[number, name]):
                same.append(column)
            twin = same.index(column) + 1  # two columns with one name are two sensors
            named[number][index] = name._replace(sensor=f"{name.sensor} #{twin}") if twin > 1 else name
    return _without_strays(blocks, named, min_half, notes)


def _without_strays(
    blocks: list[Block], named: list[list[Name | None]], min_half: int, notes: Notes
) -> list[list[Name | None]]:
    """Leaves out what is no part of any fleet, such as a logger's battery."""
    distinct = {name for each in named for name in each if name}
    sizes = Counter(name.channel for name in distinct)
    fleet = {name.sensor for name in distinct if sizes[name.channel] >= 2 * min_half}
    if not fleet:
        return named
    for block, each in zip(blocks, named, strict=True):
        strays = [index for index, name in enumerate(each) if name and name.sensor not in fleet]
        what = "quantities that too few sensors share"
        long = len(block.values) == 1
        notes.left_out(what, ((long and block.series[index].tag) or block.series[index].column for index in strays))
        for index in strays:
            each[index] = None
    return named
