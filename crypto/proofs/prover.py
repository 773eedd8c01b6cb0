"""Making a proof. `prepare` draws all its randomness and needs no values; `respond` is deterministic."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import mpz

from cora.crypto.proofs import curve
from cora.crypto.proofs.claim import Claim, challenge, randomisers_of
from cora.crypto.proofs.curve import ORDER, generator, generators, random_scalar
from cora.crypto.proofs.encoding import CHALLENGE_BITS, MASK_BITS, Image, Opening, Proof


class Committed(NamedTuple):
    opening: Opening
    image: Image


class Prepared(NamedTuple):
    """The randomness of one proof. Using it twice gives the values away."""

    blinds: Committed  # the secrets, with no bits in them yet
    mask: Committed
    linear_blind: int  # τ1
    constant_blind: int  # τ0


def prepare(claim: Claim) -> Prepared:
    exponent_bits = claim.counts.key_bits // 2
    blinds = blind(claim, _random_blinds(claim, 1 << exponent_bits))
    mask_blinds = blind(claim, _random_blinds(claim, _mask_limit(exponent_bits)))
    bit_limit = _mask_limit(0)
    mask = with_bits(claim, mask_blinds, [secrets.randbelow(bit_limit) for _ in range(claim.counts.bits)])
    return Prepared(blinds, mask, random_scalar(), random_scalar())


def prove(claim: Claim, context: bytes, values: Sequence[Sequence[int]], prepared: Prepared) -> Proof:
    return respond(claim, context, with_bits(claim, prepared.blinds, claim.statement.bits(values)), prepared)


def blind(claim: Claim, opening: Opening) -> Committed:
    """Commit to the blinds and the randomisers' exponents alone."""
    ciphertexts: list[mpz] = []
    if claim.key:
        powers = map(randomisers_of(claim.key).power, opening.exponents)
        ciphertexts = [low + claim.key.n * high for low, high in powers]
    image = Image(
        ciphertexts=ciphertexts,
        bits=curve.commit([generator("H")], [opening.bits_blind]),
        parts=[curve.commit([generator("H")], [each]) for each in opening.part_blinds],
        handles=[curve.commit([claim.audit], [each]) for each in opening.part_blinds] if claim.audit else [],
    )
    return Committed(opening, image)


def with_bits(claim: Claim, blinds: Committed, bits: list[int]) -> Committed:
    statement, key, image = claim.statement, claim.key, blinds.image
    fields = statement.field_values(bits)
    ciphertexts: list[mpz] = []
    if key:
        plaintexts = zip(statement.packed(fields), image.ciphertexts, strict=True)
        ciphertexts = [key.raw_add(randomiser, plaintext) for plaintext, randomiser in plaintexts]
    parts = [
        blinded + curve.commit(generators("J", len(chunks)), chunks)
        for blinded, chunks in zip(image.parts, statement.chunks(fields), strict=True)
    ]
    committed_bits = image.bits + curve.commit(generators("G", len(bits)), bits)
    return Committed(blinds.opening._replace(bits=bits), Image(ciphertexts, committed_bits, parts, image.handles))


def respond(claim: Claim, context: bytes, secret: Committed, prepared: Prepared) -> Proof:
    witness, masks = secret.opening, prepared.mask.opening
    seed = claim.seed(context, secret.image, prepared.mask.image)

    # Σ weight·rule(f)·(e - rule(f)) is a polynomial in the challenge e. Its e² term vanishes if each rule is 0 or 1.
    linear = constant = 0
    rules = claim.statement.rules(witness.bits), claim.statement.rules(masks.bits)
    for weight, rule, rule_mask in zip(claim.rule_weights(seed), *rules, strict=True):
        linear += weight * rule_mask * (1 - 2 * rule)
        constant -= weight * rule_mask * rule_mask
    bases = [generator("K"), generator("H")]
    rules_linear = curve.commit(bases, [linear, prepared.linear_blind])
    rules_constant = curve.commit(bases, [constant, prepared.constant_blind])

    e = challenge(seed, rules_linear, rules_constant)

    def masked(own_masks: list[int], own_secrets: list[int]) -> list[int]:
        return [mask + e * each for mask, each in zip(own_masks, own_secrets, strict=True)]

    response = Opening(
        bits=masked(masks.bits, witness.bits),
        bits_blind=(masks.bits_blind + e * witness.bits_blind) % ORDER,
        part_blinds=[each % ORDER for each in masked(masks.part_blinds, witness.part_blinds)],
        exponents=masked(masks.exponents, witness.exponents),
    )
    rules_blind = (prepared.constant_blind + e * prepared.linear_blind) % ORDER
    return Proof(secret.image, prepared.mask.image, rules_linear, rules_constant, response, rules_blind)


def _random_blinds(claim: Claim, exponent_limit: int) -> Opening:
    return Opening(
        bits=[],
        bits_blind=random_scalar(),
        part_blinds=[random_scalar() for _ in range(claim.counts.parts)],
        exponents=[secrets.randbelow(exponent_limit) for _ in range(claim.counts.ciphertexts)],
    )


def _mask_limit(secret_bits: int) -> int:
    """For a secret of at most 2^secret_bits. It stops short of a power of two, so that every response fits below it."""
    return (1 << secret_bits + MASK_BITS) - (1 << secret_bits + CHALLENGE_BITS)
