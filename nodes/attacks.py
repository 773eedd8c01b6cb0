"""Attackers: what they know, and what they can do to a sensor or a node."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cora.aggregation.protocol import Estimator, Values
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.seeds import generator

Alarms = Callable[[Any, Any, int, int], Any]

SHAPES = ("sustained", "bursts", "ramp")
_BURST_ROUNDS, _BURST_PERIOD = 10, 40
_PATIENT_UNITS, _HASTY_UNITS = 2.0, 3.5  # the pushes that did most harm on real logs


@dataclass(frozen=True)
class Scene:
    """What an attacker knows in a round, beside its victims' readings. Rounds count from 0."""

    round: int
    rounds: int
    nodes: int
    parameters: Any = None  # as announced for the attacked channel
    estimator: Estimator | None = None  # the station's, with the statistic; try things out on a copy only
    honest: Callable[[], list[Values]] = list  # what the other nodes are about to send

    def alarms(self, first: Floats, second: Floats, first_size: int, second_size: int) -> Any:
        """Det, on arrays of two half-means."""
        return self.estimator is not None and self.estimator.would_alarm(first, second, first_size, second_size)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """Tampers with `victims` sensors, drawn at random, from round `start` on."""

    victims: int
    start: int = 0
    shape: str = "sustained"
    seed: int | None = None  # by default the run's

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise CoraError(f"unknown attack shape {self.shape!r}; choose from {', '.join(SHAPES)}")
        if self.victims < 0 or self.start < 0:
            raise CoraError("the number of attacked sensors and the attack's start cannot be negative")

    def choose(self, nodes: int) -> np.ndarray:
        if self.victims > nodes:
            raise CoraError(f"cannot attack {self.victims} of {nodes} sensors")
        return generator(self.seed or 0, "victims").choice(nodes, self.victims, replace=False)

    def strength(self, round_number: int, rounds: int) -> float:
        """From 0, for a round that is left alone, to 1."""
        elapsed = round_number - self.start
        if elapsed < 0 or (self.shape == "bursts" and elapsed % _BURST_PERIOD >= _BURST_ROUNDS):
            return 0.0
        return (elapsed + 1) / (rounds - self.start) if self.shape == "ramp" else 1.0

    def apply(self, values: Floats) -> Floats:
        """A copy of rounds by sensors as tampered with, by an attacker who hears no announcements."""
        tampered, victims = values.copy(), self.choose(values.shape[1])
        for index, readings in enumerate(values):
            tampered[index, victims] = self.tamper(readings[victims], Scene(index, *values.shape[:2]))
        return tampered

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        """What the victims read instead. Called in every round, in order."""
        return readings

    def reports(self, scene: Scene) -> Sequence[Values] | None:
        """For victims whose keys are stolen: the slots' values that each sends, in place of the honest ones."""
        return None


@dataclass(frozen=True, kw_only=True)
class Offset(Attack):
    """Adds independent Gaussian offsets."""

    offset: float
    offset_sd: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (math.isfinite(self.offset) and 0 <= self.offset_sd < math.inf):
            raise CoraError("the offset must be finite, and its standard deviation 0 or more")

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        offsets: Any = self.offset
        if self.offset_sd:
            offsets = generator(self.seed or 0, "offsets", scene.round).normal(
                self.offset, self.offset_sd, readings.shape
            )
        return np.asarray(readings + self.strength(scene.round, scene.rounds) * offsets)


@dataclass(frozen=True, kw_only=True)
class Stuck(Attack):
    """The victims keep the last value that they read before the attack."""

    _held: list[Floats] = field(default_factory=list, init=False, compare=False)

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        if scene.round == 0:
            self._held[:] = [readings]
        if not self.strength(scene.round, scene.rounds):
            self._held[0] = np.where(np.isnan(readings), self._held[0], readings)
            return readings
        return self._held[0]


@dataclass(frozen=True, kw_only=True)
class Replay(Attack):
    """The victims read what they read `lag` rounds before."""

    lag: int = 60
    _past: deque[Floats] = field(default_factory=deque, init=False, compare=False)

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        if scene.round == 0:
            self._past.clear()
        self._past.append(readings)
        old = self._past.popleft() if len(self._past) > self.lag else self._past[0]
        return old if self.strength(scene.round, scene.rounds) else readings


@dataclass(frozen=True, kw_only=True)
class Knockout(Attack):
    """The victims fall silent."""

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        return np.full_like(readings, np.nan) if self.strength(scene.round, scene.rounds) else readings


@dataclass(frozen=True, kw_only=True)
class Insider(Attack):
    """Knows `guarded` and reads its announcements. Other protocols get the same attack, sized by `spread`.

    It pushes the victims as far as they can go for a few rounds or, when `patient`, for good, without abstaining.
    """

    spread: float
    patient: bool = False

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        unit = getattr(scene.parameters, "unit", self.spread)
        push = _PATIENT_UNITS if self.patient else _HASTY_UNITS
        return readings + self.strength(scene.round, scene.rounds) * push * unit
