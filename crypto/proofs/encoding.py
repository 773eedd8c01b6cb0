"""The pieces of a proof, and their bytes. Every piece has a fixed length, and every proof one encoding."""

import io
from typing import NamedTuple

from gmpy2 import mpz

from cora.crypto.errors import InvalidProof
from cora.crypto.paillier import PublicKey
from cora.crypto.proofs import curve
from cora.crypto.proofs.curve import POINT_BYTES, SCALAR_BYTES, Point

CHALLENGE_BITS = 128
MASK_BITS = CHALLENGE_BITS + 64  # a mask drowns the challenge times a secret, but for a chance of 2^-64
# This length is the bound on a bit's response. It must stay far below the group's order: see docs/proofs.md.
RESPONSE_BYTES = MASK_BITS // 8


class Opening(NamedTuple):
    """The secrets (b, β, ρ, a), their masks (r, α, σ, g), or the responses (f, z1, z2, w)."""

    bits: list[int]
    bits_blind: int
    part_blinds: list[int]
    exponents: list[int]


class Image(NamedTuple):
    """What an opening commits to: (c, B, V, U) for the secrets, and (E, A, V', U') for their masks."""

    ciphertexts: list[mpz]
    bits: Point
    parts: list[Point]
    handles: list[Point]


class Proof(NamedTuple):
    secret: Image
    mask: Image
    rules_linear: Point  # T1
    rules_constant: Point  # T0
    response: Opening
    rules_blind: int  # z3


class Counts(NamedTuple):
    """How many of each piece a proof has."""

    bits: int
    parts: int
    handles: int
    ciphertexts: int
    key_bits: int

    @property
    def ciphertext_bytes(self) -> int:
        return self.key_bits // 4

    @property
    def exponent_bytes(self) -> int:
        return -(-(self.key_bits // 2 + MASK_BITS) // 8)

    @property
    def size(self) -> int:
        image = self.ciphertexts * self.ciphertext_bytes + (1 + self.parts + self.handles) * POINT_BYTES
        response = self.bits * RESPONSE_BYTES + (1 + self.parts) * SCALAR_BYTES + self.ciphertexts * self.exponent_bytes
        return 2 * image + 2 * POINT_BYTES + response + SCALAR_BYTES


def encode_image(image: Image, counts: Counts) -> bytes:
    ciphertexts = [ciphertext.to_bytes(counts.ciphertext_bytes) for ciphertext in image.ciphertexts]
    return b"".join([*ciphertexts, *map(curve.encode, [image.bits, *image.parts, *image.handles])])


def encode(proof: Proof, counts: Counts) -> bytes:
    response = proof.response
    pieces = [encode_image(proof.secret, counts), encode_image(proof.mask, counts)]
    pieces += [curve.encode(proof.rules_linear), curve.encode(proof.rules_constant)]
    pieces += [bit.to_bytes(RESPONSE_BYTES) for bit in response.bits]
    pieces += [blind.to_bytes(SCALAR_BYTES) for blind in (response.bits_blind, *response.part_blinds)]
    pieces += [exponent.to_bytes(counts.exponent_bytes) for exponent in response.exponents]
    return b"".join([*pieces, proof.rules_blind.to_bytes(SCALAR_BYTES)])


def decode(data: bytes, counts: Counts, key: PublicKey | None) -> Proof:
    if len(data) != counts.size:
        raise InvalidProof(f"this proof takes {counts.size} bytes, not {len(data)}")
    read = io.BytesIO(data).read

    def point() -> Point:
        return curve.decode(read(POINT_BYTES))

    def scalar() -> int:
        value = int.from_bytes(read(SCALAR_BYTES))
        if value >= curve.ORDER:
            raise InvalidProof("a scalar is not below the group's order")
        return value

    def ciphertext() -> mpz:
        value = mpz.from_bytes(read(counts.ciphertext_bytes))
        if key is None or value >= key.n_squared or not key.is_unit(value):
            raise InvalidProof("a ciphertext lies between 0 and n², and shares no factor with n")
        return value

    def image() -> Image:
        return Image(
            ciphertexts=[ciphertext() for _ in range(counts.ciphertexts)],
            bits=point(),
            parts=[point() for _ in range(counts.parts)],
            handles=[point() for _ in range(counts.handles)],
        )

    def opening() -> Opening:
        return Opening(
            bits=[int.from_bytes(read(RESPONSE_BYTES)) for _ in range(counts.bits)],
            bits_blind=scalar(),
            part_blinds=[scalar() for _ in range(counts.parts)],
            exponents=[int.from_bytes(read(counts.exponent_bytes)) for _ in range(counts.ciphertexts)],
        )

    return Proof(image(), image(), point(), point(), opening(), scalar())
