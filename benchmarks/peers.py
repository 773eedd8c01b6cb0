"""Encryption libraries behind one interface, each called in its own fastest way on one core."""

import contextlib
import functools
import importlib.util
import operator
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cora.common.floats import Floats
from cora.crypto import PrivateKey, generate_keypair

ARRAY_RESOLUTION = 1e-6

_ARRAY_TERMS = 1000
_CKKS_DEGREE, _CKKS_PRIME_BITS, _CKKS_SCALE = 8192, [60, 40, 60], 2**40
_PHE_PER_TURN = 2  # it is too slow for more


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

NAMES = (*_MODULES, "tenseal")


def installed() -> dict[str, Callable[[int], Library]]:
    """Each library's key generation, which returns the library ready for use."""
    return {name: setup for name, (module, setup) in _MODULES.items() if importlib.util.find_spec(module)}


def random_values(count: int) -> list[int]:
    return [random.randrange(1 << 32) for _ in range(count)]


def encryptions(libraries: dict[str, Library], count: int) -> tuple[dict[str, Callable[[], object]], dict[str, int]]:
    """For a race: each library's turn of bare encryptions, and how many that is."""
    counts = {name: _PHE_PER_TURN if name == "phe" else count for name in libraries}
    return {name: functools.partial(libraries[name].encrypt, random_values(counts[name])) for name in counts}, counts


class ArrayLibrary(NamedTuple):
    """For floats from -1 to 1."""

    encrypt: Callable[[Floats], Any]
    decrypt: Callable[[Any], Floats]
    size: Callable[[Any], int]  # in bytes


def array_libraries(key: PrivateKey) -> dict[str, ArrayLibrary]:
    scale = functools.partial(key.public.encrypt_array, low=-1, high=1, resolution=ARRAY_RESOLUTION)
    encrypt = functools.partial(scale, max_terms=_ARRAY_TERMS, threads=1)
    libraries = {
        "cora": ArrayLibrary(encrypt, functools.partial(key.decrypt_array, threads=1), lambda each: len(bytes(each)))
    }
    if "sf-heu" in installed():
        libraries["sf-heu"] = _heu_arrays(key.public.bits)
    if has_tenseal():
        libraries["tenseal"] = _ckks()
    return libraries


def has_tenseal() -> bool:
    return importlib.util.find_spec("tenseal") is not None


def _heu_arrays(bits: int) -> ArrayLibrary:
    from heu import numpy as heu_numpy
    from heu import phe as heu

    kit = heu_numpy.setup(heu.SchemaType.ZPaillier, bits)
    encoder = kit.batch_float_encoder(round(1 / ARRAY_RESOLUTION))  # it packs two values in a ciphertext
    encryptor, decryptor = kit.encryptor(), kit.decryptor()
    library = ArrayLibrary(
        lambda values: encryptor.encrypt(kit.array(values.reshape(-1, 2), encoder)),
        lambda encrypted: decryptor.decrypt(encrypted).to_numpy(encoder).ravel(),
        lambda encrypted: len(encrypted.serialize()),
    )
    with _native_output_to_stderr():  # it logs the start of its threads, which would spoil --json
        library.decrypt(library.encrypt(np.zeros(_ARRAY_TERMS)))
    return library


def _ckks() -> ArrayLibrary:
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _CKKS_DEGREE, coeff_mod_bit_sizes=_CKKS_PRIME_BITS, n_threads=1)
    context.global_scale, slots = _CKKS_SCALE, _CKKS_DEGREE // 2
    return ArrayLibrary(
        lambda values: [
            tenseal.ckks_vector(context, values[at : at + slots].tolist()) for at in range(0, len(values), slots)
        ],
        lambda vectors: np.concatenate([vector.decrypt() for vector in vectors]),
        lambda vectors: sum(len(vector.serialize()) for vector in vectors),
    )


@contextlib.contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    standard_output, standard_error = 1, 2
    saved = os.dup(standard_output)
    os.dup2(standard_error, standard_output)
    try:
        yield
    finally:
        os.dup2(saved, standard_output)
        os.close(saved)
