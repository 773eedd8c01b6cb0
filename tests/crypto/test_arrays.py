import contextlib
import math
import pickle
import struct
import threading
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.crypto import ArrayMismatch, CoraError, InvalidCiphertext, KeyMismatch, OutOfRange, PrivateKey, PublicKey
from cora.crypto.randomisers.comb import Comb

UNIT = {"low": -1, "high": 1, "resolution": 1e-6, "max_terms": 1000}


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (66,), (67,), (2, 5, 15)], ids=str)
def test_any_shape_survives_bytes_and_a_sum(public, private, shape):
    updates = np.random.default_rng(0).uniform(-1, 1, (3, *shape))
    received = [public.array(bytes(public.encrypt_array(each.T, **UNIT))) for each in updates]
    total = public.array(bytearray(bytes(sum(received))))
    decrypted = private.decrypt_array(pickle.loads(pickle.dumps(total)))
    assert (total.shape, total.terms, decrypted.shape) == (shape[::-1], 3, shape[::-1])
    np.testing.assert_allclose(decrypted, updates.round(6).sum(axis=0).T, rtol=0, atol=1e-12)


@settings(max_examples=25)
@given(st.integers(-50, 50), st.integers(1, 40), st.lists(st.integers(-4, 4), min_size=1, max_size=4), st.data())
def test_whole_weights_are_exact_up_to_the_last_term(public, private, low, span, weights, data):
    scale = {"low": low, "high": low + span, "resolution": 1, "max_terms": max(1, sum(map(abs, weights)))}
    values = st.lists(st.sampled_from([low, low + span, low + span // 2]), min_size=5, max_size=5)
    rows = [data.draw(values) for _ in weights]
    total = sum(weight * public.encrypt_array(row, **scale) for weight, row in zip(weights, rows, strict=True))
    assert private.decrypt_array(public.array(bytes(total))).tolist() == (np.array(weights) @ rows).tolist()


def test_full_slots_at_the_top_of_a_plaintext_do_not_wrap(public, private):
    scale = {"low": 0, "high": 1, "resolution": 1, "max_terms": 255}  # 256 slots of 8 bits would pass n
    ones = public.encrypt_array(np.ones(300), **scale)
    assert set(private.decrypt_array(ones * 255)) == {255}
    assert set(private.decrypt_array(ones * -255)) == {-255}


def test_any_plain_number_multiplies(public, private):
    x, y = np.array([0.3, -1.0]), np.array([0.25, 1.0])
    first, second = (public.encrypt_array(each, **UNIT) for each in (x, y))
    assert private.decrypt_array(first).tolist() == [0.3, -1.0]
    for encrypted, plain in [
        (first - second, x - y),
        (0 - first, -x),
        (np.float32(0.5) * first * -0.123456789, x * -0.0617283945),
        ((first + second) / -2, (x + y) / -2),
        (0.3 * first + 0.7 * second, 0.3 * x + 0.7 * y),
        (first / 3 - second * np.int8(-128), x / 3 + 128 * y),
        (first * Fraction(2, 3) + second * 0, x * 2 / 3),
        (np.mean([first, second]), (x + y) / 2),
    ]:
        np.testing.assert_allclose(private.decrypt_array(public.array(bytes(encrypted))), plain, rtol=1e-14)


def test_what_could_overflow_is_refused(public):
    array = public.encrypt_array([0.0], **UNIT | {"max_terms": 3})
    for overflow in (lambda: sum([array] * 4), lambda: array * -4, lambda: 2 * array - 2 * array):
        with pytest.raises(OutOfRange, match="4 terms could overflow"):
            overflow()
    for number in (math.nan, math.inf, 1e-200, 10**400):
        with pytest.raises(OutOfRange):
            array * number


def test_a_mix_of_shapes_scales_or_keys_is_refused(public, stranger):
    array = public.encrypt_array(np.zeros((2, 3)), **UNIT)
    with pytest.raises(ArrayMismatch, match=r"\(2, 3\) and \(3, 2\)"):
        array + public.encrypt_array(np.zeros((3, 2)), **UNIT)
    for other in ({"low": -2}, {"high": 2}, {"resolution": 1e-5}, {"max_terms": 999}):
        with pytest.raises(ArrayMismatch, match="scales"):
            array - public.encrypt_array(np.zeros((2, 3)), **UNIT | other)
    for weight in (math.pi, 0.001, 1e-9):
        with pytest.raises(ArrayMismatch, match="no common scale"):
            array + array * weight
    theirs = stranger.public.encrypt_array(np.zeros((2, 3)), **UNIT)
    for mix in (lambda: array + theirs, lambda: public.array(bytes(theirs)), lambda: stranger.decrypt_array(array)):
        with pytest.raises(KeyMismatch):
            mix()
    for mix in (lambda: array + 1, lambda: np.ones(3) + array, lambda: array * array, lambda: array * np.ones(3)):
        with pytest.raises(TypeError, match="encrypted array"):
            mix()


@pytest.mark.parametrize(
    ("values", "error", "cause"),
    [
        ([[0, 0], [1.0000001, 0]], OutOfRange, r"at \[1, 0\] is 1.0000001"),
        (np.array([-2], dtype=np.int8), OutOfRange, "is -2"),
        ([0, math.nan], OutOfRange, "NaN"),
        (-math.inf, OutOfRange, "-inf"),
        (np.ma.array([0, 1], mask=[0, 1]), OutOfRange, "masked"),
        ([[0], [0, 0]], CoraError, "no array"),
        ([1j], TypeError, "complex"),
        (["0.5"], TypeError, "real numbers"),
        ([None], TypeError, "real numbers"),
    ],
)
def test_bad_values_are_named(public, values, error, cause):
    with pytest.raises(error, match=cause):
        public.encrypt_array(values, **UNIT)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"low": 1}, "below high"),
        ({"high": math.nan}, "below high"),
        ({"resolution": 0}, "resolution"),
        ({"resolution": 5}, "one value"),
        ({"resolution": 1e-15}, "float64"),
        ({"max_terms": 0}, "max_terms"),
    ],
)
def test_bad_scales_are_named(public, terms, cause):
    with pytest.raises(OutOfRange, match=cause):
        public.encrypt_array([], **UNIT | terms)


def test_a_float32_clipped_to_the_range_is_inside_it(public, private):
    clipped = np.clip(np.float32([-5, 5]), -0.1, 0.1)
    array = public.encrypt_array(clipped, low=-0.1, high=0.1, resolution=1e-9)
    assert private.decrypt_array(array).tolist() == [-0.1, 0.1]


def test_damaged_bytes_are_refused(public, private):
    array = public.encrypt_array([0.5, 1], **UNIT)
    data = bytes(array)
    for damaged in [
        b"",
        b"A2" + data[2:],
        data[:-1],
        data + b"\0",
        data[:-512] + bytes(512),
        data[:-512] + b"\xff" * 512,
        bytes(public.encrypt(1)),
        bytes(replace(array, added=1001)),
        bytes(replace(array, factor=math.nan)),
        bytes(replace(array, shape=(2**40,))),
        bytes(replace(array, shape=(0, 2**63), ciphertexts=())),
        bytes(replace(array, shape=(1,) * 65)),
    ]:
        with pytest.raises(InvalidCiphertext):
            public.array(damaged)
    beyond_the_slots = replace(array, ciphertexts=(public.raw_encrypt(1 << 2046),))
    for forged in (replace(array + array, added=1), beyond_the_slots):
        with pytest.raises(OutOfRange, match="damaged or forged"):
            private.decrypt_array(public.array(bytes(forged)))


def test_fuzzed_headers_are_refused_or_decrypt(public, private):
    genuine = bytes(public.encrypt_array([[0.5, 1]], **UNIT))

    @settings(max_examples=150)
    @given(
        st.sampled_from(range(18, 75, 8)) | st.integers(0, 95),
        st.binary(max_size=9) | st.floats().map(struct.Struct(">d").pack),
    )
    def fuzz(place, patch):
        data = genuine[:place] + patch + genuine[place + len(patch) :]
        with contextlib.suppress(CoraError):
            array = public.array(data)
            assert bytes(array) == data
            assert np.isfinite(private.decrypt_array(array)).all()

    fuzz()


def test_large_arrays_are_spread_over_threads(public, private, monkeypatch):
    key, threads = PublicKey.from_bytes(bytes(public)), {"powers": set(), "raw_decrypt": set()}
    key.noise.expect(2000)
    for owner, name in (Comb, "powers"), (PrivateKey, "raw_decrypt"):

        def noted(*arguments, name=name, original=getattr(owner, name), **options):  # noqa: B008
            threads[name].add(threading.get_ident())
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, noted)
    values = np.random.default_rng(0).uniform(-1, 1, 66 * 520).round(6)
    array = key.encrypt_array(values, **UNIT, threads=2)
    assert len(bytes(array)) < 9 * len(values)
    assert len({each % key.n for each in array.ciphertexts}) == 520
    some = replace(array, shape=(26, 66), ciphertexts=array.ciphertexts[::20])
    assert (private.decrypt_array(some, threads=2) == values.reshape(-1, 66)[::20]).all()
    assert all(each and threading.get_ident() not in each for each in threads.values())
    assert private.decrypt_many(public.encrypt_many(range(-9, 9))) == list(range(-9, 9))
