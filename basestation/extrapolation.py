"""The answer for a round that cannot be trusted, from the last rounds that could."""

from collections.abc import Sequence
from statistics import linear_regression
from typing import Any

from cora.aggregation.task import Channel

Accepted = list[tuple[int, Any]]  # (round, estimate), oldest first; an estimate is a number or a list of them

HISTORY = 8


def extrapolate(accepted: Accepted, round_number: int, method: str, channel: Channel) -> Any:
    """`last` holds the last accepted value. `trend` continues a line, no further ahead than it reaches back."""
    if not accepted:
        return None
    rounds, estimates = zip(*accepted, strict=True)
    if method == "last" or len(accepted) < 2:
        return estimates[-1]

    def continued(values: Sequence[float]) -> float:
        ahead = min(round_number - rounds[-1], len(accepted))
        value = values[-1] + linear_regression(rounds, values).slope * ahead
        return min(max(value, min(channel.low, *values)), max(channel.high, *values))

    if isinstance(estimates[-1], list):
        return [continued(values) for values in zip(*estimates, strict=True)]
    return continued(estimates)
