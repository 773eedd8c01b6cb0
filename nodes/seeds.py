"""Simulated draws, keyed so that they do not depend on the order or the process in which they are made."""

import hashlib
import itertools
import secrets
from collections.abc import Callable

import numpy as np


def seed_or_random(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed


def _key(seed: int, purpose: str, round_number: int, party: str) -> bytes:
    return repr((int(seed), purpose, int(round_number), party)).encode()


def generator(seed: int, purpose: str, round_number: int = 0, party: str = "") -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(_key(seed, purpose, round_number, party)).digest()))


def byte_stream(seed: int, purpose: str, round_number: int, party: str) -> Callable[[int], bytes]:
    key, calls = _key(seed, purpose, round_number, party), itertools.count()
    return lambda size: hashlib.shake_128(b"%b %d" % (key, next(calls))).digest(size)
