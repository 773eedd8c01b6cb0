"""The group G1 of BLS12-381. This is the one module that imports the curve library."""

import hashlib
import itertools
import operator
import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache

from py_arkworks_bls12381 import G1Point, Scalar

from cora.crypto.errors import InvalidProof

Point = G1Point

ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
POINT_BYTES = 96
SCALAR_BYTES = 32
IDENTITY = Point.identity()

_COFACTOR = 0xD201000000010001  # takes any point of the curve into G1
_COMPRESSED_BYTES = 48
_COMPRESSED_FLAG, _X_BITS = 1 << 383, 381
_FEW_BASES = 4
_SUMS_AT_ONCE = 2048
_FEW_TO_DOUBLE = 128  # for more bases, the library's multiplication is as fast


def hashed(length: int, *items: bytes) -> bytes:
    """SHAKE128 of the items, each after its length."""
    return hashlib.shake_128(b"".join(len(item).to_bytes(8) + item for item in items)).digest(length)


@cache
def generator(letter: str, index: int = 0) -> Point:
    """Hashed to the curve, so nobody knows one generator as a multiple of others.

    The input is public, so try-and-increment is safe. It takes a third of the time of RFC 9380's hash.
    """
    for attempt in itertools.count():
        digest = hashed(_COMPRESSED_BYTES, b"cora generator", f"{letter},{index},{attempt}".encode())
        candidate = int.from_bytes(digest) % (1 << _X_BITS) | _COMPRESSED_FLAG
        try:
            return affine(without_small_order(Point.from_compressed_bytes_unchecked(candidate.to_bytes(len(digest)))))
        except ValueError:
            continue
    raise AssertionError


def generators(letter: str, count: int) -> list[Point]:
    return [generator(letter, index) for index in range(count)]


def random_scalar() -> int:
    return secrets.randbelow(ORDER)


def times(point: Point, factor: int) -> Point:
    return point * _scalar(factor)


def combine(points: list[Point], factors: Iterable[int]) -> Point:
    """The sum of each point times its factor."""
    scalars = [_scalar(factor) for factor in factors]
    if len(scalars) != len(points):  # the library would cut the longer list
        raise ValueError(f"{len(points)} points cannot take {len(scalars)} factors")
    return Point.multiexp_unchecked(points, scalars)


def commit(bases: list[Point], factors: list[int]) -> Point:
    """A Pedersen commitment: `combine`, for bases in G1 that recur. A few of those are worth a table each."""
    if len(bases) > _FEW_BASES:
        return combine(bases, factors)
    return sum((multiples(base).sum(factor % ORDER) for base, factor in zip(bases, factors, strict=True)), IDENTITY)


class _EightBases(dict[int, Point]):
    """The sum of each subset of eight bases, worked out when first asked for."""

    def __init__(self, bases: Iterable[Point]) -> None:
        super().__init__({0: IDENTITY} | {1 << bit: base for bit, base in enumerate(bases)})

    def __missing__(self, subset: int) -> Point:
        lowest = subset & -subset
        if subset == lowest:
            raise KeyError(subset)
        total = self[subset] = self[subset - lowest] + self[lowest]
        return total


class SubsetSums:
    """Sums of fixed bases in G1, at one addition for eight of them."""

    def __init__(self, bases: list[Point]) -> None:
        self._bases, self._windows = bases, [_EightBases(eight) for eight in itertools.batched(bases, 8, strict=False)]

    def fill(self) -> None:
        """Work out every window now."""
        for window, start in zip(self._windows, range(0, len(self._bases), 8), strict=True):
            if len(window) < (size := 1 << min(len(self._bases) - start, 8)):
                window.update({subset: window[subset] for subset in range(size)})

    def sum(self, subset: int) -> Point:
        """Of the bases whose bits are set, the first lowest."""
        digits = subset.to_bytes(len(self._windows), "little")
        return sum(map(operator.getitem, self._windows, digits, strict=True), IDENTITY)

    def sums(self, subsets: Sequence[int]) -> list[Point]:
        """Window by window, so that each stays in the processor's cache while it is used."""
        if len(subsets) == 1:
            return [self.sum(*subsets)]
        totals, step = list[Point](), len(self._windows)
        for batch in itertools.batched(subsets, _SUMS_AT_ONCE, strict=False):
            sums, digits = [IDENTITY] * len(batch), b"".join(subset.to_bytes(step, "little") for subset in batch)
            for place, window in enumerate(self._windows):
                sums = list(map(operator.add, sums, map(window.__getitem__, digits[place::step]), strict=True))
            totals += sums
        return totals

    def combine(self, factors: Sequence[int]) -> Point:
        """Each base times its factor, by Horner's rule over the factors' bits."""
        if not 0 < len(factors) <= _FEW_TO_DOUBLE:
            return combine(self._bases, factors)
        factors = [factor % ORDER for factor in factors]
        length = max(factors).bit_length() or 1
        lowest_bits, columns = int.from_bytes(b"\1" * length), []
        for window, eight in zip(self._windows, itertools.batched(factors, 8, strict=False), strict=True):
            # Written out in ASCII, each bit of a factor is the lowest of a byte.
            spread = [int.from_bytes(f"{factor:b}".encode()) & lowest_bits for factor in eight]
            subsets = sum(each << bit for bit, each in enumerate(spread)).to_bytes(length)
            columns.append(map(window.__getitem__, subsets))
        total = IDENTITY
        for entries in zip(*columns, strict=True):
            total = sum(entries, total + total)
        return total


@lru_cache(maxsize=16)
def multiples(base: Point) -> SubsetSums:
    """Its `sum` of a factor below 2^256 is that multiple of the base."""
    doublings = [base]
    while len(doublings) < 8 * SCALAR_BYTES:
        doublings.append(doublings[-1] + doublings[-1])
    return SubsetSums(doublings)


@lru_cache(maxsize=16)
def bit_table(count: int) -> SubsetSums:
    """Gives Σ b_i·G_i."""
    return SubsetSums(generators("G", count))


def affine(point: Point) -> Point:
    """The same point, in the form that spares each later `encode` or `combine` an inversion."""
    return Point.from_xy_bytes_unchecked_be(encode(point))


def without_small_order(point: Point) -> Point:
    """A fixed multiple of the point's part in G1. Comparing these makes a subgroup check of each input needless."""
    return times(point, _COFACTOR)


def in_group(point: Point) -> bool:
    return point.is_in_subgroup()


def encode(point: Point) -> bytes:
    """Both coordinates. Proofs use this form, since the square root in `decompress` would slow a verifier by half."""
    return point.to_xy_bytes_be()


def decode(data: bytes) -> Point:
    """A point of the curve, which may lie outside G1."""
    return _read(data, Point.from_xy_bytes_unchecked_be, encode)


def compress(point: Point) -> bytes:
    return point.to_compressed_bytes()


def decompress(data: bytes) -> Point:
    return _read(data, Point.from_compressed_bytes_unchecked, compress)


def _read(data: bytes, read: Callable[[bytes], Point], write: Callable[[Point], bytes]) -> Point:
    try:
        point = read(data)
    except ValueError:
        raise InvalidProof("the bytes of a point name none on the curve") from None
    if write(point) != data:  # the library takes many encodings for the identity
        raise InvalidProof("a point is not in its one allowed encoding")
    return point


def _scalar(value: int) -> Scalar:
    return Scalar.from_le_bytes((value % ORDER).to_bytes(SCALAR_BYTES, "little"))  # far faster than Scalar(value)
