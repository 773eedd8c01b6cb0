"""Proofs that a Paillier ciphertext holds an integer in a range, for use outside Cora's rounds."""

import contextlib
import operator
from collections.abc import Iterable
from typing import SupportsIndex

from cora.crypto.errors import InvalidProof, KeyMismatch, OutOfRange
from cora.crypto.paillier import Ciphertext, PublicKey
from cora.crypto.proofs import encoding, prover, verifier
from cora.crypto.proofs.claim import Claim
from cora.crypto.proofs.curve import hashed
from cora.crypto.proofs.encoding import Proof
from cora.crypto.proofs.statement import CHUNK_BITS, Part, ProofField, Statement

_CONTEXT_BYTES = 32


class IntegerRange:
    """The integers from `low` to `high`, both included, under one key.

    A proof holds only for its `context`. Name the sender and the occasion in it, or anyone can pass off a copy.
    """

    def __init__(self, key: PublicKey, low: SupportsIndex, high: SupportsIndex) -> None:
        self.key, self.low, self.high = key, key.plaintext(low), key.plaintext(high)
        span = self.high - self.low
        if span < 0 or span.bit_length() > CHUNK_BITS:
            raise OutOfRange(f"a range needs low <= high, and high - low below 2^{CHUNK_BITS}")
        field = ProofField(span, plaintext=0, shift=0, width=span.bit_length())
        self._claim = Claim(Statement([Part([field])], plaintexts=1), key)

    def encrypt(self, value: SupportsIndex, context: bytes) -> tuple[Ciphertext, bytes]:
        """A ciphertext, and the proof that it holds an integer of this range."""
        if not self.low <= self.key.plaintext(value) <= self.high:
            raise OutOfRange(f"{value} is outside the range {self.low} to {self.high}")
        lifted = operator.index(value) - self.low
        proof = prover.prove(self._claim, self._bound(context), [[lifted]], prover.prepare(self._claim))
        ciphertext = Ciphertext(self.key, self.key.raw_add(proof[0].rows[0].ciphertexts[0], self.low))
        return ciphertext, encoding.encode(proof, self._claim.counts)[self.key.ciphertext_bytes :]

    def verify(self, ciphertext: Ciphertext, proof: bytes, context: bytes) -> None:
        """Raises InvalidProof unless the proof holds."""
        if verifier.failing(self._claim, [(self._bound(context), self._decode(ciphertext, proof))]):
            raise InvalidProof(f"the proof that a ciphertext holds {self.low} to {self.high} does not hold")

    def failing(self, entries: Iterable[tuple[Ciphertext, bytes, bytes]]) -> list[int]:
        """The indices of the (ciphertext, proof, context) entries that `verify` would refuse, found much sooner."""
        listed = list(entries)
        decoded = {}
        for index, (ciphertext, proof, context) in enumerate(listed):
            with contextlib.suppress(InvalidProof, KeyMismatch):
                decoded[index] = self._bound(context), self._decode(ciphertext, proof)
        failed = set(verifier.failing(self._claim, list(decoded.values())))
        passed = {index for place, index in enumerate(decoded) if place not in failed}
        return [index for index in range(len(listed)) if index not in passed]

    def _bound(self, context: bytes) -> bytes:
        return hashed(_CONTEXT_BYTES, b"cora range", str(self.low).encode(), context)

    def _decode(self, ciphertext: Ciphertext, proof: bytes) -> Proof:
        expected = self._claim.size - self.key.ciphertext_bytes
        if len(proof) != expected:
            raise InvalidProof(f"a proof for this range takes {expected} bytes, not {len(proof)}")
        lifted = self.key.raw_add(self.key.own(ciphertext), -self.low)
        return encoding.decode(lifted.to_bytes(self.key.ciphertext_bytes) + proof, self._claim.counts, self.key)
