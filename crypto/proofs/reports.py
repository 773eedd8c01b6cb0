"""The proof that goes with a report: its ciphertexts hold allowed values, the same ones that the audit will add up."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gmpy2 import mpz

from cora.crypto.errors import InvalidKey, InvalidProof
from cora.crypto.paillier import PublicKey
from cora.crypto.parallel import forget_on_fork
from cora.crypto.proofs import curve, encoding, prover, verifier
from cora.crypto.proofs.claim import Claim, randomisers_of
from cora.crypto.proofs.encoding import Counts, Proof
from cora.crypto.proofs.statement import Statement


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
        self.noise = randomisers_of(key)
        self.forget()
        forget_on_fork(self)

    def __reduce__(self) -> tuple[type[Setting], tuple[PublicKey, bytes]]:
        return Setting, (self.key, self.audit_public)

    def forget(self) -> None:
        """Drop all masks in stock."""
        self._prepared: dict[bytes, deque[prover.Prepared]] = {}

    def claim(self, statement: Statement) -> Claim:
        return Claim(statement, self.key, self.audit)

    def prepare(self, statement: Statement, count: int = 1) -> None:
        """Do most of the work of the next `count` proofs of this statement now."""
        stock = self._prepared.setdefault(statement.digest, deque())
        for _ in range(count - len(stock)):
            stock.append(prover.prepare(self.claim(statement)))

    def take(self, statement: Statement) -> prover.Prepared:
        try:
            return self._prepared[statement.digest].popleft()
        except LookupError:
            return prover.prepare(self.claim(statement))


@dataclass(frozen=True)
class Proven:
    """Ciphertexts with their proof. Only `failing` tells whether it holds."""

    proof: Proof
    counts: Counts

    @classmethod
    def from_bytes(cls, setting: Setting, statement: Statement, data: bytes) -> Proven:
        counts = setting.claim(statement).counts
        return cls(encoding.decode(data, counts, setting.key), counts)

    def __bytes__(self) -> bytes:
        return encoding.encode(self.proof, self.counts)

    @property
    def ciphertexts(self) -> list[mpz]:
        return self.proof.secret.ciphertexts

    @property
    def commitments(self) -> list[bytes]:
        """Each part's V, which hides its values from everyone."""
        return [curve.compress(point) for point in self.proof.secret.parts]

    @property
    def handles(self) -> list[bytes]:
        """Each part's U. With its V it shows the values to the station, so only sums of them may go there."""
        return [curve.compress(point) for point in self.proof.secret.handles]


def prove(setting: Setting, statement: Statement, context: bytes, values: Sequence[Sequence[int]]) -> Proven:
    """Encrypt one list of values for each part. The proof holds only for this `context`, which must name the sender."""
    claim = setting.claim(statement)
    return Proven(prover.prove(claim, context, values, setting.take(statement)), claim.counts)


def failing(setting: Setting, statement: Statement, reports: Sequence[tuple[bytes, Proven]]) -> list[int]:
    """The indices of the (context, proven) pairs whose proofs do not hold."""
    claim = setting.claim(statement)
    if any(proven.counts != claim.counts for _, proven in reports):
        raise InvalidProof("a proof was read for another statement or key")
    return verifier.failing(claim, [(context, proven.proof) for context, proven in reports])
