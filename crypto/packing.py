"""Many small integers in few plaintexts, laid out so that sums never spill from one slot into the next."""

import functools
import itertools
import math
import operator
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gmpy2

from cora.crypto.errors import OutOfRange

_MASK_BITS = 64
_CACHED_SETS = 1024
_HEADROOM = _MASK_BITS + 2  # holds a mask in each of two halves, and the carries


class Slot(NamedTuple):
    """An integer from `low` to `high` inclusive or, with a `length`, a vector of them.

    The squares of a vector's entries add up to at most `max_squares`.
    """

    low: int
    high: int
    length: int | None = None
    max_squares: int | None = None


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


class Vector(NamedTuple):
    """A slot in plaintexts of its own, from number `plaintext` on. Each is a row, and padding fills the last."""

    slot: int
    low: int
    span: int
    plaintext: int
    width: int
    rows: int
    columns: int
    max_squares: int | None = None

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def plaintexts(self) -> range:
        return range(self.plaintext, self.plaintext + self.rows)

    def lifted(self, entries: Sequence[int], length: int | None) -> list[int]:
        lifted = [operator.index(entry) - self.low for entry in entries]
        if len(lifted) != length:
            raise ValueError(f"slot {self.slot} was given {len(lifted)} entries")
        for extreme in min(lifted), max(lifted):
            if not 0 <= extreme <= self.span:
                raise _beyond(self.slot, self.low, self.low + self.span, extreme + self.low)
        padding = 0 if self.max_squares is None else -self.low  # which then must add no square
        return lifted + [padding] * (self.size - len(lifted))

    def add(self, plaintexts: Plaintexts | list[int], lifted: list[int]) -> None:
        shifts = range(0, self.columns * self.width, self.width)
        for number, row in zip(self.plaintexts, itertools.batched(lifted, self.columns, strict=True), strict=True):
            plaintexts[number] += sum(map(operator.lshift, row, shifts, strict=True))

    def read(self, plaintexts: Plaintexts | list[int]) -> list[int]:
        above, values = 1 << self.columns * self.width, list[int]()
        for number in self.plaintexts:
            values += map(int, gmpy2.unpack(gmpy2.mpz(plaintexts[number] % above + above), self.width)[:-1])
        return values


class _Segment(NamedTuple):
    """The bits that a block takes in one plaintext. Its flags come last, and headroom follows them."""

    plaintext: int
    start: int
    flags_start: int
    stop: int


class Block:
    """The places of one list of slots, such as a channel's.

    A list *by place* has a value for each of `places`, and then for each entry of `vectors`, with their padding.
    """

    def __init__(self, slots: Sequence[Slot | Flags], places: list[Place], vectors: list[Vector]) -> None:
        self.slots, self.places, self.vectors = slots, places, vectors
        firsts = {place.slot: index for index, place in reversed(list(enumerate(places)))}
        self.size, self._vectors = len(places), []
        for each in vectors:
            firsts[each.slot] = self.size
            self._vectors.append((each, slice(self.size, self.size + each.size)))
            self.size += each.size
        self._firsts = [firsts[number] for number in range(len(slots))]
        self._inputs = []  # plain tuples, since every report unpacks them, and named ones take longer
        self.flag_groups: list[range] = []
        for number, (slot, first) in enumerate(zip(slots, self._firsts, strict=True)):
            if first >= len(places):
                continue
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
        for each in vectors:
            stop = each.columns * each.width
            self.segments += [_Segment(number, 0, stop, stop) for number in each.plaintexts]
        self._fields = [(place.plaintext, place.shift, (1 << place.width) - 1) for place in places]
        self.spans = self.by_place([1 if isinstance(slot, Flags) else int(slot.high - slot.low) for slot in slots])
        self._ranges = [(index, at.low, at.span) for index, at in enumerate(places) if isinstance(slots[at.slot], Slot)]

    def pack(self, values: Values, plaintexts: list[int]) -> None:
        """Add one sender's values to `plaintexts`."""
        for vector, lifted in zip(self.vectors, self._pack_places(values, plaintexts), strict=True):
            vector.add(plaintexts, lifted)

    def lifted(self, values: Values) -> list[int]:
        """One sender's values, by place."""
        plaintexts: Plaintexts = defaultdict(int)
        entries = self._pack_places(values, plaintexts)
        return [*self._read_places(plaintexts), *itertools.chain(*entries)]

    def _pack_places(self, values: Values, plaintexts: Plaintexts | list[int]) -> list[list[int]]:
        """Returns what is left to pack: each vector's lifted entries."""
        try:
            if len(values) != len(self.slots):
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
            return [each.lifted(values[each.slot], self.slots[each.slot].length) for each in self.vectors]
        except OutOfRange:
            raise
        except (TypeError, ValueError, KeyError) as error:
            raise OutOfRange(f"the values are not integers in the shape of the slots {self.slots}: {error}") from None

    def add(self, plaintexts: Plaintexts, by_place: list[int]) -> None:
        for place, value in zip(self.places, by_place, strict=False):
            plaintexts[place.plaintext] += value << place.shift
        for vector, entries in self._vectors:
            vector.add(plaintexts, by_place[entries])

    def read(self, plaintexts: Plaintexts | list[int]) -> list[int]:
        """By place."""
        values = self._read_places(plaintexts)
        for vector in self.vectors:
            values += vector.read(plaintexts)
        return values

    def _read_places(self, plaintexts: Plaintexts | list[int]) -> list[int]:
        return [plaintexts[plaintext] >> shift & ones for plaintext, shift, ones in self._fields]

    def by_place[Item](self, by_slot: Sequence[Item]) -> list[Item]:
        """Each slot's item, once for each of its places."""
        items = [by_slot[place.slot] for place in self.places]
        for vector in self.vectors:
            items += [by_slot[vector.slot]] * vector.size
        return items

    def by_slot(self, by_place: list[int]) -> list[Any]:
        """This drops the padding."""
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
        entries = ((index, each.low, each.span) for each, run in self._vectors for index in range(run.start, run.stop))
        for index, low, span in itertools.chain(self._ranges, entries):
            total = min(max(totals[index], 0), span * count)
            own = min(max(first[index], 0, total - span * others), total, span * ones)
            known[index], second[index] = own + low * ones, total - own + low * others
        return self.by_slot(known), self.by_slot(second)


def _beyond(slot: int, low: int, high: int, value: object) -> OutOfRange:
    return OutOfRange(f"slot {slot} holds {low} to {high}, not {value}")


class Layout:
    """A block for each list of slots, wide enough for the sums of `senders` values, in plaintexts of `capacity` bits.

    `margins` is further room for each slot. A block that may be masked has headroom above it in each plaintext.
    The blocks share the first `shared` plaintexts. After those come the vectors that need more than one, or have a
    bound on their squares.
    """

    def __init__(
        self,
        blocks: Sequence[Sequence[Slot | Flags]],
        senders: int,
        capacity: int,
        margins: Sequence[Sequence[int]] = (),
    ) -> None:
        laid_out: list[tuple[list[Place], list[Vector]]] = []
        plaintext = shift = rows_so_far = 0
        for index, slots in enumerate(blocks):
            headroom = _HEADROOM if len(blocks) > 1 or any(isinstance(slot, Flags) for slot in slots) else 0
            places, vectors = [], []
            for number, slot in sorted(enumerate(slots), key=lambda numbered: isinstance(numbered[1], Flags)):
                low, span = (0, 1) if isinstance(slot, Flags) else (int(slot.low), int(slot.high - slot.low))
                width = (span * senders + (margins[index][number] if margins else 0)).bit_length()
                if width + headroom > capacity:
                    raise OutOfRange(f"a slot of {width} bits fits no plaintext; narrow its range or resolution")
                length = int(slot.length or 1)
                if isinstance(slot, Slot) and (slot.max_squares is not None or length * width > capacity):
                    rows = math.ceil(length / (capacity // (width or 1)))
                    shape = width or 1, rows, math.ceil(length / rows)
                    vectors.append(Vector(number, low, span, rows_so_far, *shape, slot.max_squares))
                    rows_so_far += rows
                    continue
                for _ in range(length):
                    if shift + width + headroom > capacity:
                        plaintext, shift = plaintext + 1, 0
                    places.append(Place(number, low, span, plaintext, shift, width))
                    shift += width
            shift += headroom if places else 0
            laid_out.append((places, vectors))
        self.shared = plaintext + 1 if any(places for places, _ in laid_out) else 0
        self.blocks = [
            Block(slots, places, [each._replace(plaintext=self.shared + each.plaintext) for each in vectors])
            for slots, (places, vectors) in zip(blocks, laid_out, strict=True)
        ]
        self.plaintexts = self.shared + rows_so_far
        self.used_bits = capacity if plaintext or rows_so_far else shift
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
        if isinstance(slot, Flags) or slot.max_squares is None:
            continue
        if not (slot.length and slot.low <= 0 <= slot.high and slot.max_squares >= 0):
            raise OutOfRange(f"{slot} bounds its squares, so it needs a length, and 0 in its range")
    return slots
