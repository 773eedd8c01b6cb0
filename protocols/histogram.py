"""Protocol `histogram`: the reading and its bin, for quantiles, extremes and a checked mean."""

import bisect
import itertools
import math
from collections.abc import Sequence

import msgspec

from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Slot, Statistic, Status, Values, Verdict
from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.protocols.bins import Bin, Bins
from cora.protocols.check import Check, Round

EVEN_BINS = 48  # on each side of the centre; beyond them, bins double
TAIL_BINS = 12
FENCE = 2.5  # times as far out as the farthest reading usually lay, a reading has no say in the check
NOISE_SIGMAS = 7.0  # the check allows at least half as many standard deviations of the noise for epsilon
WINDOW = 8.0  # scatters that the even bins cover on each side, beside room for the field's movement

_TAIL = [EVEN_BINS << doubling for doubling in range(1, TAIL_BINS + 1)]
# In bin widths from the centre. The two outermost bins also hold everything beyond them.
EDGES = [*(-edge for edge in reversed(_TAIL)), *range(-EVEN_BINS, EVEN_BINS + 1), *_TAIL]
_INNER_EDGES = EDGES[1:-1]
_QUANTILES = {"minimum": 0.0, "q10": 0.1, "q25": 0.25, "median": 0.5, "q75": 0.75, "q90": 0.9, "maximum": 1.0}


class Window(msgspec.Struct, frozen=True):
    """What the station announces, in whole cells of the task's grid. So no choice of bins can split a cell."""

    centre: int  # from the low end of the range
    width: int  # of an even bin


class HistogramStatistic(Statistic):
    parameters_type = Window

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.cell_steps = math.ceil(round(channel.narrowest_bin * self.scale.steps_per_unit, 6))
        self.cells = (self.scale.highest - self.scale.lowest) // self.cell_steps + 1

    def slots(self) -> Sequence[Slot | Flags]:
        return [Slot(self.scale.lowest, self.scale.highest), Flags(len(EDGES) - 1)]

    def check(self, parameters: Window) -> Window:
        if not (1 <= parameters.width <= self.cells and 0 <= parameters.centre <= self.cells):
            raise CoraError(f"the bin width or the centre is outside the task's grid of {self.cells} cells")
        return parameters

    def encode(self, reading: int, parameters: Window, memory: None) -> tuple[Values, None]:
        cell = (reading - self.scale.lowest) // self.cell_steps
        return (reading, bisect.bisect(_INNER_EDGES, (cell - parameters.centre) // parameters.width)), None


class HistogramState(msgspec.Struct):
    check: Check
    window: Window


class HistogramEstimator(Estimator):
    """The window of even bins follows the median, and zooms to cover the bulk with room for its movement."""

    state: HistogramState
    statistic: HistogramStatistic

    def start(self) -> HistogramState:
        cells, cell = self.statistic.cells, self.scale.value(self.statistic.cell_steps)
        return HistogramState(Check(cell), Window(cells // 2, math.ceil(cells / (2 * EVEN_BINS))))

    def recalibrate(self) -> None:
        self.state.check = self.start().check

    def announce(self) -> Window:
        return self.state.window

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, check = Half.both(first, second), self.state.check
        steps, counts = whole.sums
        mean, total = self.scale.value(steps, whole.size), self.scale.value(steps)
        if not any(counts):
            return Verdict(None, mean, Status.EXTRAPOLATED, alarm=True, total=total)
        bins = Bins(
            Bin(self._edge(index), self._edge(index + 1), count)
            for index, count in enumerate(_without_noise(counts, whole.size))
            if count
        )
        width = bins.median_width
        reach = max(bins.scatter(), width)
        zooming = self._follow(bins.median, reach)
        typical = not zooming and width <= WINDOW * check.finest * self.announced.width
        # Readings that share a bin are all off by the same, up to half its width.
        slack = width * bins.median_share + NOISE_SIGMAS * whole.noise / whole.size
        fence = math.inf if check.learning else FENCE * max(check.usual.farthest_root**2, 1) * max(check.unit, reach)
        near = Bins(each for each in bins.bins if each.low - fence <= bins.median <= each.high + fence)
        seen = Round(mean, near, slack, abstained=near.size < bins.size, typical=typical)
        estimate, status, alarm = check.judge(seen, self.settings)
        if zooming:
            check.scatter = 0.0  # so far it has only measured the first, wide bins
        if status is Status.FILTERED:
            estimate = min(max(estimate, bins.bins[0].low), bins.bins[-1].high)
        return Verdict(estimate, mean, status, alarm, _quantiles(bins), total)

    def _edge(self, index: int) -> float:
        scale, window = self.scale, self.announced
        if index in (0, len(EDGES) - 1):
            return scale.value(scale.highest if index else scale.lowest)
        steps = scale.lowest + (window.centre + EDGES[index] * window.width) * self.statistic.cell_steps
        return scale.value(min(max(steps, scale.lowest), scale.highest))

    def _follow(self, median: float, scatter: float) -> bool:
        """Move the window, by the counts alone. Returns whether it is still zooming in on the readings."""
        check, window, cells = self.state.check, self.announced, self.statistic.cells
        centre = round((median - self.scale.value(self.scale.lowest)) / check.finest)
        width = WINDOW * scatter / check.finest / EVEN_BINS
        zooming = not check.usual.samples and window.width > max(2 * width, 1)
        if not zooming:
            width = max(width + 2 * abs(centre - window.centre) / EVEN_BINS, 0.9 * window.width)
        self.state.window = Window(min(max(centre, 0), cells), min(max(int(width), 1), cells))
        return zooming


def _without_noise(counts: list[int], size: int) -> list[int]:
    """Noise for differential privacy puts counts in empty bins. Take as much off each as leaves `size` in all."""
    if sum(counts) <= size:
        return counts

    def lowered(by: int) -> list[int]:
        return [max(count - by, 0) for count in counts]

    too_much = bisect.bisect_left(range(max(counts)), True, key=lambda by: sum(lowered(by)) < size)
    return lowered(too_much - 1)


def _quantiles(bins: Bins) -> dict[str, float]:
    """Each reading stands at its bin's middle, at most half a bin from where it was."""
    ranks = list(itertools.accumulate(each.size for each in bins.bins))
    values, errors = {}, {}
    for name, share in _QUANTILES.items():
        rank = share * (bins.size - 1)
        below, above = (bins.bins[bisect.bisect(ranks, whole)] for whole in (math.floor(rank), math.ceil(rank)))
        low = below.low + rank % 1 * (above.low - below.low)
        high = below.high + rank % 1 * (above.high - below.high)
        values[name], errors[name] = (low + high) / 2, (high - low) / 2
    return values | {"median_error": errors["median"], "extremes_error": max(errors.values())}


PROTOCOL = Protocol(
    "histogram",
    HistogramStatistic,
    HistogramEstimator,
    discloses=(
        "how many readings lie in each of several bands, without names; a node that drops out shows its band. "
        "The aggregators and the nodes learn roughly where most readings lie"
    ),
    uses_halves=False,
    plain_mean=True,
)
