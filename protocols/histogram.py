"""Protocol `histogram`: the reading and its bin, for quantiles, extremes and a filtered mean."""

import bisect
from collections.abc import Sequence

import msgspec

from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Status, Verdict
from cora.aggregation.settings import MIN_CALIBRATION
from cora.crypto.packing import Slot, Values
from cora.protocols.bands import BandedStatistic, edges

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

    parameters_type = tuple[float, float]

    def slots(self) -> Sequence[Slot | Flags]:
        return [Slot(self.scale.lowest, self.scale.highest), Flags(len(EDGES) - 1)]

    def check(self, parameters: tuple[float, float]) -> tuple[int, int]:
        return self.level_steps(parameters[0]), self.width_steps(parameters[1])

    def encode(self, reading: int, parameters: tuple[int, int], memory: None) -> tuple[Values, None]:
        centre, width = parameters
        above = bisect.bisect_right(EDGES, (reading - centre) // width)
        return (reading, min(max(above, 1), len(EDGES) - 1) - 1), None


_QUANTILES = {"minimum": 0.0, "q10": 0.1, "q25": 0.25, "median": 0.5, "q75": 0.75, "q90": 0.9, "maximum": 1.0}
_FENCE_MADS = 6  # four standard deviations of a Gaussian
_GROSS_FENCES = 4


class Window(msgspec.Struct):
    centre: float
    width: float  # of an even bin
    rounds: int = 0


class HistogramEstimator(Estimator):
    """The window of even bins follows the median, and zooms to cover the bulk with room for its movement."""

    state: Window
    statistic: HistogramStatistic

    def start(self) -> Window:
        low, high = self.statistic.channel.low, self.statistic.channel.high
        return Window((low + high) / 2, self.statistic.legal_width((high - low) / (2 * EVEN_BINS)))

    def announce(self) -> tuple[float, float]:
        return self.state.centre, self.state.width

    def conclude(self, first: Half, second: Half) -> Verdict:
        import numpy as np

        window, channel, size = self.state, self.statistic.channel, first.size + second.size
        mean = self.scale.value(first.sums[0] + second.sums[0], size)
        counts = np.add(first.sums[1], second.sums[1])
        if counts.sum() != size:
            return Verdict(None, None, Status.EXTRAPOLATED, alarm=True)
        centre, width = map(self.scale.value, self.announced)
        bounds = np.clip(centre + width * np.array(EDGES, dtype=float), channel.low, channel.high)
        bounds[[0, -1]] = channel.low, channel.high
        # Each reading stands at its bin's middle, at most half a bin from where it was.
        values, errors = np.repeat([(bounds[1:] + bounds[:-1]) / 2, np.diff(bounds) / 2], counts, axis=1)
        ranks = np.array(list(_QUANTILES.values())) * (size - 1)
        quantiles, margins = (np.interp(ranks, np.arange(size), each) for each in (values, errors))
        extras = dict(zip(_QUANTILES, quantiles.tolist(), strict=True))
        extras["median_error"], extras["extremes_error"] = float(margins[len(margins) // 2]), float(margins.max())

        distances = np.abs(values - extras["median"])
        fence = _FENCE_MADS * max(float(np.median(distances)), 2 * extras["median_error"])
        inside = distances <= fence
        estimate = mean if inside.all() else float(values[inside].mean())
        window.rounds += 1
        zooming = window.rounds <= MIN_CALIBRATION
        target = (fence / 3 if zooming else 2 * fence + 2 * abs(estimate - window.centre)) / EVEN_BINS
        window.width = self.statistic.legal_width(target if zooming else max(target, 0.9 * window.width))
        window.centre = self.statistic.legal_level(estimate)
        status = Status.CALIBRATING if zooming else Status.OK if inside.all() else Status.FILTERED
        return Verdict(estimate, mean, status, bool(distances.max() > _GROSS_FENCES * fence), extras)


PROTOCOL = Protocol(
    "histogram", HistogramStatistic, HistogramEstimator, discloses="a count, a sum and a histogram without names"
)
