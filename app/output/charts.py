"""Chart geometry, in a box of 1000 by 100 that the page stretches to any width."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cora.common.floats import Floats

WIDTH, HEIGHT = 1000, 100
_STRIP_CELLS = 250
_WILD = 10  # times the usual range
_TIME_TICKS = 5


class Line(NamedTuple):
    """For each stretch of rounds the least and the greatest value, so that no spike is lost."""

    least: Floats
    most: Floats


class Tick(NamedTuple):
    top: float
    label: str


class Chart(NamedTuple):
    paths: dict[str, str]  # in SVG, by style
    ticks: list[Tick]
    clipped: bool


class StripCell(NamedTuple):
    x: float
    width: float
    opacity: float


def _path(line: Line, low: float, high: float) -> str:
    tops, bottoms = (HEIGHT * np.clip((high - values) / (high - low), 0, 1) for values in (line.most, line.least))
    parts, pen = [], "M"
    for x, top, bottom in zip(np.linspace(0, WIDTH, len(tops)), tops, bottoms, strict=True):
        if np.isnan(top):
            pen = "M"
        else:
            parts.append(f"{pen}{x:.0f} {top:.1f}V{bottom:.1f}")
            pen = "L"
    return "".join(parts)


def chart(lines: Mapping[str, Line], counts: bool = False) -> Chart:
    """A few wild values are cut off at the edge, or they would flatten all the rest. `counts` start at 0."""
    values = [np.concatenate(line) for line in lines.values()]
    finite = [known for each in values if len(known := each[np.isfinite(each)])] or [np.zeros(1)]
    least, most = min(map(np.min, finite)), max(map(np.max, finite))
    usual = np.array([np.quantile(known, [0.01, 0.99], method="nearest") for known in finite])
    reach = _WILD * np.ptp(usual) or np.inf
    low = usual.min() if least < usual.min() - reach else least
    high = usual.max() if most > usual.max() + reach else most
    if counts:
        low, high = 0, max(high, 1)
    elif high - low <= 1e-9 * abs(high):
        margin = abs(high) / 100 or 1
        low, high = low - margin, high + margin
    levels = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10], integer=counts).tick_values(low, high))
    low, high = levels[0], levels[-1]
    ticks = [Tick(HEIGHT * (high - level) / (high - low), f"{level + 0.0:,.10g}") for level in levels]
    return Chart({style: _path(line, low, high) for style, line in lines.items()}, ticks, least < low or most > high)


def strip(flagged: pd.Series, rounds: pd.Series) -> list[StripCell]:
    """From each stretch's number of flagged rounds, and of all. The more are flagged, the darker."""
    cells = min(len(rounds), _STRIP_CELLS)
    cell_of = np.arange(len(rounds)) * cells // len(rounds)
    shares = flagged.groupby(cell_of).sum() / rounds.groupby(cell_of).sum()
    return [
        StripCell(WIDTH * cell / cells, WIDTH / cells, 0.3 + 0.7 * share) for cell, share in shares.items() if share > 0
    ]


def time_label(time: object) -> str:
    if isinstance(time, pd.Timestamp):
        return str(time.strftime("%Y-%m-%d %H:%M:%S")).removesuffix(":00")
    return f"{time:,.10g}" if isinstance(time, int | float | np.number) else str(time)


def spread_out(times: pd.Series) -> list[str]:
    """Labels for an axis on which the times stand evenly, one after the other."""
    positions = np.linspace(0, len(times) - 1, min(len(times), _TIME_TICKS)).round().astype(int)
    return [time_label(time) for time in times.iloc[positions]]
