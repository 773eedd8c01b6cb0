"""A statement under its keys, and the Fiat-Shamir challenges that are hashed from them."""

from functools import lru_cache

from gmpy2 import mpz, powmod

from cora.crypto.errors import OutOfRange
from cora.crypto.paillier import PublicKey
from cora.crypto.proofs import curve
from cora.crypto.proofs.curve import SCALAR_BYTES, Point, hashed
from cora.crypto.proofs.encoding import CHALLENGE_BITS, Counts, Image, encode_images
from cora.crypto.proofs.statement import Statement
from cora.crypto.randomisers.source import RandomiserSource

_CHALLENGE_BYTES = CHALLENGE_BITS // 8
_SEED_BYTES = 32


class Claim:
    """Without a Paillier key the proof has no ciphertexts, and without an audit key no handles."""

    def __init__(self, statement: Statement, key: PublicKey | None = None, audit: Point | None = None) -> None:
        if key and statement.plaintext_bits >= key.bits:
            raise OutOfRange(f"a plaintext of {statement.plaintext_bits} bits does not fit a key of {key.bits}")
        self.statement, self.folds, self.key, self.audit = statement, statement.folds, key, audit
        self.counts = [
            Counts(
                rows=fold.rows,
                bits=fold.bit_count,
                parts=len(fold.parts),
                squares=int(fold.origin is not None),
                handles=len(fold.parts) if audit and fold.plaintexts else 0,
                ciphertexts=fold.plaintexts if key else 0,
                key_bits=key.bits if key else 0,
            )
            for fold in self.folds
        ]
        self.size = sum(counts.size for counts in self.counts)
        self._keys = bytes(key) if key else b"", curve.compress(audit) if audit else b""

    def seed(self, context: bytes, images: list[list[Image]]) -> bytes:
        """`images` has each fold's rows, and then its mask."""
        encoded = map(encode_images, images, self.counts, strict=True)
        return hashed(_SEED_BYTES, b"cora proof seed", context, self.statement.digest, *self._keys, *encoded)


class Transcript:
    """One fold's challenges. Each depends on the seed, and on every term up to its own."""

    def __init__(self, seed: bytes, fold: int) -> None:
        self._state = hashed(_SEED_BYTES, b"cora proof fold", seed, fold.to_bytes(4))

    def weights(self, count: int) -> list[int]:
        stream = hashed(_CHALLENGE_BYTES * count, b"cora proof rules", self._state)
        return [int.from_bytes(stream[at : at + _CHALLENGE_BYTES]) for at in range(0, len(stream), _CHALLENGE_BYTES)]

    def challenge(self, term: int) -> int:
        self._state = hashed(_SEED_BYTES, b"cora proof challenge", self._state, term.to_bytes(SCALAR_BYTES))
        return int.from_bytes(self._state[:_CHALLENGE_BYTES])


def randomisers_of(key: PublicKey) -> RandomiserSource:
    """A proof needs randomisers of the form hs^a. For a key without `hs`, everyone derives the same one."""
    return key.noise if key.hs else _derived_randomisers(key.n, key.bits)


@lru_cache(maxsize=4)
def _derived_randomisers(n: int, key_bits: int) -> RandomiserSource:
    length = key_bits // 8
    root = int.from_bytes(hashed(2 * length, b"cora noise base", n.to_bytes(length)))
    return RandomiserSource(mpz(n), powmod(-root * root % n, n, n * n))
