"""Side-by-side timing, and the record of where it was done."""

import dataclasses
import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cora import protocols
from cora.benchmarks.peer_worker import Timed, timed

_PACKAGES = "cora-aggregation", "gmpy2", "numpy", "cryptography", "py-arkworks-bls12381", "phe"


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


@dataclass
class Race:
    """`seconds` and `bytes` are by library."""

    work: str
    seconds: dict[str, Figure]
    note: str = ""
    bytes: dict[str, float] = field(default_factory=dict)
    speedups: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        ours = self.seconds["cora"].median
        self.speedups = {name: figure.median / ours for name, figure in self.seconds.items() if name != "cora"}


@dataclass(frozen=True)
class Effort:
    protocol: str = protocols.DEFAULT  # of the rounds and proofs
    repeats: int = 7
    long_repeats: int = 3  # of what takes seconds
    short_turns: int = 60  # many short turns share the machine's slow spells more evenly than a few long ones
    batch_turns: int = 15
    nodes: int = 1000
    terms: int = 10_000
    work_ahead: int = 10_000_000  # calls for the largest table
    floats: int = 100_000


QUICK = Effort(
    repeats=1, long_repeats=1, short_turns=2, batch_turns=1, nodes=20, terms=100, work_ahead=2000, floats=2000
)


def race(
    contenders: Mapping[str, Callable[[], object]], repeats: int, per: int | Mapping[str, int] = 1, wall: bool = False
) -> dict[str, Figure]:
    """Seconds per unit of work. Contenders take turns, so that a slow spell of the machine hits them all.

    `per` is the units of work in a turn, for all or by name. A contender that returns `Timed` has timed itself.
    """
    samples = defaultdict(list)
    for _ in range(repeats):
        for name, work in contenders.items():
            turn = timed(work)
            if isinstance(turn.result, Timed):
                turn = turn.result
            units = per if isinstance(per, int) else per[name]
            samples[name].append((turn.wall if wall else turn.cpu) / units)
    return {name: Figure.of(values) for name, values in samples.items()}


def to_json(value: object) -> bytes:
    def named(each: Any) -> Any:
        if dataclasses.is_dataclass(each) or hasattr(each, "_asdict"):
            each = each._asdict() if isinstance(each, tuple) else vars(each)  # type: ignore[attr-defined]
        if isinstance(each, dict):
            return {key: named(part) for key, part in each.items()}
        return list(map(named, each)) if isinstance(each, list) else each

    return msgspec.json.format(msgspec.json.encode(named(value)))


def machine(peers: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`peers` has the versions in the other libraries' process."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {name: metadata.version(name) for name in _PACKAGES},
        "peers": peers or {},
    }
