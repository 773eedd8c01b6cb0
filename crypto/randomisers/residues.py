"""Multiplication modulo n² for a batch of numbers at once, as exact floating-point matrix products.

Two digits. Let A be a constant somewhat above n. A number modulo n² is held as low + n·high/A. Montgomery's method
divides a product s by A modulo n: it finds the quotient m = -s/n mod A, and then s' = (s + m·n)/A is a whole number
near n in size. Read backwards, s/A = s' + n·(-m)/A holds exactly, so the quotient is the high digit, and nothing is
lost modulo n².

`multiply_digits` gives u·u'/A: its low digit is s' for s = u·u', and its high digit -m. `multiply` gives x·x'/A: s' for
s = low·low', and (low·high' + high·low' - m·A)/A mod n, by a second division.

Each product brings a factor 1/A. Table entries carry a factor A to cancel it, and `decode` removes the last one.

Remainders. A digit is held as its remainders modulo two sets of primes of about 24 bits: k primes whose product is A,
and k + 1 whose product is B. Multiplying two digits is then one multiplication for each prime. Each remainder is stored
times a weight, which saves a pass over the data at every step. `_divide` works as follows.

1. By the Chinese remainder theorem, m = Σ c_i·C_i, with the cofactor C_i = ±A/p_i and c_i = -s/(n·C_i) mod p_i. The
   weight in set A is a square root of -1/(n·C_i), so the product of two stored remainders already is c_i. Every prime
   is 3 mod 4, so one of the two signs has that root. This m may be off by a multiple of A, which only makes s' a little
   larger.
2. The weight in set B is 1/A, so a product is stored as s/A². Adding m·n/A², which is the c_i's times the matrix
   `_a_to_b`, gives s'/A: the stored form of s'.
3. Set A cannot divide by A, so it is restored from set B. With the coefficients d_j of s' there, s' = Σ d_j·B/p_j -
   β·B, where β is Σ d_j/p_j rounded. That is exact because s' is far smaller than B, and it is a product with the
   matrix `_b_to_a`.

Nothing overflows. Remainders are signed, so |m| ≤ k·A/2. With A > 8·k·n, two low digits below k·n give |s'| ≤ k²·n²/A +
k·n/2 < k·n. Likewise a high digit stays below k·A, while B > 4·k·A.

Nothing is rounded. The primes are small enough that a sum of k + 4 products of remainders stays below 2^53, where a
float64 is exact in any order of addition. Each new table is also checked against gmpy2, in case a build of numpy cuts
corners.

A digit's axes are (set of primes, place in the batch, prime).
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from gmpy2 import invert, legendre, mpz, prev_prime, unpack
from numpy.typing import NDArray

from cora.common.floats import Floats
from cora.crypto.randomisers.shape import BATCH

_A, _B = 0, 1
_LEAST_PRIME_BITS = 22
_EXACT_BITS = 53  # of a float64
_LIMB_BITS = 16  # numpy adds and multiplies rows of such pieces of an integer without carries
_PER_WORD = 64 // _LIMB_BITS
_BIAS = 1 << 62  # makes a signed sum positive


def choose_primes(n: int) -> tuple[list[int], list[int]]:
    """Sets of k and k + 1 primes. With A > 8·k·n, a low digit stays below k·n and a high one below k·A, far below B."""
    most_terms = n.bit_length() // _LEAST_PRIME_BITS + 8  # in one sum of products of two remainders
    # A signed remainder is at most half its prime, so a product is at most a quarter of the prime's square.
    candidates = _primes_below(math.isqrt((4 << _EXACT_BITS) // most_terms), n)
    a, b = list[int](), [next(candidates)]
    while math.prod(a) <= 4 * (len(a) + len(b)) * n:
        a.append(next(candidates))
        b.append(next(candidates))
    return a, b


def _primes_below(prime: int, n: int) -> Iterator[int]:
    while True:
        prime = int(prev_prime(prime))
        if n % prime and prime % 4 == 3:  # of any number and its negative, one then has a square root
            yield prime


class Residues:
    """The arithmetic for one n. It has scratch space, so only one thread may use it at a time."""

    def __init__(self, n: int) -> None:
        a, b = choose_primes(n)
        all_a, all_b = math.prod(a), math.prod(b)
        self.width = len(b) + 1  # see `_coefficients` for the spare place
        self._n, self.montgomery, self._over_a = mpz(n), mpz(all_a), invert(all_a, n)
        self._primes = self._for_batch(a, b)
        self._reciprocals = self._for_batch(1 / np.array(a), 1 / np.array(b))
        self._make_scratch()

        # Remainders are stored times a weight. In set A its square is -1 / (n·cofactor), so that a product comes out as
        # Montgomery's quotient; the cofactor takes the sign for which that has a root. In set B the weight is 1 / A.
        cofactors_a, weights_a = [], []
        for prime in a:
            unsigned = all_a // prime
            cofactor = unsigned * legendre(-n * unsigned, prime)
            square_root = pow(-n * cofactor, (prime + 1) // 4, prime)
            cofactors_a.append(cofactor)
            weights_a.append(pow(square_root, -1, prime))
        cofactors_b = [all_b // prime for prime in b]
        weights_b = [pow(all_a, -1, prime) for prime in b]

        self._a_to_b = self._matrix(cofactors_a, [n * pow(all_a, -2, prime) for prime in b], b)
        self._b_to_a = self._matrix([*cofactors_b, -all_b], weights_a, a)
        self._to_high = self._for_batch(
            _remainders((-each * weight for each, weight in zip(cofactors_a, weights_a, strict=True)), a),
            _remainders((-all_a * pow(n, -1, prime) for prime in b), b),
        )
        (self._to_coefficients,) = self._for_batch(
            _remainders((all_a * pow(each, -1, prime) for each, prime in zip(cofactors_b, b, strict=True)), b)
        )

        limb_count = count_limbs(all_b.bit_length())
        places = [1 << (_LIMB_BITS * place) for place in range(limb_count)]
        from_limbs = [self._matrix(places, weights_a, a), self._matrix(places, weights_b, b)]
        self._from_limbs = np.stack([matrix[:limb_count] for matrix in from_limbs])
        self._b_to_limbs = split_limbs([*cofactors_b, all_b], limb_count).astype(float)
        self._b_to_limbs[-1] *= -1  # the multiple of B is taken off
        self._one = np.stack([self.encode([1]), self.encode([0])])

    def for_this_thread(self) -> Residues:
        """The same constants, with scratch space of its own."""
        twin = copy.copy(self)
        twin._make_scratch()
        return twin

    def _make_scratch(self) -> None:
        scratch = np.empty((4, BATCH, self.width))
        self._multiples, self._added, self._crt = scratch[:3]
        self._cross = scratch[2:]  # used up before `_crt` is needed; sharing memory keeps both in the cache

    def encode(self, digits: Sequence[int | mpz]) -> Floats:
        """Up to BATCH low digits."""
        encoded: Floats = split_limbs(digits, self._from_limbs.shape[1]) @ self._from_limbs
        for prime_set, values in enumerate(encoded):
            self._reduce(values, prime_set)
        return encoded

    def multiply_digits(self, pair: Floats) -> None:
        """Replace two low digits by their product over A. That takes one division, where `multiply` takes two."""
        low, high = pair
        to_high = self._to_high[:, : low.shape[1]]
        low *= high
        quotient = self._reduce(low[_A], _A)
        np.multiply(quotient, to_high[_A], out=high[_A])  # the high digit is minus Montgomery's quotient
        added = self._reduce(self._divide(low), _B)
        np.multiply(added, to_high[_B], out=high[_B])
        for prime_set, values in enumerate(high):
            self._reduce(values, prime_set)

    def multiply(self, number: Floats, factor: Floats) -> None:
        """Replace `number` by its product with `factor`, over A. The two may be the same."""
        low, high = number
        factor_low, factor_high = factor
        count = low.shape[1]
        cross = np.multiply(low, factor_high, out=self._cross[:, :count])
        high *= factor_low
        high += cross
        low *= factor_low
        self._reduce(low[_A], _A)
        carry = self._reduce(self._divide(low), _B)
        carry *= self._to_high[_B, :count]
        high[_B] += carry  # a multiple of A, so nothing changes in set A
        self._reduce(high[_A], _A)
        self._divide(high)

    def decode(self, number: Floats) -> list[tuple[mpz, mpz]]:
        """Each number over A as low + n·high, with 0 ≤ low < n and `high` unreduced. This overwrites `number`."""
        self.multiply(number, self._one)
        lows, highs = (self._integers(digit) for digit in number)
        decoded = []
        for low, high in zip(lows, highs, strict=True):
            carry, low = divmod(low, self._n)
            decoded.append((low, high * self._over_a + carry))
        return decoded

    def _integers(self, digit: Floats) -> list[mpz]:
        return join_limbs(self._coefficients(digit[_B]) @ self._b_to_limbs)

    def _divide(self, digit: Floats) -> Floats:
        """Add the multiple of n that makes a product divisible by A, and divide. Returns that multiple, in set B.

        Set A, reduced, gives the multiple. Only set B can divide, and then restores set A.
        """
        in_a, in_b = digit
        added: Floats = np.matmul(in_a, self._a_to_b, out=self._added[: len(in_a)])
        in_b += added
        self._reduce(in_b, _B)
        np.matmul(self._coefficients(in_b), self._b_to_a, out=in_a)
        self._reduce(in_a, _A)
        return added

    def _coefficients(self, in_b: Floats) -> Floats:
        """Those of the Chinese remainder theorem and, in the spare last place, the multiple of B to take off."""
        count = len(in_b)
        coefficients: Floats = np.multiply(in_b, self._to_coefficients[:count], out=self._crt[:count])
        self._reduce(coefficients, _B)
        coefficients[:, -1] = np.rint(coefficients @ self._reciprocals[_B, 0])
        return coefficients

    def _reduce(self, values: Floats, prime_set: int) -> Floats:
        """In place, to the remainders nearest zero."""
        count = len(values)
        multiples = np.multiply(values, self._reciprocals[prime_set, :count], out=self._multiples[:count])
        np.rint(multiples, out=multiples)
        multiples *= self._primes[prime_set, :count]
        values -= multiples
        return values

    def _for_batch(self, *rows: Sequence[float] | Floats) -> Floats:
        # Repeated rather than broadcast, so that numpy runs one flat loop.
        padded = np.array([np.pad(row, (0, self.width - len(row))) for row in rows], dtype=float)
        return padded[:, None].repeat(BATCH, axis=1)

    def _matrix(self, values: list[int], weights: list[int], primes: list[int]) -> Floats:
        """A row of weighted remainders for each value, padded with zeros to a square at least."""
        matrix = np.zeros((max(len(values), self.width), self.width))
        for row, value in zip(matrix, map(mpz, values), strict=False):
            row[: len(primes)] = _remainders((value * weight for weight in weights), primes)
        return matrix


def _remainders(values: Iterable[int | mpz], primes: list[int]) -> list[int]:
    """Each value's remainder nearest zero, by its own prime."""
    remainders = []
    for value, prime in zip(values, primes, strict=True):
        remainder = int(value % prime)
        remainders.append(remainder - prime if 2 * remainder > prime else remainder)
    return remainders


def count_limbs(bits: int) -> int:
    return math.ceil(bits / _LIMB_BITS)


def split_limbs(values: Iterable[int | mpz], count: int) -> NDArray[np.uint16]:
    """A row of `count` limbs for each value, the lowest first."""
    data = b"".join(value.to_bytes(count * _LIMB_BITS // 8, "little") for value in values)
    return np.frombuffer(data, "<u2").reshape(-1, count)


def join_limbs(sums: NDArray[np.float64] | NDArray[np.int64]) -> list[mpz]:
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
        joined += every_fourth << (_LIMB_BITS * offset)
    *values, bias = unpack(joined, _LIMB_BITS * padded.shape[1])
    return [value - bias for value in values]
