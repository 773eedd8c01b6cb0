"""Random powers of one base modulo n², from a Lim-Lee comb table.

An entry is stored as (u, v) with entry·A = u·(1 + n·v) mod n² and u, v < n, for the A of `Residues`. The u's have half
the length of an entry, and the v's only add.
"""

import os

import numpy as np
from gmpy2 import invert, mpz, powmod
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from cora.common.errors import CoraError
from cora.crypto.noise import limbs
from cora.crypto.noise.residues import Residues
from cora.crypto.noise.shape import BATCH, Shape


class Comb:
    """A table for `base`, for one thread at a time.

    An exponent is a list of digits, each `teeth` bits wide. They fill a grid row by row, from the least significant.
    """

    def __init__(self, base: mpz, n: mpz, shape: Shape) -> None:
        self.shape, self._n, self._residues = shape, n, Residues(int(n))
        self._blas = ThreadpoolController().select(user_api="blas")  # threads only slow down products this small
        grid = shape.columns, 1 << shape.teeth
        self._u = np.empty((*grid, 2, self._residues.width), dtype=np.int32)
        self._v = np.empty((*grid, limbs.count_for(n.bit_length())), dtype=np.uint16)
        self.size = self._u.nbytes + self._v.nbytes
        teeth: list[list[mpz]] = [[] for _ in range(shape.columns)]
        tooth = base
        for _ in range(shape.teeth):
            for column, own in enumerate(teeth):
                own.append(tooth)
                tooth = powmod(tooth, 1 << len(range(column, shape.digits, shape.columns)), n * n)
        with self._blas.limit(limits=1):
            for column, own in enumerate(teeth):
                self._fill(column, own)
        # The greatest exponent is one short of the next tooth's. A BLAS that rounds would fail here.
        [(low, high)] = self.powers(np.full((shape.digits, 1), 0xFFFF, dtype=np.uint16))
        if (low + n * high) * base % (n * n) != tooth:
            raise CoraError("this build of numpy multiplies matrices wrongly; install another")

    def _fill(self, column: int, teeth: list[mpz]) -> None:
        """Store the product of every subset of `teeth`."""
        n, factors = self._n, []
        for value in (self._residues.montgomery, *teeth):
            high, u = divmod(value, n)
            inverse = invert(u, n)
            factors.append((u, high * inverse % n, inverse))
        entries = factors[:1]
        for tooth_u, tooth_v, tooth_inverse in factors[1:]:
            for u, v, inverse in entries[:]:
                (carry, u), inverse = divmod(u * tooth_u, n), inverse * tooth_inverse % n
                entries.append((u, (v + tooth_v + carry * inverse) % n, inverse))
        for start in range(0, len(entries), BATCH):
            us, vs, _ = zip(*entries[start : start + BATCH], strict=True)
            self._u[column, start : start + BATCH] = self._residues.encode(us).swapaxes(0, 1)
            self._v[column, start : start + BATCH] = limbs.split(vs, self._v.shape[2])

    def random_powers(self, count: int) -> list[tuple[mpz, mpz]]:
        """`count` powers with fresh exponents from the system's CSPRNG."""
        powers = []
        for done in range(0, count, BATCH):
            random = os.urandom(2 * self.shape.digits * min(BATCH, count - done))
            powers += self.powers(np.frombuffer(random, dtype=np.uint16).reshape(self.shape.digits, -1))
        return powers

    def powers(self, digits: NDArray[np.uint16]) -> list[tuple[mpz, mpz]]:
        """The power for each column of `digits`, as (low, high) with power = low + n·high mod n²."""
        residues, columns, count, n = self._residues, self.shape.columns, digits.shape[1], self._n
        us, vs = (table.reshape(-1, *table.shape[2:]) for table in (self._u, self._v))
        entries = (digits & self._u.shape[1] - 1) + (np.arange(len(digits))[:, None] % columns << self.shape.teeth)
        product, pair = None, np.empty((2, 2, count, residues.width))
        v_sums = np.zeros((count, vs.shape[1]), dtype=np.int64)
        with self._blas.limit(limits=1):
            for row in reversed(np.split(entries, range(columns, len(entries), columns))):
                if product is not None:
                    residues.multiply(product, product)
                v_sums = 2 * v_sums + vs.take(row, axis=0).sum(axis=0, dtype=np.uint32)
                for two in row.reshape(-1, 2, count):
                    pair[...] = us.take(two, axis=0).swapaxes(1, 2)
                    residues.multiply_digits(pair)
                    if product is None:
                        product = pair.copy()
                    else:
                        residues.multiply(product, pair)
            assert product is not None
            powers = zip(residues.decode(product), limbs.join(v_sums), strict=True)
        return [(low, (high + low * v) % n) for (low, high), v in powers]
