"""Powers of one base modulo n², one at a time, from a Lim-Lee comb of a few megabytes. It needs only gmpy2.

The exponent is cut into blocks, and each block into `teeth` runs of `rows` bits. A tooth is the base's power for the
lowest bit of a run, and a block's table holds the product of every subset of its teeth. One look-up therefore serves
the same bit of all its runs, and `rows` squarings, shared by all blocks, move each such bit to its place.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gmpy2 import invert, mpz, powmod, xmpz

Randomiser = tuple[mpz, mpz]  # (low, high) for low + n·high; a bare pair, since a table makes one in microseconds
SMALL_TABLE_BYTES = 5_000_000
FEWEST_TEETH = 5  # such a table costs little more to build than one power without it

_RANDOMISER_BLOCKS = 6  # hold a randomiser's exponent
_BLOCKS = _RANDOMISER_BLOCKS + 1  # hold the longer exponent of a proof
_BYTES_AROUND_A_NUMBER = 80  # Python's object, the allocator's header and a list's pointer


class CombEntries(NamedTuple):
    """A comb table's entries, each as u·(1 + n·v) modulo n², for some u, v < n.

    Since (1 + n·v)·(1 + n·v') = 1 + n·(v + v') mod n², a product of entries only multiplies by their u's, which have
    half the length of n², and adds up their v's.
    """

    us: list[mpz]
    vs: list[mpz]


def subset_products(start: mpz, teeth: Sequence[mpz], n: mpz) -> CombEntries:
    """Entry i is `start` times the teeth whose bits are set in i."""
    u, v, inverse = _factor(start, n)
    us, vs, inverses = [u], [v], [inverse]
    for tooth in teeth:
        tooth_u, tooth_v, tooth_inverse = _factor(tooth, n)
        for index in range(len(us)):
            # The product of the u's is u + n·carry, which is u·(1 + n·carry/u).
            carry, u = divmod(us[index] * tooth_u, n)
            inverse = inverses[index] * tooth_inverse % n
            us.append(u)
            vs.append((vs[index] + tooth_v + carry * inverse) % n)
            inverses.append(inverse)
    return CombEntries(us, vs)


def _factor(value: mpz, n: mpz) -> tuple[mpz, mpz, mpz]:
    """u, v and the inverse of u modulo n."""
    high, u = divmod(value, n)
    inverse = invert(u, n)
    return u, high * inverse % n, inverse


def table_bytes(key_bits: int, teeth: int) -> int:
    return (_BLOCKS << teeth) * 2 * (key_bits // 8 + _BYTES_AROUND_A_NUMBER)


@cache
def most_teeth(key_bits: int, max_bytes: int) -> int:
    """Of a table within `max_bytes`; 0 if none fits."""
    return max((teeth for teeth in range(FEWEST_TEETH, 16) if table_bytes(key_bits, teeth) <= max_bytes), default=0)


def _compact(numbers: list[mpz]) -> list[mpz]:
    """Copies of just the right size. A remainder keeps the room of the product that it came from."""
    return [number + 0 for number in numbers]


class SmallComb:
    """It never changes, so threads may share it."""

    def __init__(self, base: mpz, n: mpz, exponent_bits: int, teeth: int) -> None:
        self.teeth = teeth
        self.size = table_bytes(n.bit_length(), teeth)
        self._n, self._n_squared = n, n * n
        self._rows = math.ceil(exponent_bits / (_RANDOMISER_BLOCKS * teeth))
        self._block_bits = self._rows * teeth
        self._blocks: list[CombEntries] = []
        tooth = base
        for _ in range(_BLOCKS):
            block_teeth = []
            for _ in range(teeth):
                block_teeth.append(tooth)
                tooth = powmod(tooth, 1 << self._rows, self._n_squared)
            entries = subset_products(mpz(1), block_teeth, n)
            self._blocks.append(CombEntries(_compact(entries.us), _compact(entries.vs)))
        self._next_tooth = tooth

    def power(self, exponent: int) -> Randomiser:
        n, n_squared, rows, block_bits = self._n, self._n_squared, self._rows, self._block_bits
        blocks = []
        for us, vs in self._blocks:
            if not exponent:
                break
            exponent, block = divmod(exponent, 1 << block_bits)
            blocks.append((f"{block:0{block_bits}b}", us, vs))
        product, v_sum = xmpz(1), xmpz(0)  # these change in place, which saves a tenth of the time
        for row in range(rows):
            product *= product
            product %= n_squared
            v_sum *= 2
            waiting = None  # two u's make one number of full length, which needs only one reduction
            for bits, us, vs in blocks:
                index = int(bits[row::rows], 2)  # this row's bit of each run, the highest run first
                v_sum += vs[index]
                if waiting is None:
                    waiting = us[index]
                else:
                    product *= waiting * us[index]
                    product %= n_squared
                    waiting = None
            if waiting is not None:
                product *= waiting
                product %= n_squared
        if exponent:  # only a verifier's sum of exponents outgrows the table
            product = product * powmod(self._next_tooth, exponent, n_squared) % n_squared
        high, low = divmod(product, n)
        return low, (high + low * v_sum) % n
