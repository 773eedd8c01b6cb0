"""What a proof is about: integers in ranges, their places in the plaintexts, and the bits that they are made of.

Fields, chunks, plaintexts and rules are linear in the bits, so their functions take any vector of that length.
"""

import hashlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from cora.common.errors import CoraError
from cora.crypto.errors import OutOfRange
from cora.crypto.packing import Block, Vector
from cora.crypto.proofs import curve

CHUNK_BITS = 250  # below the group's order, so chunks that are equal in the group are equal as integers
MAX_FOLD_BITS = 1 << 29  # keeps the responses far below the group's order, and the prover's float64 sums exact


class ProofField(NamedTuple):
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


@dataclass(frozen=True)
class Part:
    """What is audited together. Each group is a range of flags, fields of span 1, with at most one set.

    Its values are those of its fields, and then those of each vector, with the padding.
    """

    fields: Sequence[ProofField]
    groups: Sequence[range] = ()
    vectors: Sequence[Vector] = ()

    @classmethod
    def of(cls, block: Block) -> Part:
        fields = [ProofField(place.span, place.plaintext, place.shift, place.width) for place in block.places]
        return cls(fields, block.flag_groups, block.vectors)

    def __post_init__(self) -> None:
        for field in self.fields:
            if field.width > CHUNK_BITS:
                raise OutOfRange(f"a field of {field.width} bits is wider than the {CHUNK_BITS} that a proof can hold")
            if min(field) < 0 or field.span >> field.width:
                raise OutOfRange(f"{field} has a negative number, or a span that its width cannot hold")
        for group in self.groups:
            inside = group.step == 1 and 0 <= group.start <= group.stop <= len(self.fields)
            if not inside or any(self.fields[index].span != 1 for index in group):
                raise CoraError(f"the group {group} is no run of fields with a span of 1")

    @cached_property
    def vector_rows(self) -> list[Part]:
        """The layout of each vector's rows. It has no groups, since a group that spanned rows would bind in none."""
        return [
            Part([ProofField(vector.span, 0, column * vector.width, vector.width) for column in range(vector.columns)])
            for vector in self.vectors
        ]

    def rows(self, values: Sequence[int]) -> list[tuple[Part, Sequence[int]]]:
        """The layout and the values of each commitment: one for the fields, if any, and one for each vector's row."""
        layouts = [self] if self.fields else []
        for vector, row in zip(self.vectors, self.vector_rows, strict=True):
            layouts += [row] * vector.rows
        runs = _runs([len(layout.fields) for layout in layouts])
        if len(values) != (expected := runs[-1].stop if runs else 0):
            raise OutOfRange(f"{len(values)} values were given for {expected} fields")
        return [(layout, values[run]) for layout, run in zip(layouts, runs, strict=True)]

    def bits(self, values: Sequence[int]) -> int:
        """The secret bits of the fields, the first lowest. Raises OutOfRange if the statement would be false."""
        bits = 0
        for value, (span, last, skip, start) in zip(values, self._digits, strict=True):
            if not 0 <= value <= span:
                raise OutOfRange(f"a field holds 0 to {span}, not {value}")
            bits |= (value if value < last else value + skip) << start
        if any(sum(values[group.start : group.stop]) > 1 for group in self.groups):
            raise OutOfRange("more than one flag of a group is set")
        return bits

    @cached_property
    def _digits(self) -> list[tuple[int, int, int, int]]:
        """For each field: its span, the least value with the last bit, what that bit's weight lacks, and its start."""
        digits, start = [], 0
        for field in self.fields:
            length = field.span.bit_length()
            digits.append((field.span, 1 << max(length - 1, 0), (1 << length) - 1 - field.span, start))
            start += length
        return digits

    @cached_property
    def bit_count(self) -> int:
        return sum(field.span.bit_length() for field in self.fields)

    def chunks(self, values: Sequence[int]) -> list[int]:
        """One value for each field, packed side by side into as few scalars as whole fields allow."""
        return [sum(map(operator.lshift, values[fields], offsets, strict=True)) for fields, offsets in self._chunks]

    @cached_property
    def chunk_table(self) -> curve.SubsetSums:
        """Gives Σ chunk_i·J_i straight from the bits."""
        bases = []
        for index, (fields, offsets) in enumerate(self._chunks):
            multiples = curve.multiples(curve.generator("J", index))
            for field, offset in zip(self.fields[fields], offsets, strict=True):
                bases += [multiples.sum(weight << offset) for weight in field.weights]
        return curve.SubsetSums(bases)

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


class Fold:
    """Rows that share one mask and one response. Each has the fields of these parts, in `plaintexts` plaintexts.

    With an `origin`, each row also commits to the sum of the squares of its values' distances from there.
    """

    def __init__(self, parts: Sequence[Part], plaintexts: int, rows: int = 1, origin: int | None = None) -> None:
        self.parts, self.plaintexts, self.rows, self.origin = parts, plaintexts, rows, origin
        self.fields = [field for part in parts for field in part.fields]
        self._weights = [weight for field in self.fields for weight in field.weights]
        self.bit_count = len(self._weights)
        if rows < 1 or (rows + 1) * max(self.bit_count, 1) > MAX_FOLD_BITS:
            raise OutOfRange(f"{rows} rows of {self.bit_count} bits are more than a proof can hold, or none")
        self._bits_of_fields = _runs([field.span.bit_length() for field in self.fields])
        self.fields_of_parts = _runs([len(part.fields) for part in parts])
        self._bits_of_groups = []
        for part, fields in zip(parts, self.fields_of_parts, strict=True):
            for group in filter(None, part.groups):
                first = self._bits_of_fields[fields.start + group.start].start
                self._bits_of_groups.append(slice(first, first + len(group)))
        self.rule_count = self.bit_count + len(self._bits_of_groups)

    def field_values(self, vector: Sequence[int]) -> list[int]:
        weighted = list(map(operator.mul, self._weights, vector, strict=True))
        return [sum(weighted[bits]) for bits in self._bits_of_fields]

    def chunks(self, field_values: Sequence[int]) -> list[list[int]]:
        """Those of each part."""
        return [part.chunks(field_values[own]) for part, own in zip(self.parts, self.fields_of_parts, strict=True)]

    def packed(self, field_values: Sequence[int]) -> list[int]:
        """The plaintexts."""
        plaintexts = [0] * self.plaintexts
        for (_, plaintext, shift, _), value in zip(self.fields, field_values, strict=True):
            plaintexts[plaintext] += value << shift
        return plaintexts

    def rules(self, vector: Sequence[int]) -> list[int]:
        """What must be 0 or 1: each bit, and then the sum of each group."""
        return [*vector, *(sum(vector[bits]) for bits in self._bits_of_groups)]

    def distances(self, field_values: Sequence[int], scale: int = 1) -> list[int]:
        """From the origin, for a sum of rows whose factors add up to `scale`. Without an origin there are none."""
        if self.origin is None:
            return []
        origin = self.origin * scale
        return [value - origin for value in field_values]

    def squares(self, field_values: Sequence[int], scale: int = 1) -> int:
        distances = self.distances(field_values, scale)
        return dot(distances, distances)

    def excess(self, weights: Sequence[int], vector: Sequence[int], squares: int, scale: int) -> int:
        """The quadratic form Q of docs/proofs.md. It is 0 for a row that keeps the rules, whose `scale` is 1."""
        rules = zip(weights[: self.rule_count], self.rules(vector), strict=True)
        excess = sum(weight * rule * (scale - rule) for weight, rule in rules)
        if self.origin is not None:
            excess += weights[-1] * (self.squares(self.field_values(vector), scale) - scale * squares)
        return excess

    def description(self) -> list[object]:
        numbers: list[object] = [self.rows, self.plaintexts, self.origin, len(self.parts)]
        for part in self.parts:
            numbers += [len(part.fields), len(part.groups)]
            numbers += [number for field in part.fields for number in field]
            numbers += [number for group in part.groups for number in (group.start, group.stop)]
        return numbers


class Statement:
    """The first `plaintexts` plaintexts hold these parts' fields, and zeros everywhere else. Vectors have their own.

    Its folds are one for all fields, and one for each vector. A vector with a bound on its squares is followed by a
    fold without plaintexts, whose one field is their sum.
    """

    def __init__(self, parts: Sequence[Part], plaintexts: int) -> None:
        self.parts, self.folds = tuple(parts), list[Fold]()
        self.plaintext_numbers = list(range(plaintexts))
        fields = [field for part in parts for field in part.fields]
        _check_places(fields, plaintexts)
        if plaintexts:
            self.folds.append(Fold([part for part in parts if part.fields], plaintexts))
        self._vector_folds: list[list[int]] = []  # for each part, their numbers
        for part in parts:
            self._vector_folds.append([])
            for vector, row in zip(part.vectors, part.vector_rows, strict=True):
                self._vector_folds[-1].append(len(self.folds))
                self.folds += _folds_of(vector, row)
                self.plaintext_numbers += vector.plaintexts
        self.plaintext_bits = max((each.shift + each.width for fold in self.folds for each in fold.fields), default=0)
        numbers = [number for fold in self.folds for number in fold.description()]
        self.digest = hashlib.sha256(",".join(map(str, numbers)).encode()).digest()

    def prepare(self) -> None:
        """Build the prover's tables, which need no key. Those of a lone row fill as they are used."""
        for fold in self.folds:
            if fold.rows > 1:
                curve.bit_table(fold.bit_count).fill()
                fold.parts[0].chunk_table.fill()

    def places(self) -> Iterator[list[tuple[int, int, int]]]:
        """For each part, where its commitments are: the fold, the row, and the part's number in that row."""
        with_fields = 0
        for part, folds in zip(self.parts, self._vector_folds, strict=True):
            own = [(0, 0, with_fields)] if part.fields else []
            with_fields += len(own)
            yield own + [(fold, row, 0) for fold in folds for row in range(self.folds[fold].rows)]

    def rows(self, values: Sequence[Sequence[int]]) -> list[list[list[int]]]:
        """From one list of values for each part: those of each row of each fold."""
        if len(values) != len(self.parts):
            raise OutOfRange(f"{len(values)} lists of values were given for {len(self.parts)} parts")
        rows: list[list[list[int]]] = [[[] for _ in range(fold.rows)] for fold in self.folds]
        for part, own, places in zip(self.parts, values, self.places(), strict=True):
            for (fold, row, _), (_, in_row) in zip(places, part.rows(own), strict=True):
                rows[fold][row] += map(operator.index, in_row)
        for number, bounded in enumerate(self.folds):
            if bounded.origin is not None:
                rows[number + 1] = [[sum(map(bounded.squares, rows[number]))]]
        return rows


def dot(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(map(operator.mul, one, other, strict=True))


def _folds_of(vector: Vector, row: Part) -> list[Fold]:
    if vector.max_squares is None:
        return [Fold([row], 1, vector.rows)]
    farthest = max(abs(vector.low), abs(vector.low + vector.span))
    if (vector.size * farthest**2) >> CHUNK_BITS:
        raise OutOfRange("the squares of this vector could add up to more than a proof can hold")
    total = Part([ProofField(vector.max_squares, 0, 0, vector.max_squares.bit_length())])
    return [Fold([row], 1, vector.rows, origin=-vector.low), Fold([total], 0)]


def _runs(lengths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def _check_places(fields: list[ProofField], plaintexts: int) -> None:
    if any(field.plaintext >= plaintexts for field in fields):
        raise OutOfRange(f"a field lies beyond the statement's {plaintexts} plaintexts")
    ordered = sorted(fields, key=lambda field: (field.plaintext, field.shift, field.width))
    for lower, upper in pairwise(ordered):
        if lower.plaintext == upper.plaintext and lower.shift + lower.width > upper.shift:
            raise OutOfRange(f"{lower} and {upper} overlap")
