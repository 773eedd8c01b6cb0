"""The pieces of a proof, and their bytes. Every piece has a fixed length, and every proof one encoding."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gmpy2 import mpz

from cora.crypto.errors import InvalidCiphertext, InvalidProof
from cora.crypto.paillier import PublicKey
from cora.crypto.proofs import curve
from cora.crypto.proofs.curve import POINT_BYTES, SCALAR_BYTES, Point

CHALLENGE_BITS = 128
HIDING_BITS = 64  # a mask drowns the challenges times the secrets, but for a chance of 2^-64


class Opening(NamedTuple):
    """A row's secrets, the masks for them, or the responses."""

    bits: Sequence[int]  # b, r or f
    squares: int  # N; 0 in a fold without an origin
    bits_blind: int  # β or z1
    part_blinds: list[int]  # ρ or z2: one for each V, and then that of C
    exponents: list[int]  # a or w


class Image(NamedTuple):
    """What an opening commits to."""

    ciphertexts: list[mpz]  # c
    bits: Point  # B
    parts: list[Point]  # each V, and then C in a fold with an origin
    handles: list[Point]  # U


class Folded(NamedTuple):
    """The proof of one fold."""

    rows: list[Image]
    mask: Image
    terms: list[int]  # t: the mask's, and then each row's
    response: Opening


Proof = list[Folded]


class Counts(NamedTuple):
    """How many of each piece a fold's proof has."""

    rows: int
    bits: int
    parts: int
    squares: int
    handles: int
    ciphertexts: int
    key_bits: int

    @property
    def mask_bits(self) -> int:
        return CHALLENGE_BITS + (self.rows - 1).bit_length() + HIDING_BITS

    @property
    def response_bytes(self) -> int:
        """This length is the bound on a bit's response. It must stay far below the group's order."""
        return -(-self.mask_bits // 8)

    @property
    def exponent_bytes(self) -> int:
        return -(-(self.key_bits // 2 + self.mask_bits) // 8)

    @property
    def ciphertext_bytes(self) -> int:
        return self.key_bits // 4

    @property
    def size(self) -> int:
        points = 1 + self.parts + self.squares + self.handles
        row = self.ciphertexts * self.ciphertext_bytes + points * POINT_BYTES + SCALAR_BYTES
        integers = self.bits * self.response_bytes + self.ciphertexts * self.exponent_bytes
        return (self.rows + 1) * row + integers + (1 + self.parts + 2 * self.squares) * SCALAR_BYTES


def encode_images(images: list[Image], counts: Counts) -> bytes:
    pieces, width = [], counts.ciphertext_bytes
    for image in images:
        pieces += [ciphertext.to_bytes(width) for ciphertext in image.ciphertexts]
        pieces += map(curve.encode, [image.bits, *image.parts, *image.handles])
    return b"".join(pieces)


def encode(proof: Proof, all_counts: list[Counts]) -> bytes:
    pieces = []
    for (rows, mask, terms, response), counts in zip(proof, all_counts, strict=True):
        scalars = [*terms, *[response.squares] * counts.squares, response.bits_blind, *response.part_blinds]
        width = counts.response_bytes
        pieces.append(encode_images([*rows, mask], counts))
        pieces += [scalar.to_bytes(SCALAR_BYTES) for scalar in scalars]
        pieces += [bit.to_bytes(width) for bit in response.bits]
        pieces += [exponent.to_bytes(counts.exponent_bytes) for exponent in response.exponents]
    return b"".join(pieces)


def decode(data: bytes, all_counts: list[Counts], key: PublicKey | None) -> Proof:
    if len(data) != (size := sum(counts.size for counts in all_counts)):
        raise InvalidProof(f"this proof takes {size} bytes, not {len(data)}")
    read = io.BytesIO(data).read
    proof = [_read_fold(read, counts) for counts in all_counts]
    if key:
        try:
            key.check_ciphertexts([c for fold in proof for row in (*fold.rows, fold.mask) for c in row.ciphertexts])
        except InvalidCiphertext as error:
            raise InvalidProof(str(error)) from None
    return proof


def _read_fold(read: Callable[[int], bytes], counts: Counts) -> Folded:
    def points(count: int) -> list[Point]:
        return [curve.decode(read(POINT_BYTES)) for _ in range(count)]

    def integers(count: int, width: int) -> list[int]:
        return [int.from_bytes(read(width)) for _ in range(count)]

    def scalars(count: int) -> list[int]:
        values = integers(count, SCALAR_BYTES)
        if max(values, default=0) >= curve.ORDER:
            raise InvalidProof("a scalar is not below the group's order")
        return values

    def image() -> Image:
        ciphertexts = [mpz.from_bytes(read(counts.ciphertext_bytes)) for _ in range(counts.ciphertexts)]
        return Image(ciphertexts, points(1)[0], points(counts.parts + counts.squares), points(counts.handles))

    rows, mask = [image() for _ in range(counts.rows)], image()
    terms, squares = scalars(counts.rows + 1), sum(scalars(counts.squares))
    bits_blind, *part_blinds = scalars(1 + counts.parts + counts.squares)
    bits = integers(counts.bits, counts.response_bytes)
    exponents = integers(counts.ciphertexts, counts.exponent_bytes)
    return Folded(rows, mask, terms, Opening(bits, squares, bits_blind, part_blinds, exponents))
