"""A row of the benchmark, and how much work goes into each."""

from dataclasses import dataclass, field

from cora import protocols
from cora.benchmarks.timing import Figure


@dataclass
class Row:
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
