"""Checking many proofs at once.

Every line of a proof reads: mask + challenge·secret = the image of the response. Each such equation gets a secret
weight of its own, and a line's *defect* is the weighted sum of left minus right sides. It is zero if all equations
hold, and otherwise but for a chance of 2^-64. Defects add, so when a batch fails, one half's defect gives the other's.
"""

import heapq
import operator
import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, Protocol

from gmpy2 import invert, mpz, powmod

from cora.crypto.paillier import PublicKey
from cora.crypto.proofs import curve
from cora.crypto.proofs.claim import Claim, challenge, randomisers_of
from cora.crypto.proofs.curve import Point, generator, generators
from cora.crypto.proofs.encoding import Proof

_WEIGHT_BITS = 64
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
    rules: list[_Equation[Point]]
    ciphertexts: list[_Equation[mpz]]


class _Line[Element](Protocol):
    zero: Element

    def defect(self, equations: list[_Equation[Element]]) -> Element: ...
    def subtract(self, whole: Element, part: Element) -> Element: ...


def failing(claim: Claim, proofs: Sequence[tuple[bytes, Proof]]) -> list[int]:
    """The indices of the (context, proof) pairs that do not hold."""
    blinding = generator("H")
    bits = _CurveLine([blinding, *generators("G", claim.counts.bits)])
    chunks = _CurveLine([blinding, *generators("J", claim.statement.most_chunks)])
    rules = _CurveLine([blinding, generator("K")])
    failed: list[int] = []
    for start in range(0, len(proofs), _BATCH):
        batch = {index: _equations(claim, *pair) for index, pair in enumerate(proofs[start : start + _BATCH], start)}
        # The cheapest lines come first, so that the dearer ones need not search for what those have found.
        if claim.audit:
            failed += _sift(batch, _CurveLine([claim.audit]), lambda each: each.handles)
        failed += _sift(batch, rules, lambda each: each.rules)
        failed += _sift(batch, chunks, lambda each: each.chunks)
        failed += _sift(batch, bits, lambda each: each.bits)
        if claim.key:
            failed += _sift(batch, _PaillierLine(claim.key), lambda each: each.ciphertexts)
    return sorted(failed)


def _equations(claim: Claim, context: bytes, proof: Proof) -> _Equations:
    statement, mask, secret, response = claim.statement, proof.mask, proof.secret, proof.response
    seed = claim.seed(context, secret, mask)
    e = challenge(seed, proof.rules_linear, proof.rules_constant)

    def line[Element](masks: list[Element], own: list[Element], responses: list[list[int]]) -> list[_Equation[Element]]:
        # A kind of proof that lacks a line has no masks for it.
        rows = zip(masks, own, responses, strict=False)
        return [_Equation(each, hidden, e, factors, secrets.randbits(_WEIGHT_BITS)) for each, hidden, factors in rows]

    fields = statement.field_values(response.bits)
    chunks = zip(response.part_blinds, statement.chunks(fields), strict=True)
    plaintexts = zip(statement.packed(fields), response.exponents, strict=False)
    rules = zip(claim.rule_weights(seed), statement.rules(response.bits), strict=True)
    rules_value = sum(weight * rule * (e - rule) for weight, rule in rules)
    return _Equations(
        bits=line([mask.bits], [secret.bits], [[response.bits_blind, *response.bits]]),
        chunks=line(mask.parts, secret.parts, [[blind, *own] for blind, own in chunks]),
        handles=line(mask.handles, secret.handles, [[blind] for blind in response.part_blinds]),
        rules=line([proof.rules_constant], [proof.rules_linear], [[proof.rules_blind, rules_value]]),
        ciphertexts=line(mask.ciphertexts, secret.ciphertexts, [list(pair) for pair in plaintexts]),
    )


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

    def __init__(self, bases: list[Point]) -> None:
        self._bases = bases

    def defect(self, equations: list[_Equation[Point]]) -> Point:
        masks = curve.combine([each.mask for each in equations], [each.weight for each in equations])
        hidden = curve.combine(
            [each.secret for each in equations], [each.weight * each.challenge for each in equations]
        )
        return curve.without_small_order(masks + hidden - curve.combine(self._bases, _weighted_response(equations)))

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
        return powmod(self.subtract(_product_of_powers(powers, key.n_squared), right), 2, key.n_squared)

    def subtract(self, whole: mpz, part: mpz) -> mpz:
        return whole * invert(part, self._key.n_squared) % self._key.n_squared


def _weighted_response[Element](equations: list[_Equation[Element]]) -> list[int]:
    weights = [each.weight for each in equations]
    columns = zip_longest(*(each.response for each in equations), fillvalue=0)
    return [sum(map(operator.mul, weights, column, strict=True)) for column in columns]


def _product_of_powers(powers: list[tuple[mpz, int]], modulus: mpz) -> mpz:
    """Bos and Coster's method: for the two greatest exponents, x^a·y^b = x^(a mod b)·(x^(a // b)·y)^b.

    Among many exponents the two greatest are close, so one multiplication takes several bits off one of them.
    """
    bases = [base for base, _ in powers]
    heap = [(-exponent, index) for index, (_, exponent) in enumerate(powers)]  # negated, to put the greatest first
    heapq.heapify(heap)
    greatest, index = heapq.heappop(heap)
    while heap and heap[0][0]:
        second, other = heap[0]
        quotient, rest = divmod(greatest, second)
        factor = bases[index] if quotient == 1 else powmod(bases[index], quotient, modulus)
        bases[other] = bases[other] * factor % modulus
        greatest, index = heapq.heapreplace(heap, (rest, index))
    return powmod(bases[index], -greatest, modulus)
