"""`--counter`: a log of meters' running counts, as the increases that their nodes would report."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate, pairwise

import numpy as np
from msgspec.structs import replace

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.common.units import first_few
from cora.nodes.counter import Event, Limit, Readout, Register, exact
from cora.sources import Source

_MOST_FALLS = 1 / 3  # of a channel's changes; with more it is no count
_HEADROOM = 5  # a live range should be several times the greatest usual use
_NAMED = 3
_NEWS = {
    Event.GLITCH: "Skipped as a glitch, since the count came back",
    Event.WRAPPED: "The count wrapped around",
    Event.RESTARTED: "The count began again from zero",
    Event.REPLACED: "The meter goes on from another count, and the step between the two is left out",
}


def increases(source: Source, summary: Sequence[str], most: float | None) -> tuple[Source, list[str]]:
    """With the log's `summary`, which then says what was done. `most` is the top of a declared range.

    The first round only gives the counts to start from. A channel that is no count stays as it is.
    """
    counts = source.array()
    if len(counts) < 2 or counts.ndim != 3:
        raise CoraError("--counter needs at least two rounds, with one number for each sensor and channel")
    values = counts[1:].copy()
    notes = [sentence for sentence in summary if "--counter" not in sentence]
    places: defaultdict[Event, list[str]] = defaultdict(list)
    names = [channel.name for channel in source.channels]
    changes = [[np.diff(each[np.isfinite(each)]) for each in counts[:, :, index].T] for index in range(len(names))]
    counters = [index for index, own in enumerate(changes) if _is_count(np.concatenate(own))]
    if not counters:
        raise CoraError(f"--counter is for running counts, but the readings of {', '.join(names)} often fall")
    for index in counters:
        limit = Limit(exact(most or _HEADROOM * _greatest_use(changes[index])), interval=1)
        for sensor, name in enumerate(source.sensors):
            values[:, sensor, index], events = _follow(counts[:, sensor, index], limit)
            for round_index, event in events:
                places[event].append(f"{name} at {source.times[round_index]}")
    counted = ", ".join(names[index] for index in counters)
    notes.append(f"Each row of {counted} is the increase up to its time, so the first round has none.")
    if others := [name for index, name in enumerate(names) if index not in counters]:
        notes.append(f"Left as they are, since they often fall: {', '.join(others)}.")
    for event, where in places.items():
        notes.append(f"{_NEWS[event]}: {first_few(where, _NAMED)}.")
    rises = Source.of_array(values, source.times[1:], source.sensors, names)
    channels = [replace(each, kind="counter") if at in counters else each for at, each in enumerate(rises.channels)]
    return dataclasses.replace(rises, channels=tuple(channels)), notes


def _is_count(changes: Floats) -> bool:
    return bool(np.sum(changes < 0) <= _MOST_FALLS * np.count_nonzero(changes))


def _greatest_use(changes: list[Floats]) -> float:
    """It stands in for a live channel's range: the greatest rise that some meter made three times in a row.

    Glitches can make two in a row: back from zero, and then up to a spike.
    """
    moves = [each[each != 0] for each in changes]
    kept_up = np.concatenate([np.minimum.reduce([each[:-2], each[1:-1], each[2:]]) for each in moves])
    rises = np.concatenate([each[each > 0] for each in changes])
    return float(max(kept_up.max(initial=0), np.median(rises) if rises.size else 0))


def _follow(counts: Floats, limit: Limit) -> tuple[Floats, list[tuple[int, Event]]]:
    """One meter's increases from the second round on, and the rounds in which something happened to it."""
    rises, events = np.full(len(counts), np.nan), []
    rounds = np.flatnonzero(np.isfinite(counts)).tolist()
    if not rounds:
        return rises[1:], []
    first, *later = (Readout(exact(float(counts[index])), index) for index in rounds)
    register, totals = Register(first), [first.total]
    doubted: list[Readout] = []
    for count in later:
        if event := register.read(count, limit).event:
            events.append((int((doubted[0] if doubted else count).time), event))
        doubted.append(count)
        if register.last.time >= doubted[0].time:
            settled = [each for each in doubted if each.time <= register.last.time]
            totals += _totals_at(settled, totals[-1], register.last)
            doubted = doubted[len(settled) :]
    # Unlike a live node, a replay can go back: no round gets a rise that later counts have contradicted.
    totals = [*accumulate(reversed(totals), min)][::-1]
    rises[rounds[1 : len(totals)]] = [float(after - before) for before, after in pairwise(totals)]
    return rises[1:], events


def _totals_at(counts: list[Readout], before: Decimal, last: Readout) -> list[Decimal]:
    """The use up to each of some counts that end in `last`. Those off its course share the rise evenly."""
    totals = [last.total - last.value + count.value for count in counts]
    if all(earlier <= later for earlier, later in pairwise([before, *totals])):
        return totals
    return [before + (last.total - before) * (number + 1) / len(counts) for number in range(len(counts))]
