"""Which table of randomisers pays off for an amount of work. Costs are in units of one table look-up in a batch."""

import math
from functools import cache
from typing import NamedTuple

MAX_TABLE_BYTES = 170_000_000
BATCH = 256  # powers made together: enough to hide numpy's cost per call, and few enough for the processor's cache

_SQUARING = 1.2
_BUILDING_AN_ENTRY = 4
_BUILDING_ANY_TABLE = 75_000  # importing numpy, and a first batch
_EXPONENT_BIT_IN_SMALL_TABLE = 0.2
_MAX_ROWS = 40  # the v's are summed in 62 bits: 16 for a limb, and the rest for rows and columns


class CombShape(NamedTuple):
    teeth: int
    columns: int  # even, like the digits, because entries are multiplied in pairs
    digits: int

    @property
    def rows(self) -> int:
        return math.ceil(self.digits / self.columns)

    def height(self, column: int) -> int:
        """How many digits this column holds, since the last row may be short."""
        return len(range(column, self.digits, self.columns))

    @property
    def entries(self) -> int:
        return self.columns << self.teeth

    @property
    def cost(self) -> float:
        return self.digits + _SQUARING * (self.rows - 1)

    @property
    def cost_to_build(self) -> float:
        return _BUILDING_ANY_TABLE + _BUILDING_AN_ENTRY * self.entries

    def size(self, key_bits: int) -> int:
        """At most: u takes 4 bytes for each prime of over 23 bits, in two sets, and v is as long as the key."""
        return self.entries * (8 * (key_bits // 23 + 3) + key_bits // 8 + 1)


@cache
def _shapes(key_bits: int, max_bytes: int) -> list[CombShape]:
    """The shapes that no cheaper one beats."""
    shapes = []
    for teeth in range(4, 17):
        pairs_of_digits = math.ceil(key_bits / 2 / (2 * teeth))
        shapes += [CombShape(teeth, columns, 2 * pairs_of_digits) for columns in range(2, 33, 2)]
    frontier: list[CombShape] = []
    for shape in sorted(shapes, key=lambda shape: shape.cost_to_build):
        fits = shape.rows <= _MAX_ROWS and shape.size(key_bits) <= max_bytes
        if fits and (not frontier or shape.cost < frontier[-1].cost):
            frontier.append(shape)
    return frontier


def best_shape(key_bits: int, work: int, current: CombShape | None, max_bytes: int) -> CombShape | None:
    """The table that finishes `work` encryptions soonest, given that `current` is built. None is the small table."""
    best = current
    least = work * (current.cost if current else _EXPONENT_BIT_IN_SMALL_TABLE * key_bits / 2)
    if least > _BUILDING_ANY_TABLE:
        for shape in _shapes(key_bits, max_bytes):
            if (total := shape.cost_to_build + work * shape.cost) < least:
                best, least = shape, total
    return best
