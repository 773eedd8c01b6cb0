"""Big integers as rows of 16-bit limbs, which numpy can add and multiply without carries."""

import math
from collections.abc import Iterable

import numpy as np
from gmpy2 import mpz, unpack
from numpy.typing import NDArray

BITS = 16

_PER_WORD = 64 // BITS
_BIAS = 1 << 62  # makes a signed sum positive


def count_for(bits: int) -> int:
    return math.ceil(bits / BITS)


def split(values: Iterable[int | mpz], count: int) -> NDArray[np.uint16]:
    """A row of `count` limbs for each value, the lowest first."""
    data = b"".join(value.to_bytes(count * BITS // 8, "little") for value in values)
    return np.frombuffer(data, "<u2").reshape(-1, count)


def join(sums: NDArray[np.float64] | NDArray[np.int64]) -> list[mpz]:
    """The integer for each row. Its limbs may have any sign, and up to 62 bits."""
    rows, count = sums.shape
    words_per_row = math.ceil(count / _PER_WORD) + 1  # one more takes the row's last carry
    words = np.zeros((rows + 1, words_per_row, _PER_WORD), dtype="<i8")
    padded = words.reshape(rows + 1, -1)  # the same memory, limb by limb
    padded[:rows, :count] = sums
    padded[:, :count] += _BIAS  # the extra row holds the bias alone
    # Neighbouring limbs overlap, but every fourth lies side by side with the next.
    joined = mpz(0)
    for offset in range(_PER_WORD):
        every_fourth = mpz.from_bytes(words[..., offset].tobytes(), "little")
        joined += every_fourth << (BITS * offset)
    *values, bias = unpack(joined, BITS * padded.shape[1])
    return [value - bias for value in values]
