"""Checking many proofs at once.

Every line of a fold reads: mask + Σ challenge·row = the image of the response. Each such equation gets a secret
weight of its own, and a line's *defect* is the weighted sum of left minus right sides. It is zero if all equations
hold, and otherwise but for a chance of 2^-64. Defects add, so when a batch fails, one half's defect gives the other's.
"""

import heapq
import operator
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from gmpy2 import invert, mpz, powmod

from cora.crypto.paillier import PublicKey
from cora.crypto.parallel import spread
from cora.crypto.proofs import curve
from cora.crypto.proofs.claim import Claim, Transcript, randomisers_of
from cora.crypto.proofs.curve import Point, generator, generators
from cora.crypto.proofs.encoding import Folded, Image, Proof
from cora.crypto.proofs.statement import Fold, dot

_WEIGHT_BITS = 64
_ROWS_THAT_REPAY_THREADS = 64
_BATCH = 1024  # a larger one saves little, and takes longer to search for a forgery


class _Equation[Element](NamedTuple):
    mask: Element
    secret: Element
    challenge: int
    response: list[int]  # a factor for each base of the line
    weight: int


class _Equations(NamedTuple):
    """Those of one proof, by line."""

    bits: list[_Equation[Point]]
    chunks: list[_Equation[Point]]
    handles: list[_Equation[Point]]
    ciphertexts: list[_Equation[mpz]]


class _Line[Element](Protocol):
    zero: Element

    def defect(self, equations: list[_Equation[Element]]) -> Element: ...
    def subtract(self, whole: Element, part: Element) -> Element: ...


def failing(claim: Claim, proofs: Sequence[tuple[bytes, Proof]]) -> list[int]:
    """The indices of the (context, proof) pairs that do not hold."""
    bits, chunks = _CurveLine([generator("H"), generator("K")], "G"), _CurveLine([generator("H")], "J")
    failed: list[int] = []
    for start in range(0, len(proofs), _BATCH):
        batch = {index: _equations(claim, *pair) for index, pair in enumerate(proofs[start : start + _BATCH], start)}
        # The cheapest lines come first, so that the dearer ones need not search for what those have found.
        if claim.audit:
            failed += _sift(batch, _CurveLine([claim.audit]), lambda each: each.handles)
        failed += _sift(batch, chunks, lambda each: each.chunks)
        failed += _sift(batch, bits, lambda each: each.bits)
        if claim.key:
            failed += _sift(batch, _PaillierLine(claim.key), lambda each: each.ciphertexts)
    return sorted(failed)


def _equations(claim: Claim, context: bytes, proof: Proof) -> _Equations:
    seed = claim.seed(context, [[*folded.rows, folded.mask] for folded in proof])
    equations = _Equations([], [], [], [])
    for number, (fold, folded) in enumerate(zip(claim.folds, proof, strict=True)):
        _add_equations(equations, claim, fold, folded, Transcript(seed, number))
        if fold.origin is not None:  # the next fold bounds the sum of this one's squares
            total = sum((row.parts[-1] for row in folded.rows), curve.IDENTITY)
            equations.chunks.extend(_line([total], [-proof[number + 1].rows[0].parts[0]], 1, [[]]))
    return equations


def _add_equations(equations: _Equations, claim: Claim, fold: Fold, folded: Folded, transcript: Transcript) -> None:
    rows, mask, terms, response = folded
    weights = transcript.weights(fold.rule_count + 1)
    challenges = list(map(transcript.challenge, terms))[1:]
    # The terms add up to Q and the pads. So this is the one sum of pads with which the rules hold.
    excess = fold.excess(weights, response.bits, response.squares, sum(challenges))
    pads = dot([1, *challenges], terms) - excess

    # A lone row is multiplied by its challenge in the batch, where that costs far less.
    secret, factor = (rows[0], challenges[0]) if len(rows) == 1 else (_sum_of_rows(claim, rows, challenges), 1)
    fields = fold.field_values(response.bits)
    chunks = zip(response.part_blinds, [*fold.chunks(fields), [response.squares]], strict=False)
    equations.bits.extend(_line([mask.bits], [secret.bits], factor, [[response.bits_blind, pads, *response.bits]]))
    equations.chunks.extend(_line(mask.parts, secret.parts, factor, [[blind, *own] for blind, own in chunks]))
    equations.handles.extend(_line(mask.handles, secret.handles, factor, [[blind] for blind in response.part_blinds]))
    if response.exponents:
        plaintexts = [list(pair) for pair in zip(fold.packed(fields), response.exponents, strict=True)]
        equations.ciphertexts.extend(_line(mask.ciphertexts, secret.ciphertexts, factor, plaintexts))


def _line[Element](
    masks: list[Element], own: list[Element], factor: int, responses: list[list[int]]
) -> list[_Equation[Element]]:
    """A kind of proof that lacks a line has no masks for it."""
    sides = zip(masks, own, responses, strict=False)
    return [_Equation(mask, secret, factor, right, secrets.randbits(_WEIGHT_BITS)) for mask, secret, right in sides]


def _sum_of_rows(claim: Claim, rows: list[Image], challenges: list[int]) -> Image:
    """Each times its challenge. The curve library releases the interpreter's lock, so the sums run side by side."""
    columns = zip(*([row.bits, *row.parts, *row.handles] for row in rows), strict=True)
    tasks: list[Callable[[], Any]] = [partial(curve.combine, list(points), challenges) for points in columns]
    if key := claim.key:
        for bases in zip(*(row.ciphertexts for row in rows), strict=True):
            tasks.append(partial(_product_of_powers, list(zip(bases, challenges, strict=True)), mpz(key.n)))
    threads = None if len(rows) >= _ROWS_THAT_REPAY_THREADS else 1
    sums = iter(spread(operator.call, tasks[::-1], threads, least_each=1)[::-1])  # the longest starts first
    bits, parts, handles = next(sums), [next(sums) for _ in rows[0].parts], [next(sums) for _ in rows[0].handles]
    return Image(list(sums), bits, parts, handles)


def _sift[Element](
    batch: dict[int, _Equations], line: _Line[Element], pick: Callable[[_Equations], list[_Equation[Element]]]
) -> list[int]:
    """Take the proofs that fail this line out of the batch, and return their indices."""

    def defect_of(indices: list[int]) -> Element:
        equations = [equation for index in indices for equation in pick(batch[index])]
        return line.defect(equations) if equations else line.zero

    def search(indices: list[int], defect: Element) -> Iterator[int]:
        if defect == line.zero:
            return
        if len(indices) == 1:
            yield indices[0]
            return
        middle = len(indices) // 2
        first_defect = defect_of(indices[:middle])
        yield from search(indices[:middle], first_defect)
        yield from search(indices[middle:], line.subtract(defect, first_defect))

    failed = list(search(list(batch), defect_of(list(batch))))
    for index in failed:
        del batch[index]
    return failed


class _CurveLine:
    zero = curve.IDENTITY

    def __init__(self, bases: list[Point], letter: str = "") -> None:
        """After `bases` come as many generators of that letter as the responses need."""
        self._bases, self._letter = bases, letter

    def defect(self, equations: list[_Equation[Point]]) -> Point:
        masks = curve.combine([each.mask for each in equations], [each.weight for each in equations])
        hidden = curve.combine(
            [each.secret for each in equations], [each.weight * each.challenge for each in equations]
        )
        response = _weighted_response(equations)
        bases = self._bases + generators(self._letter, len(response) - len(self._bases))
        return curve.without_small_order(masks + hidden - curve.combine(bases, response))

    def subtract(self, whole: Point, part: Point) -> Point:
        return whole - part


class _PaillierLine:
    """Written as a product: its zero is 1, and it subtracts by dividing."""

    zero = mpz(1)

    def __init__(self, key: PublicKey) -> None:
        self._key = key

    def defect(self, equations: list[_Equation[mpz]]) -> mpz:
        key = self._key
        powers = [(each.mask, each.weight) for each in equations]
        powers += [(each.secret, each.weight * each.challenge) for each in equations]
        plaintext, exponent = _weighted_response(equations)
        low, high = randomisers_of(key).power(exponent)
        right = key.raw_add(low + key.n * high, plaintext)
        # Anyone can put in a factor of -1, which changes no plaintext. Unsquared, it would pass every other time.
        return powmod(self.subtract(_product_of_powers(powers, mpz(key.n)), right), 2, key.n_squared)

    def subtract(self, whole: mpz, part: mpz) -> mpz:
        return whole * invert(part, self._key.n_squared) % self._key.n_squared


def _weighted_response[Element](equations: list[_Equation[Element]]) -> list[int]:
    weights = [each.weight for each in equations]
    columns = zip_longest(*(each.response for each in equations), fillvalue=0)
    return [dot(weights, column) for column in columns]


def _product_of_powers(powers: list[tuple[mpz, int]], n: mpz) -> mpz:
    """Modulo n², by Bos and Coster's method: for the two greatest exponents, x^a·y^b = x^(a mod b)·(x^(a // b)·y)^b.

    Among many exponents the two greatest are close, so one multiplication takes several bits off one of them.
    """
    bases = [divmod(base, n) for base, _ in powers]  # as two digits, whose product needs only reductions modulo n
    heap = [(-exponent, index) for index, (_, exponent) in enumerate(powers)]  # negated, to put the greatest first
    heapq.heapify(heap)
    greatest, index = heapq.heappop(heap)
    while heap and heap[0][0]:
        second, other = heap[0]
        quotient, rest = divmod(greatest, second)
        (high, low), (other_high, other_low) = bases[index], bases[other]
        if quotient > 1:
            high, low = divmod(powmod(high * n + low, quotient, n * n), n)
        carry, product = divmod(low * other_low, n)
        bases[other] = (high * other_low + low * other_high + carry) % n, product
        greatest, index = heapq.heapreplace(heap, (rest, index))
    high, low = bases[index]
    return powmod(high * n + low, -greatest, n * n)
