"""Discrete Laplace noise for differential privacy, drawn by OpenDP."""

import functools
import importlib.util
from collections.abc import Callable

from cora.common.errors import CoraError


def require_opendp() -> None:
    if not importlib.util.find_spec("opendp"):
        raise CoraError("epsilon needs OpenDP; install Cora with its extra `privacy`")


@functools.lru_cache(64)
def _mechanism(scale: float) -> Callable[[list[int]], list[int]]:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    mechanism: Callable[[list[int]], list[int]]
    mechanism = measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)
    return mechanism


def draw(scale: float, count: int) -> list[int]:
    return list(map(int, _mechanism(scale)([0] * count))) if scale else [0] * count
