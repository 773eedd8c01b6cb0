"""Standard Paillier (g = n + 1) over signed integers."""

import hashlib
import math
import operator
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsIndex

import gmpy2
from gmpy2 import gcd, invert, mpz, powmod, powmod_sec

from cora.crypto.errors import InvalidCiphertext, InvalidKey, KeyMismatch, OutOfRange
from cora.crypto.noise.source import NoiseSource
from cora.crypto.threads import spread

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cora.common.floats import Floats
    from cora.crypto.arrays import EncryptedArray
    from cora.crypto.phe_interop import EncryptedNumber, PaillierPrivateKey, PaillierPublicKey

MIN_KEY_BITS = 2048
MAX_KEY_BITS = 8192

_CIPHERTEXT_VERSION = b"\x01"
_FINGERPRINT_BYTES = 16
_SMALL_ORDERS = math.lcm(*range(1, 257))
_SUM_HEADROOM_BITS = 42  # 2^40 plaintexts of the largest size still add up to less than n/3


def check_key_bits(bits: int) -> None:
    if not MIN_KEY_BITS <= bits <= MAX_KEY_BITS or bits % 8:
        raise InvalidKey(f"a key has {MIN_KEY_BITS} to {MAX_KEY_BITS} bits, in whole bytes; {bits} bits is refused")


def _integer(value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"expected an integer, not {type(value).__name__}; encrypt_array takes floats") from None


class PublicKey:
    """Encrypts and adds. `hs` is the base of the fast noise; a key from another library has none."""

    def __init__(self, n: SupportsIndex, hs: SupportsIndex | None = None) -> None:
        self.n = _integer(n)
        self.hs = None if hs is None else _integer(hs)
        self.bits = self.n.bit_length()
        check_key_bits(self.bits)
        if self.n < 0 or self.n % 2 == 0:
            raise InvalidKey("the modulus must be positive and odd")
        self._n = mpz(self.n)
        self.n_squared = self._n * self._n
        if self.hs is not None:
            self._check_noise_base(self.hs)
        self.max_int = self.n >> _SUM_HEADROOM_BITS
        self.ciphertext_bytes = self.bits // 4
        # A ciphertext names only the modulus, since a key that has been through phe has lost its `hs`.
        self.modulus_id = hashlib.sha256(self.n.to_bytes(self.bits // 8)).digest()[:_FINGERPRINT_BYTES]
        self.fingerprint = hashlib.sha256(bytes(self)).digest()[:_FINGERPRINT_BYTES] if self.hs else self.modulus_id
        self.noise = NoiseSource(self._n, None if self.hs is None else mpz(self.hs))

    def _check_noise_base(self, hs: int) -> None:
        if not (0 < hs < self.n_squared and self.is_unit(hs)):
            raise InvalidKey("the noise base does not belong to this modulus")
        # A small order modulo n leaves few noise values to try. Modulo one prime alone, it gives that prime away.
        if not self.is_unit(powmod(hs, _SMALL_ORDERS, self._n) - 1):
            raise InvalidKey("the noise base has a small order, so anyone could read what this key encrypts")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and (self.n, self.hs) == (other.n, other.hs)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<PublicKey {self.bits} bits {self.fingerprint.hex()[:8]}>"

    def __bytes__(self) -> bytes:
        return self.n.to_bytes(self.bits // 8) + (self.hs or 0).to_bytes(self.ciphertext_bytes)

    @classmethod
    def from_bytes(cls, data: bytes) -> PublicKey:
        third, rest = divmod(len(data), 3)
        if rest:
            raise InvalidKey(f"{len(data)} bytes are no public key")
        return cls(int.from_bytes(data[:third]), int.from_bytes(data[third:]) or None)

    def encrypt(self, value: SupportsIndex) -> Ciphertext:
        """Encrypt an integer of magnitude up to `max_int`."""
        return Ciphertext(self, self.raw_encrypt(self.plaintext(value)))

    def encrypt_many(self, values: Iterable[SupportsIndex]) -> list[Ciphertext]:
        plaintexts = [self.plaintext(value) for value in values]
        self.noise.expect(len(plaintexts) - self.noise.ready)
        return [Ciphertext(self, self.raw_encrypt(plaintext)) for plaintext in plaintexts]

    def encrypt_array(
        self,
        values: ArrayLike,
        *,
        low: float,
        high: float,
        resolution: float,
        max_terms: int = 1000,
        threads: int | None = None,
    ) -> EncryptedArray:
        """Encrypt values from `low` to `high`, rounded to `resolution`, with room for a sum of `max_terms` arrays."""
        from cora.crypto.arrays import Scale
        from cora.crypto.arrays.values import encrypt

        return encrypt(self, values, Scale(low, high, resolution, max_terms), threads)

    def array(self, data: bytes | bytearray | memoryview) -> EncryptedArray:
        """Validate `bytes(array)` from elsewhere."""
        from cora.crypto.arrays import EncryptedArray

        return EncryptedArray.from_bytes(self, bytes(memoryview(data)))

    def precompute(self, count: int) -> None:
        """Do the slow part of the next `count` encryptions now."""
        self.noise.precompute(count)

    def sum(self, ciphertexts: Iterable[Ciphertext]) -> Ciphertext:
        values = [c._value if type(c) is Ciphertext and c.key is self else self.own(c) for c in ciphertexts]
        return Ciphertext(self, self.raw_sum(values)) if values else self.encrypt(0)

    def ciphertext(self, value: SupportsIndex | bytes) -> Ciphertext:
        """Validate a ciphertext from elsewhere: `int(ciphertext)`, or `bytes(ciphertext)`, which names its key."""
        if isinstance(value, bytes):
            header = _CIPHERTEXT_VERSION + self.modulus_id
            if value[:1] == _CIPHERTEXT_VERSION and len(value) > len(header) and not value.startswith(header):
                raise KeyMismatch("the ciphertext was made under another key")
            if len(value) != len(header) + self.ciphertext_bytes or not value.startswith(header):
                raise InvalidCiphertext("the bytes have the wrong length or version for a ciphertext")
            value = int.from_bytes(value[len(header) :])
        number = mpz(_integer(value))
        if not 0 < number < self.n_squared or not self.is_unit(number):
            raise InvalidCiphertext("a ciphertext lies between 0 and n², and shares no factor with n")
        return Ciphertext(self, number)

    def to_phe(self) -> PaillierPublicKey:
        from cora.crypto import phe_interop

        return phe_interop.public_key(self.n)

    @classmethod
    def from_phe(cls, key: PaillierPublicKey) -> PublicKey:
        return cls(key.n)

    def ciphertext_from_phe(self, number: EncryptedNumber) -> Ciphertext:
        """Convert a `phe.EncryptedNumber` that holds an integer."""
        if number.public_key.n != self.n:
            raise KeyMismatch("the ciphertext was made under another key")
        if number.exponent:
            raise InvalidCiphertext(f"phe scaled this number by 16^{number.exponent}; only integers convert")
        return self.ciphertext(number.ciphertext(be_secure=False))

    def raw_encrypt(self, plaintext: int) -> mpz:
        """Encrypt without checks; the plaintext counts modulo n."""
        low, high = self.noise.take()
        n = self._n
        return (low * plaintext + high) % n * n + low

    def raw_add(self, value: mpz, plaintext: int) -> mpz:
        """Add to what a ciphertext holds, without checks or fresh noise."""
        return (value + value * plaintext % self._n * self._n) % self.n_squared

    def raw_sum(self, values: Iterable[mpz]) -> mpz:
        total, n_squared = mpz(1), self.n_squared
        for value in values:
            total = total * value % n_squared
        return total

    def is_unit(self, value: int | mpz) -> bool:
        return bool(gcd(value, self._n) == 1)

    def own(self, ciphertext: Ciphertext) -> mpz:
        """The ciphertext's value, if it belongs to this key."""
        if not isinstance(ciphertext, Ciphertext):
            raise TypeError(
                f"expected a Ciphertext, not {type(ciphertext).__name__}. PublicKey.ciphertext reads one from bytes; "
                "lists have decrypt_many; arrays have sum() and decrypt_array"
            )
        self.check_same(ciphertext.key)
        return ciphertext._value

    def check_same(self, other: PublicKey) -> None:
        """Raises KeyMismatch unless `other` is this key, or one of the two is the other without `hs`."""
        if other.n != self.n or (self.hs and other.hs and self.hs != other.hs):
            raise KeyMismatch("the ciphertext was made under another key")

    def plaintext(self, value: SupportsIndex) -> int:
        """The integer, if this key can encrypt it."""
        plaintext = value if type(value) is int else _integer(value)
        if abs(plaintext) > self.max_int:
            raise OutOfRange(f"an integer of {plaintext.bit_length()} bits is beyond the range of this key")
        return plaintext


class Ciphertext:
    """An immutable encrypted integer. Supports `+` and `-` with ciphertexts and integers, and `*` with integers.

    An operation with an integer draws fresh noise, so that its input and result do not give that integer away.
    """

    __slots__ = ("_value", "key")

    def __init__(self, key: PublicKey, value: mpz) -> None:
        self.key = key
        self._value = value

    def __int__(self) -> int:
        return int(self._value)

    def __bytes__(self) -> bytes:
        return _CIPHERTEXT_VERSION + self.key.modulus_id + bytes(self._value.to_bytes(self.key.ciphertext_bytes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ciphertext) and self.key.n == other.key.n and bool(self._value == other._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return f"<Ciphertext under {self.key!r}>"

    def __add__(self, other: Ciphertext | SupportsIndex) -> Ciphertext:
        key = self.key
        if not isinstance(other, Ciphertext):
            other = key.encrypt(other)
        return Ciphertext(key, self._value * (other._value if other.key is key else key.own(other)) % key.n_squared)

    __radd__ = __add__

    def __neg__(self) -> Ciphertext:
        return Ciphertext(self.key, invert(self._value, self.key.n_squared))

    def __sub__(self, other: Ciphertext | SupportsIndex) -> Ciphertext:
        return self + (-other if isinstance(other, Ciphertext) else -_integer(other))

    def __rsub__(self, other: SupportsIndex) -> Ciphertext:
        return -self + other

    def __mul__(self, factor: SupportsIndex) -> Ciphertext:
        power = powmod(self._value, self.key.plaintext(factor), self.key.n_squared)
        return Ciphertext(self.key, power).rerandomized()

    __rmul__ = __mul__

    def rerandomized(self) -> Ciphertext:
        """The same plaintext under fresh noise."""
        return self + 0

    def to_phe(self) -> EncryptedNumber:
        from cora.crypto import phe_interop

        return phe_interop.encrypted_number(self.key.to_phe(), int(self))


class _Prime:
    """Decryption modulo one prime."""

    def __init__(self, prime: mpz, other: mpz) -> None:
        self.value, self._squared = prime, prime * prime
        self._factor = invert(-other, prime)

    def decrypt(self, ciphertext: mpz) -> mpz:
        with gmpy2.context(allow_release_gil=True):
            power = powmod_sec(ciphertext % self._squared, self.value - 1, self._squared)
        return power // self.value * self._factor % self.value


class PrivateKey:
    """Decrypts, always with both primes: with one alone, a chosen ciphertext would reveal the key."""

    def __init__(self, public: PublicKey, p: SupportsIndex, q: SupportsIndex) -> None:
        self.public, self.p, self.q = public, _integer(p), _integer(q)
        balanced = min(self.p, self.q) >> (public.bits // 2 - 8) > 0
        if self.p * self.q != public.n or self.p == self.q or not balanced:
            raise InvalidKey("p and q are not the two primes of this public key")
        if not (gmpy2.is_bpsw_prp(self.p) and gmpy2.is_bpsw_prp(self.q)):
            raise InvalidKey("a factor of this key is not prime")
        self._p, self._q = _Prime(mpz(self.p), mpz(self.q)), _Prime(mpz(self.q), mpz(self.p))
        self._p_inverse = invert(self.p, self.q)
        if public.hs and self.raw_decrypt(mpz(public.hs)):
            raise InvalidKey("the noise base is no encryption of zero, so it would change every plaintext")

    def __repr__(self) -> str:
        return f"<PrivateKey for {self.public!r}>"

    def decrypt(self, ciphertext: Ciphertext, *, threaded: bool = False) -> int:
        """The signed plaintext. `threaded` works the two primes on two threads."""
        plaintext, n = self.raw_decrypt(self.public.own(ciphertext), threaded=threaded), self.public.n
        if n // 3 <= plaintext <= n - n // 3:
            raise OutOfRange("the plaintext overflowed the key's range")
        return plaintext if plaintext < n // 3 else plaintext - n

    def decrypt_many(self, ciphertexts: Iterable[Ciphertext], *, threads: int | None = None) -> list[int]:
        """A long list uses all cores, or `threads` of them."""
        return spread(self.decrypt, list(ciphertexts), threads)

    def decrypt_array(self, array: EncryptedArray, *, threads: int | None = None) -> Floats:
        """A float64 array of the same shape. A large one uses all cores, or `threads` of them."""
        from cora.crypto.arrays.values import decrypt

        return decrypt(self, array, threads)

    def raw_decrypt(self, value: mpz, *, threaded: bool = False) -> int:
        """The plaintext modulo n, without checks."""
        if threaded:
            results: list[mpz] = []
            helper = threading.Thread(target=lambda: results.append(self._q.decrypt(value)))
            helper.start()
            modulo_p = self._p.decrypt(value)
            helper.join()
            modulo_q = results[0]
        else:
            modulo_p, modulo_q = self._p.decrypt(value), self._q.decrypt(value)
        return int((modulo_q - modulo_p) * self._p_inverse % self._q.value * self._p.value + modulo_p)

    def to_phe(self) -> PaillierPrivateKey:
        from cora.crypto import phe_interop

        return phe_interop.private_key(self.p, self.q)

    @classmethod
    def from_phe(cls, key: PaillierPrivateKey) -> PrivateKey:
        return cls(PublicKey.from_phe(key.public_key), key.p, key.q)
