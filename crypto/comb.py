"""Random powers of one base modulo n², from a Lim-Lee comb table."""

import os

import numpy as np
from gmpy2 import mpz, powmod
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from cora.crypto.errors import CoraError
from cora.crypto.residues import Floats, Residues
from cora.crypto.shape import BATCH, Shape


class Comb:
    """A table for `base`, for one thread at a time.

    An exponent is a list of digits, each `teeth` bits wide. They fill a grid row by row, from the least significant.
    """

    def __init__(self, base: mpz, n: mpz, shape: Shape) -> None:
        self.shape, self._n_squared, self._residues = shape, n * n, Residues(int(n))
        self._blas = ThreadpoolController()  # threads only slow down products this small
        self._one = self._residues.encode([1])
        self._table = np.empty((shape.columns, 1 << shape.teeth, 2, 2, self._one.shape[3]), dtype=np.int32)
        teeth: list[list[mpz]] = [[] for _ in range(shape.columns)]
        tooth = base
        for _ in range(shape.teeth):
            for index, column in enumerate(teeth):
                column.append(tooth)
                tooth = powmod(tooth, 1 << len(range(index, shape.digits, shape.columns)), self._n_squared)
        with self._blas.limit(limits=1):
            for entries, column in zip(self._table, teeth, strict=True):
                self._fill(entries, column)
        # The greatest exponent is one short of the next tooth's. A BLAS that rounds would fail here.
        [(low, high)] = self.powers(np.full((shape.digits, 1), 0xFFFF, dtype=np.uint16))
        if (low + n * high) * base % self._n_squared != tooth:
            raise CoraError("this build of numpy multiplies matrices wrongly; install another")

    @property
    def size(self) -> int:
        return self._table.nbytes

    def _fill(self, entries: NDArray[np.int32], teeth: list[mpz]) -> None:
        """Store the product of every subset of `teeth`."""
        residues, middle = self._residues, len(teeth) // 2
        firsts, seconds = residues.as_factors(self._subsets(teeth[:middle])), self._subsets(teeth[middle:])
        for start in range(0, len(entries), BATCH):
            second, first = np.divmod(np.arange(start, min(start + BATCH, len(entries))), 1 << middle)
            products = seconds.take(second, axis=2)
            residues.multiply(products, firsts.take(first, axis=2))
            entries[start : start + BATCH] = residues.as_factors(products).transpose(2, 0, 1, 3)

    def _subsets(self, teeth: list[mpz]) -> Floats:
        products = [mpz(1)]
        for tooth in teeth:
            products += [product * tooth % self._n_squared for product in products]
        return self._residues.encode(products)

    def random_powers(self, count: int) -> list[tuple[mpz, mpz]]:
        """`count` powers with fresh exponents from the system's CSPRNG."""
        powers = []
        for done in range(0, count, BATCH):
            random = os.urandom(2 * self.shape.digits * min(BATCH, count - done))
            powers += self.powers(np.frombuffer(random, dtype=np.uint16).reshape(self.shape.digits, -1))
        return powers

    def powers(self, digits: NDArray[np.uint16]) -> list[tuple[mpz, mpz]]:
        """The power for each column of `digits`, as (low, high) with power = low + n·high mod n²."""
        residues, columns = self._residues, self.shape.columns
        product = self._one.repeat(digits.shape[1], axis=2)
        factors = np.empty_like(product)
        with self._blas.limit(limits=1):
            for start in reversed(range(0, len(digits), columns)):
                for entries, chosen in zip(self._table, digits[start : start + columns], strict=False):
                    factors[...] = entries.take(chosen & len(entries) - 1, axis=0).transpose(1, 2, 0, 3)
                    residues.multiply(product, factors)
                if start:
                    residues.multiply(product, residues.as_factors(product))
            return residues.decode(product)
