"""The noise in a channel's sums: how large it is, how it is drawn, and the room that it needs.

Blur moves an amount from one half to the other, so it leaves the total exact. Laplace noise, which OpenDP draws, gives
differential privacy. Lists have an entry for each place.
"""

import functools
import importlib.util
import itertools
import math
import secrets
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

lazy from opendp import domains, measurements, metrics, mod

from cora.aggregation.task import Channel, Task
from cora.common.errors import CoraError
from cora.crypto.packing import Block, Flags, Slot

DELTA = 1e-12  # per round: the probability that cutting off the Laplace noise breaks its guarantee

_BLUR_TERMS = 12  # so many uniform numbers add up to a deviation of their width (Irwin-Hall)
_LAPLACE_DRAWS = 4  # in a total: the root and the station each draw for both halves
_LARGEST_LAPLACE = 2**62  # OpenDP draws 64-bit integers


def require_opendp() -> None:
    if not importlib.util.find_spec("opendp"):
        raise CoraError("epsilon needs OpenDP; install Cora with its extra `privacy`")


@functools.lru_cache(64)
def _laplace_mechanism(scale: float) -> Callable[[list[int]], list[int]]:
    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    mechanism: Callable[[list[int]], list[int]]
    mechanism = measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)
    return mechanism


class SlotNoise(NamedTuple):
    """In the slot's own steps."""

    blur: int  # its deviation
    scale: float  # of the Laplace noise
    cut: int  # where that noise is cut off

    @property
    def pad(self) -> int:
        """No half's noise is larger, so adding this keeps the half from going negative."""
        return _BLUR_TERMS // 2 * self.blur + self.cut

    @property
    def bound(self) -> int:
        """The most that one party adds to a total."""
        return 2 * self.cut

    @property
    def deviation(self) -> float:
        """Of the noise in a total."""
        if not self.scale:
            return 0.0
        variance = 2 * math.exp(-1 / self.scale) / math.expm1(-1 / self.scale) ** 2  # of one discrete draw
        return math.sqrt(_LAPLACE_DRAWS * variance)

    def draw_blur(self) -> int:
        return sum(secrets.randbelow(self.blur + 1) for _ in range(_BLUR_TERMS)) - _BLUR_TERMS // 2 * self.blur

    def draw_laplace(self, count: int) -> list[int]:
        drawn = _laplace_mechanism(self.scale)([0] * count) if self.scale else [0] * count
        return [min(max(int(each), -self.cut), self.cut) for each in drawn]


def slot_noise(task: Task, slot: Slot | Flags, blur: int, slots: int, places: int) -> SlotNoise:
    """Epsilon is shared evenly among all the `slots` of a report, and delta among all its `places`.

    Cutting off changes nothing for either of two neighbours while the noise is more than a span inside the cut. A draw
    is `t` or more from 0 with a probability of at most 2·exp(-t / scale).
    """
    if isinstance(slot, Flags):
        span, sensitivity = 1, 2  # one count falls and another rises
    else:
        span = int(slot.high - slot.low)
        sensitivity = span * (slot.length or 1)
    if not (task.epsilon and sensitivity):
        return SlotNoise(blur, 0.0, 0)
    exact, scales = sensitivity * slots / Fraction(task.epsilon), math.ceil(math.log(2 * places / DELTA))
    if span + exact * scales >= _LARGEST_LAPLACE:
        raise CoraError("the noise for this epsilon has too many steps; coarsen the resolution, or raise epsilon")
    scale = math.nextafter(float(exact), math.inf)  # a scale that is rounded down would spend more than epsilon
    return SlotNoise(blur, scale, span + math.ceil(scale * scales))


class ChannelNoise:
    def __init__(self, task: Task, channel: Channel, block: Block, slots: Sequence[SlotNoise], all_slots: int) -> None:
        self.slots, self.active = slots, any(slot.pad for slot in slots)
        self._places = block.by_place(slots)
        self.pads = block.by_place([slot.pad for slot in slots])
        self.bounds = block.by_place([slot.bound for slot in slots])
        sensitivity = (channel.high - channel.low) * (channel.length or 1)
        scale = sensitivity * all_slots / task.epsilon if task.epsilon else 0.0
        self.deviation = math.sqrt(_LAPLACE_DRAWS * 2) * scale  # of the noise in a total of readings, in their unit

    def blur(self) -> list[int]:
        return [place.draw_blur() if place.blur else 0 for place in self._places]

    def laplace(self) -> list[int]:
        """For one half."""
        runs = itertools.groupby(self._places)
        return [drawn for place, alike in runs for drawn in place.draw_laplace(len(list(alike)))]
