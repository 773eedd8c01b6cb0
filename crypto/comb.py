"""Random powers of one base modulo n², from a Lim-Lee comb table.

An entry is stored as (u, v) with entry = u·(1 + n·v) mod n² and u, v < n. Two u's multiply without a reduction, and
the v's only add, which numpy does for a whole batch.
"""

import ctypes
import os
from itertools import islice

import numpy as np
from gmpy2 import invert, mp_limbsize, mpz, powmod, unpack, xmpz
from numpy.typing import NDArray

from cora.crypto.shape import Shape

_BATCH = 16  # keeps the gathered entries in the processor's cache
_LIMB = np.dtype(f"u{mp_limbsize() // 8}")


class Comb:
    """A table for `base`. An exponent is a grid of digits, one per row and column, each `teeth` bits wide."""

    def __init__(self, base: mpz, n: mpz, shape: Shape) -> None:
        self.shape = shape
        self._n, self._n_squared = n, n * n
        # GMP divides quickest by a number whose top bit is set, and any multiple of n² will do.
        self._modulus = self._n_squared << -self._n_squared.bit_length() % 64
        self._words = 2 * -(-n.bit_length() // 64)
        size = 1 << shape.teeth
        self._u = np.empty((shape.entries, 4 * self._words // _LIMB.itemsize), dtype=_LIMB)
        self._v = np.empty((shape.entries, self._words), dtype="<u4")
        self._column_starts = np.arange(shape.columns) * size
        self._row_shifts = np.arange(shape.rows, dtype=np.uint64)[:, None]
        # The top row is only partly used, so that exponents are no longer than needed.
        used = np.arange(shape.rows * shape.columns).reshape(shape.rows, shape.columns) < shape.digits
        self._digit_masks = used * (size - 1)
        self._pairs_by_row = [(count + 1) // 2 for count in used.sum(axis=1).tolist()[::-1]]
        cells = np.arange(used.size).reshape(used.shape)[::-1]
        self._order = np.concatenate([row[: 2 * pairs] for row, pairs in zip(cells, self._pairs_by_row, strict=True)])
        teeth: list[list[mpz]] = [[] for _ in range(shape.columns)]
        for _ in range(shape.teeth):
            for column, height in zip(teeth, used.sum(axis=0).tolist(), strict=True):
                column.append(base)
                base = powmod(base, 1 << height, self._n_squared)
        for start, column in zip(self._column_starts.tolist(), teeth, strict=True):
            self._fill_column(start, column)

    def _fill_column(self, start: int, teeth: list[mpz]) -> None:
        """Store the product of every subset of `teeth`."""
        n, width = self._n, 4 * self._words
        factors = []
        for tooth in teeth:
            high, u = divmod(tooth, n)
            inverse = invert(u, n)
            factors.append((u, high * inverse % n, inverse))
        u_bytes, v_bytes = bytearray(width << len(teeth)), self._v[start:].data.cast("B")
        pending = [(0, mpz(1), mpz(0), mpz(1))]
        while pending:
            index, u, v, inverse = pending.pop()
            u_bytes[index * width : (index + 1) * width] = u.to_bytes(width, "little")
            v_bytes[index * width : (index + 1) * width] = v.to_bytes(width, "little")
            for bit in range(index.bit_length(), len(teeth)):
                tooth_u, tooth_v, tooth_inverse = factors[bit]
                carry, next_u = divmod(u * tooth_u, n)
                next_inverse = inverse * tooth_inverse % n
                pending.append((index | 1 << bit, next_u, (v + tooth_v + carry * next_inverse) % n, next_inverse))
        limbs = np.frombuffer(u_bytes, _LIMB.newbyteorder("<")).reshape(1 << len(teeth), -1)
        self._u[start : start + len(limbs)] = limbs

    def random_powers(self, count: int) -> list[tuple[mpz, mpz]]:
        """`count` powers with fresh exponents from the system's CSPRNG."""
        powers = []
        for done in range(0, count, _BATCH):
            grid = (min(_BATCH, count - done), self.shape.rows, self.shape.columns)
            digits = np.frombuffer(os.urandom(2 * grid[0] * grid[1] * grid[2]), dtype=np.uint16)
            powers += self.powers(digits.reshape(grid))
        return powers

    def powers(self, digits: NDArray[np.uint16]) -> list[tuple[mpz, mpz]]:
        """The power for each grid of digits, as (low, high) with power = low + n·high mod n²."""
        n, modulus = self._n, self._modulus
        indices = (digits & self._digit_masks) + self._column_starts
        v_words = (self._v.take(indices, axis=0).sum(axis=2, dtype=np.uint64) << self._row_shifts).sum(axis=1)
        low_words, carry_words = v_words.astype("<u4"), (v_words >> np.uint64(32)).astype("<u4")
        factors = iter(_as_integers(self._u, indices.reshape(len(digits), -1)[:, self._order].ravel()))
        powers = []
        for words, carries in zip(low_words, carry_words, strict=True):
            product = mpz(1)
            for pairs in self._pairs_by_row:
                product = product * product % modulus
                for first in islice(factors, pairs):
                    product = first * next(factors) * product % modulus
            v = mpz.from_bytes(words.tobytes(), "little") + (mpz.from_bytes(carries.tobytes(), "little") << 32)
            high, low = divmod(product, n)
            powers.append((low, (high + low * v) % n))
        return powers


def _as_integers(table: np.ndarray, rows: np.ndarray) -> list[mpz]:
    """Gathers rows of limbs straight into one long integer, and cuts that up.

    A table of mpz objects would cost a cache miss for each, and `mpz.from_bytes` copies byte by byte.
    """
    joined, limbs = xmpz(0), len(rows) * table.shape[1]
    memory = (ctypes.c_char * (limbs * _LIMB.itemsize)).from_address(joined.limbs_write(limbs))
    table.take(rows, axis=0, out=np.frombuffer(memory, _LIMB).reshape(len(rows), -1), mode="clip")
    joined.limbs_finish(limbs)
    return list(unpack(joined, table.shape[1] * mp_limbsize()))
