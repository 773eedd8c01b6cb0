"""The trade-off as JSON, a picture and a page."""

import base64
import itertools
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from cora.benchmarks.timing import to_json
from cora.benchmarks.tradeoff import Tradeoff, costs
from cora.report import render
from cora.results import replacing
from cora.units import duration, size

SHOWN_NODES = 1000

_COLOURS = {"guarded": "#0b63ce", "histogram": "#2a9d6f", "cora": "#e8833a", costs.PHE: "#a0522d", costs.BFV: "#7a52c7"}
_BELOW = ("cora", costs.BFV, "guarded")


def _panel(axes: Any, found: Tradeoff, field: str) -> None:
    points: dict[str, list[tuple[float, float]]] = {}
    for row in found.costs:
        if (row.nodes, row.channels) == (SHOWN_NODES, 1) and (error := found.quality[row.method].error):
            points.setdefault(row.method, []).append((row.node.median if field == "node" else row.report_bytes, error))
    for method, own in points.items():
        colour, private = _COLOURS.get(method, "#5b6675"), method in _COLOURS
        face = "white" if found.quality[method].borrowed_from else colour
        axes.plot(*zip(*own, strict=True), "o-" if private else "s", color=colour, markerfacecolor=face, markersize=7)
        x, y = own[len(own) // 2]
        offset = (0, -17) if method in _BELOW else (0, 9)
        axes.annotate(method, (x, y), offset, textcoords="offset points", ha="center", color=colour, fontweight="bold")
    # Timings within a tenth of each other count as equal.
    private_points = sorted(point for method, own in points.items() if method in _COLOURS for point in own)
    frontier = [(x, min(e for c, e in private_points if c <= 1.1 * x)) for x, _ in private_points]
    frontier = [(frontier[0][0], max(e for _, e in private_points)), *frontier]
    axes.step(*zip(*frontier, strict=True), where="post", color="#9aa6b5", linestyle="--", zorder=0)
    axes.set(xscale="log", yscale="log")
    axes.margins(0.16, 0.14)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: duration(x) if field == "node" else size(x)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _draw(found: Tradeoff, path: Path) -> None:
    drawing = Figure(figsize=(11, 4.8), layout="constrained")
    time, air = drawing.subplots(1, 2, sharey=True)
    _panel(time, found, "node")
    _panel(air, found, "bytes")
    time.set(
        xlabel="CPU time per report, on a node without a noise table", ylabel="average error under attack, in spreads"
    )
    air.set(xlabel="bytes per report")
    bits = ", ".join(map(str, sorted({row.key_bits for row in found.costs if row.key_bits})))
    drawing.suptitle(
        f"What privacy and resilience cost: {SHOWN_NODES:,} nodes, one channel, {found.log}", parse_math=False
    )
    drawing.supxlabel(
        f"Circles are private, at {bits} bits; squares show every reading. Hollow: error taken from cora, whose sums "
        "they share. Dashed: the private frontier.",
        fontsize=9,
        color="#5b6675",
    )
    drawing.savefig(path, dpi=110, format="png")


def write(found: Tradeoff, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / "tradeoff.json") as scratch:
        scratch.write_bytes(to_json(found))
    with replacing(folder / "tradeoff.png") as scratch:
        _draw(found, scratch)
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
    with replacing(folder / "tradeoff.html") as scratch:
        scratch.write_text(page, encoding="utf-8")
