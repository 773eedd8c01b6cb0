"""Multiplication modulo n² for a batch of numbers at once, as exact floating-point matrix products.

A number x is held as x·A = low + n·high (mod n²), so every reduction is modulo n only. Each of the two digits is held
by its remainders modulo two sets of small primes, whose products are A and B. Multiplying is then done remainder by
remainder, and Montgomery's reduction is a product with a fixed matrix, which BLAS does quicker than GMP divides.

Arrays have the axes (set of primes, digit, number, prime). Remainders are signed, and all values are whole numbers
below 2^53, so float64 never rounds them.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from gmpy2 import mpz, prev_prime, unpack
from numpy.typing import NDArray

from cora.crypto.shape import BATCH

Floats = NDArray[np.float64]

_A, _B = 0, 1
_LIMB_BITS = 16
_LIMB_BIAS = 1 << 52  # makes a signed sum of limbs positive
_PLANES = 64 // _LIMB_BITS


def _choose_primes(n: int) -> tuple[list[int], list[int]]:
    """Two sets of k primes. Digits stay below k·n, and each set's product exceeds that eightfold."""
    most_terms = n.bit_length() // 22 + 8  # in one sum of products of two remainders
    prime, primes = math.isqrt((1 << 55) // most_terms), list[int]()
    while math.prod(primes[1::2]) <= 4 * (len(primes) + 1) * n:
        prime = int(prev_prime(prime))
        if n % prime:
            primes.append(prime)
    return primes[::2], primes[1::2]


def _remainders(values: Iterable[int], primes: list[int]) -> list[int]:
    """Signed, and with one spare place at the end."""
    return [(value + prime // 2) % prime - prime // 2 for value, prime in zip(values, primes, strict=True)] + [0]


def _inverses(values: Iterable[int], primes: list[int]) -> list[int]:
    return _remainders((pow(value, -1, prime) for value, prime in zip(values, primes, strict=True)), primes)


def _for_batch(*rows: Sequence[float]) -> Floats:
    # Repeated rather than broadcast, so that numpy runs one flat loop.
    return np.repeat(np.array(rows, dtype=float)[:, None], BATCH, axis=1)


def _limbs(values: Iterable[int | mpz], count: int) -> Floats:
    joined = b"".join(value.to_bytes(2 * count, "little") for value in values)
    return np.frombuffer(joined, "<u2").reshape(-1, count).astype(float)


class Residues:
    """The arithmetic for one n. It has scratch space, so only one thread may use it at a time."""

    def __init__(self, n: int) -> None:
        a, b = _choose_primes(n)
        all_a, all_b, k = math.prod(a), math.prod(b), len(a)
        self._n, self._montgomery = mpz(n), all_a
        self._primes = _for_batch([*a, 0], [*b, 0])
        self._reciprocals = _for_batch(*([*(1 / prime for prime in primes), 0] for primes in (a, b)))
        self._scratch = np.empty_like(self._primes)

        # Remainders in set B are stored divided by their cofactors, as the Chinese remainder theorem wants them.
        cofactors = [all_b // prime for prime in b]
        divisors = [cofactor % prime for cofactor, prime in zip(cofactors, b, strict=True)]
        a_to_b = [_inverses((prime * divisor for divisor in divisors), b) for prime in a] + [[0] * (k + 1)]
        self._a_to_b = np.array(a_to_b, dtype=float)
        self._b_to_a = np.array([_remainders([each] * k, a) for each in [*cofactors, -all_b]], dtype=float)
        self._n_inverse_in_a, self._n_in_b = _for_batch(_inverses([n] * k, a), _remainders([n] * k, b))
        self._a_to_b_times_n = self._reduce(self._a_to_b * self._n_in_b[0], _B)
        self._factor_weights = _for_batch(
            _inverses((-n * (all_a // prime) for prime in a), a),
            _remainders((divisor * pow(all_a, -1, prime) for divisor, prime in zip(divisors, b, strict=True)), b),
        )

        limbs = _PLANES * (all_b.bit_length() // 64 + 2)
        self._from_limbs = np.empty((2, limbs, k + 1))
        self._from_limbs[:, 0] = [1] * k + [0], _inverses(divisors, b)
        for prime_set, rows in enumerate(self._from_limbs):
            for place in range(1, limbs):
                rows[place] = self._reduce(rows[place - 1 : place] * (1 << _LIMB_BITS), prime_set)
        self._b_to_limbs = np.vstack([_limbs(cofactors, limbs), -_limbs([all_b], limbs)])
        self._biases = np.array([_LIMB_BIAS] * (limbs - _PLANES) + [0] * _PLANES, dtype=float)
        self._bias = sum(mpz(_LIMB_BIAS) << _LIMB_BITS * place for place in range(limbs - _PLANES))
        self._division_by_a = self.as_factors(self.encode([pow(all_a, -1, n * n)]))

    def encode(self, values: Sequence[int | mpz]) -> Floats:
        """Up to BATCH numbers, ready to be multiplied."""
        n, limbs = self._n, len(self._biases)
        highs, lows = zip(*(divmod(value * self._montgomery % (n * n), n) for value in values), strict=True)
        return self._all_reduced(np.stack([_limbs(lows, limbs), _limbs(highs, limbs)]) @ self._from_limbs[:, None])

    def as_factors(self, numbers: Floats) -> Floats:
        """The form in which `multiply` takes its second argument, with its constants worked in."""
        return self._all_reduced(numbers * self._factor_weights[:, None, : numbers.shape[2]])

    def multiply(self, numbers: Floats, factors: Floats) -> None:
        """In place."""
        count = numbers.shape[2]
        work, quotient = self._scratch[:, :count]
        for (low, high), (factor_low, factor_high) in zip(numbers, factors, strict=True):
            high *= factor_low
            high += np.multiply(low, factor_high, out=work)
            low *= factor_low
        (low_a, high_a), (low_b, high_b) = numbers
        # Set A now gives the q that makes low + q·n divisible by A. The high digit gives up that q, and gets its own.
        self._reduce(low_a, _A)
        high_a += np.multiply(low_a, self._n_inverse_in_a[:count], out=work)
        self._reduce(high_a, _A)
        # The division by A can be done in set B only.
        self._reduce(np.matmul(low_a, self._a_to_b, out=quotient), _B)
        high_b -= quotient
        high_b += np.matmul(high_a, self._a_to_b_times_n, out=work)
        low_b += np.multiply(quotient, self._n_in_b[:count], out=work)
        for in_a, in_b in ((low_a, low_b), (high_a, high_b)):
            self._reduce(in_b, _B)
            in_b[:, -1] = np.rint(in_b @ self._reciprocals[_B, 0])  # how many B's the weighted sum is too large
            self._reduce(np.matmul(in_b, self._b_to_a, out=in_a), _A)

    def decode(self, numbers: Floats) -> list[tuple[mpz, mpz]]:
        """Each number as (low, high), both below n. This overwrites `numbers`."""
        self.multiply(numbers, self._division_by_a)
        sums = (numbers[_B] @ self._b_to_limbs + self._biases).astype("<u8")
        # The limbs' sums overlap, but every fourth of them lies side by side with the next.
        planes = (mpz.from_bytes(sums[..., at::_PLANES].tobytes(), "little") for at in range(_PLANES))
        joined = sum(plane << _LIMB_BITS * at for at, plane in enumerate(planes))
        digits, count, n = unpack(joined, _LIMB_BITS * sums.shape[2]), numbers.shape[2], self._n
        lows = (divmod(low - self._bias, n) for low in digits[:count])
        return [(low, (high - self._bias + carry) % n) for (carry, low), high in zip(lows, digits[count:], strict=True)]

    def _all_reduced(self, numbers: Floats) -> Floats:
        for prime_set, digit in np.ndindex(2, 2):
            self._reduce(numbers[prime_set, digit], prime_set)
        return numbers

    def _reduce(self, values: Floats, prime_set: int) -> Floats:
        """In place, to the remainders nearest zero."""
        for start in range(0, len(values), BATCH):
            part = values[start : start + BATCH]
            multiples = np.multiply(part, self._reciprocals[prime_set, : len(part)], out=self._scratch[0, : len(part)])
            np.rint(multiples, out=multiples)
            multiples *= self._primes[prime_set, : len(part)]
            part -= multiples
        return values
