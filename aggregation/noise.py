"""The noise that is added to a channel's sums: how large it is, how it is drawn, and the room that it needs.

There are three kinds. Blur moves an amount from one half to the other, so it leaves the total alone. Cover hides a
change in who reports (see cover.py). Laplace noise gives differential privacy. Lists have an entry for each place.
"""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives.hashes import SHAKE256, Hash

from cora.aggregation import laplace
from cora.aggregation.task import Channel, Task
from cora.common.errors import CoraError
from cora.crypto.packing import Block, Flags, Slot

PIECES = 100  # this many pieces add up to an amount with the grain as its deviation
DELTA = 1e-12  # per round: the probability that cutting off the Laplace noise breaks its guarantee

_BOUND_DEVIATIONS = 6
_PIECE_BYTES = 8
_PIECES_DEVIATION = math.isqrt(PIECES * 256 ** (2 * _PIECE_BYTES) // 12)  # of a sum of that many uniform integers
_LAPLACE_DRAWS = 4  # in a total: the root and the station each draw for both halves
_LARGEST_LAPLACE = 2**62  # OpenDP draws 64-bit integers


class SlotNoise(NamedTuple):
    """In the slot's own steps."""

    grain: int
    scale: float  # of the Laplace noise
    cut: int  # where that noise is cut off
    pad: int  # no half's noise is larger, so adding this keeps the half from going negative

    def deviation(self, pieces: int) -> float:
        """Of the noise in a total, with both parties' pieces and their Laplace noise."""
        variance = 0.0
        if self.scale:
            variance = 2 * math.exp(-1 / self.scale) / math.expm1(-1 / self.scale) ** 2  # of one discrete draw
        return math.hypot(self.grain * math.sqrt(pieces / PIECES), math.sqrt(_LAPLACE_DRAWS * variance))


def slot_noise(task: Task, slot: Slot | Flags, grain: int, slots: int, places: int) -> SlotNoise:
    """Epsilon is shared evenly among all the `slots` of a report, and delta among all its `places`.

    Cutting off changes nothing for either of two neighbours while the noise is more than a span inside the cut. A draw
    is `t` or more from 0 with a probability of at most 2·exp(-t / scale).
    """
    if isinstance(slot, Flags):
        span, sensitivity = 1, 2  # one count falls and another rises
    else:
        span = int(slot.high - slot.low)
        sensitivity = span * (slot.length or 1)
    scale, cut = 0.0, 0
    if task.epsilon and sensitivity:
        exact = sensitivity * slots / Fraction(task.epsilon)
        if span + exact * (scales := math.ceil(math.log(2 * places / DELTA))) >= _LARGEST_LAPLACE:
            raise CoraError("the noise for this epsilon has too many steps; coarsen the resolution, or raise epsilon")
        scale = math.nextafter(float(exact), math.inf)  # a scale that is rounded down would spend more than epsilon
        cut = span + math.ceil(scale * scales)
    # Cover, blur, and at worst a leaf for each node.
    return SlotNoise(grain, scale, cut, _BOUND_DEVIATIONS * grain * (2 * task.max_nodes + 1) + cut)


class ChannelNoise:
    def __init__(self, task: Task, channel: Channel, block: Block, slots: Sequence[SlotNoise], all_slots: int) -> None:
        self.slots = slots
        self._places = [slots[place.slot] for place in block.places]
        self.pads = [place.pad for place in self._places]
        self.active = any(self.pads)
        self.most_pieces = PIECES * task.max_nodes
        # With another grain, the same pieces would give a second equation for the same reading.
        self._label = msgspec.msgpack.encode(
            [channel.name, channel.low, channel.high, channel.resolution, [str(slot.grain) for slot in slots]]
        )
        self._grain = max(channel.grain, channel.resolution) if channel.grain else 0.0
        sensitivity = (channel.high - channel.low) * (channel.length or 1)
        self._scale = sensitivity * all_slots / task.epsilon if task.epsilon else 0.0

    def lasting(self, key: bytes, purpose: bytes, levels: Mapping[bytes, int]) -> list[int]:
        """The sum of each node's first pieces: as many as its level, and with that level's sign."""
        count = len(self._places)
        totals = [0] * count
        for node, level in levels.items():
            stream = Hash(SHAKE256(_PIECE_BYTES * count * abs(level)))
            stream.update(key + purpose + node + self._label)
            pieces = memoryview(stream.finalize()).cast("q")
            for index, place in enumerate(self._places):
                if place.grain:
                    totals[index] += sum(pieces[index::count]) * (1 if level > 0 else -1)
        bounds = self._cover_bounds(sum(map(abs, levels.values())))
        return [
            _within(bound, (2 * total * place.grain + _PIECES_DEVIATION) // (2 * _PIECES_DEVIATION))
            for total, place, bound in zip(totals, self._places, bounds, strict=True)
        ]

    def blur(self) -> list[int]:
        return self.lasting(os.urandom(32), b"blur", {b"": PIECES})

    def for_halves(self, cover: list[int], sizes: Sequence[int]) -> tuple[list[int], list[int]]:
        """Each half's share of the cover, by its size, and its own Laplace noise."""
        shares = [amount * sizes[0] // sum(sizes) for amount in cover]
        first = [share + drawn for share, drawn in zip(shares, self._laplace(), strict=True)]
        second = [amount - share + drawn for amount, share, drawn in zip(cover, shares, self._laplace(), strict=True)]
        return first, second

    def bounds(self, pieces: int) -> list[int]:
        """The most that one party adds to the total, with this many pieces of cover."""
        return [cover + 2 * place.cut for cover, place in zip(self._cover_bounds(pieces), self._places, strict=True)]

    def deviation(self, pieces: int) -> float:
        """Of the noise in a total of readings, in their unit, with both parties' pieces and their Laplace noise."""
        return math.sqrt(self._grain**2 * pieces / PIECES + _LAPLACE_DRAWS * 2 * self._scale**2)

    def _cover_bounds(self, pieces: int) -> list[int]:
        pieces = min(pieces, self.most_pieces)
        return [math.isqrt((_BOUND_DEVIATIONS * place.grain) ** 2 * pieces // PIECES) for place in self._places]

    def _laplace(self) -> list[int]:
        return [
            _within(place.cut, drawn)
            for place, alike in itertools.groupby(self._places)
            for drawn in laplace.draw(place.scale, len(list(alike)))
        ]


def _within(bound: int, amount: int) -> int:
    return min(max(amount, -bound), bound)
