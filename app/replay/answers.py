"""What the answers would be if every reading were summed in the clear. Errors under attack are measured from these."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Statistic
from cora.common.floats import Floats
from cora.protocols.categories import Category
from cora.protocols.weighted import Weighted
from cora.replay.leaf import by_node


def means(readings: Floats) -> Floats:
    """Per channel, over the finite readings."""
    axes = (0, *range(2, readings.ndim))
    totals = np.add.reduce(readings, axes)
    if math.isfinite(sum(totals.tolist())):
        return np.asarray(totals / (readings.size // len(totals)))
    finite = np.isfinite(readings)
    counts = finite.sum(axis=axes)
    return np.asarray(readings.sum(axis=axes, where=finite) / np.where(counts, counts, np.nan))


def are_means(plan: Plan) -> bool:
    return not any(statistic.entries or statistic.partner is not None for statistic in plan.statistics)


def admitted(node: Sequence[Any], channel: int, statistic: Statistic) -> tuple[Any, bool] | None:
    """What a statistic makes of one node's readings."""
    return statistic.admit(node[channel] if statistic.partner is None else (node[channel], node[statistic.partner]))


def answers(readings: Floats, plan: Plan) -> list[Floats]:
    """Per channel, where the answer is a vector, shares or a weighted mean."""
    nodes, found = by_node(readings, plan), []
    for channel, statistic in enumerate(plan.statistics):
        own = [each[0] for node in nodes if (each := admitted(node, channel, statistic))]
        found.append(np.broadcast_to(_answer(own, statistic), len(statistic.entries) or 1))
    return found


def _answer(readings: list[Any], statistic: Statistic) -> Any:
    if isinstance(statistic, Category):
        flags = np.array([flag for flag in readings if flag is not None], dtype=int)
        return np.bincount(flags, minlength=len(statistic.entries)) / (len(readings) or np.nan)
    pairs = readings if isinstance(statistic, Weighted) else [(steps, 1) for steps in readings]
    weights = [float(weight) for _, weight in pairs]
    if not sum(weights):
        return np.nan
    return np.average(np.array([steps for steps, _ in pairs], dtype=float), 0, weights) * statistic.scale.value(1)
