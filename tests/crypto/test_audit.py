import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cheating import CONTEXT, READING, SMALL_ORDER, STATEMENT, TWO_CHUNKS, VALUES, change, forge, shifted
from cora.crypto import InvalidKey, InvalidProof, OutOfRange
from cora.crypto.proofs import (
    AuditKey,
    Part,
    ProofField,
    Statement,
    add_handles,
    check_bounds,
    curve,
    failing,
    prove,
    prove_bounds,
)
from cora.crypto.proofs.claim import Claim
from cora.crypto.proofs.curve import ORDER, generator

COVER = Part([field._replace(span=50) for field in READING.fields])


def evidence(reports, part=0):
    return [each.commitments[part] for each in reports], add_handles(each.handles[part] for each in reports)


@pytest.fixture
def reports(setting):
    return [prove(setting, STATEMENT, CONTEXT, [[100 * node, 0, node % 2, 0], [node, 2]]) for node in range(3)]


def test_only_the_true_totals_are_confirmed(audit_key, reports):
    for index, (part, sums) in enumerate([(READING, [300, 0, 1, 0]), (TWO_CHUNKS, [3, 6])]):
        assert audit_key.confirms(part, *evidence(reports, index), sums)
        for place in range(len(sums)):
            assert not audit_key.confirms(part, *evidence(reports, index), shifted(sums, *[0] * place, 1))
    assert not AuditKey(bytes(32)).confirms(READING, *evidence(reports), [300, 0, 1, 0])


def test_a_repeated_or_missing_report_fails(audit_key, reports):
    commitments, handles = evidence(reports)
    for passed_off, sums in ([reports[1]] * 3, [300, 0, 3, 0]), (reports[:2], [100, 0, 1, 0]):
        assert not audit_key.confirms(READING, commitments, evidence(passed_off)[1], sums)
        assert not audit_key.confirms(READING, commitments, handles, sums)


@pytest.mark.parametrize(
    "sums",
    [[300 + ORDER, 0, 1, 0], [300, 1 << 10, 0, 0], [300, -(1 << 10), 2, 0], [300, 0, 1], [300, 0, 1, 0, 9]],
    ids=["a multiple of q", "a borrow", "a carry", "too few", "too many"],
)
def test_other_sums_with_the_same_chunks_fail(audit_key, reports, sums):
    assert not audit_key.confirms(READING, *evidence(reports), sums)


def test_no_chunk_reaches_the_order_of_the_group():
    part = Part([ProofField(1, 0, 51 * index, 51) for index in range(20)])
    assert max(part.chunks([(1 << 51) - 1] * 20)) < ORDER


@pytest.mark.parametrize("twisted", ["parts", "handles"])
def test_what_passes_the_leaf_with_a_part_of_small_order_passes_the_audit(setting, audit_key, twisted):
    proven = forge(setting, secret=change(**{twisted: [SMALL_ORDER]}))
    assert audit_key._secret % 3
    assert failing(setting, STATEMENT, [(CONTEXT, proven)]) == []
    assert audit_key.confirms(READING, *evidence([proven]), VALUES[0])


def test_an_addition_within_its_bounds_joins_the_audit(setting, audit_key, reports):
    proof, handle = prove_bounds(setting, COVER, CONTEXT, [50, 1, 2, 3])
    commitments, handles = evidence(reports)
    commitments.append(check_bounds(COVER, CONTEXT, proof))
    assert audit_key.confirms(READING, commitments, add_handles([handles, handle]), [350, 1, 3, 3])
    with pytest.raises(OutOfRange):
        prove_bounds(setting, COVER, CONTEXT, [51, 0, 0, 0])
    narrower = Part([field._replace(span=40) for field in COVER.fields])
    for part, context in (narrower, CONTEXT), (COVER, b"another round"):
        with pytest.raises(InvalidProof):
            check_bounds(part, context, proof)


@pytest.mark.parametrize(
    "cheat",
    [
        {"bits": {5: 2}},
        {"secret": change(parts=[generator("J")])},
        {"secret": lambda image: image._replace(bits=image.bits + generator("G"))},
    ],
    ids=["rules", "chunks", "bits"],
)
def test_an_addition_beyond_its_bounds_is_refused(cheat):
    class Keyless:
        claim = Claim

    def sent(**changes):
        proven = forge(Keyless, statement=Statement([COVER], 1), values=[[50, 0, 0, 0]], **changes)
        return bytes(proven)

    assert len(check_bounds(COVER, CONTEXT, sent())) == 96
    with pytest.raises(InvalidProof, match="bounds"):
        check_bounds(COVER, CONTEXT, sent(**cheat))


def test_any_changed_byte_of_a_proof_of_bounds_is_refused(setting):
    part = Part([ProofField(2, 0, 0, 8)])
    proof, _ = prove_bounds(setting, part, CONTEXT, [1])
    for place in range(len(proof)):
        changed = bytearray(proof)
        changed[place] ^= 1 << place % 8
        with pytest.raises(InvalidProof):
            check_bounds(part, CONTEXT, bytes(changed))


@given(
    st.binary(max_size=100) | st.builds(bytes.__add__, st.sampled_from([bytes(48), b"@" * 48]), st.binary(min_size=48))
)
def test_fuzzed_points_confirm_nothing(data):
    audit_key, point = AuditKey(bytes(32)), curve.encode(generator("H"))
    assert not audit_key.confirms(READING, [data], point, [1, 0, 0, 0])
    assert not audit_key.confirms(READING, [point], data, [1, 0, 0, 0])
    with contextlib.suppress(InvalidProof):
        assert add_handles([data, curve.encode(curve.IDENTITY)]) == data


def test_a_short_seed_is_refused():
    with pytest.raises(InvalidKey, match="32 bytes"):
        AuditKey(b"password")
