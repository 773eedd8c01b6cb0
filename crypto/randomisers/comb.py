"""Random powers of one base modulo n², many at a time, from a Lim-Lee comb table.

The base hs is fixed, so its powers can be tabulated. Lim and Lee's *comb* cuts the exponent into runs of bits. A run's
*tooth* is hs^(2^p), where p is the run's lowest position. The runs are grouped in columns of t, and a column's table
holds the product of every subset of its t teeth. Bit r of each of those runs, read together as a t-bit *digit*, picks
one entry. With P_r for the product of the entries that all columns pick for row r,

    hs^a = (...(P_last² · P_last-1)² ...)² · P_0

That takes one multiplication for every t bits of a, and one squaring for each row.

- `small.py` takes one exponent at a time. Its columns, called blocks there, are consecutive pieces of the exponent.
- `comb.py` draws the digits at random or, for a proof, cuts them from a given a. With D digits, bit j of the digit in
  row r and column c is bit j·D + (the digits in earlier columns) + r of a. So each bit of a comes from one random bit,
  and t·D is at least half of n's.

Entries of half the length. A number u + n·x equals u·(1 + n·v) mod n², with v = x/u mod n. Factors of the form 1 + n·v
multiply by adding their v's. So a table stores (u, v). The loop multiplies only by u's, adds up the v's, doubles that
sum at each squaring, and applies it once at the end.
"""

import itertools
import os
from collections.abc import Callable

import numpy as np
from gmpy2 import mpz, powmod
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from cora.common.errors import CoraError
from cora.crypto.parallel import spread
from cora.crypto.randomisers.residues import Residues, count_limbs, join_limbs, split_limbs
from cora.crypto.randomisers.shape import BATCH, CombShape
from cora.crypto.randomisers.small import Randomiser, subset_products

Digits = NDArray[np.uint16]  # the axes are (digit, place in the batch)

_DIGIT_BYTES = 2
_GREATEST_DIGIT = 0xFFFF


class Comb:
    """A table for `base`.

    An exponent is a list of digits, of which the lowest `teeth` bits count. They fill a grid row by row, from the least
    significant. Each column has its own entries, one for every digit.
    """

    def __init__(self, base: mpz, n: mpz, shape: CombShape) -> None:
        self.shape, self._n, self._residues = shape, n, Residues(int(n))
        self._blas = ThreadpoolController().select(user_api="blas")  # threads only slow down products this small
        self._entries_per_column = 1 << shape.teeth
        self._u = np.empty((shape.entries, 2, self._residues.width), dtype=np.int32)
        self._v = np.empty((shape.entries, count_limbs(n.bit_length())), dtype=np.uint16)
        self.size = self._u.nbytes + self._v.nbytes

        teeth_by_column: list[list[mpz]] = [[] for _ in range(shape.columns)]
        tooth = base
        for _ in range(shape.teeth):
            for column, teeth in enumerate(teeth_by_column):
                teeth.append(tooth)
                tooth = powmod(tooth, 1 << shape.height(column), n * n)
        with self._blas.limit(limits=1):
            for column, teeth in enumerate(teeth_by_column):
                self._fill(column, teeth)
            [(low, high)] = self.powers(np.full((shape.digits, 1), _GREATEST_DIGIT, dtype=np.uint16))
        # The greatest exponent is one short of the next tooth's. A BLAS that rounds would fail here.
        if (low + n * high) * base % (n * n) != tooth:
            raise CoraError("this build of numpy multiplies matrices wrongly; install another")

    def _fill(self, column: int, teeth: list[mpz]) -> None:
        entries = subset_products(self._residues.montgomery, teeth, self._n)
        for start in range(0, self._entries_per_column, BATCH):
            us, vs = entries.us[start : start + BATCH], entries.vs[start : start + BATCH]
            first = column * self._entries_per_column + start
            by_prime_set = self._residues.encode(us)
            self._u[first : first + len(us)] = by_prime_set.swapaxes(0, 1)  # a look-up then reads one run of memory
            self._v[first : first + len(vs)] = split_limbs(vs, self._v.shape[1])

    def random_powers(self, count: int, threads: int | None = 1) -> list[Randomiser]:
        """`count` powers with fresh exponents from the system's CSPRNG."""

        def batch(size: int) -> list[Randomiser]:
            random = os.urandom(_DIGIT_BYTES * self.shape.digits * size)
            return self.powers(np.frombuffer(random, dtype=np.uint16).reshape(self.shape.digits, size))

        return self._in_batches(batch, [min(BATCH, count - done) for done in range(0, count, BATCH)], threads)

    def powers_for(self, exponents: list[int]) -> list[Randomiser]:
        """On all cores. Tooth by tooth, an exponent's bits run down each column of the grid in turn."""
        teeth, columns, digits = self.shape
        places = np.argsort(np.argsort(np.arange(digits) % columns, kind="stable"))

        def batch(own: tuple[int, ...]) -> list[Randomiser]:
            data = split_limbs(own, count_limbs(teeth * digits)).view(np.uint8)
            bits = np.unpackbits(data, axis=1, count=teeth * digits, bitorder="little").reshape(-1, teeth, digits)
            by_place = (bits << np.arange(teeth, dtype=np.uint16)[:, None]).sum(axis=1, dtype=np.uint16)
            return self.powers(by_place.T[places])

        return self._in_batches(batch, list(itertools.batched(exponents, BATCH, strict=False)), threads=None)

    def _in_batches[Batch](
        self, work: Callable[[Batch], list[Randomiser]], batches: list[Batch], threads: int | None
    ) -> list[Randomiser]:
        with self._blas.limit(limits=1):
            return [power for powers in spread(work, batches, threads, least_each=1) for power in powers]

    def powers(self, digits: Digits) -> list[Randomiser]:
        """The power for each place in the batch, by Horner's rule over the rows."""
        residues, count = self._residues.for_this_thread(), digits.shape[1]
        product = None
        pair = np.empty((2, 2, count, residues.width))  # (entry of the pair, set of primes, place, prime)
        v_sums = np.zeros((count, self._v.shape[1]), dtype=np.int64)
        for row in reversed(self._rows_of_entries(digits)):
            if product is not None:
                residues.multiply(product, product)
            v_sums *= 2
            v_sums += self._v.take(row, axis=0).sum(axis=0, dtype=np.uint32)
            for column in range(0, len(row), 2):
                looked_up = self._u.take(row[column : column + 2], axis=0)
                pair[...] = looked_up.swapaxes(1, 2)
                residues.multiply_digits(pair)
                if product is None:
                    product = pair.copy()
                else:
                    residues.multiply(product, pair)
        assert product is not None
        powers = zip(residues.decode(product), join_limbs(v_sums), strict=True)
        return [(low, (high + low * v) % self._n) for (low, high), v in powers]

    def _rows_of_entries(self, digits: Digits) -> list[NDArray[np.int64]]:
        """Where in the table each digit points, in the rows of the grid. The last row may be short."""
        columns = self.shape.columns
        column_of_digit = np.arange(len(digits)) % columns
        within_column = digits & (self._entries_per_column - 1)
        entries = (column_of_digit * self._entries_per_column)[:, None] + within_column
        return [entries[start : start + columns] for start in range(0, len(digits), columns)]
