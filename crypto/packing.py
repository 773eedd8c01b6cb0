"""Many small integers in few plaintexts, laid out so that sums never spill from one slot into the next."""

import operator
import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cora.crypto.errors import OutOfRange

_MASK_BITS = 64

Values = Sequence[int] | dict[int, int]  # one per slot, or by slot number with the others at their `low`


class Slot(NamedTuple):
    """The inclusive range of one integer that one sender packs."""

    low: int
    high: int


class Layout:
    """Groups of slots, each wide enough for the sum of `senders` values, in plaintexts of `capacity` bits.

    The plaintexts are handled as one long integer, the first plaintext lowest. When there are several groups, each
    has headroom for a mask that blots it out while the others stay readable.
    """

    def __init__(self, groups: Sequence[Sequence[Slot]], senders: int, capacity: int) -> None:
        self._capacity = capacity
        self._fields: list[list[tuple[int, int, int, int]]] = []  # low, high - low, shift, all-ones mask
        self._segments: list[list[tuple[int, int]]] = []  # start and width of a group's part in each plaintext
        headroom = _MASK_BITS + 1 if len(groups) > 1 else 0
        position = 0
        for slots in groups:
            if not slots or any(slot.low > slot.high for slot in slots):
                raise OutOfRange("a statistic needs at least one slot, and each needs low <= high")
            fields, segments, start = [], [], position
            for low, high in slots:
                width = ((high - low) * senders).bit_length()
                if width + headroom > capacity:
                    raise OutOfRange(f"a slot of {width} bits fits no plaintext; narrow its range or resolution")
                if position % capacity + width + headroom > capacity:
                    if position > start:
                        segments.append((start, position - start))
                    start = position = (position // capacity + 1) * capacity
                fields.append((low, high - low, position, (1 << width) - 1))
                position += width
            segments.append((start, position - start))
            position += headroom
            self._fields.append(fields)
            self._segments.append(segments)
        self.plaintexts = max(1, -(-position // capacity))
        self.used_bits = min(position, capacity)
        self._claimed = sum(((1 << width + headroom) - 1) << start for s in self._segments for start, width in s)
        self._headrooms = [sum(((1 << headroom) - 1) << start + width for start, width in s) for s in self._segments]

    def pack(self, group: int, values: Values) -> int:
        """One group's share of the long integer. Add the shares, then `split`."""
        fields, packed = self._fields[group], 0
        if not isinstance(values, dict):
            if len(values) != len(fields):
                raise OutOfRange(f"{len(values)} values were given for {len(fields)} slots")
            values = dict(enumerate(values))
        for index, value in values.items():
            low, span, shift, _ = fields[index]
            lifted = (value if type(value) is int else operator.index(value)) - low
            if not 0 <= lifted <= span:
                raise OutOfRange(f"slot {index} holds {low} to {low + span}, not {value}")
            packed += lifted << shift
        return packed

    def split(self, packed: int) -> list[int]:
        return [packed >> index * self._capacity & (1 << self._capacity) - 1 for index in range(self.plaintexts)]

    def mask(self, groups: Iterable[int]) -> list[int]:
        """Plaintexts that, added to a sum, hide these groups statistically."""
        segments = [segment for group in groups for segment in self._segments[group]]
        return self.split(sum(secrets.randbits(width + _MASK_BITS) << start for start, width in segments))

    def unpack(self, plaintexts: Sequence[int], counts: Sequence[int | None]) -> list[list[int] | None]:
        """Each group's sums, given how many senders packed it; None stands for a masked group.

        Raises OutOfRange if that many senders cannot have produced these plaintexts.
        """
        packed = sum(plaintext << index * self._capacity for index, plaintext in enumerate(plaintexts))
        possible = not any(plaintext >> self._capacity for plaintext in plaintexts) and not packed & ~self._claimed
        groups: list[list[int] | None] = []
        for fields, headroom, count in zip(self._fields, self._headrooms, counts, strict=True):
            if count is None:
                groups.append(None)
                continue
            sums = [low * count for low, _, _, _ in fields]
            for index, (_, span, shift, ones) in enumerate(fields):
                if lifted := packed >> shift & ones:
                    possible = possible and lifted <= span * count
                    sums[index] += lifted
            possible = possible and not packed & headroom
            groups.append(sums)
        if not possible:
            raise OutOfRange("a decrypted sum lies outside what its count allows")
        return groups
