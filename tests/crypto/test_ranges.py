import pytest

from cora.crypto import IntegerRange, InvalidProof, KeyMismatch, OutOfRange


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-40, 85), (7, 7), (2**900, 2**900 + 2**250 - 1)], ids=range(4))
def test_both_ends_are_proven_and_their_neighbours_refused(public, private, low, high):
    allowed = IntegerRange(public, low, high)
    for value in (low, high):
        ciphertext, proof = allowed.encrypt(value, b"alice")
        allowed.verify(public.ciphertext(bytes(ciphertext)), proof, b"alice")
        assert private.decrypt(ciphertext) == value
    for value in (low - 1, high + 1):
        with pytest.raises(OutOfRange, match="outside"):
            allowed.encrypt(value, b"alice")


def test_a_batch_names_what_verify_refuses(public, stranger):
    ages = IntegerRange(public, 0, 120)
    ciphertext, proof = ages.encrypt(42, b"alice")
    good = ciphertext, proof, b"alice"
    entries = [
        (ciphertext, proof[:-1], b"alice"),
        good,
        (ciphertext + 1000, proof, b"alice"),
        (stranger.public.encrypt(42), proof, b"alice"),
        good,
        (ciphertext, proof, b"bob"),
        (*IntegerRange(public, 0, 127).encrypt(127, b"alice"), b"alice"),
        (public.ciphertext(public.raw_add(int(ciphertext), 1)), proof, b"alice"),
    ]
    assert ages.failing(iter(entries)) == [0, 2, 3, 5, 6, 7]
    for index in ages.failing(entries):
        with pytest.raises((InvalidProof, KeyMismatch)):
            ages.verify(*entries[index])
    with pytest.raises(InvalidProof):
        IntegerRange(public, 1, 121).verify(*entries[-1])


@pytest.mark.parametrize(("low", "high"), [(1, 0), (0, 2**250), (2**2047, 2**2047)], ids=range(3))
def test_impossible_ranges_are_refused(public, low, high):
    with pytest.raises(OutOfRange):
        IntegerRange(public, low, high)
