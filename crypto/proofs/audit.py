"""The station's check that a decrypted total is the sum of what was committed to, and the proof for an addition."""

import operator
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cora.crypto.errors import InvalidKey, InvalidProof, OutOfRange
from cora.crypto.proofs import curve, encoding, prover, verifier
from cora.crypto.proofs.claim import Claim
from cora.crypto.proofs.curve import ORDER, POINT_BYTES, SCALAR_BYTES, Point, generator, generators, hashed
from cora.crypto.proofs.reports import Proven, Setting
from cora.crypto.proofs.statement import Part, Statement

_MIN_SEED_BYTES = 32
_WEIGHT_BITS = 64


class AuditKey:
    """The secret y, and `public` = y·H."""

    def __init__(self, seed: bytes) -> None:
        if len(seed) < _MIN_SEED_BYTES:
            raise InvalidKey(f"an audit key needs a secret seed of at least {_MIN_SEED_BYTES} bytes")
        self._secret = int.from_bytes(hashed(2 * SCALAR_BYTES, b"cora audit key", seed)) % (ORDER - 1) + 1
        self.public = curve.compress(curve.times(generator("H"), self._secret))

    def confirms(self, part: Part, commitments: Iterable[bytes], handle_sum: bytes, sums: Sequence[int]) -> bool:
        """Whether `sums`, one for each of the part's values, are the totals of what the commitments hold."""
        try:
            rows, committed, handles = part.rows(sums), _add(commitments), _points(handle_sum)
        except InvalidProof, OutOfRange:
            return False
        if len(handles) != len(rows) or len(committed) not in (0, len(rows)):
            return False
        # Under secret weights, errors in different rows cannot cancel. So one check serves for all rows.
        weights = [secrets.randbits(_WEIGHT_BITS) if index else 1 for index in range(len(rows))]
        chunks: dict[int, int] = defaultdict(int)
        for weight, (row, totals) in zip(weights, rows, strict=True):
            # A sum beyond its width could borrow from its neighbour, or hide a multiple of the group's order.
            if any(total >> field.width for field, total in zip(row.fields, totals, strict=True)):
                return False
            for index, chunk in enumerate(row.chunks(totals)):
                chunks[index] += weight * chunk
        blinds = curve.combine(committed, weights[: len(committed)])
        blinds -= curve.combine(generators("J", len(chunks)), chunks.values())
        # Small orders go first, so that the answer never depends on the secret modulo a small number.
        expected = curve.times(curve.without_small_order(blinds), self._secret)
        return expected == curve.without_small_order(curve.combine(handles, weights))


def add_handles(handles: Iterable[bytes]) -> bytes:
    """Row by row. Raises InvalidProof if one is malformed, or if their lengths differ."""
    return b"".join(map(curve.encode, _add(handles)))


def prove_bounds(setting: Setting, part: Part, context: bytes, values: Sequence[int]) -> tuple[bytes, bytes]:
    """Commit to an addition to a total. Returns the proof that it is within the part's spans, and its handles."""
    claim = _bounds_claim(part)
    prepared = prover.prepare(claim)
    proof = prover.prove(claim, context, [values], prepared)
    [places] = claim.statement.places()
    blinds = [prepared[fold].rows[row].opening.part_blinds[index] for fold, row, index in places]
    handles = map(curve.multiples(setting.audit).sum, blinds)
    return encoding.encode(proof, claim.counts), b"".join(map(curve.encode, handles))


def check_bounds(part: Part, context: bytes, proof: bytes) -> bytes:
    """The commitments that `proof` holds. Raises InvalidProof unless their values are within the part's spans."""
    claim = _bounds_claim(part)
    decoded = encoding.decode(proof, claim.counts, None)
    if verifier.failing(claim, [(context, decoded)]):
        raise InvalidProof("the proof that an addition is within its bounds does not hold")
    return Proven(decoded, claim).commitments[0]


def _bounds_claim(part: Part) -> Claim:
    return Claim(Statement([part], plaintexts=1 + max((field.plaintext for field in part.fields), default=-1)))


def _points(data: bytes) -> list[Point]:
    return [curve.decode(data[at : at + POINT_BYTES]) for at in range(0, len(data), POINT_BYTES)]


def _add(lists: Iterable[bytes]) -> list[Point]:
    each_list = map(_points, lists)
    sums = next(each_list, [])
    for points in each_list:
        if len(points) != len(sums):
            raise InvalidProof("lists of points that are to be added differ in length")
        sums = list(map(operator.add, sums, points, strict=True))
    return sums
