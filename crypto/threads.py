"""Long work on all cores. gmpy2's powers and numpy release the interpreter's lock, so threads suffice."""

from collections.abc import Callable, Sequence

import gmpy2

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

    from concurrent.futures import ThreadPoolExecutor

    def run(share: Sequence[Item]) -> list[Result]:
        with gmpy2.context(allow_release_gil=True):
            return [work(item) for item in share]

    # Many small shares keep the cores equally busy, and let Ctrl-C cancel those that have not begun.

    shares = [items[start : start + least_each] for start in range(0, len(items), least_each)]
    with ThreadPoolExecutor(min(useful, threads or _cores())) as pool:
        return [result for results in pool.map(run, shares) for result in results]


def _cores() -> int:
    from loky import cpu_count  # unlike os.cpu_count, it knows a container's limit

    return int(cpu_count())
