"""Many small integers in few plaintexts, laid out so that sums never spill from one slot into the next."""

import functools
import operator
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cora.crypto.errors import OutOfRange

_MASK_BITS = 64
_CACHED_SETS = 1024
_HEADROOM = _MASK_BITS + 2  # holds a mask in each of two halves, and the carries


class Slot(NamedTuple):
    """An integer from `low` to `high` inclusive or, with a `length`, a vector of them."""

    low: int
    high: int
    length: int | None = None


class Flags(NamedTuple):
    """A one-hot vector, or all zeros. The value is the set flag's number or None, and the sum a list of counts."""

    length: int


Values = Sequence[Any]  # one for each slot
Plaintexts = dict[int, int]  # by number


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
        self._inputs = []  # plain tuples, since every report unpacks them, and named ones take longer
        self.flag_groups: list[range] = []
        for number, (slot, first) in enumerate(zip(slots, self._firsts, strict=True)):
            if isinstance(slot, Flags):
                low, high = 0, slot.length - 1
                self.flag_groups.append(range(first, first + slot.length))
            else:
                low, high = int(slot.low), int(slot.high)
            vector, start = places[first : first + (slot.length or 0)], places[first]
            self._inputs.append((number, low, high, isinstance(slot, Flags), vector, start.plaintext, start.shift))
        segments: dict[int, _Segment] = {}
        for place in places:
            segment = segments.get(place.plaintext) or _Segment(place.plaintext, place.shift, place.shift, place.shift)
            stop = place.shift + place.width
            flags_start = segment.flags_start if isinstance(slots[place.slot], Flags) else stop
            segments[place.plaintext] = segment._replace(flags_start=flags_start, stop=stop)
        self.segments = list(segments.values())
        self._fields = [(place.plaintext, place.shift, (1 << place.width) - 1) for place in places]
        self._ranges = [place for place in places if isinstance(slots[place.slot], Slot)]

    def pack(self, values: Values, plaintexts: list[int]) -> None:
        """Add one sender's values to `plaintexts`."""
        try:
            if len(values) != len(self._inputs):
                raise ValueError(f"there are {len(values)}")
            for number, low, high, is_flags, places, plaintext, shift in self._inputs:
                value = values[number]
                if not places:
                    if not low <= value <= high:
                        raise _beyond(number, low, high, value)
                    plaintexts[plaintext] += operator.index(value) - low << shift
                elif not is_flags:
                    for place, entry in zip(places, value, strict=True):
                        if not low <= entry <= high:
                            raise _beyond(number, low, high, entry)
                        plaintexts[place.plaintext] += operator.index(entry) - low << place.shift
                elif value is not None:
                    if not low <= value <= high:
                        raise _beyond(number, low, high, value)
                    place = places[value]
                    plaintexts[place.plaintext] += 1 << place.shift
        except OutOfRange:
            raise
        except (TypeError, ValueError, KeyError) as error:
            raise OutOfRange(f"the values are not integers in the shape of the slots {self.slots}: {error}") from None

    def add(self, plaintexts: Plaintexts, lifted: Iterable[tuple[int, int]]) -> None:
        """Add values, each with the number of its place, to `plaintexts`."""
        for index, value in lifted:
            place = self.places[index]
            plaintexts[place.plaintext] += value << place.shift

    def read(self, plaintexts: Plaintexts | list[int]) -> list[int]:
        return [plaintexts[plaintext] >> shift & ones for plaintext, shift, ones in self._fields]

    def by_slot(self, by_place: list[int]) -> list[Any]:
        return [
            by_place[first] if slot.length is None else by_place[first : first + slot.length]
            for slot, first in zip(self.slots, self._firsts, strict=True)
        ]

    def halves(self, totals: list[int], first: list[int], sizes: tuple[int, int]) -> tuple[list[Any], list[Any]]:
        """Each half's sums by slot, from lifted ones by place, brought within what that many senders can have packed.

        Only the totals of flags are known, and they all go to the first half.
        """
        ones, others = sizes
        count, second = ones + others, [0] * len(totals)
        known = [0 if total < 0 else count if total > count else total for total in totals]
        for index, place in enumerate(self._ranges):
            total = min(max(totals[index], 0), place.span * count)
            own = min(max(first[index], 0, total - place.span * others), total, place.span * ones)
            known[index], second[index] = own + place.low * ones, total - own + place.low * others
        return self.by_slot(known), self.by_slot(second)


def _beyond(slot: int, low: int, high: int, value: object) -> OutOfRange:
    return OutOfRange(f"slot {slot} holds {low} to {high}, not {value}")


class Layout:
    """A block for each list of slots, wide enough for the sums of `senders` values, in plaintexts of `capacity` bits.

    `margins` is further room for each slot. A block that may be masked has headroom above it in each plaintext.
    """

    def __init__(
        self,
        blocks: Sequence[Sequence[Slot | Flags]],
        senders: int,
        capacity: int,
        margins: Sequence[Sequence[int]] = (),
    ) -> None:
        self.blocks: list[Block] = []
        plaintext = shift = 0
        for index, slots in enumerate(blocks):
            headroom = _HEADROOM if len(blocks) > 1 or any(isinstance(slot, Flags) for slot in slots) else 0
            places = []
            for number, slot in sorted(enumerate(slots), key=lambda numbered: isinstance(numbered[1], Flags)):
                low, span = (0, 1) if isinstance(slot, Flags) else (int(slot.low), int(slot.high - slot.low))
                width = (span * senders + (margins[index][number] if margins else 0)).bit_length()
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
        self.touched = functools.lru_cache(_CACHED_SETS)(self._touched)
        self._segments = functools.lru_cache(_CACHED_SETS)(self._own_and_others)

    def pack(self, values: Mapping[int, Values]) -> list[int]:
        """The plaintexts for some blocks' values."""
        plaintexts = [0] * self.plaintexts
        for number, own in values.items():
            self.blocks[number].pack(own, plaintexts)
        return plaintexts

    def _touched(self, blocks: tuple[int, ...]) -> frozenset[int]:
        """The plaintexts that hold these blocks."""
        return frozenset(segment.plaintext for block in blocks for segment in self.blocks[block].segments)

    def _own_and_others(self, blocks: tuple[int, ...]) -> tuple[list[_Segment], list[_Segment]]:
        """These blocks' segments, and those that share a plaintext with them."""
        own, others = list[_Segment](), list[_Segment]()
        touched = self.touched(blocks)
        for number, block in enumerate(self.blocks):
            side = own if number in blocks else others
            side += [segment for segment in block.segments if segment.plaintext in touched]
        return own, others

    def mask(self, first: Plaintexts, second: Plaintexts, readable: tuple[int, ...]) -> None:
        """Add masks to two halves. They hide all other blocks, and show only the totals of these blocks' flags."""
        own, others = self._segments(readable)
        for plaintext, start, _, stop in others:
            first[plaintext] += secrets.randbits(stop - start + _MASK_BITS) << start
            second[plaintext] += secrets.randbits(stop - start + _MASK_BITS) << start
        for plaintext, _, start, stop in own:
            if start < stop:
                mask = secrets.randbits(stop - start + _MASK_BITS) << start
                first[plaintext] += mask
                second[plaintext] += (1 << stop + _MASK_BITS) - mask  # that one bit keeps it positive

    def has_stray_bits(self, total: Plaintexts, readable: tuple[int, ...]) -> bool:
        """Whether the total of two masked halves has a bit that no slot and no mask explains."""
        own, others = self._segments(readable)
        rest = dict(total)
        for plaintext, start, _, stop in others:
            rest[plaintext] &= ~((1 << stop + _HEADROOM) - (1 << start))
        for plaintext, start, flags_start, stop in own:
            rest[plaintext] &= ~((1 << stop) - (1 << start))
            if flags_start < stop:
                rest[plaintext] ^= 1 << stop + _MASK_BITS
        return any(rest.values())


def check_slots(slots: Sequence[Slot | Flags]) -> Sequence[Slot | Flags]:
    if not (isinstance(slots, Sequence) and slots and all(isinstance(slot, Slot | Flags) for slot in slots)):
        raise OutOfRange(f"a statistic's slots are a list of at least one Slot or Flags, not {slots!r}")
    for slot in slots:
        if not all(hasattr(number, "__index__") for number in slot if number is not None):
            raise OutOfRange(f"{slot} needs integers; a reading's range in steps is `scale.lowest` to `scale.highest`")
        if (isinstance(slot, Slot) and slot.low > slot.high) or (slot.length is not None and slot.length < 1):
            raise OutOfRange(f"{slot} is empty")
    return slots
