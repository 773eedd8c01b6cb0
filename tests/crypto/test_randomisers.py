import itertools
import math
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gmpy2 import mpz, powmod
from threadpoolctl import threadpool_limits

from cora.common.errors import CoraError
from cora.crypto import PublicKey
from cora.crypto.randomisers.comb import Comb
from cora.crypto.randomisers.residues import Residues, choose_primes, count_limbs, join_limbs
from cora.crypto.randomisers.shape import BATCH, MAX_TABLE_BYTES, CombShape, best_shape
from cora.crypto.randomisers.small import SMALL_TABLE_BYTES, SmallComb, most_teeth

KEY_BITS = [2048, 2056, 3072, 4096, 8192]


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def products(residues, firsts, seconds):
    pair = np.stack([residues.encode(firsts), residues.encode(seconds)])
    residues.multiply_digits(pair)
    return pair


def decoded(residues, number, n):
    return [(low + n * high) % (n * n) for low, high in residues.decode(number)]


@pytest.mark.parametrize("bits", KEY_BITS)
@pytest.mark.parametrize("edge", ["least", "greatest"])
def test_long_chains_of_products_are_exact(bits, edge):
    n = (1 << bits - 1) + 1 if edge == "least" else (1 << bits) - 1
    residues, draw = Residues(n), random.Random(bits)
    firsts, seconds = ([0, 1, n - 1, n - 2, *(draw.randrange(n) for _ in range(12))] for _ in range(2))
    over_a = pow(residues.montgomery, -1, n * n)
    exact = start = [x * y * over_a % (n * n) for x, y in zip(firsts, seconds, strict=True)]
    number, factor = products(residues, firsts, seconds), products(residues, firsts, seconds)
    for _ in range(12):
        residues.multiply(number, number)
        residues.multiply(number, factor)
        exact = [(x * over_a) ** 2 * y % (n * n) for x, y in zip(exact, start, strict=True)]
    assert decoded(residues, number, n) == [x * over_a % (n * n) for x in exact]


@pytest.mark.parametrize("bits", KEY_BITS)
def test_no_sum_can_round_and_no_digit_can_outgrow_its_primes(bits):
    n = (1 << bits) - 1
    a, b = choose_primes(n)
    greatest_remainder = max(b) // 2 + 2
    assert (len(b) + 3) * greatest_remainder**2 + max(b) < 2**53
    assert math.prod(b) > 4 * len(a) * math.prod(a) > 32 * len(a) ** 2 * n
    assert 8 * (len(b) + 1) + 2 * count_limbs(bits) <= CombShape(0, 1, 1).size(bits)


def test_a_modulus_with_one_of_the_small_primes_still_works():
    prime = choose_primes((1 << 2048) - 1)[0][0]
    n = prime * ((1 << 2048 - prime.bit_length()) + 1)
    residues = Residues(n)
    assert n.bit_length() == 2048
    assert decoded(residues, products(residues, [2], [3]), n)[0] * residues.montgomery**2 % (n * n) == 6


def test_limbs_of_any_sign_join_up():
    rows = [[0, 0, 0, 0, 0], [-(2**61), 2**61, -1, 5, -(2**61)], [2**61] * 5]
    assert join_limbs(np.array(rows)) == [sum(limb << 16 * at for at, limb in enumerate(row)) for row in rows]


@pytest.mark.parametrize(
    "shape", [CombShape(5, 10, 206), CombShape(7, 4, 148), CombShape(8, 8, 128), CombShape(9, 32, 114)]
)
def test_the_comb_gives_true_powers_and_uses_every_exponent_bit_once(public, shape):
    comb = Comb(mpz(public.hs), mpz(public.n), shape)
    digits = np.random.default_rng(1).integers(0, 1 << 16, (shape.digits, 3), dtype=np.uint16)
    digits[:, 0], digits[:, -1] = 0, 0xFFFF
    by_column = sorted(range(shape.digits), key=lambda cell: cell % shape.columns)
    for chosen, (low, high) in zip(digits.T.tolist(), comb.powers(digits), strict=True):
        exponent = sum(
            (chosen[cell] >> tooth & 1) << tooth * shape.digits + place
            for place, cell in enumerate(by_column)
            for tooth in range(shape.teeth)
        )
        assert low + high * public.n == powmod(public.hs, exponent, public.n**2)
    assert exponent == 2 ** (shape.teeth * shape.digits) - 1


def test_a_matrix_product_that_rounds_is_caught_before_any_encryption(public, monkeypatch):
    exact = np.matmul
    monkeypatch.setattr(np, "matmul", lambda first, second, out: exact(first, second, out=out, dtype=np.float32))
    with pytest.raises(CoraError, match="numpy"):
        Comb(mpz(public.hs), mpz(public.n), CombShape(4, 8, 256))


def test_batches_of_any_length_give_distinct_right_ciphertexts(public, private):
    key = PublicKey.from_bytes(bytes(public))
    key.noise.expect(2000)
    batches = [key.encrypt_many(range(count)) for count in (2 * BATCH + 1, 1, 3)]
    assert key.noise._bulk
    assert [private.decrypt(key.sum(batch)) for batch in batches] == [BATCH * (2 * BATCH + 1), 0, 3]
    assert len({int(each) % key.n for batch in batches for each in batch}) == 2 * BATCH + 5


@pytest.mark.parametrize("encrypt", [lambda key: key.encrypt(1), lambda key: key.encrypt_many([1, 2])])
@pytest.mark.parametrize(("pause", "earned"), [(0.001, True), (10, False)])
def test_a_streak_of_small_calls_earns_a_table(public, monkeypatch, encrypt, pause, earned):
    clock = SimpleNamespace(monotonic=itertools.count(100, pause).__next__)
    monkeypatch.setattr("cora.crypto.randomisers.source.time", clock)
    monkeypatch.setattr(SmallComb, "power", lambda *_: (mpz(1), mpz(0)))  # only to save time
    key = PublicKey.from_bytes(bytes(public))
    for _ in range(2000):
        encrypt(key)
    assert (key.noise.table_bytes > SMALL_TABLE_BYTES) == earned


@pytest.mark.parametrize("bits", KEY_BITS)
def test_tables_grow_with_the_work_and_keep_the_exponent_length(bits):
    assert best_shape(bits, 1, None, MAX_TABLE_BYTES) is None
    shapes = [best_shape(bits, 10**power, None, MAX_TABLE_BYTES) for power in range(4, 9)]
    assert [shape.entries for shape in shapes] == sorted(shape.entries for shape in shapes)
    assert all(shape.size(bits) <= 170e6 and shape.teeth * shape.digits >= bits / 2 for shape in shapes)


@pytest.mark.parametrize("teeth", [5, 8])
def test_the_small_table_gives_true_powers_of_any_length(public, teeth):
    comb, draw = SmallComb(mpz(public.hs), mpz(public.n), 1024, teeth), random.Random(teeth)
    for exponent in [0, 1, 2**1024 - 1, 2**1300, *(draw.getrandbits(bits) for bits in (170, 1024, 1216, 1400))]:
        low, high = comb.power(exponent)
        assert low + high * public.n == powmod(public.hs, exponent, public.n**2)


@pytest.mark.parametrize("bits", [2048, 3072])
def test_the_small_table_takes_no_more_memory_than_it_says(bits):
    n = mpz(2) ** bits - 1
    comb = SmallComb(mpz(2**61 - 1) ** 200 % n**2, n, 64, most_teeth(bits, SMALL_TABLE_BYTES))
    measured = sum(sys.getsizeof(each) + 8 for block in comb._blocks for numbers in block for each in numbers)
    assert 0.8 * comb.size < measured <= comb.size <= 5_000_000


def assert_all_bits_are_random(rows):
    """Each bit is set in about half of 400 rows; the limits are eight deviations away."""
    assert len(rows) == 400
    assert np.all(np.abs(np.mean(rows, axis=0) - 0.5) < 0.2)


@pytest.mark.parametrize("max_table_bytes", [0, SMALL_TABLE_BYTES], ids=["no table", "the small table"])
def test_a_single_exponent_has_half_as_many_random_bits_as_n(public, monkeypatch, max_table_bytes):
    key, exponents = PublicKey.from_bytes(bytes(public)), []
    key.noise.max_table_bytes = max_table_bytes
    monkeypatch.setattr(SmallComb, "power", lambda _, exponent: exponents.append(exponent) or (mpz(1), mpz(0)))
    monkeypatch.setattr(
        "cora.crypto.randomisers.source.powmod_sec", lambda _, each, __: exponents.append(each) or mpz(1)
    )
    key.encrypt_many([0] * 400)
    assert_all_bits_are_random([[exponent >> bit & 1 for bit in range(1024)] for exponent in exponents])


def test_a_bulk_exponent_has_half_as_many_random_bits_as_n(public, monkeypatch):
    key, drawn, powers = PublicKey.from_bytes(bytes(public)), [], Comb.powers
    key.noise.expect(2000)
    monkeypatch.setattr(Comb, "powers", lambda comb, digits: drawn.extend(digits.T) or powers(comb, digits))
    assert len(set(key.noise.make(400))) == 400
    rows = np.concatenate([np.array(drawn) >> tooth & 1 for tooth in range(key.noise._bulk.shape.teeth)], axis=1)
    assert rows.shape[1] >= 1024
    assert_all_bits_are_random(rows)
