"""The additive encryption under the roles: `fast`, `phe` (the reference) and `plain` (none).

Plaintexts are non-negative integers. A ciphertext is a number below `modulus`, `width` bytes long on the wire.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from gmpy2 import mpz, powmod

from cora.crypto.errors import InvalidKey
from cora.crypto.paillier import PrivateKey, PublicKey, generate_keypair
from cora.crypto.randomisers.source import RandomiserSource
lazy from cora.crypto.phe_interop import EncryptedNumber, generate

SPARE_BITS = 64  # left empty above every plaintext, so that a random plaintext shows in the sum

Number = Any  # int or mpz, as the engine likes


class Encryptor(Protocol):
    width: int
    modulus: Number
    key: PublicKey | None
    randomisers: RandomiserSource | None

    def parse(self, data: bytes, /) -> Number: ...
    def encrypt(self, plaintext: int, /) -> Number: ...
    def add(self, ciphertexts: Iterable[Number], /) -> Number: ...
    def is_valid(self, ciphertext: Number, /) -> bool:
        """Costs more than an addition. A sum is valid exactly when all its terms are."""


class Decryptor(NamedTuple):
    public: bytes  # what the station announces
    decrypt: Callable[[Number, Number, int], tuple[int, int]]  # from two halves and the bits in use: first and total
    decrypt_total: Callable[[Number], int]

    @classmethod
    def of(cls, key: PrivateKey) -> Decryptor:
        def decrypt(first: mpz, second: mpz, used_bits: int) -> tuple[int, int]:
            shift, n_squared = used_bits + SPARE_BITS, key.public.n_squared
            if 3 * shift > key.public.bits:
                return key.raw_decrypt(first), key.raw_decrypt(first * second % n_squared)
            # Shifting one short plaintext above the other costs less than a second decryption.
            stacked = powmod(first, (1 << shift) + 1, n_squared) * second % n_squared
            return divmod(key.raw_decrypt(stacked), 1 << shift)

        return cls(bytes(key.public), decrypt, key.raw_decrypt)


class Engine(NamedTuple):
    """Both calls take the key size, and the number of plaintext bits in use."""

    generate: Callable[[int, int], Decryptor]
    encryptor: Callable[[bytes, int, int], Encryptor]


class _Fast:
    def __init__(self, public: bytes, key_bits: int, _used_bits: int) -> None:
        key = PublicKey.from_bytes(public)
        self.key: PublicKey | None = key
        if key.bits != key_bits:
            raise InvalidKey(f"the task needs a key of {key_bits} bits, not {key.bits}")
        self.width, self.modulus = key.ciphertext_bytes, key.n_squared
        self.randomisers: RandomiserSource | None = key.noise
        self.parse = mpz.from_bytes
        self.encrypt: Callable[[int], Number] = key.raw_encrypt
        self.add: Callable[[Iterable[Number]], Number] = key.raw_sum
        self.is_valid = key.is_unit


class _Phe(_Fast):
    def __init__(self, public: bytes, key_bits: int, used_bits: int) -> None:
        super().__init__(public, key_bits, used_bits)
        key = PublicKey.from_bytes(public).to_phe()

        def add(values: Iterable[Number]) -> Number:
            total = sum((EncryptedNumber(key, value) for value in values), EncryptedNumber(key, 1))
            return total.ciphertext(be_secure=False)

        self.randomisers, self.parse, self.encrypt, self.add = None, int.from_bytes, key.raw_encrypt, add


def _generate_phe(key_bits: int, _used_bits: int) -> Decryptor:
    key = generate(key_bits)
    public = bytes(PublicKey.from_phe(key.public_key))
    return Decryptor(
        public, lambda first, second, _: (key.raw_decrypt(first), key.raw_decrypt(first * second)), key.raw_decrypt
    )


class _Plain:
    def __init__(self, _public: bytes, _key_bits: int, used_bits: int) -> None:
        self.width = (used_bits + SPARE_BITS + 7) // 8
        self.modulus = 1 << 8 * self.width
        self.key: PublicKey | None = None
        self.randomisers: RandomiserSource | None = None
        self.parse, self.encrypt = int.from_bytes, int

    def add(self, ciphertexts: Iterable[int]) -> int:
        return sum(ciphertexts) % self.modulus

    def is_valid(self, _ciphertext: int) -> bool:
        return True


ENGINES = {
    "fast": Engine(lambda key_bits, _: Decryptor.of(generate_keypair(key_bits)[1]), _Fast),
    "phe": Engine(_generate_phe, _Phe),
    "plain": Engine(lambda *_: Decryptor(b"", lambda first, second, _: (first, first + second), int), _Plain),
}
