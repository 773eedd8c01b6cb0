import copy
import itertools
import json
import math
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gmpy2 import is_prime
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.crypto import (
    InvalidCiphertext,
    InvalidKey,
    KeyMismatch,
    OutOfRange,
    PrivateKey,
    PublicKey,
    generate_keypair,
    phe_interop,
    pheutil,
)
from support import reseed


@settings(max_examples=15)
@given(st.lists(st.integers(-(2**1990), 2**1990), max_size=4), st.integers(-1000, 1000))
def test_arithmetic_matches_integers(public, private, values, factor):
    total = public.sum(public.encrypt_many(values))
    assert private.decrypt(total) == private.decrypt(total, threaded=True) == sum(values)
    assert private.decrypt(7 - total * factor - public.encrypt(2)) == 5 - sum(values) * factor


def test_keys_suit_the_fast_randomisers(public, private):
    assert (public.bits, private.p % 4, private.q % 4, math.gcd(private.p - 1, private.q - 1)) == (2048, 3, 3, 2)
    assert private.decrypt(public.ciphertext(public.hs)) == 0
    assert generate_keypair()[0].bits == 3072


@pytest.mark.parametrize("bits", [257, 1024, 2047, 2049, 1 << 20])
def test_bad_key_sizes_are_refused(bits):
    with pytest.raises(InvalidKey, match=str(bits)):
        generate_keypair(bits)


def test_bad_keys_are_refused_on_loading(public, private, stranger):
    with pytest.raises(InvalidKey, match="1024"):
        PrivateKey.from_phe(phe_interop.generate(1024))
    for p, q in [(1, public.n), (stranger.p, stranger.q)]:
        with pytest.raises(InvalidKey):
            PrivateKey(public, p, q)


def test_weak_bases_are_refused(public, private):
    n, p, q = public.n, private.p, private.q

    def joined(modulo_p, modulo_q):
        return (modulo_p * q * pow(q, -1, p) + modulo_q * p * pow(p, -1, q)) % n

    for hs in (1, n * n - 1, n + 1, 5 * n - 1, joined(1, -1), joined(-1, public.hs)):
        with pytest.raises(InvalidKey, match="small order"):
            PublicKey(n, hs)
    prime = next(each for each in itertools.count(p - p % 128 + 1, 128) if is_prime(each))
    with pytest.raises(InvalidKey, match="small order"):
        PublicKey(prime * q, pow(3, (prime - 1) // 128, prime * q))  # modulo that prime, its 128th power is 1
    for hs in (0, -public.hs, p, n * n + public.hs):
        with pytest.raises(InvalidKey, match="does not belong"):
            PublicKey(n, hs)
    with pytest.raises(InvalidKey, match="no encryption of zero"):
        PrivateKey(PublicKey(n, int(public.encrypt(1))), p, q)


def test_another_base_is_another_key(public, private):
    other, bare = PublicKey(public.n, int(public.encrypt(0))), PublicKey.from_phe(public.to_phe())
    assert len({public, other, bare}) == len({key.fingerprint for key in (public, other, bare)}) == 3
    assert public != other
    assert public == PublicKey.from_bytes(bytes(public))
    with pytest.raises(KeyMismatch):
        private.decrypt(other.encrypt(1))
    assert private.decrypt(bare.encrypt(1) + bare.ciphertext(bytes(public.encrypt(2))) + public.encrypt(3)) == 6
    assert PrivateKey.from_phe(private.to_phe()).decrypt(public.encrypt(4)) == 4


def test_what_the_first_release_stored_still_opens():
    stored = json.loads((Path(__file__).parent / "vectors" / "release-0.1.0.json").read_text())
    private = pheutil.load_private_key(stored["private key"])
    public = PublicKey.from_bytes(bytes.fromhex(stored["public key"]))
    ciphertext = public.ciphertext(bytes.fromhex(stored["ciphertext of -25"]))
    assert (public, private.decrypt(ciphertext)) == (private.public, -25)
    assert bytes(ciphertext).hex() == stored["ciphertext of -25"]


@pytest.mark.parametrize("value", [1.0, np.float32(2), "3", None])
def test_only_integers_are_encrypted(public, value):
    with pytest.raises(TypeError, match="integer"):
        public.encrypt(value)


def test_the_largest_integers_add_up_and_larger_ones_are_refused(public, private):
    assert private.decrypt(public.sum(public.encrypt_many([public.max_int] * 3))) == 3 * public.max_int
    assert private.decrypt(public.encrypt(np.int64(-5))) == -5
    for value in (public.max_int + 1, -public.n):
        with pytest.raises(OutOfRange):
            public.encrypt(value)
    with pytest.raises(OutOfRange):
        private.decrypt(public.encrypt(public.max_int) * 2**41)


def test_invalid_ciphertexts_are_refused(public, private):
    for value in (0, -1, public.n**2, public.n**2 + 1, 5 * private.p, bytes(public.encrypt(1))[:-1], b""):
        with pytest.raises(InvalidCiphertext):
            public.ciphertext(value)


def test_two_keys_never_mix(public, stranger):
    ours, theirs = public.encrypt(1), stranger.public.encrypt(1)
    for mix in (
        lambda: ours + theirs,
        lambda: public.sum([ours, theirs]),
        lambda: stranger.decrypt(ours),
        lambda: stranger.decrypt(pickle.loads(pickle.dumps(ours))),
        lambda: public.ciphertext(bytes(theirs)),
        lambda: public.ciphertext_from_phe(theirs.to_phe()),
    ):
        with pytest.raises(KeyMismatch):
            mix()


def test_ciphertexts_never_change(public):
    first, second = public.encrypt_many([1, 2])
    before = bytes(first), bytes(second)
    total = first + second
    assert (bytes(first), bytes(second)) == before
    assert public.ciphertext(bytes(total)) == public.ciphertext(int(total)) == total
    assert len({first, first + 0, first * 1}) == 3


def test_phe_reads_ours_and_we_read_phe(public, private):
    assert private.to_phe().decrypt(public.encrypt(-9).to_phe()) == -9
    theirs = phe_interop.generate(2048)
    imported = PrivateKey.from_phe(theirs)
    total = imported.public.ciphertext_from_phe(theirs.public_key.encrypt(-4)) + imported.public.encrypt(30)
    assert imported.decrypt(total) == theirs.raw_decrypt(int(total)) == 26
    with pytest.raises(InvalidCiphertext, match="integers"):
        imported.public.ciphertext_from_phe(theirs.public_key.encrypt(0.5))


def test_the_public_key_alone_encrypts(public, private):
    assert private.decrypt(PublicKey.from_bytes(bytes(public)).encrypt(12)) == 12


def test_precomputed_randomisers_are_used_once_across_copies_and_threads(public):
    key = PublicKey.from_bytes(bytes(public))
    key.precompute(150)
    keys = [key] * 200 + [pickle.loads(pickle.dumps(key)), copy.deepcopy(key), copy.copy(key)]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda each: int(each.encrypt(0)), keys))) == len(keys)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_reuse_randomisers(public):
    public.precompute(2)
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        os.write(write, bytes(public.encrypt(0)))
        os._exit(0)
    os.waitpid(child, 0)
    assert public.ciphertext(os.read(read, 4096)) != public.encrypt(0)


def test_a_node_and_an_aggregator_start_without_the_numerical_libraries():
    script = "import sys, cora.nodes.node, cora.aggregation.aggregator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "scipy", "pandas", "matplotlib", "phe"} & set(loaded)


def test_secret_exponents_go_through_the_constant_time_power(public, private, monkeypatch):
    moduli = []
    for module in ("paillier", "randomisers.source"):
        monkeypatch.setattr(f"cora.crypto.{module}.powmod_sec", lambda *each: moduli.append(each[2]) or pow(*each))
    assert private.decrypt(PublicKey.from_bytes(bytes(public)).encrypt(5)) == 5
    assert moduli == [public.n**2, private.p**2, private.q**2]


@pytest.mark.parametrize("count", [1, 3], ids=["without a table", "with one"])
def test_no_seed_fixes_the_randomiser(public, count):
    def first_ciphertext():
        reseed()
        return PublicKey.from_bytes(bytes(public)).encrypt_many([0] * count)[0]

    assert first_ciphertext() != first_ciphertext()
