"""The entries of a comb table, in the form that makes them cheap to multiply by.

Every unit modulo n² is u·(1 + n·v) for some u, v < n. Since (1 + n·v)·(1 + n·v') = 1 + n·(v + v') mod n², a product
of entries only multiplies by their u's, which have half the length of n², and adds up their v's.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import invert, mpz

Noise = tuple[mpz, mpz]  # (low, high) for low + n·high; a bare pair, since a table makes one in microseconds


class Entries(NamedTuple):
    us: list[mpz]
    vs: list[mpz]


def subset_products(start: mpz, teeth: Sequence[mpz], n: mpz) -> Entries:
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
    return Entries(us, vs)


def _factor(value: mpz, n: mpz) -> tuple[mpz, mpz, mpz]:
    """u, v and the inverse of u modulo n."""
    high, u = divmod(value, n)
    inverse = invert(u, n)
    return u, high * inverse % n, inverse
