"""An encrypted array: its arithmetic and its bytes."""

import math
import numbers
import struct
from dataclasses import dataclass, replace
from fractions import Fraction

from gmpy2 import invert, mpz, powmod

from cora.crypto.arrays.scale import Scale
from cora.crypto.errors import ArrayMismatch, InvalidCiphertext, KeyMismatch, OutOfRange
from cora.crypto.paillier import PublicKey
from cora.crypto.threads import spread

_TAG = b"A1"  # an array, in the first version of its format
# The tag, the key's modulus_id, the scale, the terms added and subtracted, the factor, and the number of axes.
_HEADER = struct.Struct(">2s16sdddQQQdB")
_AXIS_BYTES = 8
_MAX_AXES = 64  # numpy's limit
_MAX_VALUES = 1 << 48
_FLOAT_ERROR = 1e-14  # what a few multiplications can lose, relative to the result
_LEAST_FACTOR, _GREATEST_FACTOR = 1e-100, 1e100
_POWERS_PER_THREAD = 256


@dataclass(frozen=True, repr=False)
class EncryptedArray:
    """An immutable sum of arrays that share a key, a shape and a scale. `PublicKey.encrypt_array` makes one.

    It supports `+`, `-` and `sum`, and `*` and `/` by a plain number. Everything but the values is public.
    """

    key: PublicKey
    shape: tuple[int, ...]
    scale: Scale
    ciphertexts: tuple[mpz, ...]
    added: int = 1
    subtracted: int = 0
    factor: float = 1.0  # applied after decryption

    __array_ufunc__ = None  # so that a numpy number on the left leaves the operation to this class

    @property
    def terms(self) -> int:
        """How many arrays went into this one. Multiplying by a whole number counts as adding that often."""
        return self.added + self.subtracted

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<EncryptedArray of shape {self.shape}, {self.terms} of {self.scale.max_terms} terms, {self.key!r}>"

    def __add__(self, other: EncryptedArray | int) -> EncryptedArray:
        if not isinstance(other, EncryptedArray):
            if isinstance(other, numbers.Real) and not other:  # `sum` starts from zero
                return self
            raise TypeError(f"only encrypted arrays add to one, not {type(other).__name__}; use encrypt_array first")
        self.key.check_same(other.key)
        if self.shape != other.shape:
            raise ArrayMismatch(f"arrays of the shapes {self.shape} and {other.shape} do not add")
        if self.scale != other.scale:
            raise ArrayMismatch(f"arrays of different scales do not add: {self.scale} and {other.scale}")
        first, second = (self, other) if self.factor == other.factor else self._with_common_factor(other)
        self._check_room(first.terms + second.terms)
        n_squared = self.key.n_squared
        return replace(
            first,
            ciphertexts=tuple(x * y % n_squared for x, y in zip(first.ciphertexts, second.ciphertexts, strict=True)),
            added=first.added + second.added,
            subtracted=first.subtracted + second.subtracted,
        )

    __radd__ = __add__

    def __neg__(self) -> EncryptedArray:
        inverses = tuple(invert(each, self.key.n_squared) for each in self.ciphertexts)
        return replace(self, ciphertexts=inverses, added=self.subtracted, subtracted=self.added)

    def __sub__(self, other: EncryptedArray) -> EncryptedArray:
        return self + (-other if isinstance(other, EncryptedArray) else other)

    def __rsub__(self, other: int) -> EncryptedArray:
        return -self + other

    def __mul__(self, number: float) -> EncryptedArray:
        """A whole number multiplies the terms. Any other changes only the factor."""
        number = _real(number)
        if number < 0:
            return -(self * -number)
        if number == int(number):
            return self._repeated(int(number))
        return self._with_factor(self.factor * number)

    __rmul__ = __mul__

    def __truediv__(self, number: float) -> EncryptedArray:
        number = _real(number)
        if number < 0:
            return -(self / -number)
        return self._with_factor(self.factor / number)

    def _repeated(self, times: int) -> EncryptedArray:
        if times == 1 or not self.terms:
            return self
        self._check_room(self.terms * times)
        n_squared = self.key.n_squared
        powers = spread(lambda each: powmod(each, times, n_squared), self.ciphertexts, None, _POWERS_PER_THREAD)
        return replace(self, ciphertexts=tuple(powers), added=self.added * times, subtracted=self.subtracted * times)

    def _with_factor(self, factor: float) -> EncryptedArray:
        if not _LEAST_FACTOR <= factor <= _GREATEST_FACTOR:
            raise OutOfRange(f"an array's factor must be from {_LEAST_FACTOR} to {_GREATEST_FACTOR}, not {factor}")
        return replace(self, factor=factor)

    def _with_common_factor(self, other: EncryptedArray) -> tuple[EncryptedArray, EncryptedArray]:
        """0.3·x + 0.7·y is 0.1·(3·x + 7·y), and so takes ten terms."""
        exact = self.factor / other.factor
        ratio = Fraction(exact).limit_denominator(self.scale.max_terms)
        terms = self.terms * ratio.numerator + other.terms * ratio.denominator
        if not math.isclose(ratio, exact, rel_tol=_FLOAT_ERROR) or terms > self.scale.max_terms:
            raise ArrayMismatch(
                f"arrays times {self.factor} and {other.factor} have no common scale within max_terms="
                f"{self.scale.max_terms}; weight them by whole numbers, and divide the sum"
            )
        factor = other.factor / ratio.denominator
        first, second = self._repeated(ratio.numerator), other._repeated(ratio.denominator)
        return first._with_factor(factor), second._with_factor(factor)

    def _check_room(self, terms: int) -> None:
        if terms > self.scale.max_terms:
            raise OutOfRange(f"a sum of {terms} terms could overflow, since max_terms is {self.scale.max_terms}")

    def __bytes__(self) -> bytes:
        scale = self.scale.low, self.scale.high, self.scale.resolution, self.scale.max_terms
        terms = self.added, self.subtracted, self.factor
        pieces = [_HEADER.pack(_TAG, self.key.modulus_id, *scale, *terms, len(self.shape))]
        pieces += [length.to_bytes(_AXIS_BYTES) for length in self.shape]
        pieces += [each.to_bytes(self.key.ciphertext_bytes) for each in self.ciphertexts]
        return b"".join(pieces)

    @classmethod
    def from_bytes(cls, key: PublicKey, data: bytes) -> EncryptedArray:
        if len(data) < _HEADER.size or not data.startswith(_TAG):
            raise InvalidCiphertext("the bytes are no encrypted array, or one of a later format")
        _, modulus_id, low, high, resolution, max_terms, added, subtracted, factor, axes = _HEADER.unpack_from(data)
        if modulus_id != key.modulus_id:
            raise KeyMismatch("the array was made under another key")
        body = _HEADER.size + axes * _AXIS_BYTES
        shape = tuple(int.from_bytes(data[at : at + _AXIS_BYTES]) for at in range(_HEADER.size, body, _AXIS_BYTES))
        if axes > _MAX_AXES or math.prod(filter(None, shape)) > _MAX_VALUES:
            raise InvalidCiphertext("the array's shape is beyond what numpy can hold")
        try:
            empty = cls(key, shape, Scale(low, high, resolution, max_terms), (), added, subtracted)._with_factor(factor)
            empty._check_room(empty.terms)
        except OutOfRange as error:
            raise InvalidCiphertext(f"the array's header is impossible: {error}") from None
        width = key.ciphertext_bytes
        expected = body + math.ceil(empty.size / empty.scale.slots(key.bits)) * width
        if len(data) != expected:
            raise InvalidCiphertext(f"an array with this header takes {expected} bytes, not {len(data)}")
        ciphertexts = tuple(mpz.from_bytes(data[at : at + width]) for at in range(body, expected, width))
        # The product shares a factor with n exactly if one of them does, and costs far less than a test of each.
        if max(ciphertexts, default=0) >= key.n_squared or not key.is_unit(key.raw_sum(ciphertexts)):
            raise InvalidCiphertext("a ciphertext lies between 0 and n², and shares no factor with n")
        return replace(empty, ciphertexts=ciphertexts)


def _real(number: object) -> float:
    if not isinstance(number, numbers.Real):
        raise TypeError(f"an encrypted array is multiplied or divided by one plain number, not {type(number).__name__}")
    plain = int(number) if isinstance(number, numbers.Integral) else float(number)
    if not abs(plain) <= _GREATEST_FACTOR:
        raise OutOfRange(f"an encrypted array cannot be multiplied or divided by NaN, or beyond {_GREATEST_FACTOR}")
    return plain
