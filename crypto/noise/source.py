"""The random factor of a Paillier ciphertext, which is nearly all the cost of encrypting."""

import os
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gmpy2 import mpz, powmod, powmod_sec

from cora.crypto.noise.shape import BATCH, MAX_TABLE_BYTES, best_shape

if TYPE_CHECKING:
    from cora.crypto.noise.comb import Comb

Noise = tuple[mpz, mpz]  # (low, high) with noise = low + n·high

_IDLE_SECONDS = 2.0


class NoiseSource:
    """Hands out each noise value once, also across threads, fork and pickling.

    With `hs`, noise is hs^a for a fresh `a` half as long as n (Damgård-Jurik-Nielsen); without, it is r^n.
    """

    def __init__(self, n: mpz, hs: mpz | None) -> None:
        self._n, self._hs = n, hs
        self.max_table_bytes = MAX_TABLE_BYTES
        self._table: Comb | None = None
        self._forget()
        _SOURCES.add(self)

    def _forget(self) -> None:
        self.supplier: Callable[[], list[Noise]] | None = None  # fresh noise made elsewhere; empty when it runs out
        self._ready: deque[Noise] = deque()
        self._lock = threading.Lock()
        self._ahead = self._streak = 0
        self._last_made = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return NoiseSource, (self._n, self._hs)

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def table_bytes(self) -> int:
        return self._table.size if self._table else 0

    def expect(self, count: int) -> None:
        """Build the table that suits `count` further encryptions."""
        with self._lock:
            self._ahead = max(self._ahead, count)
            self._fit_table(max(self._ahead, self._lengthen_streak(0)))

    def precompute(self, count: int) -> None:
        """Make noise now, until `count` values are ready."""
        self._ready.extend(self.make(count - len(self._ready)))

    def take(self) -> Noise:
        while True:
            try:
                return self._ready.popleft()
            except IndexError:
                supplied = self.supplier() if self.supplier else None
                refill = min(max(self._ahead, self._streak, 1), BATCH) if self._table else 1
                self._ready.extend(supplied or self.make(refill))

    def make(self, count: int) -> list[Noise]:
        """Fresh noise that this source keeps no copy of."""
        if count <= 0:
            return []
        with self._lock:
            streak = self._lengthen_streak(count)
            self._fit_table(self._ahead or streak)
            self._ahead = max(0, self._ahead - count)
            made = self._table.random_powers(count) if self._table else []
        made = made or [self._without_table() for _ in range(count)]
        self._last_made = time.monotonic()
        return made

    def _lengthen_streak(self, count: int) -> int:
        """The work done without a pause. With no word on what lies ahead, such a streak is taken to be half over."""
        idle = time.monotonic() - self._last_made > _IDLE_SECONDS
        self._streak = count if idle else self._streak + count
        return self._streak

    def _fit_table(self, work: int) -> None:
        if self._hs is None:
            return
        current = self._table.shape if self._table else None
        shape = best_shape(self._n.bit_length(), work, current, self.max_table_bytes)
        if shape and shape != current:
            from cora.crypto.noise.comb import Comb  # only bulk work pays for importing numpy

            self._table = None  # free the old table first
            self._table = Comb(self._hs, self._n, shape)

    def _without_table(self) -> Noise:
        n = self._n
        if self._hs is None:
            noise = powmod(secrets.randbelow(int(n) - 1) + 1, n, n * n)
        else:
            noise = powmod_sec(self._hs, secrets.randbits(n.bit_length() // 2) or 1, n * n)
        high, low = divmod(noise, n)
        return low, high


_SOURCES: weakref.WeakSet[NoiseSource] = weakref.WeakSet()


def _forget_inherited_noise() -> None:
    for source in _SOURCES:
        source._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_noise)
