# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "numpy",
#     "pypaillier>=0.8; sys_platform == 'linux'",
#     "sf-heu>=0.5.2b0; sys_platform == 'linux'",
#     "tenseal>=0.3.18; platform_machine != 'aarch64'",
# ]
# ///
"""The work that libraries are timed on, and the libraries that have no build for Cora's Python.

As a script it runs those for `peers.py`, each in its fastest way. So it is Python 3.11, and imports nothing of Cora.
Cora imports it too, so each library is imported where it is set up.
"""

import os
import pickle
import platform
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata, util
from typing import Any, NamedTuple

import numpy as np

ARRAY_RESOLUTION, ARRAY_TERMS = 1e-6, 1000
MODULES = {"sf-heu": "heu", "pypaillier": "paillier", "tenseal": "tenseal"}  # by package

_CKKS_DEGREE, _CKKS_PRIME_BITS, _CKKS_SCALE = 8192, [60, 40, 60], 2**40
_BFV_DEGREE, _BFV_MODULUS = 4096, 1_032_193


class Timed(NamedTuple):
    cpu: float  # seconds
    wall: float
    result: Any


def timed(work: Callable[..., object], *arguments: object) -> Timed:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments)
    return Timed(time.process_time() - cpu, time.perf_counter() - wall, result)


@dataclass
class Integers:
    """A ciphertext for each integer. Here and below, the methods are the work, and return only plain numbers."""

    encrypt: Callable[[list[int]], Sequence[Any]]
    add: Callable[[Sequence[Any]], Any]
    decrypt: Callable[[Any], float]

    def encrypt_values(self, values: list[int]) -> None:
        self.terms = self.encrypt(values)

    def repeat_terms(self, copies: int) -> None:
        self.terms = list(self.terms) * copies

    def add_terms(self) -> None:
        self.total = self.add(self.terms)

    def decrypt_total(self) -> float:
        return self.decrypt(self.total)

    def bare_round(self, values: list[int]) -> None:
        ciphertexts = self.encrypt(values)
        for half in (ciphertexts[::2], ciphertexts[1::2]):
            self.decrypt(self.add(half))


@dataclass
class Arrays:
    """Floats from -1 to 1, in the library's own packing."""

    encrypt: Callable[[Any], Any]
    decrypt: Callable[[Any], Any]
    size: Callable[[Any], int]  # in bytes

    def draw_values(self, count: int) -> None:
        self.values = np.random.default_rng().uniform(-1, 1, count)

    def encrypt_values(self) -> None:
        self.encrypted = self.encrypt(self.values)

    def decrypt_values(self) -> None:
        self.decrypted = self.decrypt(self.encrypted)

    def largest_error(self) -> float:
        return float(np.abs(self.decrypted - self.values).max())

    def bytes_per_value(self) -> float:
        return self.size(self.encrypted) / len(self.values)


@dataclass
class Reports:
    """What a node sends, and how a half is summed and read. Nothing is sealed or checked."""

    send: Callable[[list[int]], bytes]
    add: Callable[[Sequence[bytes]], Any]
    read: Callable[[Any], object]

    def send_report(self, values: list[int]) -> int:
        self.report = self.send(values)
        return len(self.report)

    def add_halves(self, nodes: int) -> None:
        self.sums = [self.add([self.report] * (nodes // 2)) for _ in range(2)]

    def read_halves(self) -> None:
        for total in self.sums:
            self.read(total)


def _heu(bits: int) -> Integers:
    from heu import phe as heu

    kit = heu.setup(heu.SchemaType.ZPaillier, bits)
    encrypt, evaluator = kit.encryptor().encrypt_raw, kit.evaluator()

    def add(ciphertexts: Sequence[Any]) -> Any:
        total, add_inplace = evaluator.add(ciphertexts[0], ciphertexts[1]), evaluator.add_inplace
        for ciphertext in ciphertexts[2:]:
            add_inplace(total, ciphertext)
        return total

    return Integers(lambda values: [encrypt(value) for value in values], add, kit.decryptor().decrypt_raw)


def _pypaillier(bits: int) -> Integers:
    import paillier

    public, private = paillier.generate_keypair(bits)
    return Integers(
        lambda values: [bytes(blob) for blob in paillier.encrypt_many(public, values)],
        lambda ciphertexts: paillier.add_many(public, ciphertexts),
        lambda ciphertext: paillier.decrypt(private, ciphertext),
    )


def _heu_arrays(bits: int) -> Arrays:
    from heu import numpy as heu_numpy
    from heu import phe as heu

    kit = heu_numpy.setup(heu.SchemaType.ZPaillier, bits)
    encoder = kit.batch_float_encoder(round(1 / ARRAY_RESOLUTION))  # it packs two values in a ciphertext
    encryptor, decryptor = kit.encryptor(), kit.decryptor()
    library = Arrays(
        lambda values: encryptor.encrypt(kit.array(values.reshape(-1, 2), encoder)),
        lambda encrypted: decryptor.decrypt(encrypted).to_numpy(encoder).ravel(),
        lambda encrypted: len(encrypted.serialize()),
    )
    library.decrypt(library.encrypt(np.zeros(ARRAY_TERMS)))  # starts its threads
    return library


def _ckks(_bits: int) -> Arrays:
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _CKKS_DEGREE, coeff_mod_bit_sizes=_CKKS_PRIME_BITS, n_threads=1)
    context.global_scale, slots = _CKKS_SCALE, _CKKS_DEGREE // 2
    return Arrays(
        lambda values: [
            tenseal.ckks_vector(context, values[at : at + slots].tolist()) for at in range(0, len(values), slots)
        ],
        lambda vectors: np.concatenate([vector.decrypt() for vector in vectors]),
        lambda vectors: sum(len(vector.serialize()) for vector in vectors),
    )


def _bfv() -> Reports:
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, _BFV_DEGREE, _BFV_MODULUS, n_threads=1)

    def add(reports: Sequence[bytes]) -> Any:
        total = tenseal.bfv_vector_from(context, reports[0])
        for report in reports[1:]:
            total += tenseal.bfv_vector_from(context, report)
        return total

    return Reports(lambda values: tenseal.bfv_vector(context, values).serialize(), add, lambda total: total.decrypt())


MAKERS: dict[str, dict[str, Callable[..., object]]] = {
    "Integers": {"sf-heu": _heu, "pypaillier": _pypaillier},
    "Arrays": {"sf-heu": _heu_arrays, "tenseal": _ckks},
    "Reports": {"tenseal": _bfv},
}


def serve() -> None:
    """Say what is installed, and then answer each request with its times, until the input ends."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # HEU logs to standard output
    os.environ["RAYON_NUM_THREADS"] = "1"  # for pypaillier
    versions = {"python": platform.python_version()}
    for package, module in MODULES.items():
        if util.find_spec(module):
            import_module(module)  # now, so that it is not timed
            versions[package] = metadata.version(package)
    pickle.dump(versions, replies)
    replies.flush()
    libraries: dict[tuple[str, str], object] = {}
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        kind, package, method, arguments = pickle.load(sys.stdin.buffer)
        if method:
            cpu, wall, result = timed(getattr(libraries[kind, package], method), *arguments)
        else:
            cpu, wall, libraries[kind, package] = timed(MAKERS[kind][package], *arguments)
            result = None
        pickle.dump((cpu, wall, result), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
