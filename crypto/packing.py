"""Many small integers in few plaintexts, laid out so that sums never spill from one slot into the next."""

import operator
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from cora.crypto.errors import OutOfRange

_MASK_BITS = 64
_HEADROOM = _MASK_BITS + 2  # holds a mask in each of two halves, and the carries


class Slot(NamedTuple):
    """An integer from `low` to `high` inclusive or, with a `length`, a vector of them."""

    low: int
    high: int
    length: int | None = None


class Flags(NamedTuple):
    """Flags of which at most one is set. The value is that flag's number or None, and the sum a list of counts."""

    length: int


Values = Sequence[Any]  # one for each slot


class Place(NamedTuple):
    """Where one integer lies. It is stored lifted: less `low`, so from 0 to `span`."""

    slot: int
    low: int
    span: int
    plaintext: int
    shift: int
    width: int


class _Segment(NamedTuple):
    """The bits that a block takes in one plaintext. Its flags come last, and headroom follows them."""

    plaintext: int
    start: int
    flags_start: int
    stop: int


class Block:
    """The places of one list of slots, such as a channel's."""

    def __init__(self, slots: Sequence[Slot | Flags], places: list[Place]) -> None:
        self.slots, self.places = slots, places
        firsts = {place.slot: index for index, place in reversed(list(enumerate(places)))}
        self._firsts = [firsts[number] for number in range(len(slots))]
        self.flag_groups = [
            range(first, first + slot.length)
            for slot, first in zip(slots, self._firsts, strict=True)
            if isinstance(slot, Flags)
        ]
        segments: dict[int, _Segment] = {}
        for place in places:
            segment = segments.get(place.plaintext) or _Segment(place.plaintext, place.shift, place.shift, place.shift)
            stop = place.shift + place.width
            flags_start = segment.flags_start if isinstance(slots[place.slot], Flags) else stop
            segments[place.plaintext] = segment._replace(flags_start=flags_start, stop=stop)
        self.segments = list(segments.values())

    def lift(self, values: Values) -> dict[int, int]:
        """The lifted values by place, without the flags that are not set."""
        lifted = {}
        try:
            for slot, first, value in zip(self.slots, self._firsts, values, strict=True):
                if isinstance(slot, Flags):
                    if value is not None:
                        lifted[first + _lifted(value, 0, slot.length - 1)] = 1
                elif slot.length is None:
                    lifted[first] = _lifted(value, slot.low, slot.high)
                else:
                    for index, each in zip(range(first, first + slot.length), value, strict=True):
                        lifted[index] = _lifted(each, slot.low, slot.high)
        except OutOfRange as error:
            raise OutOfRange(f"slot {self.places[first].slot} {error}") from None
        except (TypeError, ValueError) as error:
            raise OutOfRange(f"the values are not integers in the shape of the slots {self.slots}: {error}") from None
        return lifted

    def add(self, plaintexts: list[int], lifted: Iterable[tuple[int, int]]) -> None:
        """Add values, each with the number of its place, to `plaintexts`."""
        for index, value in lifted:
            place = self.places[index]
            plaintexts[place.plaintext] += value << place.shift

    def read(self, plaintexts: Sequence[int]) -> list[int]:
        return [plaintexts[plaintext] >> shift & (1 << width) - 1 for _, _, _, plaintext, shift, width in self.places]

    def by_slot(self, by_place: list[int]) -> list[Any]:
        return [
            by_place[first] if slot.length is None else by_place[first : first + slot.length]
            for slot, first in zip(self.slots, self._firsts, strict=True)
        ]

    def blot(self, plaintexts: list[int]) -> None:
        """Hide this block statistically."""
        for plaintext, start, _, stop in self.segments:
            plaintexts[plaintext] += secrets.randbits(stop - start + _MASK_BITS) << start


def _lifted(value: Any, low: int, high: int) -> int:
    if not low <= value <= high:
        raise OutOfRange(f"holds {low} to {high}, not {value}")
    return operator.index(value) - low


class Layout:
    """A block for each list of slots, wide enough for the sums of `senders` values, in plaintexts of `capacity` bits.

    When there are several blocks, each has headroom for a mask that blots it out while the others stay readable.
    """

    def __init__(self, blocks: Sequence[Sequence[Slot | Flags]], senders: int, capacity: int) -> None:
        self.blocks: list[Block] = []
        self._headroom = headroom = _HEADROOM if len(blocks) > 1 else 0
        plaintext = shift = 0
        for slots in blocks:
            _check(slots)
            places = []
            for number, slot in sorted(enumerate(slots), key=lambda numbered: isinstance(numbered[1], Flags)):
                low, span = (0, 1) if isinstance(slot, Flags) else (int(slot.low), int(slot.high - slot.low))
                width = (span * senders).bit_length()
                if width + headroom > capacity:
                    raise OutOfRange(f"a slot of {width} bits fits no plaintext; narrow its range or resolution")
                for _ in range(slot.length or 1):
                    if shift + width + headroom > capacity:
                        plaintext, shift = plaintext + 1, 0
                    places.append(Place(number, low, span, plaintext, shift, width))
                    shift += width
            shift += headroom
            self.blocks.append(Block(slots, places))
        self.plaintexts = plaintext + 1
        self.used_bits = capacity if plaintext else shift

    def mask(self, blocks: Iterable[int]) -> list[int]:
        plaintexts = [0] * self.plaintexts
        for block in blocks:
            self.blocks[block].blot(plaintexts)
        return plaintexts

    def unpack(self, plaintexts: Sequence[int], counts: Sequence[int | None]) -> list[list[Any] | None]:
        """Each block's sums, given how many senders packed it; None stands for a blotted block."""
        rest, sums = list(plaintexts), list[list[Any] | None]()
        for block, count in zip(self.blocks, counts, strict=True):
            for plaintext, start, _, stop in block.segments:
                rest[plaintext] &= ~((1 << stop + (self._headroom if count is None else 0)) - (1 << start))
            if count is None:
                sums.append(None)
                continue
            lifted = list(zip(block.read(plaintexts), block.places, strict=True))
            if any(value > place.span * count for value, place in lifted):
                raise OutOfRange("a decrypted sum lies outside what its count allows")
            sums.append(block.by_slot([value + place.low * count for value, place in lifted]))
        if any(rest):
            raise OutOfRange("a decrypted sum has bits outside its slots")
        return sums


def _check(slots: Sequence[Slot | Flags]) -> None:
    if not (isinstance(slots, Sequence) and slots and all(isinstance(slot, Slot | Flags) for slot in slots)):
        raise OutOfRange(f"a statistic's slots are a list of at least one Slot or Flags, not {slots!r}")
    for slot in slots:
        if not all(hasattr(number, "__index__") for number in slot if number is not None):
            raise OutOfRange(f"{slot} needs integers; a reading's range in steps is `scale.lowest` to `scale.highest`")
        if (isinstance(slot, Slot) and slot.low > slot.high) or (slot.length is not None and slot.length < 1):
            raise OutOfRange(f"{slot} is empty")
