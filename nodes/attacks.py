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
MAX_VICTIMS = 10  # the sophisticated attacker weighs 4^victims cases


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
            random = generator(self.seed or 0, "offsets", scene.round)
            offsets = random.normal(self.offset, self.offset_sd, readings.shape)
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


def best_attack(seen: Floats, offset: float, nodes: int, alarms: Alarms, overwrite: bool = False) -> Floats:
    """The changes to trials by victims that promise the most distortion that Det misses.

    It adds `offset` to the best subset or, with `overwrite`, sets that subset to `offset`.
    """
    victims = seen.shape[1]
    if victims > min(MAX_VICTIMS, nodes // 2):
        raise CoraError(f"the sophisticated attacker takes at most half of the sensors, and at most {MAX_VICTIMS}")
    first_size, second_size = nodes // 2, nodes - nodes // 2
    subsets = (np.arange(1 << victims)[:, None] >> np.arange(victims) & 1).astype(float)
    changes = subsets[1:] * (offset - seen if overwrite else np.full_like(seen, offset))[:, None]
    filled = seen.mean(axis=1)[:, None, None]  # stands in for every unseen reading
    excess = seen[:, None] + changes - filled
    first, second = filled + excess @ subsets.T / first_size, filled + excess @ (1 - subsets).T / second_size
    unnoticed = 1 - np.broadcast_to(alarms(first, second, first_size, second_size), first.shape).mean(axis=2)
    harm = changes.sum(axis=2) ** 2 * unnoticed
    return np.asarray(changes[np.arange(len(seen)), harm.argmax(axis=1)])


@dataclass(frozen=True, kw_only=True)
class Sophisticated(Offset):
    """CORA's sophisticated attacker, who sees its victims' readings and knows Det."""

    overwrite: bool = False

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        if readings.ndim > 1:
            raise CoraError("the sophisticated attacker needs one reading per sensor")
        strength, present = self.strength(scene.round, scene.rounds), np.isfinite(readings)
        changes = np.zeros_like(readings)
        if strength and present.any():
            offset = strength * self.offset
            (best,) = best_attack(readings[None, present], offset, scene.nodes, scene.alarms, self.overwrite)
            changes[present] = best
        return readings + changes


@dataclass(frozen=True, kw_only=True)
class Overwrite(Sophisticated):
    overwrite: bool = True
