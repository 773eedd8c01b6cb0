"""How an array's values become whole numbers of steps, and how much room their sums need."""

import math
import operator
from dataclasses import dataclass

from cora.crypto.errors import OutOfRange

_EXACT_STEPS = 1 << 53  # a float64 holds every whole number below this
_FINEST, _COARSEST = 1e-100, 1e100


@dataclass(frozen=True)
class Scale:
    """Values from `low` to `high`, rounded to multiples of `resolution`, with room for a sum of `max_terms`."""

    low: float
    high: float
    resolution: float
    max_terms: int

    def __post_init__(self) -> None:
        for name in ("low", "high", "resolution"):
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "max_terms", operator.index(self.max_terms))
        if not -math.inf < self.low < self.high < math.inf:
            raise OutOfRange(f"low must be below high, and both finite; not {self.low} and {self.high}")
        if not _FINEST <= self.resolution <= _COARSEST:
            raise OutOfRange(f"the resolution must be from {_FINEST} to {_COARSEST}, not {self.resolution}")
        if not 1 <= self.max_terms < _EXACT_STEPS:
            raise OutOfRange(f"max_terms must be at least 1 and below 2^53, not {self.max_terms}")
        if max(-self.low, self.high) / self.resolution * self.max_terms >= _EXACT_STEPS:
            raise OutOfRange(
                f"a float64 cannot hold a sum of {self} exactly; narrow the range, coarsen the resolution or lower "
                "max_terms"
            )
        if not self.span:
            raise OutOfRange(f"a resolution of {self.resolution} rounds all of {self.low} to {self.high} to one value")

    @property
    def lowest_step(self) -> int:
        return round(self.low / self.resolution)

    @property
    def span(self) -> int:
        """In steps. A value is stored as its distance from the lowest step."""
        return round(self.high / self.resolution) - self.lowest_step

    @property
    def width(self) -> int:
        """Of one value's slot, in bits."""
        return (self.span * self.max_terms).bit_length()

    def slots(self, key_bits: int) -> int:
        """In one plaintext, which must stay below n."""
        return (key_bits - 1) // self.width
