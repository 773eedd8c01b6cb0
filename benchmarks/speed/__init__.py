"""`cora bench crypto`: Cora beside other libraries, on one core, in one run."""

from collections.abc import Iterator

from cora.benchmarks.speed import arrays, integers, live, replayed
from cora.benchmarks.speed.rows import QUICK, Effort, Row

__all__ = ["QUICK", "Effort", "Row", "measure"]


def measure(bits: int, effort: Effort) -> Iterator[Row]:
    """What a live deployment pays comes first, and then what bulk work gains from a large table."""
    libraries, generation = integers.generate_keys(bits, effort)
    key = libraries["cora"].key
    yield from live.measure(libraries, effort)
    yield generation
    yield from integers.measure(libraries, effort)
    yield from replayed.measure(key, effort)
    yield from arrays.measure(key, effort)
