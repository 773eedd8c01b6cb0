"""The shape of the reproduction's figures and tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure


class PaperTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else f"{cell:.4g}" for cell in row] for row in self.rows]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.cells()]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


@contextmanager
def figure(path: Path, title: str, rows: int = 1, columns: int = 1, height: float = 3.3) -> Iterator[Any]:
    """A grid of axes, saved on leaving. The first of each row gets the legend."""
    drawing = Figure(figsize=(max(7, 3.7 * columns), height * rows), layout="constrained")
    axes = drawing.subplots(rows, columns, squeeze=False)
    yield axes
    for first in axes[:, 0]:
        if first.get_legend_handles_labels()[0]:
            first.legend(fontsize=8)
    drawing.suptitle(title, fontsize=11)
    drawing.savefig(path, dpi=90)
