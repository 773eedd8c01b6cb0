"""Making a proof. `prepare` draws all its randomness and needs no values; the rest is deterministic."""

import secrets
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from cora.crypto.proofs import curve
from cora.crypto.proofs.claim import Claim, Transcript, randomisers_of
from cora.crypto.proofs.curve import ORDER, generator, generators, random_scalar
from cora.crypto.proofs.encoding import HIDING_BITS, Counts, Folded, Image, Opening, Proof
from cora.crypto.proofs.statement import Fold, dot
lazy from cora.crypto.proofs.limbs import LimbSum  # only a long vector pays for importing numpy

_ROWS_THAT_REPAY_NUMPY = 16
_BIT_OF_DIGIT = bytes.maketrans(b"01", b"\0\1")


class Witness(NamedTuple):
    opening: Opening
    pad: int  # π
    image: Image
    values: Sequence[int] = ()  # of its fields


class Rows(NamedTuple):
    """Those of one fold. As `prepare` leaves them, only the mask has bits. Using them twice gives the values away."""

    rows: list[Witness]
    mask: Witness


def prove(claim: Claim, context: bytes, values: Sequence[Sequence[int]], prepared: list[Rows]) -> Proof:
    filled = [
        Rows(with_values(claim, fold, rows, in_rows), mask)
        for fold, in_rows, (rows, mask) in zip(claim.folds, claim.statement.rows(values), prepared, strict=True)
    ]
    return respond(claim, context, filled)


def prepare(claim: Claim) -> list[Rows]:
    prepared: list[Rows] = []
    for fold, counts in zip(claim.folds, claim.counts, strict=True):
        exponent_bits = counts.key_bits // 2
        openings = [_random_blinds(counts, 1 << exponent_bits) for _ in range(counts.rows)]
        if not fold.plaintexts:  # its V is the sum of the C's of the fold before it
            openings[0].part_blinds[0] = sum(row.opening.part_blinds[-1] for row in prepared[-1].rows) % ORDER
        bit_limit = (1 << counts.mask_bits) - (1 << counts.mask_bits - HIDING_BITS)  # so that every response fits
        [mask] = _blinded(claim, counts, [_random_blinds(counts, bit_limit << exponent_bits)])
        bits = [secrets.randbelow(bit_limit) for _ in range(counts.bits)]
        mask = with_vector(claim, fold, mask, bits, random_scalar() if counts.squares else 0)
        prepared.append(Rows(_blinded(claim, counts, openings), mask))
    return prepared


def _random_blinds(counts: Counts, exponent_limit: int) -> Opening:
    part_blinds = [random_scalar() for _ in range(counts.parts + counts.squares)]
    exponents = [secrets.randbelow(exponent_limit) for _ in range(counts.ciphertexts)]
    return Opening([], 0, random_scalar(), part_blinds, exponents)


def _blinded(claim: Claim, counts: Counts, openings: list[Opening]) -> list[Witness]:
    """Rows that commit to their blinds, pads and randomisers alone."""
    blinding, pads = curve.multiples(generator("H")), [random_scalar() for _ in openings]
    of_bits = blinding.sums([opening.bits_blind for opening in openings])
    of_pads = curve.multiples(generator("K")).sums(pads)
    parts = iter(blinding.sums([blind for opening in openings for blind in opening.part_blinds]))
    audited = [blind for opening in openings for blind in opening.part_blinds[: counts.handles]]
    handles = map(curve.affine, curve.multiples(claim.audit).sums(audited) if claim.audit else ())
    exponents = [exponent for opening in openings for exponent in opening.exponents]
    powers = iter(randomisers_of(claim.key).powers(exponents) if claim.key else ())
    rows = []
    for opening, pad, blind, padding in zip(openings, pads, of_bits, of_pads, strict=True):
        image = Image(
            ciphertexts=list(islice(powers, counts.ciphertexts)),
            bits=blind + padding,
            parts=list(islice(parts, counts.parts + counts.squares)),
            handles=list(islice(handles, counts.handles)),
        )
        rows.append(Witness(opening, pad, image))
    return rows


def with_values(claim: Claim, fold: Fold, blanks: list[Witness], rows: list[list[int]]) -> list[Witness]:
    """Raises OutOfRange unless the values are allowed."""
    bits, start, of_parts = [0] * len(rows), 0, []
    for part, fields in zip(fold.parts, fold.fields_of_parts, strict=True):
        own = [part.bits(values[fields]) for values in rows]
        of_parts.append(part.chunk_table.sums(own))
        bits = [lower | each << start for lower, each in zip(bits, own, strict=True)]
        start += part.bit_count
    filled, of_bits = [], curve.bit_table(fold.bit_count).sums(bits)
    for blank, values, own_bits, point, *parts in zip(blanks, rows, bits, of_bits, *of_parts, strict=True):
        lowest_first = f"{own_bits | 1 << start:b}"[:0:-1].encode().translate(_BIT_OF_DIGIT)
        opening = blank.opening._replace(bits=lowest_first, squares=fold.squares(values))
        filled.append(_filled(claim, fold, Witness(opening, blank.pad, blank.image, values), point, parts))
    return filled


def with_vector(claim: Claim, fold: Fold, blank: Witness, vector: list[int], squares: int) -> Witness:
    """Likewise with any integers in place of the bits."""
    values = fold.field_values(vector)
    parts = [curve.commit(generators("J", len(chunks)), chunks) for chunks in fold.chunks(values)]
    opening = blank.opening._replace(bits=vector, squares=squares)
    of_bits = curve.bit_table(fold.bit_count).combine(vector)
    return _filled(claim, fold, Witness(opening, blank.pad, blank.image, values), of_bits, parts)


def _filled(claim: Claim, fold: Fold, row: Witness, bits: curve.Point, parts: list[curve.Point]) -> Witness:
    ciphertexts, blinded_bits, blinded_parts, handles = row.image
    if claim.key and ciphertexts:
        ciphertexts = list(map(claim.key.raw_add, ciphertexts, fold.packed(row.values), strict=True))
    if fold.origin is not None:
        parts = [*parts, curve.multiples(generator("J")).sum(row.opening.squares)]
    parts = [curve.affine(blind + part) for blind, part in zip(blinded_parts, parts, strict=True)]
    return row._replace(image=Image(ciphertexts, curve.affine(blinded_bits + bits), parts, handles))


def respond(claim: Claim, context: bytes, filled: list[Rows]) -> Proof:
    seed = claim.seed(context, [[row.image for row in (*rows, mask)] for rows, mask in filled])
    return [_fold(claim.folds[number], rows, Transcript(seed, number)) for number, rows in enumerate(filled)]


class PlainSum:
    """The response f as it grows: the masks, and each row so far times its challenge."""

    def __init__(self, fold: Fold, weights: list[int], masks: Sequence[int]) -> None:
        self._fold, self._weights, self._sum, self._scale = fold, weights, list(masks), 0

    def cross_term(self, bits: Sequence[int]) -> int:
        """What adding this row adds to the rules' part of Q, per unit of its challenge."""
        rules = zip(self._weights, self._fold.rules(self._sum), self._fold.rules(bits), strict=True)
        return sum(weight * (so_far + rule * (self._scale - 2 * so_far)) for weight, so_far, rule in rules)

    def add(self, bits: Sequence[int], challenge: int) -> None:
        self._sum = [so_far + challenge * bit for so_far, bit in zip(self._sum, bits, strict=True)]
        self._scale += challenge

    def integers(self) -> list[int]:
        return self._sum


def _fold(fold: Fold, filled: Rows, transcript: Transcript) -> Folded:
    rows, mask = filled
    weights = transcript.weights(fold.rule_count + 1)
    squares, distances, scale = mask.opening.squares, fold.distances(mask.values, 0), 0
    terms = [(mask.pad + fold.excess(weights, mask.opening.bits, squares, scale)) % ORDER]
    transcript.challenge(terms[0])
    kind = LimbSum if len(rows) >= _ROWS_THAT_REPAY_NUMPY else PlainSum
    bits, challenges = kind(fold, weights[:-1], mask.opening.bits), [1]
    for row in rows:
        own = fold.distances(row.values)
        of_squares = 2 * dot(distances, own) - scale * row.opening.squares - squares
        terms.append((row.pad + bits.cross_term(row.opening.bits) + weights[-1] * of_squares) % ORDER)
        challenge = transcript.challenge(terms[-1])
        challenges.append(challenge)
        bits.add(row.opening.bits, challenge)
        distances = [so_far + challenge * each for so_far, each in zip(distances, own, strict=True)]
        squares += challenge * row.opening.squares
        scale += challenge
    _, _, bits_blinds, part_blinds, exponents = zip(*(row.opening for row in (mask, *rows)), strict=True)
    response = Opening(
        bits=bits.integers(),
        squares=squares % ORDER,
        bits_blind=dot(challenges, bits_blinds) % ORDER,
        part_blinds=[dot(challenges, column) % ORDER for column in zip(*part_blinds, strict=True)],
        exponents=[dot(challenges, column) for column in zip(*exponents, strict=True)],
    )
    return Folded([row.image for row in rows], mask.image, terms, response)
