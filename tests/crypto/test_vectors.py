"""The fixed vectors, under Cora and under a second verifier that follows docs/proofs.md and shares no code with it."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import math
from pathlib import Path

import pytest
from gmpy2 import powmod
from py_arkworks_bls12381 import G1Point, Scalar

from cora.crypto import IntegerRange, InvalidProof, PublicKey
from cora.crypto.packing import Vector
from cora.crypto.proofs import AuditKey, Part, ProofField, Proven, Setting, Statement, check_bounds, failing

VECTORS = json.loads((Path(__file__).parent / "vectors" / "proofs.json").read_text())
N, HS = (int(VECTORS["key"][name], 16) for name in ("n", "hs"))
AUDIT = bytes.fromhex(VECTORS["audit key"]["public"])
ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
COFACTOR = Scalar(0xD201000000010001)


def part_of(described):
    fields, groups = [ProofField(*each) for each in described["fields"]], [range(*each) for each in described["groups"]]
    return Part(fields, groups, [Vector(**each) for each in described["vectors"]])


def cora_accepts(described, proof, context, hs):
    setting = Setting(PublicKey(N, hs), AUDIT)
    statement = Statement(list(map(part_of, described["parts"])), described["plaintexts"])
    try:
        return not failing(setting, statement, [(context, Proven.from_bytes(setting, statement, proof))])
    except InvalidProof:
        return False


def shake(length, *items):
    return hashlib.shake_128(b"".join(len(item).to_bytes(8) + item for item in items)).digest(length)


@functools.cache
def generator(letter, index=0):
    for attempt in itertools.count():
        x = int.from_bytes(shake(48, b"cora generator", f"{letter},{index},{attempt}".encode())) % 2**381
        with contextlib.suppress(ValueError):
            return G1Point.from_compressed_bytes_unchecked((2**383 + x).to_bytes(48)) * COFACTOR
    raise AssertionError


def folds_of(statement):
    """Each as its rows, plaintexts, origin and parts."""
    if statement["plaintexts"]:
        yield 1, statement["plaintexts"], None, [part for part in statement["parts"] if part["fields"]]
    for vector in (each for part in statement["parts"] for each in part["vectors"]):
        width, bound = vector["width"], vector["max_squares"]
        fields = [[vector["span"], 0, column * width, width] for column in range(vector["columns"])]
        yield vector["rows"], 1, None if bound is None else -vector["low"], [{"fields": fields, "groups": []}]
        if bound is not None:
            yield 1, 0, None, [{"fields": [[bound, 0, 0, bound.bit_length()]], "groups": []}]


def digest_of(folds):
    numbers = []
    for *shape, parts in folds:
        numbers += [*shape, len(parts)]
        for part in parts:
            numbers += [len(part["fields"]), len(part["groups"]), *itertools.chain(*part["fields"], *part["groups"])]
    return hashlib.sha256(",".join(map(str, numbers)).encode()).digest()


def linear_maps(parts, responses):
    """The fields' values, the plaintexts, each part's chunks and the rules of a vector."""
    everything, plaintexts, chunks, groups, unread = [], {}, [], [], iter(responses)
    for part in parts:
        values, own, used = [], [0], 0
        for span, plaintext, shift, width in part["fields"]:
            weights = [2**bit for bit in range(span.bit_length() - 1)]
            values.append(sum(weight * next(unread) for weight in [*weights, span - sum(weights)]))
            plaintexts[plaintext] = plaintexts.get(plaintext, 0) + (values[-1] << shift)
            if used + width > 250:
                own, used = [*own, 0], 0
            own[-1] += values[-1] << used
            used += width
        everything += values
        chunks.append(own)
        groups += [sum(values[start:stop]) for start, stop in part["groups"]]
    return everything, plaintexts, chunks, [*responses, *groups]


def read_fold(stream, rows, plaintexts, origin, parts):
    def numbers(how_many, length):
        return [int.from_bytes(stream.read(length)) for _ in range(how_many)]

    def points(how_many):
        return [G1Point.from_xy_bytes_unchecked_be(stream.read(96)) for _ in range(how_many)]

    def row():
        pieces = numbers(plaintexts, 512), points(1), points(len(parts)), points(bounded)
        return dict(zip("cBVCU", [*pieces, points(len(parts) if plaintexts else 0)], strict=True))

    bounded, start, mask_bits = origin is not None, stream.tell(), 192 + math.ceil(math.log2(rows))
    *secret, mask = (row() for _ in range(rows + 1))
    fold = {"rows": [mask, *secret], "bytes": stream.getvalue()[start : stream.tell()], "t": numbers(rows + 1, 32)}
    fold |= {"N": numbers(bounded, 32), "z1": numbers(1, 32), "z2": numbers(len(parts), 32), "z4": numbers(bounded, 32)}
    bits = sum(field[0].bit_length() for part in parts for field in part["fields"])
    fold["f"] = numbers(bits, math.ceil(mask_bits / 8))
    return fold | {"w": numbers(plaintexts, math.ceil((1024 + mask_bits) / 8))}


def is_zero(terms):
    total = sum((point * Scalar(factor % ORDER) for point, factor in terms), G1Point.identity())
    return total * COFACTOR == G1Point.identity()


def fold_holds(fold, origin, parts, state, hs):
    values, plaintexts, chunks, rules = linear_maps(parts, fold["f"])
    stream, es = io.BytesIO(shake(16 * (len(rules) + 1), b"cora proof rules", state)), []
    for term in fold["t"]:
        state = shake(32, b"cora proof challenge", state, term.to_bytes(32))
        es.append(int.from_bytes(state[:16]) if es else 1)
    scale = sum(es[1:])
    q = sum(int.from_bytes(stream.read(16)) * rule * (scale - rule) for rule in rules)
    for squares in fold["N"]:
        q += int.from_bytes(stream.read(16)) * (sum((each - origin * scale) ** 2 for each in values) - scale * squares)
    z3 = sum(e * term for e, term in zip(es, fold["t"], strict=True)) - q

    def line(piece, at, blinds, letter="", factors=()):
        left = [(row[piece][at], -e) for row, e in zip(fold["rows"], es, strict=True)]
        return is_zero([*left, *blinds, *((generator(letter, index), each) for index, each in enumerate(factors))])

    def ciphertexts(at, w):
        left = math.prod(powmod(row["c"][at], e, N * N) for row, e in zip(fold["rows"], es, strict=True))
        return left**2 % (N * N) == ((1 + N * plaintexts.get(at, 0)) * powmod(hs, w, N * N)) ** 2 % (N * N)

    h, y = generator("H"), G1Point.from_compressed_bytes(AUDIT)
    return (
        max(*fold["t"], *fold["N"], *fold["z1"], *fold["z2"], *fold["z4"]) < ORDER
        and line("B", 0, [(h, *fold["z1"]), (generator("K"), z3)], "G", fold["f"])
        and all(line("V", at, [(h, z2)], "J", chunks[at]) for at, z2 in enumerate(fold["z2"]))
        and all(line("U", at, [(y, z2)]) for at, z2 in enumerate(fold["z2"] if fold["w"] else ()))
        and all(line("C", 0, [(h, z4)], "J", fold["N"]) for z4 in fold["z4"])
        and all(ciphertexts(at, w) for at, w in enumerate(fold["w"]))
    )


def second_verifier_accepts(statement, proof, context, hs):
    key, shapes, stream = N.to_bytes(256) + (hs or 0).to_bytes(512), list(folds_of(statement)), io.BytesIO(proof)
    hs = hs or powmod(-(int.from_bytes(shake(512, b"cora noise base", N.to_bytes(256))) ** 2) % N, N, N * N)
    folds = [read_fold(stream, *shape) for shape in shapes]
    seed = shake(32, b"cora proof seed", context, digest_of(shapes), key, AUDIT, *(fold["bytes"] for fold in folds))
    for number, (fold, (_, _, origin, parts)) in enumerate(zip(folds, shapes, strict=True)):
        if not fold_holds(fold, origin, parts, shake(32, b"cora proof fold", seed, number.to_bytes(4)), hs):
            return False
        if origin is not None:
            squares, total = [(row["C"][0], 1) for row in fold["rows"][1:]], folds[number + 1]["rows"][1]["V"][0]
            if not is_zero([*squares, (total, -1)]):
                return False
    return not stream.read()


@pytest.mark.parametrize("accepts", [cora_accepts, second_verifier_accepts])
def test_reports(accepts):
    for case in VECTORS["reports"]:
        proof, context = bytes.fromhex(case["proof"]), bytes.fromhex(case["context"])
        statement, hs = VECTORS["statements"][case["statement"]], HS if case["key has hs"] else None
        assert accepts(statement, proof, context, hs) == case["valid"], case["name"]


def test_bounds_and_audit():
    bounds, audit = VECTORS["bounds"], VECTORS["audit of the first part"]
    commitments = list(map(bytes.fromhex, audit["commitments"]))
    proof, context = bytes.fromhex(bounds["proof"]), bytes.fromhex(bounds["context"])
    assert check_bounds(part_of(bounds["part"]), context, proof) == commitments[1]
    key, part = (
        AuditKey(bytes.fromhex(VECTORS["audit key"]["seed"])),
        part_of(VECTORS["statements"]["one row"]["parts"][0]),
    )
    for sums in (audit["confirmed"], *audit["not confirmed"]):
        assert key.confirms(part, commitments, bytes.fromhex(audit["handle sum"]), sums) == (sums == audit["confirmed"])


def test_range():
    case, key = VECTORS["range"], PublicKey(N, HS)
    entry = key.ciphertext(int(case["ciphertext"], 16)), bytes.fromhex(case["proof"]), bytes.fromhex(case["context"])
    assert IntegerRange(key, case["low"], case["high"]).failing([entry]) == []
    assert IntegerRange(key, case["low"], case["high"] - 1).failing([entry]) == [0]
