"""The proof that goes with a report: its ciphertexts hold allowed values, the same ones that the audit will add up."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from gmpy2 import mpz

from cora.crypto.errors import InvalidKey, InvalidProof
from cora.crypto.paillier import PublicKey
from cora.crypto.parallel import forget_on_fork
from cora.crypto.proofs import curve, encoding, prover, verifier
from cora.crypto.proofs.claim import Claim
from cora.crypto.proofs.encoding import Proof
from cora.crypto.proofs.statement import Statement

_CACHED_CLAIMS = 256


class Setting:
    """The station's two public keys. It hands out prepared masks once, also across threads, fork and pickling."""

    def __init__(self, key: PublicKey, audit_public: bytes) -> None:
        try:
            self.audit = curve.decompress(audit_public)
        except InvalidProof as error:
            raise InvalidKey(f"the audit key is malformed: {error}") from None
        if self.audit == curve.IDENTITY or not curve.in_group(self.audit):
            raise InvalidKey("the audit key must be in the curve's group of prime order, and not its identity")
        self.key, self.audit_public = key, audit_public
        self.claim = lru_cache(_CACHED_CLAIMS)(partial(Claim, key=key, audit=self.audit))
        self.forget()
        forget_on_fork(self)

    def __reduce__(self) -> tuple[type[Setting], tuple[PublicKey, bytes]]:
        return Setting, (self.key, self.audit_public)

    def forget(self) -> None:
        """Drop all masks in stock."""
        self._prepared: dict[bytes, deque[list[prover.Rows]]] = {}

    def prepare(self, statement: Statement, count: int = 1) -> None:
        """Do most of the work of the next `count` proofs of this statement now."""
        stock = self._prepared.setdefault(statement.digest, deque())
        for _ in range(count - len(stock)):
            stock.append(prover.prepare(self.claim(statement)))

    def take(self, statement: Statement) -> list[prover.Rows]:
        try:
            return self._prepared[statement.digest].popleft()
        except LookupError:
            return prover.prepare(self.claim(statement))


@dataclass(frozen=True)
class Proven:
    """Ciphertexts with their proof. Only `failing` tells whether it holds."""

    proof: Proof
    claim: Claim

    @classmethod
    def from_bytes(cls, setting: Setting, statement: Statement, data: bytes) -> Proven:
        claim = setting.claim(statement)
        return cls(encoding.decode(data, claim.counts, setting.key), claim)

    def __bytes__(self) -> bytes:
        return encoding.encode(self.proof, self.claim.counts)

    @property
    def ciphertexts(self) -> dict[int, mpz]:
        """By their plaintexts' numbers."""
        listed = (each for folded in self.proof for row in folded.rows for each in row.ciphertexts)
        return dict(zip(self.claim.statement.plaintext_numbers, listed, strict=True))

    @property
    def commitments(self) -> list[bytes]:
        """Each part's V's, which hide its values from everyone."""
        return [
            b"".join(curve.encode(self.proof[fold].rows[row].parts[part]) for fold, row, part in places)
            for places in self.claim.statement.places()
        ]

    @property
    def handles(self) -> list[bytes]:
        """Each part's U's. With its V a U shows the values to the station, so only sums of them may go there."""
        return [
            b"".join(curve.encode(self.proof[fold].rows[row].handles[part]) for fold, row, part in places)
            for places in self.claim.statement.places()
        ]


def prove(setting: Setting, statement: Statement, context: bytes, values: Sequence[Sequence[int]]) -> Proven:
    """Encrypt one list of values for each part. The proof holds only for this `context`, which must name the sender."""
    claim = setting.claim(statement)
    return Proven(prover.prove(claim, context, values, setting.take(statement)), claim)


def failing(setting: Setting, statement: Statement, reports: Sequence[tuple[bytes, Proven]]) -> list[int]:
    """The indices of the (context, proven) pairs whose proofs do not hold."""
    claim = setting.claim(statement)
    if any(proven.claim.counts != claim.counts for _, proven in reports):
        raise InvalidProof("a proof was read for another statement or key")
    return verifier.failing(claim, [(context, proven.proof) for context, proven in reports])
