"""What a proof is about: integers in ranges, their places in the plaintexts, and the bits that they are made of.

Fields, chunks, plaintexts and rules are linear in the bits, so their functions take any vector of that length.
"""

import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from cora.common.errors import CoraError
from cora.crypto.errors import OutOfRange
from cora.crypto.paillier import PublicKey
from cora.crypto.proofs.encoding import Counts

CHUNK_BITS = 250  # below the group's order, so chunks that are equal in the group are equal as integers


class Field(NamedTuple):
    """An integer from 0 to `span`, at bit `shift` of plaintext number `plaintext`. `width` has room for a sum."""

    span: int
    plaintext: int
    shift: int
    width: int

    @property
    def weights(self) -> list[int]:
        """1, 2, 4, ... and a last one that brings their sum to the span."""
        doublings = [1 << bit for bit in range(self.span.bit_length() - 1)]
        return [*doublings, self.span - sum(doublings)] if self.span else []

    def bits(self, value: int) -> list[int]:
        if not 0 <= value <= self.span:
            raise OutOfRange(f"a field holds 0 to {self.span}, not {value}")
        if not self.span:
            return []
        doublings = self.span.bit_length() - 1
        last = value >> doublings
        rest = value - last * (self.span - (1 << doublings) + 1)
        return [*(rest >> bit & 1 for bit in range(doublings)), last]


@dataclass(frozen=True)
class Part:
    """Fields that are audited together. Each group is a range of flags, fields of span 1, with at most one set."""

    fields: Sequence[Field]
    groups: Sequence[range] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))
        object.__setattr__(self, "groups", tuple(self.groups))
        for field in self.fields:
            if field.width > CHUNK_BITS:
                raise OutOfRange(f"a field of {field.width} bits is wider than the {CHUNK_BITS} that a proof can hold")
            if min(field) < 0 or field.span >> field.width:
                raise OutOfRange(f"{field} has a negative number, or a span that its width cannot hold")
        for group in self.groups:
            inside = group.step == 1 and 0 <= group.start <= group.stop <= len(self.fields)
            if not inside or any(self.fields[index].span != 1 for index in group):
                raise CoraError(f"the group {group} is no run of fields with a span of 1")

    def bits(self, values: Sequence[int]) -> list[int]:
        if len(values) != len(self.fields):
            raise OutOfRange(f"{len(values)} values were given for {len(self.fields)} fields")
        bits = []
        for field, value in zip(self.fields, values, strict=True):
            bits += field.bits(operator.index(value))
        if any(sum(values[group.start : group.stop]) > 1 for group in self.groups):
            raise OutOfRange("more than one flag of a group is set")
        return bits

    def chunks(self, values: Sequence[int]) -> list[int]:
        """One value for each field, packed side by side into as few scalars as whole fields allow."""
        return [sum(map(operator.lshift, values[fields], offsets, strict=False)) for fields, offsets in self._chunks]

    @cached_property
    def _chunks(self) -> list[tuple[slice, list[int]]]:
        """Each chunk's fields, and their offsets in it."""
        chunks, first, used = [], 0, 0
        offsets: list[int] = []
        for index, field in enumerate(self.fields):
            if used + field.width > CHUNK_BITS:
                chunks.append((slice(first, index), offsets))
                first, used, offsets = index, 0, []
            offsets.append(used)
            used += field.width
        return [*chunks, (slice(first, len(self.fields)), offsets)]


class Statement:
    """`plaintexts` plaintexts hold these parts, and zeros everywhere else."""

    def __init__(self, parts: Sequence[Part], plaintexts: int) -> None:
        self.parts, self.plaintexts = tuple(parts), plaintexts
        self._fields = [field for part in self.parts for field in part.fields]
        _check_places(self._fields, plaintexts)
        self.plaintext_bits = max((field.shift + field.width for field in self._fields), default=0)
        self._weights = [weight for field in self._fields for weight in field.weights]
        self.bit_count = len(self._weights)
        self._bits_of_fields = _runs([field.span.bit_length() for field in self._fields])
        self._fields_of_parts = _runs([len(part.fields) for part in self.parts])
        self._bits_of_groups = []
        for part, fields in zip(self.parts, self._fields_of_parts, strict=True):
            for group in filter(None, part.groups):
                first = self._bits_of_fields[fields.start + group.start].start
                self._bits_of_groups.append(slice(first, first + len(group)))
        self.rule_count = self.bit_count + len(self._bits_of_groups)
        self.most_chunks = max((len(part._chunks) for part in self.parts), default=0)
        self.digest = self._digest()

    def size(self, key: PublicKey) -> int:
        """Of a report's ciphertexts and their proof, in bytes."""
        return Counts(self.bit_count, len(self.parts), len(self.parts), self.plaintexts, key.bits).size

    def bits(self, values: Sequence[Sequence[int]]) -> list[int]:
        """The secret bits for one list of values per part. Raises OutOfRange if the statement would be false."""
        if len(values) != len(self.parts):
            raise OutOfRange(f"{len(values)} lists of values were given for {len(self.parts)} parts")
        return [bit for part, own in zip(self.parts, values, strict=True) for bit in part.bits(own)]

    def field_values(self, vector: Sequence[int]) -> list[int]:
        weighted = list(map(operator.mul, self._weights, vector, strict=True))
        return [sum(weighted[bits]) for bits in self._bits_of_fields]

    def chunks(self, field_values: Sequence[int]) -> list[list[int]]:
        """Those of each part."""
        return [part.chunks(field_values[own]) for part, own in zip(self.parts, self._fields_of_parts, strict=True)]

    def packed(self, field_values: Sequence[int]) -> list[int]:
        """The plaintexts."""
        plaintexts = [0] * self.plaintexts
        for field, value in zip(self._fields, field_values, strict=True):
            plaintexts[field.plaintext] += value << field.shift
        return plaintexts

    def rules(self, vector: Sequence[int]) -> list[int]:
        """What must be 0 or 1: each bit, and then the sum of each group."""
        return [*vector, *(sum(vector[bits]) for bits in self._bits_of_groups)]

    def _digest(self) -> bytes:
        numbers = [self.plaintexts, len(self.parts)]
        for part in self.parts:
            numbers += [len(part.fields), len(part.groups)]
            numbers += [number for field in part.fields for number in field]
            numbers += [number for group in part.groups for number in (group.start, group.stop)]
        return hashlib.sha256(",".join(map(str, numbers)).encode()).digest()


def _runs(lengths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def _check_places(fields: list[Field], plaintexts: int) -> None:
    if any(field.plaintext >= plaintexts for field in fields):
        raise OutOfRange(f"a field lies beyond the statement's {plaintexts} plaintexts")
    ordered = sorted(fields, key=lambda field: (field.plaintext, field.shift, field.width))
    for lower, upper in pairwise(ordered):
        if lower.plaintext == upper.plaintext and lower.shift + lower.width > upper.shift:
            raise OutOfRange(f"{lower} and {upper} overlap")
