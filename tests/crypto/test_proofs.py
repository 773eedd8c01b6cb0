import contextlib
import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from gmpy2 import mpz
from hypothesis import given, settings
from hypothesis import strategies as st

from cheating import (
    CONTEXT,
    SMALL_ORDER,
    STATEMENT,
    VALUES,
    add_plaintexts,
    altered,
    challenges,
    change,
    forge,
    forgeries,
    holds,
    shifted,
)
from cora.crypto import CoraError, InvalidKey, InvalidProof, OutOfRange, PrivateKey, PublicKey, phe_interop
from cora.crypto.proofs import (
    Part,
    ProofField,
    Proven,
    Setting,
    Statement,
    curve,
    failing,
    prove,
    prover,
    verifier,
)
from cora.crypto.proofs.curve import ORDER, generator
from cora.crypto.proofs.statement import MAX_FOLD_BITS
from support import reseed

TINY = Statement([Part([ProofField(2, 0, 0, 8)])], plaintexts=1)


def test_an_honest_report_holds_and_decrypts_to_its_fields(setting, private):
    proven = prove(setting, STATEMENT, CONTEXT, VALUES)
    assert holds(setting, proven)
    assert holds(setting, forge(setting))
    assert len(bytes(proven)) == setting.claim(STATEMENT).size
    assert [private.raw_decrypt(each) for each in proven.ciphertexts.values()] == [777 + (1 << 30) + (4 << 200), 2 << 7]
    assert failing(setting, STATEMENT, []) == []


def test_a_key_from_phe_proves(audit_key):
    theirs = phe_interop.generate(2048)
    proven = prove(Setting(PrivateKey.from_phe(theirs).public, audit_key.public), TINY, CONTEXT, [[2]])
    assert holds(Setting(PublicKey(theirs.public_key.n), audit_key.public), proven, TINY)
    assert theirs.raw_decrypt(int(proven.ciphertexts[0])) == 2


@pytest.mark.parametrize(("parts", "values"), [([], []), ([Part([])], [[]]), ([Part([ProofField(0, 0, 0, 0)])], [[0]])])
def test_a_statement_without_secrets_proves_a_zero(setting, private, parts, values):
    statement = Statement(parts, plaintexts=1)
    proven = prove(setting, statement, CONTEXT, values)
    assert holds(setting, proven, statement)
    assert private.raw_decrypt(proven.ciphertexts[0]) == 0
    one = forge(setting, secret=add_plaintexts(setting.key, 1), statement=statement, values=values)
    assert not holds(setting, one, statement)


def test_the_bits_of_a_field_reach_every_value_of_its_span_and_no_other():
    for span in range(70):
        field = ProofField(span, 0, 0, 8)
        assert sum(field.weights) == span
        assert all(weight > 0 for weight in field.weights)
        for value in range(span + 1):
            bits = Part([field]).bits([value])
            assert bits >> len(field.weights) == 0
            assert sum(weight for place, weight in enumerate(field.weights) if bits >> place & 1) == value


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1001, 0, 0, 0], [0, 0]], "0 to 1000, not 1001"),
        ([[-1, 0, 0, 0], [0, 0]], "not -1"),
        ([[0, 1, 0, 1], [0, 0]], "more than one flag"),
        ([[0, 0, 0], [0, 0]], "3 values"),
        ([[0, 0, 0, 0]], "1 lists"),
    ],
)
def test_values_that_break_the_statement_are_named(setting, values, cause):
    with pytest.raises(OutOfRange, match=cause):
        prove(setting, STATEMENT, CONTEXT, values)


@pytest.mark.parametrize(
    ("fields", "groups", "cause"),
    [
        ([ProofField(1, 0, 0, 251)], [], "251 bits is wider than the 250"),
        ([ProofField(4, 0, 0, 2)], [], "span that its width cannot hold"),
        ([ProofField(1, -1, 0, 2)], [], "negative"),
        ([ProofField(1, 0, 0, 8), ProofField(1, 0, 7, 8)], [], "overlap"),
        ([ProofField(1, 1, 0, 8)], [], "beyond"),
        ([ProofField(1, 0, 2040, 8)], [], "does not fit a key"),
        ([ProofField(2, 0, 0, 8)], [range(1)], "span of 1"),
        ([ProofField(1, 0, 0, 8)], [range(2)], "no run"),
    ],
)
def test_unsound_statements_are_refused(setting, fields, groups, cause):
    with pytest.raises(CoraError, match=cause):
        setting.prepare(Statement([Part(fields, groups)], plaintexts=1))


def test_the_audit_key_must_be_in_the_group_and_not_its_identity(setting):
    outside = [curve.compress(point) for point in (curve.IDENTITY, SMALL_ORDER, setting.audit + SMALL_ORDER)]
    for data in (*outside, b"", bytes(48)):
        with pytest.raises(InvalidKey, match="audit key"):
            Setting(setting.key, data)


@pytest.mark.parametrize("name", forgeries(SimpleNamespace(key=None, audit=curve.IDENTITY)))
def test_a_cheating_prover_is_refused(setting, name):
    assert not holds(setting, forgeries(setting)[name]())


def test_a_fraction_modulo_n_would_pass_if_responses_could_be_long(setting, private):
    n, half = setting.key.n, pow(2, -1, setting.key.n)
    proven = forge(setting, secret=add_plaintexts(setting.key, half, 0))
    [challenge] = challenges(proven)
    # A multiple of the group's order changes nothing on the curve, and any amount modulo n.
    stretch = ORDER * (challenge * half * pow(ORDER, -1, n) % n)
    bits = shifted(proven.proof[0].response.bits, stretch)
    assert private.raw_decrypt(proven.ciphertexts[0]) > n // 2
    assert failing(setting, STATEMENT, [(CONTEXT, altered(proven, response={"bits": bits}))]) == []
    limit = 1 << 8 * proven.claim.counts[0].response_bytes
    assert not holds(setting, altered(proven, response={"bits": [bit % limit for bit in bits]}))
    assert 2 * 256 ** proven.claim.counts[0]._replace(rows=MAX_FOLD_BITS).response_bytes < ORDER


def test_two_reports_that_err_in_opposite_ways_both_fail(setting):
    key, chunk = setting.key, generator("J")
    for up, down in [
        (change(parts=[chunk]), change(parts=[-chunk])),
        (add_plaintexts(key, 1, 0), add_plaintexts(key, -1, 0)),
    ]:
        assert failing(setting, STATEMENT, [(CONTEXT, forge(setting, mask=each)) for each in (up, down)]) == [0, 1]


def test_nothing_can_be_chosen_after_the_challenge(setting):
    """Each change keeps every equation true under the old challenge, so only the hash can refuse it."""
    proven = forge(setting)
    [proof], [e], blinding, key = proven.proof, challenges(proven), generator("H"), setting.key
    response = proof.response
    changed = [altered(proven, terms=[(proof.terms[0] + e) % ORDER, proof.terms[1] - 1])]
    for image, step in (proof.mask, 1), (proof.rows[0], e):
        noisier = [image.ciphertexts[0] * key.hs % key.n_squared, image.ciphertexts[1]]
        for new_image, new_response in [
            (image._replace(bits=image.bits + blinding), {"bits_blind": response.bits_blind + step}),
            (image._replace(ciphertexts=noisier), {"exponents": shifted(response.exponents, step)}),
            (
                change(parts=[blinding], handles=[setting.audit])(image),
                {"part_blinds": shifted(response.part_blinds, step)},
            ),
        ]:
            pieces = {"mask": new_image} if step == 1 else {"rows": [new_image]}
            changed.append(altered(proven, response=new_response, **pieces))
    assert failing(setting, STATEMENT, [(CONTEXT, each) for each in changed]) == list(range(7))


def test_a_proof_holds_only_for_its_context_and_statement(setting):
    proven = prove(setting, TINY, CONTEXT, [[1]])
    assert not holds(setting, proven, TINY, b"another sender")
    assert not holds(setting, proven, Statement([Part([ProofField(2, 0, 0, 9)])], plaintexts=1))
    with pytest.raises(InvalidProof, match="another statement"):
        failing(setting, STATEMENT, [(CONTEXT, proven)])


def test_harmless_factors_of_small_order_pass_every_time(setting):
    """Otherwise a node could pass one verifier by luck and fail the next."""

    def twisted(image):
        negated = [setting.key.n_squared - each for each in image.ciphertexts]
        return change(parts=[SMALL_ORDER], handles=[SMALL_ORDER])(image)._replace(ciphertexts=negated)

    proven = forge(setting, mask=twisted)
    assert all(holds(setting, proven) for _ in range(12))


def test_each_equation_of_a_batch_has_a_long_weight_of_its_own(setting):
    proof = forge(setting).proof
    lines = [line for _ in range(5) for line in verifier._equations(setting.claim(STATEMENT), CONTEXT, proof)]
    weights = {equation.weight for line in lines for equation in line}
    assert (len(weights), max(weights).bit_length()) == (35, 64)


def test_a_batch_names_exactly_the_forgers(setting, monkeypatch):
    monkeypatch.setattr(verifier, "_BATCH", 24)
    reports = [(CONTEXT, forge(setting))] * 50
    places = [0, 1, 2, 5, 11, 12, 23, 24, 30, 31, 40, 47, 48, 49]
    for place, make in zip(places, forgeries(setting).values(), strict=True):
        reports[place] = CONTEXT, make()
    assert failing(setting, STATEMENT, reports) == places


@given(st.lists(st.tuples(st.integers(1, 2**70), st.integers(0, 2**70)), min_size=1, max_size=8))
def test_a_product_of_powers_is_exact(powers):
    modulus, expected = 2**89 - 1, 1
    for base, exponent in powers:
        expected = expected * pow(base, exponent, modulus**2) % modulus**2
    assert verifier._product_of_powers([(mpz(base), each) for base, each in powers], mpz(modulus)) == expected


def test_any_changed_byte_is_refused(setting):
    data, readable = bytes(prove(setting, TINY, CONTEXT, [[1]])), []
    for place in range(len(data)):
        changed = bytearray(data)
        changed[place] ^= 1 << place % 8
        with contextlib.suppress(InvalidProof):
            readable.append((CONTEXT, Proven.from_bytes(setting, TINY, bytes(changed))))
    assert len(readable) > 1000
    assert failing(setting, TINY, readable) == list(range(len(readable)))


def test_every_proof_has_one_encoding(setting, private):
    data, key = bytes(prove(setting, TINY, CONTEXT, [[1]])), setting.key
    for changed, cause in [
        (data + b"\0", "bytes, not"),
        (data[:-1], "bytes, not"),
        (data[:1600] + (int.from_bytes(data[1600:1632]) + ORDER).to_bytes(32) + data[1632:], "scalar"),
        (int(key.n_squared + 1).to_bytes(512) + data[512:], "ciphertext"),
        (private.p.to_bytes(512) + data[512:], "ciphertext"),
        (bytes(512) + data[512:], "ciphertext"),
        (data[:512] + bytes(95) + b"\1" + data[608:], "curve"),
    ]:
        with pytest.raises(InvalidProof, match=cause):
            Proven.from_bytes(setting, TINY, changed)
    with pytest.raises(InvalidProof, match="one allowed encoding"):
        curve.decompress(b"\xc0" + bytes(46) + b"\1")


def test_fuzzed_bytes_are_refused_by_name(setting):
    genuine = bytes(prove(setting, TINY, CONTEXT, [[1]]))
    edges = st.sampled_from([512, 608, 704, 800, 1312, 1408, 1504, 1600, 1632, 1664, 1696, 1728, len(genuine) - 32])
    patches = st.binary(max_size=100) | st.sampled_from([bytes(96), b"\xff" * 96, curve.encode(SMALL_ORDER)])

    @settings(max_examples=150)
    @given(edges | st.integers(0, len(genuine)), patches)
    def fuzz(place, patch):
        data = genuine[:place] + patch + genuine[place + len(patch) :]
        with contextlib.suppress(InvalidProof):
            proven = Proven.from_bytes(setting, TINY, data)
            assert bytes(proven) == data
            assert holds(setting, proven, TINY) == (data == genuine)

    fuzz()


def test_every_secret_and_mask_is_fresh_and_of_full_length(setting):
    def drawn():
        reseed()
        [([row], mask)] = prover.prepare(setting.claim(TINY))
        blinds, masks = row.opening, mask.opening
        scalars = [blinds.bits_blind, masks.bits_blind, *blinds.part_blinds, *masks.part_blinds]
        return [*masks.bits, *blinds.exponents, *masks.exponents, *scalars, row.pad, mask.pad]

    columns = list(zip(*(drawn() for _ in range(40)), strict=True))
    assert [max(column).bit_length() for column in columns] == [192, 192, 1024, 1216, *[255] * 6]
    assert len({value for column in columns for value in column}) == 400


def test_prepared_masks_are_used_once_across_copies_and_threads(setting):
    setting.prepare(TINY, 12)
    stock = {bytes(each[0].mask.image.ciphertexts[0].to_bytes(512)) for each in setting._prepared[TINY.digest]}
    users = [pickle.loads(pickle.dumps(setting)), copy.copy(setting), copy.deepcopy(setting), *[setting] * 16]
    with ThreadPoolExecutor(4) as pool:
        proofs = list(pool.map(lambda each: prove(each, TINY, CONTEXT, [[1]]).proof, users))
    used = {bytes(proof[0].mask.ciphertexts[0].to_bytes(512)) for proof in proofs}
    assert len(used) == len(users)
    assert stock < used


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_reuse_masks(setting):
    setting.prepare(TINY)
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        os.write(write, bytes(prove(setting, TINY, CONTEXT, [[1]])))
        os._exit(0)
    os.waitpid(child, 0)
    theirs = Proven.from_bytes(setting, TINY, os.read(read, 4096))
    assert theirs.proof[0].mask.bits != prove(setting, TINY, CONTEXT, [[1]]).proof[0].mask.bits


def test_a_live_party_proves_verifies_and_encrypts_without_numpy(public):
    script = f"""
import sys
from cora.crypto import IntegerRange, PublicKey
key = PublicKey({public.n}, {public.hs})
key.noise.stay_small()
key.noise.expect(10**6)
key.encrypt_many(range(20))
ages = IntegerRange(key, 0, 120)
ages.verify(*ages.encrypt(7, b""), b"")
print("numpy" in sys.modules, 4_000_000 < key.noise.table_bytes <= 5_000_000)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


@pytest.mark.parametrize("factors", [[1], [1, 2, 3]])
def test_a_multiexp_over_lists_of_unequal_length_is_an_error(factors):
    with pytest.raises(ValueError, match="2 points"):
        curve.combine(curve.generators("G", 2), factors)
