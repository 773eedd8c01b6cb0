"""What one might use instead of Cora. None of these seals or checks a report."""

import importlib.util
import statistics
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cora.crypto.phe_interop import EncryptedNumber as encrypted_number
from cora.crypto.phe_interop import generate

PHE, BFV = "sums on python-paillier", "sums on TenSEAL's BFV"
UNENCRYPTED, MEDIAN = "plaintext mean", "plaintext median"  # as `cora bench resilience` names them

_BFV_DEGREE, _BFV_MODULUS = 4096, 1_032_193


@dataclass(frozen=True)
class Scheme:
    """What a node sends, and how a half is summed and read."""

    name: str
    key_bits: int | None
    send: Callable[[list[int]], bytes]
    add: Callable[[Sequence[bytes]], Any]
    read: Callable[[Any], object]
    most_nodes: int = 1_000_000  # that are measured


def _unpacked(reports: Sequence[bytes]) -> Iterator[tuple[float, ...]]:
    return zip(*(struct.unpack(f"{len(report) // 8}d", report) for report in reports), strict=True)


def _plain(name: str, combine: Callable[[Any], float]) -> Scheme:
    return Scheme(
        name,
        None,
        lambda values: struct.pack(f"{len(values)}d", *values),
        lambda reports: list(map(combine, _unpacked(reports))),
        list,
    )


def _phe(bits: int) -> Scheme:
    private, width = generate(bits), bits // 4
    public = private.public_key

    def add(reports: Sequence[bytes]) -> list[Any]:
        numbers = (
            [encrypted_number(public, int.from_bytes(report[start : start + width])) for report in reports]
            for start in range(0, len(reports[0]), width)
        )
        return [sum(column[1:], column[0]) for column in numbers]

    def send(values: list[int]) -> bytes:
        return b"".join(public.encrypt(value).ciphertext().to_bytes(width) for value in values)

    return Scheme(PHE, bits, send, add, lambda sums: list(map(private.decrypt, sums)), most_nodes=1000)


def _bfv() -> Scheme:
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, _BFV_DEGREE, _BFV_MODULUS, n_threads=1)

    def add(reports: Sequence[bytes]) -> Any:
        total = tenseal.bfv_vector_from(context, reports[0])
        for report in reports[1:]:
            total += tenseal.bfv_vector_from(context, report)
        return total

    return Scheme(
        BFV,
        None,
        lambda values: tenseal.bfv_vector(context, values).serialize(),
        add,
        lambda total: total.decrypt(),
        most_nodes=100,
    )


def schemes(key_sizes: Sequence[int]) -> list[Scheme]:
    lattice = [_bfv()] if importlib.util.find_spec("tenseal") else []
    return [_plain(UNENCRYPTED, statistics.fmean), _plain(MEDIAN, statistics.median), *map(_phe, key_sizes), *lattice]
