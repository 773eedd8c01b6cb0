"""The group G1 of BLS12-381. This is the one module that imports the curve library."""

import copyreg
import secrets
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import accumulate

from py_arkworks_bls12381 import G1Point, Scalar

from cora.crypto.errors import InvalidProof

Point = G1Point

ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
POINT_BYTES = 96
SCALAR_BYTES = 32
IDENTITY = Point.identity()

_COFACTOR = 0xD201000000010001  # takes any point of the curve into G1
_DIGIT_BITS = 4
_FEW_BASES = 4
_DOMAIN = b"CORA-V01-CS01-with-BLS12381G1_XMD:SHA-256_SSWU_RO_"


@cache
def generator(letter: str, index: int = 0) -> Point:
    """Hashed to the curve as in RFC 9380, so nobody knows one generator as a multiple of others."""
    point = Point.hash_to_curve(letter.encode() + index.to_bytes(4), _DOMAIN)
    return decode(encode(point))  # affine, which spares `combine` an inversion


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
    total = IDENTITY
    for base, factor in zip(bases, factors, strict=True):
        rest = factor % ORDER
        for multiples in _multiples(base):
            rest, digit = divmod(rest, 1 << _DIGIT_BITS)
            total += multiples[digit]
    return total


@lru_cache(maxsize=16)
def _multiples(base: Point) -> list[list[Point]]:
    """For each place of a scalar, the base's multiple for every digit."""
    table = []
    for _ in range(0, ORDER.bit_length(), _DIGIT_BITS):
        *multiples, base = accumulate([base] * (1 << _DIGIT_BITS), initial=IDENTITY)
        table.append(multiples)
    return table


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


copyreg.pickle(Point, lambda point: (decode, (encode(point),)))  # for a replay's workers
