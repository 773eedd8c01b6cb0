"""The station's check that a decrypted total is the sum of what was committed to, and the proof for an addition."""

from collections.abc import Iterable, Sequence

from cora.crypto.errors import InvalidKey, InvalidProof
from cora.crypto.proofs import curve, encoding, prover, verifier
from cora.crypto.proofs.claim import Claim, hashed
from cora.crypto.proofs.curve import ORDER, SCALAR_BYTES, Point, generator, generators
from cora.crypto.proofs.reports import Setting
from cora.crypto.proofs.statement import Part, Statement

_MIN_SEED_BYTES = 32


class AuditKey:
    """The secret y, and `public` = y·H."""

    def __init__(self, seed: bytes) -> None:
        if len(seed) < _MIN_SEED_BYTES:
            raise InvalidKey(f"an audit key needs a secret seed of at least {_MIN_SEED_BYTES} bytes")
        self._secret = int.from_bytes(hashed(2 * SCALAR_BYTES, b"cora audit key", seed)) % (ORDER - 1) + 1
        self.public = curve.compress(curve.times(generator("H"), self._secret))

    def confirms(self, part: Part, commitments: Iterable[bytes], handle_sum: bytes, sums: Sequence[int]) -> bool:
        """Whether `sums`, one for each field, are the totals of what the commitments hold."""
        if len(sums) != len(part.fields):
            return False
        # A sum beyond its width could borrow from its neighbour, or hide a multiple of the group's order.
        if not all(0 <= total < 1 << field.width for field, total in zip(part.fields, sums, strict=True)):
            return False
        try:
            committed, handles = _add(commitments), curve.decompress(handle_sum)
        except InvalidProof:
            return False
        chunks = part.chunks(sums)
        blinds = committed - curve.combine(generators("J", len(chunks)), chunks)
        # Small orders go first, so that the answer never depends on the secret modulo a small number.
        return curve.times(curve.without_small_order(blinds), self._secret) == curve.without_small_order(handles)


def add_handles(handles: Iterable[bytes]) -> bytes:
    """Raises InvalidProof if one is malformed."""
    return curve.compress(_add(handles))


def prove_bounds(setting: Setting, part: Part, context: bytes, values: Sequence[int]) -> tuple[bytes, bytes]:
    """Commit to an addition to a total. Returns the proof that it is within the part's spans, and its handle."""
    claim = _bounds_claim(part)
    prepared = prover.prepare(claim)
    proof = prover.prove(claim, context, [values], prepared)
    [blind] = prepared.blinds.opening.part_blinds
    return encoding.encode(proof, claim.counts), curve.compress(curve.times(setting.audit, blind))


def check_bounds(part: Part, context: bytes, proof: bytes) -> bytes:
    """The commitment that `proof` holds. Raises InvalidProof unless its values are within the part's spans."""
    claim = _bounds_claim(part)
    decoded = encoding.decode(proof, claim.counts, None)
    if verifier.failing(claim, [(context, decoded)]):
        raise InvalidProof("the proof that an addition is within its bounds does not hold")
    return curve.compress(decoded.secret.parts[0])


def _bounds_claim(part: Part) -> Claim:
    return Claim(Statement([part], plaintexts=1 + max((field.plaintext for field in part.fields), default=0)))


def _add(points: Iterable[bytes]) -> Point:
    return sum(map(curve.decompress, points), curve.IDENTITY)
