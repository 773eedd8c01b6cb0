"""The node's side of a protocol: which integers a reading becomes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from cora.aggregation.fixedpoint import FixedPoint
from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.crypto.packing import Slot, Values

Parameters = tuple[float, ...]


class Statistic(ABC):
    """One instance serves one channel for any number of nodes, so it keeps no state of its own."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.scale = FixedPoint(channel)
        # Gives what `encode` gets and whether it saturated, or None if missing. Replace it for vector readings.
        self.admit: Callable[[Any], tuple[Any, bool] | None] = self.scale.admit

    @abstractmethod
    def slots(self) -> Sequence[Slot]:
        """The range of each integer that one node packs."""

    @abstractmethod
    def encode(self, reading: Any, parameters: Any, memory: Any) -> tuple[Values, Any]:
        """The integers for a reading (in steps, from `admit`), and the node's next memory.

        Memory starts as None and never leaves the node. Return a new JSON-like value; leave the old one unchanged.
        """

    def check(self, parameters: Parameters) -> Any:
        """Refuse announced parameters with a CoraError, or return them in the form that `encode` wants."""
        return parameters

    def filtered(self, memory: Any) -> bool:
        """Whether the node that holds `memory` has found its own reading filtered."""
        return False


class Sum(Statistic):
    """Protocol `cora`: the reading itself."""

    def slots(self) -> Sequence[Slot]:
        return [Slot(self.scale.lowest, self.scale.highest)]

    def encode(self, reading: int, parameters: Parameters, memory: None) -> tuple[Values, None]:
        return (reading,), None

    def check(self, parameters: Parameters) -> Parameters:
        if parameters:
            raise CoraError("this protocol takes no parameters")
        return parameters
