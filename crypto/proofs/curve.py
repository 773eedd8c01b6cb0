"""The group G1 of BLS12-381. This is the one module that imports the curve library."""

import copyreg
import secrets
from collections.abc import Iterable
from functools import cache

from py_arkworks_bls12381 import G1Point, Scalar

from cora.crypto.errors import InvalidProof

Point = G1Point

ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
POINT_BYTES = 48
SCALAR_BYTES = 32
IDENTITY = Point.identity()

_COFACTOR = 0xD201000000010001  # takes any point of the curve into G1
_DOMAIN = b"CORA-V01-CS01-with-BLS12381G1_XMD:SHA-256_SSWU_RO_"


@cache
def generator(letter: str, index: int = 0) -> Point:
    """Hashed to the curve as in RFC 9380, so nobody knows one generator as a multiple of others."""
    point = Point.hash_to_curve(letter.encode() + index.to_bytes(4), _DOMAIN)
    return Point.from_xy_bytes_unchecked_le(point.to_xy_bytes_le())  # affine, which spares `combine` an inversion


def generators(letter: str, count: int) -> list[Point]:
    return [generator(letter, index) for index in range(count)]


def random_scalar() -> int:
    return secrets.randbelow(ORDER)


def times(point: Point, factor: int) -> Point:
    return point * _scalar(factor)


def combine(points: list[Point], factors: Iterable[int]) -> Point:
    """The sum of each point times its factor."""
    return Point.multiexp_unchecked(points, [_scalar(factor) for factor in factors])


def without_small_order(point: Point) -> Point:
    """A fixed multiple of the point's part in G1. Comparing these makes a subgroup check of each input needless."""
    return times(point, _COFACTOR)


def in_group(point: Point) -> bool:
    return point.is_in_subgroup()


def encode(point: Point) -> bytes:
    return point.to_compressed_bytes()


def decode(data: bytes) -> Point:
    """A point of the curve, which may lie outside G1."""
    try:
        point = Point.from_compressed_bytes_unchecked(data)
    except ValueError:
        raise InvalidProof("the bytes of a point name none on the curve") from None
    if encode(point) != data:  # the library takes many encodings for the identity
        raise InvalidProof("a point is not in its one allowed encoding")
    return point


def _scalar(value: int) -> Scalar:
    return Scalar.from_le_bytes((value % ORDER).to_bytes(SCALAR_BYTES, "little"))  # far faster than Scalar(value)


copyreg.pickle(Point, lambda point: (decode, (encode(point),)))  # for a replay's workers
