"""Side-by-side timing, and the record of where it was done."""

import dataclasses
import os
import platform
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

_PACKAGES = (
    "cora-aggregation",
    "gmpy2",
    "numpy",
    "cryptography",
    "py-arkworks-bls12381",
    "phe",
    "sf-heu",
    "pypaillier",
    "tenseal",
)


class Figure(NamedTuple):
    """A median, and the quartiles around it."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> Figure:
        values = list(samples)
        low, median, high = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        return cls(median, low, high)


def race(
    contenders: Mapping[str, Callable[[], object]],
    repeats: int,
    per: int | Mapping[str, int] = 1,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, Figure]:
    """Seconds per unit of work. Contenders take turns, so that a slow spell of the machine hits them all.

    `per` is the units of work in a turn, for all or by name.
    """
    samples = defaultdict(list)
    for _ in range(repeats):
        for name, work in contenders.items():
            started = clock()
            work()
            samples[name].append((clock() - started) / (per if isinstance(per, int) else per.get(name, 1)))
    return {name: Figure.of(values) for name, values in samples.items()}


def to_json(value: object) -> bytes:
    def named(each: Any) -> Any:
        if dataclasses.is_dataclass(each) or hasattr(each, "_asdict"):
            each = each._asdict() if isinstance(each, tuple) else vars(each)  # type: ignore[attr-defined]
        if isinstance(each, dict):
            return {key: named(part) for key, part in each.items()}
        return list(map(named, each)) if isinstance(each, list) else each

    return msgspec.json.format(msgspec.json.encode(named(value)))


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {distribution.name.replace("_", "-"): distribution.version for distribution in metadata.distributions()}
    return {
        "processor": models[0] if models else platform.processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {name: installed.get(name) for name in _PACKAGES},
    }
