"""A public key's numbers, the checks on them, and its arithmetic on bare ciphertexts."""

import hashlib
import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import SupportsIndex

from gmpy2 import gcd, is_power, is_prime, mpz, powmod, primorial

from cora.crypto.errors import InvalidCiphertext, InvalidKey, KeyMismatch
from cora.crypto.randomisers.source import RandomiserSource

MIN_KEY_BITS = 2048
MAX_KEY_BITS = 8192

_FINGERPRINT_BYTES = 16
_SMALL_FACTORS_UP_TO = 1 << 16
_SMALL_ORDERS = math.lcm(*range(1, 257))
_SUM_HEADROOM_BITS = 42  # 2^40 plaintexts of the largest size still add up to less than n/3


def check_key_bits(bits: int) -> None:
    if not MIN_KEY_BITS <= bits <= MAX_KEY_BITS or bits % 8:
        raise InvalidKey(f"a key has {MIN_KEY_BITS} to {MAX_KEY_BITS} bits, in whole bytes; {bits} bits is refused")


@lru_cache(maxsize=64)  # the test for a prime costs a whole power, and a process reads one key many times
def _check_modulus(n: int) -> None:
    if n < 0:
        raise InvalidKey("the modulus must be positive")
    if gcd(n, primorial(_SMALL_FACTORS_UP_TO)) != 1:
        raise InvalidKey("the modulus has a small factor, so anyone could read what this key encrypts")
    if is_power(n):
        raise InvalidKey("the modulus is a perfect power, so anyone could read what this key encrypts")
    if is_prime(n):
        raise InvalidKey("the modulus is prime, so anyone could read what this key encrypts")


def as_integer(value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"expected an integer, not {type(value).__name__}; encrypt_array takes floats") from None


class RawKey:
    """What integers and arrays both need of a `PublicKey`."""

    def __init__(self, n: SupportsIndex, hs: SupportsIndex | None = None) -> None:
        self.n = as_integer(n)
        self.hs = None if hs is None else as_integer(hs)
        self.bits = self.n.bit_length()
        check_key_bits(self.bits)
        _check_modulus(self.n)
        self._n = mpz(self.n)
        self.n_squared = self._n * self._n
        if self.hs is not None:
            self._check_base(self.hs)
        self.max_int = self.n >> _SUM_HEADROOM_BITS
        self.ciphertext_bytes = self.bits // 4
        # A ciphertext names only the modulus, since a key that has been through phe has lost its `hs`.
        self.modulus_id = hashlib.sha256(self.n.to_bytes(self.bits // 8)).digest()[:_FINGERPRINT_BYTES]
        self.fingerprint = hashlib.sha256(bytes(self)).digest()[:_FINGERPRINT_BYTES] if self.hs else self.modulus_id
        self.noise = RandomiserSource(self._n, None if self.hs is None else mpz(self.hs))

    def _check_base(self, hs: int) -> None:
        if not (0 < hs < self.n_squared and self.is_unit(hs)):
            raise InvalidKey("the randomisers' base does not belong to this modulus")
        # A small order modulo n leaves few randomisers to try. Modulo one prime alone, it gives that prime away.
        if not self.is_unit(powmod(hs, _SMALL_ORDERS, self._n) - 1):
            raise InvalidKey("the randomisers' base has a small order, so anyone could read what this key encrypts")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RawKey) and (self.n, self.hs) == (other.n, other.hs)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<PublicKey {self.bits} bits {self.fingerprint.hex()[:8]}>"

    def __bytes__(self) -> bytes:
        return self.n.to_bytes(self.bits // 8) + (self.hs or 0).to_bytes(self.ciphertext_bytes)

    def raw_encrypt(self, plaintext: int) -> mpz:
        """Encrypt without checks; the plaintext counts modulo n."""
        low, high = self.noise.take()
        n = self._n
        return (low * plaintext + high) % n * n + low

    def raw_add(self, value: mpz, plaintext: int) -> mpz:
        """Add to what a ciphertext holds, without checks or a fresh randomiser."""
        return (value + value * plaintext % self._n * self._n) % self.n_squared

    def raw_sum(self, values: Iterable[mpz]) -> mpz:
        total, n_squared = mpz(1), self.n_squared
        for value in values:
            total = total * value % n_squared
        return total

    def is_unit(self, value: int | mpz) -> bool:
        return bool(gcd(value, self._n) == 1)

    def check_ciphertexts(self, values: Sequence[mpz]) -> None:
        # The product shares a factor with n exactly if one of them does, and costs far less than a test of each.
        if not all(0 < value < self.n_squared for value in values) or not self.is_unit(self.raw_sum(values)):
            raise InvalidCiphertext("a ciphertext lies between 0 and n², and shares no factor with n")

    def check_same(self, other: RawKey) -> None:
        """Raises KeyMismatch unless `other` is this key, or one of the two is the other without `hs`."""
        if other.n != self.n or (self.hs and other.hs and self.hs != other.hs):
            raise KeyMismatch("the ciphertext was made under another key")
