"""The randomiser, a Paillier ciphertext's random factor, which is nearly all the cost of encrypting."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

from gmpy2 import mpz, powmod, powmod_sec

from cora.crypto.parallel import forget_on_fork, spread
from cora.crypto.randomisers.shape import BATCH, MAX_TABLE_BYTES, best_shape
from cora.crypto.randomisers.small import FEWEST_TEETH, SMALL_TABLE_BYTES, Randomiser, SmallComb, most_teeth
lazy from cora.crypto.randomisers.comb import Comb  # only bulk work pays for importing numpy

_IDLE_SECONDS = 2.0
_POWERS_THAT_REPAY_MOST_TEETH = 100
_SMALLEST_BATCH = 16  # fewer powers come sooner from the small table


class RandomiserSource:
    """Hands out each randomiser once, also across threads, fork and pickling.

    With `hs`, it is hs^a for a fresh `a` half as long as n (Damgård-Jurik-Nielsen); without, it is r^n.
    Tables grow with the work: none for the first power, then a small one, and for bulk work a large one on numpy.
    """

    def __init__(self, n: mpz, hs: mpz | None) -> None:
        self._n, self._hs = n, hs
        self.exponent_bits: int = n.bit_length() // 2
        self.max_table_bytes = MAX_TABLE_BYTES
        self._small: SmallComb | None = None
        self._bulk: Comb | None = None
        self._single_powers = 0
        self.forget()
        forget_on_fork(self)

    def forget(self) -> None:
        """Drop all randomisers in stock."""
        self.supplier: Callable[[], list[Randomiser]] | None = None  # fresh ones from elsewhere, if it has any
        self._ready: deque[Randomiser] = deque()
        self._lock = threading.Lock()
        self._ahead = self._streak = 0
        self._last_made = 0.0

    def __reduce__(self) -> tuple[type[RandomiserSource], tuple[mpz, mpz | None]]:
        return RandomiserSource, (self._n, self._hs)

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def table_bytes(self) -> int:
        return sum(table.size for table in (self._small, self._bulk) if table)

    def stay_small(self) -> None:
        """For a live service: build the best table within 5 MB now, and never load numpy for a larger one."""
        self.max_table_bytes = SMALL_TABLE_BYTES
        self._bulk = None
        self._fit_small_table(_POWERS_THAT_REPAY_MOST_TEETH)

    def expect(self, count: int) -> None:
        """Build the table that suits `count` further encryptions."""
        with self._lock:
            self._ahead = max(self._ahead, count)
            self._fit_bulk_table(max(self._ahead, self._lengthen_streak(0)))

    def precompute(self, count: int, threads: int | None = 1) -> None:
        """Make randomisers now, until `count` are ready."""
        self._ready.extend(self.make(count - len(self._ready), threads))

    def take(self) -> Randomiser:
        while True:
            try:
                return self._ready.popleft()
            except IndexError:
                supplied = self.supplier() if self.supplier else []
                refill = min(max(self._ahead, self._streak, 1), BATCH) if self._bulk else 1
                self._ready.extend(supplied or self.make(refill))

    def make(self, count: int, threads: int | None = 1) -> list[Randomiser]:
        """Fresh randomisers that this source keeps no copy of."""
        if count <= 0:
            return []
        with self._lock:
            streak = self._lengthen_streak(count)
            self._fit_bulk_table(self._ahead or streak)
            work = max(self._ahead, count)
            self._ahead = max(0, self._ahead - count)
            made = self._bulk.random_powers(count, threads) if self._bulk and count >= _SMALLEST_BATCH else []
        if not made:
            small = self._fit_small_table(self._single_powers + work)
            # The small table's steps are too short to share among threads.
            made = spread(lambda _: self._single(), range(count), 1 if small else threads)
        self._last_made = time.monotonic()
        return made

    def power(self, exponent: int) -> Randomiser:
        """hs^exponent, for a proof, which must know its exponents."""
        self._single_powers += 1
        if small := self._fit_small_table(self._single_powers):
            return small.power(exponent)
        return self._split(powmod_sec(self._hs, exponent, self._n**2) if exponent else mpz(1))

    def powers(self, exponents: list[int]) -> list[mpz]:
        """Likewise for many, each as one number. With a large table, they are made on all cores."""
        bulk = self._bulk
        if bulk and len(exponents) >= _SMALLEST_BATCH and not max(exponents) >> self.exponent_bits:
            powers = bulk.powers_for(exponents)
        else:
            self._fit_small_table(self._single_powers + len(exponents))
            powers = list(map(self.power, exponents))
        return [low + self._n * high for low, high in powers]

    def _single(self) -> Randomiser:
        if self._hs is None:
            return self._split(powmod(secrets.randbelow(int(self._n) - 1) + 1, self._n, self._n**2))
        return self.power(secrets.randbits(self.exponent_bits))

    def _split(self, randomiser: mpz) -> Randomiser:
        high, low = divmod(randomiser, self._n)
        return low, high

    def _lengthen_streak(self, count: int) -> int:
        """The work done without a pause. With no word on what lies ahead, such a streak is taken to be half over."""
        idle = time.monotonic() - self._last_made > _IDLE_SECONDS
        self._streak = count if idle else self._streak + count
        return self._streak

    def _fit_small_table(self, powers: int) -> SmallComb | None:
        if self._hs is None or powers <= 1:
            return self._small
        teeth = most_teeth(self._n.bit_length(), min(self.max_table_bytes, SMALL_TABLE_BYTES))
        if powers < _POWERS_THAT_REPAY_MOST_TEETH:
            teeth = min(teeth, FEWEST_TEETH)
        if teeth > (self._small.teeth if self._small else 0):
            self._small = SmallComb(self._hs, self._n, self.exponent_bits, teeth)
        return self._small

    def _fit_bulk_table(self, work: int) -> None:
        if self._hs is None or self.max_table_bytes <= SMALL_TABLE_BYTES:
            return
        current = self._bulk.shape if self._bulk else None
        shape = best_shape(self._n.bit_length(), work, current, self.max_table_bytes)
        if shape and shape != current:
            self._bulk = None  # free the old table first
            self._bulk = Comb(self._hs, self._n, shape)
