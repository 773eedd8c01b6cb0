"""The fixed vectors, under Cora and under a second verifier that follows docs/proofs.md and shares no code with it."""

import hashlib
import io
import json
from pathlib import Path

import pytest
from gmpy2 import powmod
from py_arkworks_bls12381 import G1Point, Scalar

from cora.crypto import IntegerRange, InvalidProof, PublicKey
from cora.crypto.proofs import AuditKey, Field, Part, Proven, Setting, Statement, check_bounds, failing

VECTORS = json.loads((Path(__file__).parent / "vectors" / "proofs.json").read_text())
N, HS = (int(VECTORS["key"][name], 16) for name in ("n", "hs"))
AUDIT = bytes.fromhex(VECTORS["audit key"]["public"])
ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001


def part_of(described):
    return Part([Field(*field) for field in described["fields"]], [range(*group) for group in described["groups"]])


def cora_accepts(proof, context, hs):
    setting = Setting(PublicKey(N, hs), AUDIT)
    statement = Statement(list(map(part_of, VECTORS["statement"]["parts"])), VECTORS["statement"]["plaintexts"])
    try:
        return not failing(setting, statement, [(context, Proven.from_bytes(setting, statement, proof))])
    except InvalidProof:
        return False


def shake(length, *items):
    return hashlib.shake_128(b"".join(len(item).to_bytes(8) + item for item in items)).digest(length)


def generator(letter, index=0):
    return G1Point.hash_to_curve(letter + index.to_bytes(4), b"CORA-V01-CS01-with-BLS12381G1_XMD:SHA-256_SSWU_RO_")


def linear_maps(statement, responses):
    """The statement's digest, and the plaintexts, each part's chunks and the rules of a vector."""
    numbers = [statement["plaintexts"], len(statement["parts"])]
    plaintexts, chunks, groups, unread = [0] * statement["plaintexts"], [], [], iter(responses)
    for part in statement["parts"]:
        numbers += [len(part["fields"]), len(part["groups"])]
        numbers += [number for each in (*part["fields"], *part["groups"]) for number in each]
        values, own, used = [], [0], 0
        for span, plaintext, shift, width in part["fields"]:
            weights = [2**bit for bit in range(span.bit_length() - 1)]
            values.append(sum(weight * next(unread) for weight in [*weights, span - sum(weights)]))
            plaintexts[plaintext] += values[-1] << shift
            if used + width > 250:
                own, used = [*own, 0], 0
            own[-1] += values[-1] << used
            used += width
        chunks.append(own)
        groups += [sum(values[start:stop]) for start, stop in part["groups"]]
    return hashlib.sha256(",".join(map(str, numbers)).encode()).digest(), plaintexts, chunks, [*responses, *groups]


def second_verifier_accepts(proof, context, hs):
    statement, stream = VECTORS["statement"], io.BytesIO(proof)
    key = N.to_bytes(256) + (hs or 0).to_bytes(512)
    hs = hs or powmod(-(int.from_bytes(shake(512, b"cora noise base", N.to_bytes(256))) ** 2) % N, N, N * N)
    parts, count = len(statement["parts"]), statement["plaintexts"]
    bits = sum(field[0].bit_length() for part in statement["parts"] for field in part["fields"])

    def numbers(how_many, length):
        return [int.from_bytes(stream.read(length)) for _ in range(how_many)]

    def points(how_many):
        return [G1Point.from_xy_bytes_unchecked_be(stream.read(96)) for _ in range(how_many)]

    cs, [b], vs, us = numbers(count, 512), points(1), points(parts), points(parts)
    half = stream.tell()
    es, [a], v_masks, u_masks = numbers(count, 512), points(1), points(parts), points(parts)
    t1, t0 = points(2)
    fs, [z1], z2s, ws, [z3] = numbers(bits, 24), numbers(1, 32), numbers(parts, 32), numbers(count, 152), numbers(1, 32)
    digest, plaintexts, chunks, rules = linear_maps(statement, fs)
    seed = shake(32, b"cora proof seed", context, digest, key, AUDIT, proof[:half], proof[half : 2 * half])
    e = int.from_bytes(shake(16, b"cora proof challenge", seed, t1.to_xy_bytes_be(), t0.to_xy_bytes_be()))
    weights = io.BytesIO(shake(16 * len(rules), b"cora proof rules", seed))
    t = sum(int.from_bytes(weights.read(16)) * rule * (e - rule) for rule in rules)

    def line(mask, secret, blind, base, letter=b"", factors=()):
        difference = mask + secret * Scalar(e) - base * Scalar(blind)
        for index, factor in enumerate(factors):
            difference -= generator(letter, index) * Scalar(factor % ORDER)
        return difference * Scalar(0xD201000000010001) == G1Point.identity()

    h, y = generator(b"H"), G1Point.from_compressed_bytes(AUDIT)
    return (
        not stream.read()
        and max(z1, *z2s, z3) < ORDER
        and line(a, b, z1, h, b"G", fs)
        and all(line(v_masks[at], vs[at], z2s[at], h, b"J", chunks[at]) for at in range(parts))
        and all(line(u_masks[at], us[at], z2s[at], y) for at in range(parts))
        and line(t0, t1, z3, h, b"K", [t])
        and all(
            (mask * powmod(c, e, N * N)) ** 2 % (N * N) == ((1 + N * m) * powmod(hs, w, N * N)) ** 2 % (N * N)
            for mask, c, m, w in zip(es, cs, plaintexts, ws, strict=True)
        )
    )


@pytest.mark.parametrize("accepts", [cora_accepts, second_verifier_accepts])
def test_reports(accepts):
    for case in VECTORS["reports"]:
        proof, context = bytes.fromhex(case["proof"]), bytes.fromhex(case["context"])
        assert accepts(proof, context, HS if case["key has hs"] else None) == case["valid"], case["name"]


def test_bounds_and_audit():
    bounds, audit = VECTORS["bounds"], VECTORS["audit of the first part"]
    commitments = list(map(bytes.fromhex, audit["commitments"]))
    proof, context = bytes.fromhex(bounds["proof"]), bytes.fromhex(bounds["context"])
    assert check_bounds(part_of(bounds["part"]), context, proof) == commitments[1]
    key, part = AuditKey(bytes.fromhex(VECTORS["audit key"]["seed"])), part_of(VECTORS["statement"]["parts"][0])
    for sums in (audit["confirmed"], *audit["not confirmed"]):
        assert key.confirms(part, commitments, bytes.fromhex(audit["handle sum"]), sums) == (sums == audit["confirmed"])


def test_range():
    case, key = VECTORS["range"], PublicKey(N, HS)
    entry = key.ciphertext(int(case["ciphertext"], 16)), bytes.fromhex(case["proof"]), bytes.fromhex(case["context"])
    assert IntegerRange(key, case["low"], case["high"]).failing([entry]) == []
    assert IntegerRange(key, case["low"], case["high"] - 1).failing([entry]) == [0]
