"""A statement under its keys, and the Fiat-Shamir challenges that are hashed from them."""

import hashlib
from functools import lru_cache

from gmpy2 import mpz, powmod

from cora.crypto.errors import OutOfRange
from cora.crypto.paillier import PublicKey
from cora.crypto.proofs import curve
from cora.crypto.proofs.curve import Point
from cora.crypto.proofs.encoding import CHALLENGE_BITS, Counts, Image, encode_image
from cora.crypto.proofs.statement import Statement
from cora.crypto.randomisers.source import RandomiserSource

_CHALLENGE_BYTES = CHALLENGE_BITS // 8
_SEED_BYTES = 32


class Claim:
    """Without a Paillier key the proof has no ciphertexts, and without an audit key no handles."""

    def __init__(self, statement: Statement, key: PublicKey | None = None, audit: Point | None = None) -> None:
        if key and statement.plaintext_bits >= key.bits:
            raise OutOfRange(f"a plaintext of {statement.plaintext_bits} bits does not fit a key of {key.bits}")
        self.statement, self.key, self.audit = statement, key, audit
        parts = len(statement.parts)
        self.counts = Counts(
            bits=statement.bit_count,
            parts=parts,
            handles=parts if audit else 0,
            ciphertexts=statement.plaintexts if key else 0,
            key_bits=key.bits if key else 0,
        )

    def seed(self, context: bytes, secret: Image, mask: Image) -> bytes:
        key = bytes(self.key) if self.key else b""
        audit = curve.compress(self.audit) if self.audit else b""
        images = encode_image(secret, self.counts), encode_image(mask, self.counts)
        return hashed(_SEED_BYTES, b"cora proof seed", context, self.statement.digest, key, audit, *images)

    def rule_weights(self, seed: bytes) -> list[int]:
        stream = hashed(_CHALLENGE_BYTES * self.statement.rule_count, b"cora proof rules", seed)
        return [int.from_bytes(stream[at : at + _CHALLENGE_BYTES]) for at in range(0, len(stream), _CHALLENGE_BYTES)]


def challenge(seed: bytes, rules_linear: Point, rules_constant: Point) -> int:
    points = curve.encode(rules_linear), curve.encode(rules_constant)
    return int.from_bytes(hashed(_CHALLENGE_BYTES, b"cora proof challenge", seed, *points))


def hashed(length: int, *items: bytes) -> bytes:
    """SHAKE128 of the items, each after its length."""
    return hashlib.shake_128(b"".join(len(item).to_bytes(8) + item for item in items)).digest(length)


def randomisers_of(key: PublicKey) -> RandomiserSource:
    """A proof needs randomisers of the form hs^a. For a key without `hs`, everyone derives the same one."""
    return key.noise if key.hs else _derived_randomisers(key.n, key.bits)


@lru_cache(maxsize=4)
def _derived_randomisers(n: int, key_bits: int) -> RandomiserSource:
    length = key_bits // 8
    root = int.from_bytes(hashed(2 * length, b"cora noise base", n.to_bytes(length)))
    return RandomiserSource(mpz(n), powmod(-root * root % n, n, n * n))
