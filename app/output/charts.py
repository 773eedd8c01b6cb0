"""Chart geometry, in a box of 1000 by 100 that the page stretches to any width."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

WIDTH = 1000
_STRIP_CELLS = 250


class Chart(NamedTuple):
    lines: dict[str, str]  # SVG paths by style
    ticks: list[tuple[float, str]]  # percent from the top, and label
    clipped: bool


def _ticks(low: float, high: float, whole: bool) -> np.ndarray:
    rough = (high - low) / 4
    power = 10.0 ** np.floor(np.log10(rough))
    step = max(power * next(size for size in (1, 2, 5, 10) if size * power >= rough), whole)
    return np.asarray(np.arange(np.floor(low / step), np.ceil(high / step) + 0.5) * step + 0.0)


def _path(values: np.ndarray, low: float, high: float) -> str:
    """With more rounds than pixels, each pixel keeps its lowest and highest value, so that no spike is lost."""
    heights = pd.Series(np.clip((high - values) / (high - low), 0, 1) * 100)
    pixels = np.rint(np.linspace(0, WIDTH, len(values))).astype(int)
    parts, pen = [], "M"
    for x, top, bottom in heights.groupby(pixels).agg(["min", "max"]).itertuples():
        if top == top:
            parts.append(f"{pen}{x} {top:.1f}V{bottom:.1f}")
        pen = "L" if top == top else "M"
    return "".join(parts)


def chart(series: dict[str, np.ndarray], whole: bool = False) -> Chart:
    """A few wild values are cut off at the edge, or they would flatten all the rest."""
    finite = [known for values in series.values() if len(known := values[np.isfinite(values)])] or [np.zeros(1)]
    least, most = min(map(np.min, finite)), max(map(np.max, finite))
    usual = np.array([np.quantile(known, [0.01, 0.99], method="nearest") for known in finite])
    reach = 10 * np.ptp(usual) or np.inf
    low = 0 if whole else usual.min() if least < usual.min() - reach else least
    high = usual.max() if most > usual.max() + reach else most
    if high - low <= 1e-9 * abs(high):
        low, high = (0, 1) if whole else (low - (abs(low) / 100 or 1), high + (abs(high) / 100 or 1))
    ticks = _ticks(low, high, whole)
    low, high = ticks[0], ticks[-1]
    labels = [(100 * (high - tick) / (high - low), f"{tick:,.10g}") for tick in ticks]
    return Chart({name: _path(each, low, high) for name, each in series.items()}, labels, least < low or most > high)


def strip(flags: np.ndarray) -> list[tuple[float, float, float]]:
    """(x, width, opacity) for each stretch that holds a flagged round; the more there are, the darker."""
    cells = min(len(flags), _STRIP_CELLS)
    shares = pd.Series(flags, dtype=float).groupby(np.arange(len(flags)) * cells // len(flags)).mean()
    return [(WIDTH * cell / cells, WIDTH / cells, 0.3 + 0.7 * share) for cell, share in shares.items() if share]


def time_label(time: Any) -> str:
    if not isinstance(time, pd.Timestamp):
        return f"{time:,.10g}"
    return str(time.strftime("%Y-%m-%d %H:%M:%S")).removesuffix(":00")


def time_ticks(times: Sequence[Any]) -> list[str]:
    return [time_label(times[round(position)]) for position in np.linspace(0, len(times) - 1, 5)]
