"""Paillier libraries behind one interface, each called in its own fastest way on one core."""

import functools
import importlib.util
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cora.crypto import generate_keypair


class Library(NamedTuple):
    encrypt: Callable[[list[int]], Sequence[Any]]
    add: Callable[[Sequence[Any]], Any]
    decrypt: Callable[[Any], Any]
    key: Any = None


def _cora(bits: int) -> Library:
    public, private = generate_keypair(bits)
    return Library(public.encrypt_many, public.sum, private.decrypt, private)


def _phe(bits: int) -> Library:
    from cora.crypto.phe_interop import generate

    private = generate(bits)
    encrypt = private.public_key.encrypt
    return Library(
        lambda values: [encrypt(value) for value in values],
        lambda ciphertexts: functools.reduce(operator.add, ciphertexts),
        private.decrypt,
    )


def _heu(bits: int) -> Library:
    from heu import phe as heu

    kit = heu.setup(heu.SchemaType.ZPaillier, bits)
    encrypt, evaluator = kit.encryptor().encrypt_raw, kit.evaluator()

    def add(ciphertexts: Sequence[Any]) -> Any:
        total, add_inplace = evaluator.add(ciphertexts[0], ciphertexts[1]), evaluator.add_inplace
        for ciphertext in ciphertexts[2:]:
            add_inplace(total, ciphertext)
        return total

    return Library(lambda values: [encrypt(value) for value in values], add, kit.decryptor().decrypt_raw)


def _pypaillier(bits: int) -> Library:
    os.environ["RAYON_NUM_THREADS"] = "1"
    import paillier

    public, private = paillier.generate_keypair(bits)
    return Library(
        lambda values: [bytes(blob) for blob in paillier.encrypt_many(public, values)],
        lambda ciphertexts: paillier.add_many(public, ciphertexts),
        lambda ciphertext: paillier.decrypt(private, ciphertext),
    )


_MODULES = {
    "cora": ("cora", _cora),
    "phe": ("phe", _phe),
    "sf-heu": ("heu", _heu),
    "pypaillier": ("paillier", _pypaillier),
}

NAMES = tuple(_MODULES)


def installed() -> dict[str, Callable[[int], Library]]:
    """Each library's key generation, which returns the library ready for use."""
    return {name: setup for name, (module, setup) in _MODULES.items() if importlib.util.find_spec(module)}
