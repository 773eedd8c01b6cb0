"""The check that an aggregator keeps the rule of cohorts. It needs only the lists of counted nodes.

A node's attendance is the rounds in which it was counted, each with its group and channels. In every window, a node
that is counted at all must have the same attendance as `min_half - 1` others.
"""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from cora.aggregation.task import Task
from cora.aggregation.wire import Reason, Refused


class Alike(msgspec.Struct, frozen=True, array_like=True):
    """Nodes that have one attendance."""

    nodes: list[bytes]
    rounds: dict[str, int]  # by where they were counted: a bit for each round, and the lowest for the latest
    fewest: int  # the `min_half` under which they were last counted


def attended(before: list[Alike], rounds_since: int, places: Mapping[bytes, str], task: Task) -> list[Alike]:
    """After a round that counted each of these nodes in its place. Raises Refused if that singles some out."""
    if not task.in_cohorts:
        return []
    newcomers, after = dict(places), []
    for alike in _aged(before, rounds_since, task.window):
        after += _divided(alike, places, task.min_half)
        for node in alike.nodes:
            newcomers.pop(node, None)
    return after + _divided(Alike(list(newcomers), {}, task.min_half), places, task.min_half)


def _aged(classes: list[Alike], rounds: int, window: int) -> list[Alike]:
    """Nodes that differed only in rounds that have left the window are alike again."""
    in_window, shift = (1 << window) - 1, min(rounds, window)
    merged: dict[frozenset[tuple[str, int]], Alike] = {}
    for alike in classes:
        kept = {place: recent for place, bits in alike.rounds.items() if (recent := bits << shift & in_window)}
        if not kept:
            continue
        same = merged.setdefault(key := frozenset(kept.items()), Alike([], kept, alike.fewest))
        same.nodes.extend(alike.nodes)
        if alike.fewest < same.fewest:
            merged[key] = Alike(same.nodes, kept, alike.fewest)
    return list(merged.values())


def _divided(alike: Alike, places: Mapping[bytes, str], fewest: int) -> list[Alike]:
    by_place: dict[str | None, list[bytes]] = defaultdict(list)
    for node in alike.nodes:
        by_place[places.get(node)].append(node)
    parts = [
        Alike(nodes, alike.rounds, alike.fewest)
        if place is None
        else Alike(nodes, alike.rounds | {place: alike.rounds.get(place, 0) | 1}, fewest)
        for place, nodes in by_place.items()
    ]
    if few := [len(part.nodes) for part in parts if len(part.nodes) < part.fewest]:
        raise Refused(Reason.BROKEN_COHORT, f"with earlier totals, this one would single out {min(few)} node(s)")
    return parts
