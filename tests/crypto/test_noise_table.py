import random

import numpy as np
import pytest
from gmpy2 import mpz, powmod

from cora.crypto import CoraError, PublicKey
from cora.crypto.comb import Comb
from cora.crypto.residues import Residues, _choose_primes
from cora.crypto.shape import BATCH, MAX_TABLE_BYTES, Shape, best_shape

KEY_BITS = [2048, 2056, 3072, 4096, 8192]


@pytest.mark.parametrize("bits", KEY_BITS)
@pytest.mark.parametrize("edge", ["least", "greatest"])
def test_long_chains_of_products_are_exact(bits, edge):
    n = (1 << bits - 1) + 1 if edge == "least" else (1 << bits) - 1
    residues, draw = Residues(n), random.Random(bits)
    factors = [0, 1, n - 1, n, n + 1, n * n - 1, *(draw.randrange(n * n) for _ in range(10))]
    numbers, encoded = residues.encode(factors[::-1]), residues.as_factors(residues.encode(factors))
    for _ in range(40):
        residues.multiply(numbers, residues.as_factors(numbers))
        residues.multiply(numbers, encoded)
    pairs = zip(factors[::-1], factors, strict=True)
    expected = [powmod(x, 2**40, n * n) * powmod(y, 2**40 - 1, n * n) % (n * n) for x, y in pairs]
    assert residues.decode(numbers) == [divmod(value, n)[::-1] for value in expected]
    assert residues.decode(residues.encode(factors)) == [divmod(value, n)[::-1] for value in factors]


@pytest.mark.parametrize("bits", KEY_BITS)
def test_no_sum_of_products_can_round(bits):
    a, _ = _choose_primes((1 << bits) - 1)
    greatest_remainder = max(a) // 2 + 2
    assert (len(a) + 3) * greatest_remainder**2 + max(a) < 2**53
    assert 16 * (len(a) + 1) <= Shape(0, 1, 1).size(bits)


def test_a_modulus_with_one_of_the_small_primes_still_works():
    n = _choose_primes((1 << 2048) - 1)[0][0] * ((1 << 2023) + 1)
    residues = Residues(n)
    assert n.bit_length() == 2048
    assert residues.decode(residues.encode([n + 2])) == [(2, 1)]


@pytest.mark.parametrize("shape", [Shape(4, 1, 256), Shape(5, 10, 205), Shape(8, 8, 128), Shape(9, 7, 114)])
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
        Comb(mpz(public.hs), mpz(public.n), Shape(4, 4, 256))


def test_batches_of_any_length_give_distinct_right_ciphertexts(public, private):
    key = PublicKey.from_bytes(bytes(public))
    batches = [key.encrypt_many(range(count)) for count in (2 * BATCH + 1, 1, 3)]
    assert key.noise.table_bytes
    assert [private.decrypt(key.sum(batch)) for batch in batches] == [BATCH * (2 * BATCH + 1), 0, 3]
    assert len({int(each) % key.n for batch in batches for each in batch}) == 2 * BATCH + 5


@pytest.mark.parametrize("encrypt", [lambda key: key.encrypt(1), lambda key: key.encrypt_many([1, 2])])
def test_a_streak_of_small_calls_earns_a_table(public, encrypt):
    key = PublicKey.from_bytes(bytes(public))
    for _ in range(50):
        encrypt(key)
    assert key.noise.table_bytes


@pytest.mark.parametrize("bits", KEY_BITS)
def test_tables_grow_with_the_work_and_keep_the_exponent_length(bits):
    assert best_shape(bits, 1, None, MAX_TABLE_BYTES) is None
    shapes = [best_shape(bits, 10**power, None, MAX_TABLE_BYTES) for power in range(2, 9)]
    assert [shape.entries for shape in shapes] == sorted(shape.entries for shape in shapes)
    assert all(shape.size(bits) <= 170e6 and shape.teeth * shape.digits >= bits / 2 for shape in shapes)
