"""Rounds on the clock."""

import math


class Intervals:
    """They are numbered from 1970 in UTC, so an interval that divides the hour falls on it."""

    def __init__(self, seconds: float) -> None:
        self._milliseconds = max(1, round(1000 * seconds))

    def start(self, number: int) -> float:
        return number * self._milliseconds / 1000

    def at(self, time: float) -> int:
        return round(1000 * time) // self._milliseconds

    def first_in_reach(self, now: float) -> int:
        """The first that still has half of its time left. A round that began later could hardly be answered."""
        return math.floor(1000 * now / self._milliseconds + 0.5)
