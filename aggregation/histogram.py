"""The node's side of protocol `histogram`: the reading, and a count in its bin."""

import bisect
from collections.abc import Sequence

from cora.aggregation.bands import BandedStatistic, edges
from cora.aggregation.statistic import Parameters
from cora.common.errors import CoraError
from cora.crypto.packing import Slot, Values

EVEN_BINS = 48  # on each side of the centre; beyond them, bins double
TAIL_BINS = 12

# In bin widths from the centre. The two outermost bins also hold everything beyond them.
EDGES = [
    *(EVEN_BINS * edges(band)[0] for band in range(-TAIL_BINS, 0)),
    *range(-EVEN_BINS, EVEN_BINS + 1),
    *(EVEN_BINS * edges(band)[1] for band in range(1, TAIL_BINS + 1)),
]


class HistogramStatistic(BandedStatistic):
    """Slot 0 is the reading; the bins follow. The station announces (centre, bin width)."""

    def slots(self) -> Sequence[Slot]:
        return [Slot(self.scale.lowest, self.scale.highest)] + [Slot(0, 1)] * (len(EDGES) - 1)

    def check(self, parameters: Parameters) -> tuple[int, int]:
        if len(parameters) != 2:
            raise CoraError("this protocol takes a centre and a bin width")
        return self.level_steps(parameters[0]), self.width_steps(parameters[1])

    def encode(self, reading: int, parameters: tuple[int, int], memory: None) -> tuple[Values, None]:
        centre, width = parameters
        above = bisect.bisect_right(EDGES, (reading - centre) // width)
        return {0: reading, min(max(above, 1), len(EDGES) - 1): 1}, None
