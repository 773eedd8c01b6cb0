"""Sorts readings into rounds."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

import numpy as np
import pandas as pd

from cora.logs.blocks import Block
from cora.logs.clock import Clock
from cora.logs.hints import MAX_CELLS, Hints, LogError, check_size
from cora.logs.notes import Notes, counted
from cora.logs.times import DAY, HOUR, SECOND

DEFAULT_HOLD = 24 * HOUR

_MINUTE = 60 * SECOND
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": _MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_SPELLINGS = {
    "w": "w(eeks?)?",
    "d": "d(ays?)?",
    "h": "h(ours?|rs?)?",
    "min": "m(in(ute)?s?)?",
    "s": "(s(ec(ond)?s?)?)?",
}
_INTERVALS = sorted(
    [size * 10**power for size in (1, 2, 5) for power in range(6)]
    + [size * unit for size in (1, 2, 5, 10, 15, 20, 30) for unit in (SECOND, _MINUTE)]
    + [size * HOUR for size in (1, 2, 3, 4, 6, 12)]
)
_LONGEST_GAP = 1000  # empty rounds; a longer silence is skipped
_SAMPLED_SERIES = 40


def duration(given: str | float | timedelta, option: str) -> int:
    text = str(given.total_seconds() if isinstance(given, timedelta) else given).strip().lower()
    for name, unit in _UNITS.items():
        if match := re.fullmatch(rf"(\d{{1,9}}(?:\.\d*)?) ?{_SPELLINGS.get(name, name)}", text):
            micros = round(float(match[1]) * unit)
            if micros < 36_500 * DAY and (micros or option == "hold"):
                return micros
    raise LogError(f"--{option} takes a duration such as 30s, 5min, 1h or 1d, not {given!r}")


def _spelt(micros: int) -> str:
    return next(f"{micros // unit}{name}" for name, unit in _UNITS.items() if micros % unit == 0 and name != "w")


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _picked(arrays: Iterable[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
    return _joined([each.ravel() if mask.all() else each[mask] for each, mask in zip(arrays, masks, strict=True)])


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and the sorted values that they stand for. Rows that are in order need no sorting."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    distinct, codes = np.unique(values[starts], return_inverse=True)
    return codes.repeat(np.diff(starts, append=len(values))), distinct


def _own_gaps(blocks: Sequence[Block]) -> tuple[float, float]:
    """The lower quartile and the median of the time from one reading of a sensor to its next."""
    found = []
    for block in blocks[:: max(1, len(blocks) // _SAMPLED_SERIES)]:
        count = len(block.series) // len(block.values)
        for index in range(0, len(block.series), max(1, len(block.series) * len(blocks) // 7)):
            column, group = divmod(index, count)
            rows = np.flatnonzero(block.groups == group)
            gaps = np.diff(np.sort(block.micros[rows[~np.isnan(block.values[column, rows])]]))
            if len(gaps := gaps[gaps > 0]):
                found.append(np.sort(gaps)[[len(gaps) // 4, len(gaps) // 2]])
    low, middle = np.median(found, axis=0) if found else (0, 0)
    return float(low), float(middle)


def _choose_interval(blocks: Sequence[Block], instants: np.ndarray, crowds: np.ndarray, series: int) -> int | None:
    """None if the times line up: hardly any two are so close and so thinly attended that they belong together."""
    instants, crowds = instants[crowds > 0], crowds[crowds > 0]
    thin = crowds[1:] + crowds[:-1] <= series
    if thin.sum() <= 0.01 * len(instants):
        return None
    shortest, usual = _own_gaps(blocks)
    if (thin & (2 * np.diff(instants) <= shortest)).sum() <= 0.01 * len(instants):
        return None
    return next((each for each in _INTERVALS if each >= 0.95 * usual), math.ceil(0.95 * usual / DAY) * DAY)


def _bin(
    instants: np.ndarray, every: int, reach: int, clock: Clock, notes: Notes
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Each instant's round, each round's number on the clock, and its label."""
    by_day = clock.dated and every % DAY == 0
    shift = 0 if by_day else int(clock.local(instants[:1])[0] - instants[0])
    local = clock.local(instants) if by_day else instants + shift
    # Sensors that aim at the full interval, and are a little early, belong to the round that they aimed at.
    margin = every // 10
    aimed = np.mean((local + margin) % every <= 2 * margin) > 0.95
    index, occupied = _distinct((local + margin * aimed) // every)
    lengths = np.append(np.diff(occupied), 1)
    silent = lengths > _LONGEST_GAP + reach
    lengths[silent] = 1 + reach
    if silent.any():
        notes.say(f"Skipped {counted(silent.sum(), 'silence')} of more than {_LONGEST_GAP:,} rounds.")
    check_size(lengths.sum(), MAX_CELLS // 10, "rounds")
    starts = np.cumsum(lengths) - lengths
    numbers = np.repeat(occupied - starts, lengths) + np.arange(lengths.sum())
    labels = clock.day_labels(numbers * every) if by_day else clock.labels(numbers * every - shift)
    return starts[index], numbers, labels


def into_rounds(
    blocks: Sequence[Block], places: Sequence[np.ndarray], series: int, clock: Clock, hints: Hints, notes: Notes
) -> tuple[pd.Index, np.ndarray]:
    """The rounds' labels, and rounds by series. `places` gives each block's series their column in that."""
    codes, instants = _distinct(_joined([block.micros for block in blocks]))
    present = [~np.isnan(block.values) for block in blocks]
    crowds = np.bincount(codes, _joined([each.sum(axis=0, dtype=float) for each in present]))
    on_change = any(block.on_change for block in blocks)
    hold = DEFAULT_HOLD * on_change if hints.hold is None else duration(hints.hold, "hold")
    every: int | None
    if hints.every is not None:
        every = duration(hints.every, "every")
    elif every := _choose_interval(blocks, instants, crowds, len(set(np.concatenate(places)) - {-1})):
        notes.say(f"The times do not line up, so a round is {_spelt(every)}; --every sets another interval.")
    elif hold and len(instants) > 1:
        every = int(np.quantile(np.diff(instants), 0.25, method="lower"))
        notes.say(f"A round is {_spelt(every)}; --every sets another interval.")
    if every:
        rounds, numbers, labels = _bin(instants, every, hold // every, clock, notes)
    else:
        # A time without readings is a round if it keeps the beat; a logger's event does not.
        beat = int(np.median(np.diff(instants[crowds > 0]))) if np.count_nonzero(crowds) > 1 else 1
        kept = (crowds > 0) | ((instants - instants[np.argmax(crowds > 0)]) % beat == 0)
        rounds, labels = np.maximum(np.cumsum(kept) - 1, 0), clock.labels(instants[kept])
    check_size(len(labels) * series, MAX_CELLS, "rounds times sensors times channels (a longer --every makes fewer)")
    by_block = np.split((series * rounds)[codes], np.cumsum([len(block.micros) for block in blocks])[:-1])
    cells = [b.spread_out(place) + row for b, place, row in zip(blocks, places, by_block, strict=True)]
    if hold and every:
        notes.say(f"A reading holds until its sensor's next row, for up to {_spelt(hold)}; --hold sets another age.")
        return labels, _latest(blocks, places, cells, numbers, series, hold // every)
    return labels, _means(blocks, cells, present, (len(labels), series), bool(every), notes)


def _means(
    blocks: Sequence[Block],
    cells: list[np.ndarray],
    present: list[np.ndarray],
    shape: tuple[int, int],
    binned: bool,
    notes: Notes,
) -> np.ndarray:
    grid = np.full(math.prod(shape), np.nan)
    for block, each in zip(blocks, cells, strict=True):
        grid[each] = block.values
    # Only if that has overwritten a reading must the empty cells be sorted out, and the repeats averaged.
    if grid.size - np.count_nonzero(np.isnan(grid)) < sum(map(np.count_nonzero, present)):
        where, values = _picked(cells, present), _picked((block.values for block in blocks), present)
        grid[where] = values
        counts = np.bincount(where, minlength=grid.size)
        order = np.flatnonzero(counts[where] > 1)
        order = order[np.argsort(values[order])]  # so that the order of the rows cannot change a sum's rounding
        shared = counts > 1
        grid[shared] = np.bincount(where[order], values[order], grid.size)[shared] / counts[shared]
        if binned and len(order):
            notes.say("A sensor's readings in one round are averaged.")
        for block, each, known in zip(blocks, cells, present, strict=True) if not binned else ():
            repeated = block.lines[(shared[each] & known).any(axis=0)]
            notes.found("line", "with the same sensor and time averaged", block.file, repeated)
    return grid.reshape(shape)


def _latest(
    blocks: Sequence[Block],
    places: Sequence[np.ndarray],
    cells: list[np.ndarray],
    numbers: np.ndarray,
    series: int,
    reach: int,
) -> np.ndarray:
    """Each series' state at the end of each round. In a long table, a row without a number ends the hold."""
    rows = [
        np.broadcast_to(block.spread_out(place >= 0), block.values.shape)
        if len(block.values) == 1
        else ~np.isnan(block.values)
        for block, place in zip(blocks, places, strict=True)
    ]
    where, values = _picked(cells, rows), _picked((block.values for block in blocks), rows)
    micros = _picked((np.broadcast_to(block.micros, block.values.shape) for block in blocks), rows)
    order = np.lexsort((values, micros))
    latest = np.full(len(numbers) * series, -1)
    np.maximum.at(latest, where[order], np.arange(len(order)))
    latest = np.maximum.accumulate(latest.reshape(-1, series))
    age = numbers[:, None] - numbers[where[order] // series][latest]
    return np.where((latest >= 0) & (age <= reach), values[order][latest], np.nan)
