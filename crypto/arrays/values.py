"""From a numpy array to ciphertexts, and back."""

from fractions import Fraction

import gmpy2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.crypto.arrays.array import EncryptedArray
from cora.crypto.arrays.scale import Scale
from cora.crypto.errors import OutOfRange
from cora.crypto.paillier import PrivateKey, PublicKey
from cora.crypto.threads import spread

_REAL_KINDS = "biuf"  # numpy's booleans, integers and floats


def encrypt(key: PublicKey, values: ArrayLike, scale: Scale, threads: int | None) -> EncryptedArray:
    array = _in_range(values, scale)
    steps = np.rint(array.ravel().astype(np.float64) / scale.resolution).astype(np.int64)
    lifted = np.clip(steps - scale.lowest_step, 0, scale.span)  # as a float32, a bound can round past itself
    slots, width = scale.slots(key.bits), scale.width
    starts = range(0, array.size, slots)
    key.noise.precompute(len(starts), threads)
    ciphertexts = tuple(key.raw_encrypt(gmpy2.pack(lifted[at : at + slots].tolist(), width)) for at in starts)
    return EncryptedArray(key, array.shape, scale, ciphertexts)


def decrypt(key: PrivateKey, array: EncryptedArray, threads: int | None) -> Floats:
    if not isinstance(array, EncryptedArray):
        raise TypeError(f"expected an EncryptedArray, not {type(array).__name__}; see PublicKey.array")
    key.public.check_same(array.key)
    scale = array.scale
    slots, width = scale.slots(key.public.bits), scale.width
    # Each subtracted term took up to a span from every slot. Giving that back leaves no slot negative.
    given_back = array.subtracted * scale.span
    lift = gmpy2.pack([given_back] * slots, width)
    lifted = np.zeros((len(array.ciphertexts), slots), dtype=np.int64)
    for row, plaintext in zip(lifted, spread(key.raw_decrypt, array.ciphertexts, threads), strict=True):
        sums = [int(each) for each in gmpy2.unpack((plaintext + lift) % key.public.n, width)]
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
