"""Attackers who tamper with sensors' surroundings. The nodes themselves stay honest."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from cora.crypto.errors import CoraError
from cora.nodes.correlation import Floats
from cora.nodes.seeds import generator

SHAPES = ("sustained", "bursts", "ramp")
_BURST_ROUNDS, _BURST_PERIOD = 10, 40


@dataclass(frozen=True)
class Scene:
    """What an attacker knows in a round, beside its victims' readings. Rounds count from 0."""

    round: int
    rounds: int
    nodes: int
    parameters: Any  # as announced for the attacked channel


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """Tampers with `victims` sensors, drawn at random, from round `start` on."""

    victims: int
    start: int = 0
    shape: str = "sustained"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise CoraError(f"unknown attack shape {self.shape!r}; choose from {', '.join(SHAPES)}")
        if self.victims < 0 or self.start < 0:
            raise CoraError("the number of attacked sensors and the attack's start cannot be negative")

    def choose(self, nodes: int) -> np.ndarray:
        if self.victims > nodes:
            raise CoraError(f"cannot attack {self.victims} of {nodes} sensors")
        return generator(self.seed, "victims").choice(nodes, self.victims, replace=False)

    def strength(self, round_number: int, rounds: int) -> float:
        """From 0, for a round that is left alone, to 1."""
        elapsed = round_number - self.start
        if elapsed < 0 or (self.shape == "bursts" and elapsed % _BURST_PERIOD >= _BURST_ROUNDS):
            return 0.0
        return (elapsed + 1) / (rounds - self.start) if self.shape == "ramp" else 1.0

    @abstractmethod
    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        """What the victims read instead. Called in every round, in order."""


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
            offsets = generator(self.seed, "offsets", scene.round).normal(self.offset, self.offset_sd, readings.shape)
        return np.asarray(readings + self.strength(scene.round, scene.rounds) * offsets)
