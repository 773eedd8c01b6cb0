"""What a protocol consists of: a statistic on the node's side, and an estimator on the station's."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, ClassVar, Literal, NamedTuple

lazy import numpy as np

from cora.aggregation.fixedpoint import FixedPoint
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.crypto.packing import Flags, Slot, Values

__all__ = ["Estimator", "Figure", "Flags", "Half", "Protocol", "Slot", "Statistic", "Status", "Values", "Verdict"]

Figure = float | Sequence[float]

_BLUR_PARTS = 100


class Statistic(ABC):
    """Which integers a reading becomes. One instance serves one channel for all nodes, so it keeps no state.

    Parameters arrive as `parameters_type`, and memory as `memory_type`, also after a restart. Any type that msgspec
    can convert will do.
    """

    parameters_type: ClassVar[Any] = tuple[bool | int | float, ...]
    memory_type: ClassVar[Any] = Any
    takes_categories: ClassVar[bool] = False
    takes_vectors: ClassVar[bool] = False  # for a channel with a `length`, `encode` then gets a list

    def __init__(self, channel: Channel) -> None:
        if channel.length and not self.takes_vectors:
            raise CoraError(f"channel {channel.name!r} holds vectors, and this protocol takes single numbers")
        if channel.categories and not self.takes_categories:
            raise CoraError(f"channel {channel.name!r} holds categories, and this protocol takes numbers")
        self.channel = channel
        self.scale = FixedPoint(channel)
        self.entries: Sequence[object] = range(channel.length or 0)  # the names of the entries of a verdict's vector
        self.partner: int | None = None  # another channel's number; `admit` then gets both readings, as a pair
        # Gives what `encode` gets and whether it saturated, or None if missing. Replace it for other kinds of reading.
        self.admit: Callable[[Any], tuple[Any, bool] | None] = (
            self.scale.admit_vector if channel.length else self.scale.admit
        )

    @abstractmethod
    def slots(self) -> Sequence[Slot | Flags]:
        """What one node packs. A node proves that it kept to these ranges and flags, and to nothing else."""

    @abstractmethod
    def encode(self, reading: Any, parameters: Any, memory: Any) -> tuple[Values, Any]:
        """A value for each slot, from a reading in steps of the resolution, and the node's next memory.

        Memory starts as None and never leaves the node. Return a new one; leave the old one unchanged.
        """

    def meet(self, channels: Sequence[Channel]) -> None:  # noqa: B027
        """Called once, before `slots`, with all the task's channels. Choose a `partner` here."""

    def grains(self) -> list[int]:
        """For each slot, how far it moves when a reading moves by 1% of its range. Each half is blurred by that much.

        By default a slot's range stands for the channel's. Flags need none, since only their totals are readable.
        """
        return [0 if isinstance(slot, Flags) else -(int(slot.low - slot.high) // _BLUR_PARTS) for slot in self.slots()]

    def check(self, parameters: Any) -> Any:
        """Refuse announced parameters with a CoraError, or return them in the form that `encode` wants."""
        return parameters

    def filtered(self, memory: Any) -> bool:
        """Whether the node that holds `memory` has found its own reading filtered."""
        return False

    def plain_answer(self, readings: Sequence[Any]) -> Any:
        """The answer for one or more admitted readings, in the clear. A replay measures errors from it."""
        return np.mean(np.array(readings, dtype=float), axis=0) * self.scale.value(1)


class Status(StrEnum):
    CALIBRATING = "calibrating"
    OK = "ok"
    FILTERED = "filtered"
    EXTRAPOLATED = "extrapolated"
    WITHHELD = "withheld"


class Half(NamedTuple):
    size: int  # readings
    sums: list[Any]  # an integer for each slot, or a list of them for a vector or flags
    noise: float = 0.0  # the deviation of the noise that this half adds to a total of readings, in their unit
    deviations: Sequence[float] = ()  # likewise for each slot, in its own steps
    known: bool = True  # False if only the total was readable; the half then holds its share of that

    def deviation(self, slot: int) -> float:
        return self.deviations[slot] if self.deviations else 0.0

    @classmethod
    def both(cls, first: Half, second: Half) -> Half:
        sums = [
            list(map(operator.add, one, other, strict=True)) if isinstance(one, list) else one + other
            for one, other in zip(first.sums, second.sums, strict=True)
        ]
        deviations = list(map(math.hypot, first.deviations, second.deviations, strict=True))
        return cls(
            first.size + second.size,
            sums,
            math.hypot(first.noise, second.noise),
            deviations,
            first.known or second.known,
        )


class Verdict(NamedTuple):
    estimate: Figure | None  # None has the station extrapolate
    mean: Figure | None
    status: Status = Status.OK
    alarm: bool = False
    extras: Mapping[str, Figure] | None = None  # further output columns
    total: Figure | None = None  # by default the mean times the count
    uncertainty: float | None = None  # the deviation of the noise in `mean`; by default that of a mean of readings


class Estimator(ABC):
    """What two half-sums mean. One instance serves one channel.

    Whatever must survive a restart goes in `state`, which comes back with the type that `start` gave it.
    """

    def __init__(self, statistic: Statistic, settings: Settings) -> None:
        self.statistic, self.scale, self.settings = statistic, statistic.scale, settings
        self.state: Any = self.start()
        self.announced: Any = None  # the open round's parameters, as the nodes got them from `Statistic.check`

    def start(self) -> Any:
        """The first state."""
        return None

    def announce(self) -> Any:
        """The public parameters of the next round. Called once per round, even if that round is then withheld."""
        return ()

    @abstractmethod
    def conclude(self, first: Half, second: Half) -> Verdict:
        """Judge a round. A fair coin has decided which half is first."""

    def recalibrate(self) -> None:
        """Accept the field as it now is. Called between rounds."""
        self.state = self.start()

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        """Det's answer for arrays of half-means. Simulated attackers who know Det are handed this."""
        return False


class Protocol(NamedTuple):
    name: str
    statistic: Callable[[Channel], Statistic]
    estimator: Callable[[Statistic, Settings], Estimator]
    memory: Mapping[Any, Any] | Sequence[Any] | None = None  # what nodes start with: by name, or by number in an array
    discloses: str = "whatever else that protocol adds up; ask the station's owner what that is"  # after "it learns"
    counts_in_bins: bool = True  # it may count readings in bins, so joiners are told the narrowest
    reads: Literal["numbers", "vectors", "categories"] = "numbers"  # what a replay makes of a log or an array
    weight_channel: str | None = None  # the name of the channel that holds each node's weight
    uses_halves: bool = True  # otherwise the station gets only their total
    plain_mean: bool = False  # a verdict's `mean` is that of the readings

    def memories(self, sensors: Sequence[object], channels: int) -> list[Sequence[Any]]:
        """Each node's first memory."""
        if self.memory is None:
            return [()] * len(sensors)
        entries = self.memory.items() if isinstance(self.memory, Mapping) else enumerate(self.memory)
        by_name = {str(name): each for name, each in entries}
        if absent := [sensor for sensor in sensors if str(sensor) not in by_name]:
            raise CoraError(f"the protocol's memory has no entry for sensor {absent[0]!r}")
        return [[by_name[str(sensor)]] * channels for sensor in sensors]
