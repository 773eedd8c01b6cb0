"""numpy arrays under Paillier, with many values in each ciphertext. Only encrypting and decrypting load numpy."""

import math
import numbers
import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from gmpy2 import invert, mpz, pack, powmod, unpack
lazy import numpy as np
lazy from numpy.typing import ArrayLike, NDArray

from cora.common.errors import CoraError
from cora.crypto.errors import ArrayMismatch, InvalidCiphertext, KeyMismatch, OutOfRange
from cora.crypto.parallel import spread
from cora.crypto.raw import RawKey
lazy from cora.common.floats import Floats

_EXACT_STEPS = 1 << 53  # a float64 holds every whole number below this
_TAG = b"A1"  # an array, in the first version of its format
# The tag, the key's modulus_id, the scale, the terms added and subtracted, the factor, and the number of axes.
_HEADER = struct.Struct(">2s16sdddQQQdB")
_AXIS_BYTES = 8
_MAX_AXES = 64  # numpy's limit
_MAX_VALUES = 1 << 48
_FLOAT_ERROR = 1e-14  # what a few multiplications can lose, relative to the result
_LEAST_FACTOR, _GREATEST_FACTOR = 1e-100, 1e100  # also of a resolution
_POWERS_PER_THREAD = 256
_REAL_KINDS = "biuf"  # numpy's booleans, integers and floats


@dataclass(frozen=True)
class Scale:
    """Values from `low` to `high`, rounded to multiples of `resolution`, with room for a sum of `max_terms`."""

    low: float
    high: float
    resolution: float
    max_terms: int

    def __post_init__(self) -> None:
        for name in ("low", "high", "resolution"):
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "max_terms", operator.index(self.max_terms))
        if not -math.inf < self.low < self.high < math.inf:
            raise OutOfRange(f"low must be below high, and both finite; not {self.low} and {self.high}")
        if not _LEAST_FACTOR <= self.resolution <= _GREATEST_FACTOR:
            raise OutOfRange(
                f"the resolution must be from {_LEAST_FACTOR} to {_GREATEST_FACTOR}, not {self.resolution}"
            )
        if not 1 <= self.max_terms < _EXACT_STEPS:
            raise OutOfRange(f"max_terms must be at least 1 and below 2^53, not {self.max_terms}")
        if max(-self.low, self.high) / self.resolution * self.max_terms >= _EXACT_STEPS:
            raise OutOfRange(
                f"a float64 cannot hold a sum of {self} exactly; narrow the range, coarsen the resolution or lower "
                "max_terms"
            )
        if not self.span:
            raise OutOfRange(f"a resolution of {self.resolution} rounds all of {self.low} to {self.high} to one value")

    @property
    def lowest_step(self) -> int:
        return round(self.low / self.resolution)

    @property
    def span(self) -> int:
        """In steps. A value is stored as its distance from the lowest step."""
        return round(self.high / self.resolution) - self.lowest_step

    @property
    def width(self) -> int:
        """Of one value's slot, in bits."""
        return (self.span * self.max_terms).bit_length()

    def slots(self, key_bits: int) -> int:
        """In one plaintext, which must stay below n."""
        return (key_bits - 1) // self.width


@dataclass(frozen=True, repr=False)
class EncryptedArray:
    """An immutable sum of arrays that share a key, a shape and a scale. `PublicKey.encrypt_array` makes one.

    It supports `+`, `-` and `sum`, and `*` and `/` by a plain number. Everything but the values is public.
    """

    key: RawKey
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
    def from_bytes(cls, key: RawKey, data: bytes) -> EncryptedArray:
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
        key.check_ciphertexts(ciphertexts)
        return replace(empty, ciphertexts=ciphertexts)


def _real(number: object) -> float:
    if not isinstance(number, numbers.Real):
        raise TypeError(f"an encrypted array is multiplied or divided by one plain number, not {type(number).__name__}")
    plain = int(number) if isinstance(number, numbers.Integral) else float(number)
    if not abs(plain) <= _GREATEST_FACTOR:
        raise OutOfRange(f"an encrypted array cannot be multiplied or divided by NaN, or beyond {_GREATEST_FACTOR}")
    return plain


def encrypt_values(key: RawKey, values: ArrayLike, scale: Scale, threads: int | None) -> EncryptedArray:
    array = _in_range(values, scale)
    steps = np.rint(array.ravel().astype(np.float64) / scale.resolution).astype(np.int64)
    lifted = np.clip(steps - scale.lowest_step, 0, scale.span)  # as a float32, a bound can round past itself
    slots, width = scale.slots(key.bits), scale.width
    starts = range(0, array.size, slots)
    key.noise.precompute(len(starts), threads)
    ciphertexts = tuple(key.raw_encrypt(pack(lifted[at : at + slots].tolist(), width)) for at in starts)
    return EncryptedArray(key, array.shape, scale, ciphertexts)


def decrypt_values(
    key: RawKey, raw_decrypt: Callable[[mpz], int], array: EncryptedArray, threads: int | None
) -> Floats:
    if not isinstance(array, EncryptedArray):
        raise TypeError(f"expected an EncryptedArray, not {type(array).__name__}; see PublicKey.array")
    key.check_same(array.key)
    scale = array.scale
    slots, width = scale.slots(key.bits), scale.width
    # Each subtracted term took up to a span from every slot. Giving that back leaves no slot negative.
    given_back = array.subtracted * scale.span
    lift = pack([given_back] * slots, width)
    lifted = np.zeros((len(array.ciphertexts), slots), dtype=np.int64)
    for row, plaintext in zip(lifted, spread(raw_decrypt, array.ciphertexts, threads), strict=True):
        sums = [int(each) for each in unpack((plaintext + lift) % key.n, width)]
        if len(sums) > slots or max(sums) > array.terms * scale.span:
            raise OutOfRange(f"the array holds more than {array.terms} terms of its scale can; it is damaged or forged")
        row[: len(sums)] = sums
    steps = lifted.ravel()[: array.size] - given_back + (array.added - array.subtracted) * scale.lowest_step
    step = Fraction(str(scale.resolution))  # so that 3 steps of 0.1 are 3 / 10, and not 0.30000000000000004
    values: Floats = steps * float(step.numerator) / float(step.denominator) * array.factor
    return values.reshape(array.shape)


def _in_range(values: ArrayLike, scale: Scale) -> NDArray[np.float64]:
    if np.ma.is_masked(values):
        raise OutOfRange("the array has masked values; fill them first")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise CoraError(f"the values form no array: {error}") from None
    if array.dtype.kind not in _REAL_KINDS:
        raise TypeError(f"expected an array of real numbers, not of {array.dtype}")
    with np.errstate(over="ignore"):  # the bounds are compared in the array's own precision
        allowed = np.isfinite(array) & (array >= scale.low) & (array <= scale.high)
    if not allowed.all():
        place = np.unravel_index(np.argmin(allowed), array.shape)
        value = "NaN" if np.isnan(array[place]) else array[place]
        raise OutOfRange(
            f"the value at {list(map(int, place))} is {value}, outside the range {scale.low} to {scale.high}"
        )
    return array
