"""The trade-off as JSON, a picture and a page."""

import base64
import itertools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cora.benchmarks.timing import to_json
from cora.benchmarks.tradeoff import Tradeoff, costs
from cora.output.report import render
from cora.output.tables import opened
from cora.output.units import duration, size

SHOWN_NODES = 1000

_COLOURS = {"guarded": "#0b63ce", "histogram": "#2a9d6f", "cora": "#e8833a", costs.PHE: "#a0522d", costs.BFV: "#7a52c7"}
_LABEL_BELOW = ("cora", "guarded")
_GREY = "#5b6675"
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}


def _panel(axes: Any, found: Tradeoff, costs_of: Callable[[costs.Cost], dict[str, float]]) -> None:
    """`costs_of` gives a row's position for each marker."""
    lines: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in found.costs:
        if (row.nodes, row.channels) == (SHOWN_NODES, 1) and found.quality[row.method].error:
            for marker, cost in costs_of(row).items():
                lines[row.method, marker].append(cost)
    private = []
    for (method, marker), positions in lines.items():
        quality, colour = found.quality[method], _COLOURS.get(method, _GREY)
        errors, face = [quality.error] * len(positions), "white" if quality.borrowed_from else colour
        axes.plot(positions, errors, marker=marker if method in _COLOURS else "s", color=colour, markerfacecolor=face)
        if marker == "o":
            label = {"textcoords": "offset points", "ha": "center", "color": colour, "fontweight": "bold"}
            offset = 0, -17 if method in _LABEL_BELOW else 9
            axes.annotate(method, (positions[len(positions) // 2], quality.error), offset, **label, bbox=_BACKING)
            private += [(cost, quality.error or 0.0) for cost in positions if method in _COLOURS]
    private.sort()
    best = itertools.accumulate((error for _, error in private), min)
    axes.step([cost for cost, _ in private], list(best), where="post", color="#9aa6b5", linestyle="--", zorder=0)
    axes.set(xscale="log", yscale="log")
    axes.margins(0.2, 0.14)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(lambda error, _: f"{error:g}")
    axes.yaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _node_seconds(row: costs.Cost) -> dict[str, float]:
    return {"o": row.node.median} | ({"^": row.node_with_table.median} if row.node_with_table else {})


def _draw(found: Tradeoff, stream: BinaryIO) -> None:
    drawing = Figure(figsize=(11, 4.8), layout="constrained")
    time, air = drawing.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    _panel(time, found, _node_seconds)
    _panel(air, found, lambda row: {"o": row.report_bytes})
    time.set(xlabel="a node's CPU time per report", ylabel="average error under attack, in spreads")
    air.set(xlabel="bytes per report")
    time.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    air.xaxis.set_major_formatter(lambda count, _: size(count))
    bits = ", ".join(map(str, sorted({row.key_bits for row in found.costs if row.key_bits})))
    title = f"What privacy and resilience cost: {SHOWN_NODES:,} nodes, one channel, {found.log}"
    drawing.suptitle(title, parse_math=False)
    drawing.supxlabel(
        f"Squares show the station every reading. Circles are private, at {bits} bits, on a lone device; triangles "
        "use a noise table.\nHollow: error projected from cora, whose sums they share. Dashed: private frontier.",
        fontsize=9,
        color=_GREY,
    )
    drawing.savefig(stream, dpi=110, format="png")


def write(found: Tradeoff, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with opened(folder / "tradeoff.json") as stream:
        stream.write(to_json(found))
    with opened(folder / "tradeoff.png") as stream:
        _draw(found, stream)
    rows = sorted(found.costs, key=lambda row: (row.channels, row.nodes))
    page = render(
        "tradeoff.html",
        title="Cora: cost against resilience",
        found=found,
        picture=base64.b64encode((folder / "tradeoff.png").read_bytes()).decode(),
        groups=[(key, list(group)) for key, group in itertools.groupby(rows, lambda row: (row.channels, row.nodes))],
        shown=(1, SHOWN_NODES),
        duration=duration,
        size=size,
    )
    with opened(folder / "tradeoff.html") as stream:
        stream.write(page.encode())
