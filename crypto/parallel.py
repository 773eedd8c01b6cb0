"""Threads and forks. gmpy2's powers and numpy release the interpreter's lock, so threads suffice to use all cores."""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol
lazy from concurrent.futures import ThreadPoolExecutor

import gmpy2
lazy from loky import cpu_count  # unlike os.cpu_count, it knows a container's limit

from cora.common.errors import CoraError


def spread[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int | None, least_each: int = 8
) -> list[Result]:
    """`work` on each item, in order. `threads` is None for one per core; none starts for under `least_each` items."""
    if threads is not None and threads < 1:
        raise CoraError(f"threads must be at least 1, not {threads}")
    useful = len(items) // least_each
    if useful <= 1 or threads == 1:
        return [work(item) for item in items]

    def run(share: Sequence[Item]) -> list[Result]:
        with gmpy2.context(allow_release_gil=True):
            return [work(item) for item in share]

    # Many small shares keep the cores equally busy, and let Ctrl-C cancel those that have not begun.
    shares = [items[start : start + least_each] for start in range(0, len(items), least_each)]
    with ThreadPoolExecutor(min(useful, threads or cpu_count())) as pool:
        return [result for results in pool.map(run, shares) for result in results]


class Forgetful(Protocol):
    def forget(self) -> None: ...


_HOLDERS: weakref.WeakSet[Forgetful] = weakref.WeakSet()


def forget_on_fork(holder: Forgetful) -> None:
    """A forked child must not use the random values that its parent has in stock."""
    _HOLDERS.add(holder)


def _forget_all() -> None:
    for holder in _HOLDERS:
        holder.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
