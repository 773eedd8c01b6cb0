"""Nodes whose keys are stolen, and that send the most harmful reports that keep the rules."""

import copy
import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from cora.aggregation.protocol import Estimator, Flags, Half, Values, Verdict
from cora.nodes.attacks import Attack, Scene

_FLAG_STEPS = (1, 2, 3, 4, 6, 8, 11, 15, 22, 32)  # from the honest nodes' middle flag, to either side
_BISECTIONS = 14


@dataclass(frozen=True, kw_only=True)
class Lie(Attack):
    """Works on any protocol, from its declared slots.

    The victims know every other report and the station's state. In each round they try reports on a copy of the
    estimator, and all send the one that moves the estimate furthest in their direction.
    """

    offset: float = 1.0  # only its sign counts

    @property
    def direction(self) -> int:
        return -1 if self.offset < 0 else 1

    def reports(self, scene: Scene) -> Sequence[Values] | None:
        if not (scene.estimator and self.victims and self.strength(scene.round, scene.rounds)):
            return None
        honest = scene.honest()
        if len(honest) < 2:  # the round will be withheld, or is theirs anyway
            return None
        return [_Search(scene.estimator, honest, self.victims, self.direction).worst()] * self.victims


def _with(report: Values, number: int, value: Any) -> list[Any]:
    return [*report[:number], value, *report[number + 1 :]]


class _Search:
    def __init__(self, estimator: Estimator, honest: list[Values], liars: int, direction: int) -> None:
        self._estimator, self._state = copy.copy(estimator), pickle.dumps(estimator.state)
        self._slots, self._honest, self._direction = estimator.statistic.slots(), honest, direction
        # They cannot know the split, and reckon with an even one.
        self._halves = [Half(len(part), self._sums(part)) for part in (honest[::2], honest[1::2])]
        self._liars = liars // 2, liars - liars // 2
        self._usual = Half.both(*self._halves)

    def worst(self) -> Values:
        """Slot by slot, the most harmful value. The first comes last, since the others decide how far it may go."""
        report = [self._pushed(number, 1.0) for number in range(len(self._slots))]
        for number in [*range(1, len(report)), 0]:
            slot = self._slots[number]
            tried = (
                self._flags_to_try(number, slot) if isinstance(slot, Flags) else self._numbers_to_try(number, report)
            )
            report = max((_with(report, number, each) for each in tried), key=self._harm)
        return report

    def _numbers_to_try(self, number: int, report: Values) -> list[Any]:
        """The furthest that the estimate still follows, and the end of the range."""
        followed, refused, at_the_end = 0.0, 1.0, self._harm(report)
        for _ in range(_BISECTIONS):
            push = (followed + refused) / 2
            verdict = self._verdict(_with(report, number, self._pushed(number, push)))
            is_followed = self._follows(verdict) if number == 0 else self._height(verdict.estimate) != at_the_end
            if is_followed:
                followed = push
            else:
                refused = push
        return [self._pushed(number, followed), report[number]]

    def _flags_to_try(self, number: int, slot: Flags) -> list[int | None]:
        middle = median_low([each[number] for each in self._honest if each[number] is not None] or [0])
        near = [middle + side * step for step in _FLAG_STEPS for side in (-1, 1)]
        return [*dict.fromkeys(min(max(flag, 0), slot.length - 1) for flag in [middle, *near]), None]

    def _pushed(self, number: int, push: float) -> Any:
        """`push` runs from the honest average, at 0, to the end of the slot's range, at 1, on a logarithmic scale."""
        slot, sums = self._slots[number], self._usual.sums[number]
        if isinstance(slot, Flags):
            return None

        def pushed(honest_sum: int) -> int:
            average = honest_sum // self._usual.size
            room = slot.high - average if self._direction > 0 else average - slot.low
            return average + self._direction * min(room, round(room**push))

        return pushed(sums) if slot.length is None else list(map(pushed, sums))

    def _sums(self, reports: Sequence[Values]) -> list[Any]:
        sums: list[Any] = []
        for number, slot in enumerate(self._slots):
            values = [report[number] for report in reports]
            if isinstance(slot, Flags):
                sums.append([values.count(flag) for flag in range(slot.length)])
            elif slot.length is None:
                sums.append(sum(values))
            else:
                sums.append([sum(each[entry] for each in values) for entry in range(slot.length)])
        return sums

    def _verdict(self, report: Values) -> Verdict:
        self._estimator.state = pickle.loads(self._state)
        first, second = (
            Half.both(half, Half(liars, self._sums([report] * liars)))
            for half, liars in zip(self._halves, self._liars, strict=True)
        )
        return self._estimator.conclude(first, second)

    def _follows(self, verdict: Verdict) -> bool:
        return self._height(verdict.estimate) >= self._height(verdict.mean) and verdict.estimate is not None

    def _harm(self, report: Values) -> float:
        return self._height(self._verdict(report).estimate)

    def _height(self, figure: Any) -> float:
        """How far an answer lies in the liars' direction."""
        if figure is None:
            return -math.inf
        return self._direction * (figure if isinstance(figure, float) else float(np.mean(figure)))
