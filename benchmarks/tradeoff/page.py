"""The trade-off as JSON, a page and a picture, with a row for each method and a panel of bars for each criterion."""

import base64
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cora import protocols
from cora.benchmarks.rounds import PUBLISHED
from cora.benchmarks.timing import to_json
from cora.benchmarks.tradeoff import LYING, SHOWN_NODES, STOPPED_BY_PROOFS, TAMPERED, Tradeoff
from cora.benchmarks.tradeoff.costs import Cost
from cora.common.units import duration, size
from cora.output.report import render
from cora.output.tables import opened

_TITLES = {TAMPERED: "Error when sensors\nare tampered with", LYING: "Error when 1 node\nin 5 is hacked"}
_REMARKS = {protocols.DEFAULT: " (the default)", PUBLISHED: " (the published scheme)"}
_INK, _SOFT = "#1b2430", "#5b6675"
_GAP = 1.1  # rows, above each kind's heading
_DWARFS = 12  # a bar this many times the next is cut short
_LABEL_ROOM = 1.7


class _Kind(NamedTuple):
    heading: str
    colour: str


_CORA = _Kind("Cora: private, and every report is proven", "#0b63ce")
_ENCRYPTED = _Kind("Private, but nothing checks a report", "#8a63c9")
_PLAIN = _Kind("Not private: the server sees every reading", "#7b8694")


class _Bar(NamedTuple):
    value: float | None
    text: str


def attack_title(attack: str) -> str:
    caveat = ", without proofs" if attack in STOPPED_BY_PROOFS else ""
    return _TITLES.get(attack, f"Error under attack\n{attack}{caveat}")


def error_text(error: float | None) -> str:
    if error is None:
        return "does not apply"
    if error == math.inf:
        return "no limit"
    return f"{error:,.2f}" if error < 10 else f"{error:,.0f}"


def _kind(row: Cost, found: Tradeoff) -> _Kind:
    if row.setup.proofs:
        return _CORA
    return _ENCRYPTED if found.quality[row.setup.method].borrowed_from else _PLAIN


def _error(row: Cost, attack: str, found: Tradeoff) -> _Bar:
    quality = found.quality[row.setup.method]
    error = quality.errors[attack]
    if quality.borrowed_from and error is not None and error < math.inf:
        return _Bar(error, f"{error_text(error)}, as {quality.borrowed_from}")
    return _Bar(error, error_text(error))


def _longest(values: Sequence[float]) -> float:
    """The greatest value that is drawn whole. One that dwarfs most others would leave them no length."""
    ordered = sorted(set(values) - {0, math.inf}) or [1.0]
    for smaller, larger in itertools.pairwise(ordered[len(ordered) // 2 :]):
        if larger > _DWARFS * smaller:
            return smaller
    return ordered[-1]


def _panel(axes: Axes, title: str, bars: list[_Bar], heights: list[float], kinds: list[_Kind]) -> None:
    longest = _longest([bar.value or 0 for bar in bars])
    cut = 1.2 * longest if any((bar.value or 0) > longest for bar in bars) else longest
    for bar, height, kind in zip(bars, heights, kinds, strict=True):
        length = min(bar.value or 0, cut)
        axes.barh(height, length, 0.62, color=kind.colour)
        if length > longest:
            axes.plot([0.86 * cut, 0.9 * cut], [height + 0.4, height - 0.4], color="white", linewidth=4)
        axes.annotate(bar.text, (length, height), (5, 0), textcoords="offset points", va="center", color=_INK)
    axes.set_title(title, loc="left", fontweight="bold", color=_INK, fontsize=11.5, parse_math=False)
    axes.set(xlim=(0, _LABEL_ROOM * cut), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    axes.vlines([0] * len(heights), [each - 0.5 for each in heights], [each + 0.5 for each in heights], _SOFT, lw=1.5)


def _names(axes: Axes, rows: list[Cost], heights: list[float], kinds: list[_Kind]) -> None:
    for index, (row, height, kind) in enumerate(zip(rows, heights, kinds, strict=True)):
        if kind not in kinds[:index]:
            axes.text(
                0, height - 0.85, kind.heading, color=kind.colour, fontweight="bold", va="center", in_layout=False
            )
        name = row.setup.method + _REMARKS.get(row.setup.method, "")
        axes.text(0.06, height, name, color=_INK, va="center", parse_math=False)
    axes.set_axis_off()


def draw(found: Tradeoff, stream: BinaryIO) -> None:
    rows = sorted(found.shown(), key=lambda row: (_CORA, _ENCRYPTED, _PLAIN).index(_kind(row, found)))
    kinds = [_kind(row, found) for row in rows]
    heights = [index + _GAP * len(set(kinds[: index + 1])) for index in range(len(rows))]

    def costs(value: Callable[[Cost], float], text: Callable[[float], str]) -> list[_Bar]:
        return [_Bar(value(row), text(value(row))) for row in rows]

    panels = {attack_title(attack): [_error(row, attack, found) for row in rows] for attack in found.attacks}
    panels["A node's CPU time\nfor one report"] = costs(lambda row: row.node.median, duration)
    panels["Size of\none report"] = costs(lambda row: row.report_bytes, size)

    drawing = Figure(figsize=(2.6 + 2.2 * len(panels), 2 + 0.33 * heights[-1]))
    drawing.set_layout_engine("constrained", w_pad=0.1, h_pad=0.1)
    names, *others = drawing.subplots(1, 1 + len(panels), sharey=True, width_ratios=[1.1] + [1] * len(panels))
    _names(names, rows, heights, kinds)
    for axes, (title, bars) in zip(others, panels.items(), strict=True):
        _panel(axes, title, bars, heights, kinds)
        axes.patch.set_visible(False)  # a heading may reach in from the left
    names.set_ylim(heights[-1] + 0.6, -0.2)
    heading = "How wrong is the average under attack, and what does it cost? Shorter bars are better."
    drawing.suptitle(heading, x=0.005, ha="left", fontsize=14, fontweight="bold", color=_INK)
    drawing.supxlabel(
        f"An error of 1 is the usual difference of one sensor from the rest, in {found.log}, under live terms. "
        f"Costs are for {SHOWN_NODES:,} nodes and {rows[0].setup.key_bits}-bit keys.",
        x=0.005,
        ha="left",
        fontsize=10,
        color=_SOFT,
        parse_math=False,
        wrap=True,
    )
    drawing.savefig(stream, dpi=110, format="png")


def write(found: Tradeoff, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with opened(folder / "tradeoff.json") as stream:
        stream.write(to_json(found))
    with opened(folder / "tradeoff.png") as stream:
        draw(found, stream)
    tables: defaultdict[tuple[int, int], list[Cost]] = defaultdict(list)
    for row in found.costs:
        tables[row.setup.channels, row.nodes].append(row)
    page = render(
        "tradeoff.html",
        title="Cora: cost against resilience",
        found=found,
        picture=base64.b64encode((folder / "tradeoff.png").read_bytes()).decode(),
        tables=sorted(tables.items()),
        shown=(1, SHOWN_NODES),
        attack_title=attack_title,
        error_text=error_text,
        duration=duration,
        size=size,
    )
    with opened(folder / "tradeoff.html") as stream:
        stream.write(page.encode())
