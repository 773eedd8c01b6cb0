"""The answer for a round that cannot be trusted, from the last rounds that could."""

from statistics import linear_regression

Accepted = list[tuple[int, float]]  # (round, estimate), oldest first

HISTORY = 8


def extrapolate(accepted: Accepted, round_number: int, method: str) -> float | None:
    """`last` holds the last accepted value. `trend` continues a line, no further ahead than it reaches back."""
    if not accepted:
        return None
    last_round, last = accepted[-1]
    if method == "last" or len(accepted) < 2:
        return last
    rounds, values = zip(*accepted, strict=True)
    return last + linear_regression(rounds, values).slope * min(round_number - last_round, len(accepted))
