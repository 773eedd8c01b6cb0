"""Dishonest provers. Each breaks one line of the verifier and keeps the others, so no other check can hide its loss."""

import itertools

from cora.crypto.proofs import Field, Part, Proven, Statement, curve, prover
from cora.crypto.proofs.curve import ORDER, generator

CONTEXT = b"task, round, announcement and sender"
READING = Part([Field(1000, 0, 0, 20), *(Field(1, 0, 20 + 10 * flag, 10) for flag in range(3))], [range(1, 4)])
TWO_CHUNKS = Part([Field(5, 0, 200, 200), Field(2, 1, 7, 100)])
STATEMENT = Statement([READING, TWO_CHUNKS], plaintexts=2)
VALUES = [[777, 0, 1, 0], [4, 2]]
FIRST_FLAG = 10  # its place among the bits
SMALL_ORDER = curve.decode(bytes(95) + b"\x02")  # (0, 2) has order 3


def shifted(values, *changes):
    return [value + change for value, change in zip(values, changes, strict=False)] + values[len(changes) :]


def forge(setting, *, bits=None, secret=None, mask=None, statement=STATEMENT, values=VALUES):
    """Prove as an honest node would, but for other bits, or with the images changed before they are hashed."""
    claim = setting.claim(statement)
    prepared, chosen = prover.prepare(claim), statement.bits(values)
    for place, bit in (bits or {}).items():
        chosen[place] = bit
    committed = prover.with_bits(claim, prepared.blinds, chosen)
    if secret:
        committed = committed._replace(image=secret(committed.image))
    if mask:
        prepared = prepared._replace(mask=prepared.mask._replace(image=mask(prepared.mask.image)))
    return Proven(prover.respond(claim, CONTEXT, committed, prepared), claim.counts)


def change(**changes):
    """Adds points to an image's lists of points."""
    return lambda image: image._replace(**{name: shifted(getattr(image, name), *by) for name, by in changes.items()})


def add_plaintexts(key, *amounts):
    return lambda image: image._replace(ciphertexts=list(map(key.raw_add, image.ciphertexts, amounts, strict=False)))


def rules_that_cancel(setting):
    """Eight bits of 1/2 and one of 2: their values of b·(1 - b) add up to zero, unless each rule has its own weight."""
    claim, half = setting.claim(STATEMENT), pow(2, -1, ORDER)
    bits = [2, *[half] * 8, *[0] * (STATEMENT.bit_count - 9)]
    same_fields = [257, *[0] * (STATEMENT.bit_count - 1)]
    prepared = prover.prepare(claim)
    committed = prover.with_bits(claim, prepared.blinds, bits)
    ciphertexts = prover.with_bits(claim, prepared.blinds, same_fields).image.ciphertexts
    for attempt in itertools.count():  # until the challenge is even, which keeps the responses short
        image = committed.image._replace(ciphertexts=ciphertexts)
        prepared = prepared._replace(constant_blind=attempt)
        proof = prover.respond(claim, CONTEXT, committed._replace(image=image), prepared)
        responses = [each % ORDER for each in proof.response.bits]
        if max(responses).bit_length() <= 192:
            return Proven(proof._replace(response=proof.response._replace(bits=responses)), claim.counts)
    raise AssertionError


def forgeries(setting):
    """By name: a function that makes one."""
    chunk, none, key = generator("J"), curve.IDENTITY, setting.key

    def with_secret(changed):
        return lambda: forge(setting, secret=changed)

    return {
        "B holds other bits": with_secret(lambda image: image._replace(bits=image.bits + generator("G"))),
        "V holds another value": with_secret(change(parts=[chunk])),
        "the last V holds another last chunk": with_secret(change(parts=[none, generator("J", 1)])),
        "two Vs err in opposite ways": with_secret(change(parts=[chunk, -chunk])),
        "U has another blind": with_secret(change(handles=[setting.audit])),
        "two Us err in opposite ways": with_secret(change(handles=[setting.audit, -setting.audit])),
        "V + J with U - J": with_secret(change(parts=[chunk], handles=[-chunk])),
        "a bit is 2": lambda: forge(setting, bits={9: 2}),
        "a bit is -1": lambda: forge(setting, bits={STATEMENT.bit_count - 1: -1}),
        "two flags of a group are set": lambda: forge(setting, bits={FIRST_FLAG: 1}),
        "broken rules cancel": lambda: rules_that_cancel(setting),
        "the ciphertext holds one more": with_secret(add_plaintexts(key, 1, 0)),
        "the last ciphertext has a bit outside the fields": with_secret(add_plaintexts(key, 0, 1 << 2000)),
        "two ciphertexts err in opposite ways": with_secret(add_plaintexts(key, 1, -1)),
    }
