import random
from types import SimpleNamespace

import pytest
from gmpy2 import powmod

from cheating import (
    CONTEXT,
    ENTRIES,
    FOLDED,
    FOLDED_VALUES,
    UPDATE,
    altered,
    challenges,
    folded_forgeries,
    forge,
    forge_rows,
    holds,
    shifted,
)
from cora.crypto import InvalidProof, OutOfRange, PublicKey
from cora.crypto.packing import Flags, Layout, Slot, check_slots
from cora.crypto.proofs import Part, Statement, add_handles, check_bounds, curve, failing, prove, prove_bounds, prover
from cora.crypto.proofs.claim import Claim, Transcript
from cora.crypto.proofs.curve import ORDER
from cora.crypto.proofs.limbs import LimbSum
from cora.crypto.proofs.statement import MAX_FOLD_BITS
from support import reseed


def laid_out(*slots, capacity=1984):
    layout = Layout([slots], senders=10, capacity=capacity)
    return layout, Statement([Part.of(layout.blocks[0])], layout.shared)


def test_a_report_of_mixed_layouts_holds_and_decrypts(setting, private):
    proven = prove(setting, FOLDED, CONTEXT, FOLDED_VALUES)
    assert holds(setting, proven, FOLDED)
    assert holds(setting, forge_rows(setting, {(1, 1): {}, (2, 1): {}, (3, 0): {}}), FOLDED)
    assert len(bytes(proven)) == setting.claim(FOLDED).size
    plaintexts = {number: private.raw_decrypt(each) for number, each in proven.ciphertexts.items()}
    assert plaintexts == {0: 2, 1: 10, 2: 7 + (8 << 130), 3: 3 + (1 << 130), 4: 7 << 8, 5: 5 + (6 << 8)}


@pytest.mark.parametrize("name", folded_forgeries(SimpleNamespace(key=None)))
def test_a_cheating_prover_is_refused(setting, name):
    reports = [prove(setting, FOLDED, CONTEXT, FOLDED_VALUES), folded_forgeries(setting)[name]()]
    assert failing(setting, FOLDED, [(CONTEXT, each) for each in reports]) == [1]


def test_each_term_is_fixed_before_its_challenge(setting):
    """A prover that could settle a term afterwards would hide any broken rule in it."""
    proven = prove(setting, FOLDED, CONTEXT, FOLDED_VALUES)
    terms, known = proven.proof[1].terms, challenges(proven, 1)
    assert len({*known, *challenges(proven, 0), *challenges(proven, 2)}) == 6
    for row in range(len(terms)):
        later = challenges(altered(proven, 1, terms=shifted(terms, *[0] * row, 1)), 1)
        assert [one == other for one, other in zip(known, later, strict=True)] == [each < row for each in (1, 2, 3)]
    same_sum = [term % ORDER for term in shifted(terms, 0, 0, known[2], -known[1])]
    assert not holds(setting, altered(proven, 1, terms=same_sum), FOLDED)


def test_the_seed_binds_the_keys_and_each_fold_draws_its_own_weights_from_it(setting):
    """Weights that are known beforehand would let broken rules cancel."""
    proof, key = prove(setting, FOLDED, CONTEXT, FOLDED_VALUES).proof, setting.key
    keys = (key, setting.audit), (PublicKey(key.n), setting.audit), (key, curve.generator("H"))
    seeds = [Claim(FOLDED, *each).seed(CONTEXT, [[*folded.rows, folded.mask] for folded in proof]) for each in keys]
    assert len({weight for seed in seeds for fold in (0, 1) for weight in Transcript(seed, fold).weights(2)}) == 12


@pytest.mark.parametrize("max_squares", [None, 10**6])
def test_many_rows_hold_and_one_bad_bit_among_them_does_not(setting, private, max_squares):
    layout, statement = laid_out(Slot(-3, 9, 699, max_squares), capacity=70)
    entries = random.Random(1).choices(range(-3, 10), k=699)
    values = [layout.blocks[0].lifted([entries])]
    proven = prove(setting, statement, CONTEXT, values)
    forged = forge_rows(setting, {(0, 40): {"bits": {7: 2}}}, statement=statement, values=values)
    assert failing(setting, statement, [(CONTEXT, proven), (CONTEXT, forged)]) == [1]
    assert private.raw_decrypt(proven.ciphertexts[69]) == layout.pack({0: [entries]})[69]


@pytest.mark.parametrize("rows", [1000, 4000])
def test_limbs_stay_exact_when_every_number_is_near_its_greatest(rows):
    fold = Statement([Part([], vectors=[ENTRIES.vectors[0]._replace(rows=rows, columns=500)])], 0).folds[0]
    near = random.Random(2)
    weights = [2**128 - near.getrandbits(10) - 1 for _ in range(fold.bit_count)]
    masks = [2**200 - near.getrandbits(10) - 1 for _ in range(fold.bit_count)]
    limbs, plain, ones = LimbSum(fold, weights, masks), prover.PlainSum(fold, weights, masks), b"\1" * fold.bit_count
    for _ in range(rows - 1):
        limbs.add(ones, 2**128 - 1)
    plain.add(ones, (rows - 1) * (2**128 - 1))
    assert (limbs.cross_term(ones), limbs.integers()) == (plain.cross_term(ones), plain.integers())


def test_masks_grow_with_the_rows_and_every_row_has_its_own_randomness(setting):
    _, statement = laid_out(Slot(0, 1, 40 * 64, max_squares=9), capacity=160)
    reseed()
    [(rows, mask), _] = prover.prepare(setting.claim(statement))
    assert (len(rows), max(mask.opening.bits).bit_length()) == (64, 128 + 6 + 64)
    assert mask.opening.exponents[0] >> 1024 + 128 + 6 + 64 - 24
    assert mask.opening.squares >> 230
    drawn = [each for row in rows for each in (row.pad, row.opening.bits_blind, *row.opening.part_blinds)]
    assert len({each >> 200 for each in drawn} | {row.opening.exponents[0] >> 960 for row in rows}) == 5 * 64


def test_the_large_table_gives_the_powers_of_given_exponents(public):
    key, chance = PublicKey(public.n, public.hs), random.Random(3)
    exponents = [0, 2**1024 - 1, *(chance.getrandbits(1024) for _ in range(298))]
    key.noise.expect(2000)
    assert key.noise._bulk
    powers = key.noise.powers(exponents)
    assert powers[:4] + powers[-2:] == [powmod(key.hs, each, key.n_squared) for each in exponents[:4] + exponents[-2:]]


def test_a_group_of_flags_binds_across_plaintexts(setting):
    """In rows, it would allow one flag in each."""
    layout, statement = laid_out(Flags(30), capacity=120)
    assert (layout.plaintexts, len(statement.folds)) == (3, 1)
    values = [layout.blocks[0].lifted([0])]
    assert holds(setting, forge(setting, statement=statement, values=values), statement)
    assert not holds(setting, forge(setting, bits={29: 1}, statement=statement, values=values), statement)


def test_a_bound_on_squares_limits_the_number_of_ones(setting):
    layout, statement = laid_out(Slot(0, 1, 7, max_squares=2), capacity=16)
    block = layout.blocks[0]
    assert holds(setting, prove(setting, statement, CONTEXT, [block.lifted([[0, 1, 0, 0, 0, 0, 1]])]), statement)
    with pytest.raises(OutOfRange, match="0 to 2, not 3"):
        prove(setting, statement, CONTEXT, [block.lifted([[1, 1, 0, 0, 0, 0, 1]])])


def test_honest_padding_adds_no_square(setting):
    layout, statement = laid_out(Slot(-5, 5, 3, max_squares=25), capacity=16)
    assert holds(setting, prove(setting, statement, CONTEXT, [layout.blocks[0].lifted([[3, 0, -4]])]), statement)


def test_unsound_vectors_are_refused():
    [update] = UPDATE.vectors
    with pytest.raises(OutOfRange, match="squares"):  # they could wrap around the group's order
        Statement([Part([], vectors=[update._replace(span=2**125, width=130)])], 0)
    with pytest.raises(OutOfRange, match="more than a proof can hold"):
        Statement([Part([], vectors=[update._replace(rows=MAX_FOLD_BITS // 8)])], 0)
    for slot in Slot(1, 5, 3, 9), Slot(0, 5, None, 9), Slot(0, 5, 3, -1):
        with pytest.raises(OutOfRange, match="bounds its squares"):
            check_slots([slot])


def test_one_audit_holds_every_row_to_its_total(setting, audit_key):
    reports = [prove(setting, FOLDED, CONTEXT, FOLDED_VALUES) for _ in range(2)]
    commitments, handles = [each.commitments[0] for each in reports], add_handles(each.handles[0] for each in reports)
    totals = [2 * each for each in FOLDED_VALUES[0]]
    assert audit_key.confirms(ENTRIES, commitments, handles, totals)
    for errors in *([0] * place + [1] for place in range(7)), [0, 1, 0, -1], [0, 0, 0, 1, 0, -1], [1, -1]:
        assert not audit_key.confirms(ENTRIES, commitments, handles, shifted(totals, *errors))
    short = [each[: -curve.POINT_BYTES] for each in commitments]
    assert not audit_key.confirms(ENTRIES, short, handles, totals)
    assert not audit_key.confirms(ENTRIES, [commitments[0], short[1]], handles, totals)
    assert not audit_key.confirms(ENTRIES, commitments, handles[: -curve.POINT_BYTES], totals)


def test_noise_for_a_vector_is_proven_within_its_bounds(setting, audit_key):
    report, noise = prove(setting, FOLDED, CONTEXT, FOLDED_VALUES), [3, 1, 2, 3, 4, 5, 10]
    proof, handles = prove_bounds(setting, ENTRIES, CONTEXT, noise)
    commitments = [report.commitments[0], check_bounds(ENTRIES, CONTEXT, proof)]
    totals = shifted(FOLDED_VALUES[0], *noise)
    assert audit_key.confirms(ENTRIES, commitments, add_handles([report.handles[0], handles]), totals)
    with pytest.raises(InvalidProof):
        check_bounds(ENTRIES, b"another round", proof)
