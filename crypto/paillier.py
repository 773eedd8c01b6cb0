"""Standard Paillier (g = n + 1) over signed integers."""

import secrets
import threading
from collections.abc import Iterable
from typing import SupportsIndex

from gmpy2 import context, gcd, invert, is_bpsw_prp, is_prime, mpz, powmod, powmod_sec, primorial
lazy from numpy.typing import ArrayLike

from cora.crypto.arrays import EncryptedArray, Scale, decrypt_values, encrypt_values
from cora.crypto.errors import InvalidCiphertext, InvalidKey, KeyMismatch, OutOfRange
from cora.crypto.parallel import spread
from cora.crypto.raw import RawKey, as_integer, check_key_bits
lazy from cora.common.floats import Floats
lazy from cora.crypto.phe_interop import EncryptedNumber, PaillierPrivateKey, PaillierPublicKey

_CIPHERTEXT_VERSION = b"\x01"


class PublicKey(RawKey):
    """Encrypts and adds. `hs` is the base of the fast randomisers; a key from another library has none."""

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
        return encrypt_values(self, values, Scale(low, high, resolution, max_terms), threads)

    def array(self, data: bytes | bytearray | memoryview) -> EncryptedArray:
        """Validate `bytes(array)` from elsewhere."""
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
            names_a_key = value.startswith(_CIPHERTEXT_VERSION) and len(value) > len(header)
            if names_a_key and not value.startswith(header):
                raise KeyMismatch("the ciphertext was made under another key")
            if len(value) != len(header) + self.ciphertext_bytes or not value.startswith(header):
                raise InvalidCiphertext("the bytes have the wrong length or version for a ciphertext")
            value = int.from_bytes(value[len(header) :])
        number = mpz(as_integer(value))
        self.check_ciphertexts([number])
        return Ciphertext(self, number)

    def to_phe(self) -> PaillierPublicKey:
        return PaillierPublicKey(self.n)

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

    def own(self, ciphertext: Ciphertext) -> mpz:
        """The ciphertext's value, if it belongs to this key."""
        if not isinstance(ciphertext, Ciphertext):
            raise TypeError(
                f"expected a Ciphertext, not {type(ciphertext).__name__}. PublicKey.ciphertext reads one from bytes; "
                "lists have decrypt_many; arrays have sum() and decrypt_array"
            )
        self.check_same(ciphertext.key)
        return ciphertext._value

    def plaintext(self, value: SupportsIndex) -> int:
        """The integer, if this key can encrypt it."""
        plaintext = value if type(value) is int else as_integer(value)
        if abs(plaintext) > self.max_int:
            raise OutOfRange(f"an integer of {plaintext.bit_length()} bits is beyond the range of this key")
        return plaintext


class Ciphertext:
    """An immutable encrypted integer. Supports `+` and `-` with ciphertexts and integers, and `*` with integers.

    An operation with an integer draws a fresh randomiser, so that its input and result do not give that integer away.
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
        return self + (-other if isinstance(other, Ciphertext) else -as_integer(other))

    def __rsub__(self, other: SupportsIndex) -> Ciphertext:
        return -self + other

    def __mul__(self, factor: SupportsIndex) -> Ciphertext:
        power = powmod(self._value, self.key.plaintext(factor), self.key.n_squared)
        return Ciphertext(self.key, power).rerandomized()

    __rmul__ = __mul__

    def rerandomized(self) -> Ciphertext:
        """The same plaintext under a fresh randomiser."""
        return self + 0

    def to_phe(self) -> EncryptedNumber:
        return EncryptedNumber(self.key.to_phe(), int(self))


class _Prime:
    """Decryption modulo one prime."""

    def __init__(self, prime: mpz, other: mpz) -> None:
        self.value, self._squared = prime, prime * prime
        self._factor = invert(-other, prime)

    def decrypt(self, ciphertext: mpz) -> mpz:
        with context(allow_release_gil=True):
            power = powmod_sec(ciphertext % self._squared, self.value - 1, self._squared)
        return power // self.value * self._factor % self.value


class PrivateKey:
    """Decrypts, always with both primes: with one alone, a chosen ciphertext would reveal the key."""

    def __init__(self, public: PublicKey, p: SupportsIndex, q: SupportsIndex) -> None:
        self.public, self.p, self.q = public, as_integer(p), as_integer(q)
        balanced = min(self.p, self.q) >= 1 << (public.bits // 2 - 8)
        if self.p * self.q != public.n or self.p == self.q or not balanced:
            raise InvalidKey("p and q are not the two primes of this public key")
        if not (is_bpsw_prp(self.p) and is_bpsw_prp(self.q)):
            raise InvalidKey("a factor of this key is not prime")
        self._p, self._q = _Prime(mpz(self.p), mpz(self.q)), _Prime(mpz(self.q), mpz(self.p))
        self._p_inverse = invert(self.p, self.q)
        if public.hs and self.raw_decrypt(mpz(public.hs)):
            raise InvalidKey("the randomisers' base is no encryption of zero, so it would change every plaintext")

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
        return decrypt_values(self.public, self.raw_decrypt, array, threads)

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
        return PaillierPrivateKey(self.public.to_phe(), self.p, self.q)

    @classmethod
    def from_phe(cls, key: PaillierPrivateKey) -> PrivateKey:
        return cls(PublicKey.from_phe(key.public_key), key.p, key.q)


def generate_keypair(bits: int = 3072) -> tuple[PublicKey, PrivateKey]:
    """A key with p ≡ q ≡ 3 (mod 4) and gcd(p-1, q-1) = 2, as Damgård-Jurik-Nielsen randomisers need."""
    check_key_bits(bits)
    p = _random_prime(bits // 2, partner=mpz(3))
    q = _random_prime(bits // 2, partner=p)
    n = p * q
    x = secrets.randbelow(int(n) - 2) + 2
    public = PublicKey(n, hs=powmod(-x * x % n, n, n * n))
    return public, PrivateKey(public, p, q)


def _random_prime(bits: int, partner: mpz) -> mpz:
    small_primes = primorial(16 * bits)
    while True:
        # With the two top bits set, the product of two primes has the full length.
        candidate = mpz(secrets.randbits(bits) | 3 << (bits - 2) | 3)
        plausible = gcd(candidate, 3 * 5 * 7 * 11 * 13 * 17 * 19 * 23) == 1 and gcd(candidate - 1, partner - 1) == 2
        if plausible and gcd(small_primes % candidate, candidate) == 1 and is_prime(candidate, 30):
            return candidate
