"""The trade-off as JSON, a picture and a page."""

import base64
from collections import defaultdict
from pathlib import Path

from cora.benchmarks.timing import to_json
from cora.benchmarks.tradeoff import SHOWN_NODES, Tradeoff, picture
from cora.benchmarks.tradeoff.costs import Cost
from cora.output.report import render
from cora.output.tables import opened
from cora.output.units import duration, size


def write(found: Tradeoff, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with opened(folder / "tradeoff.json") as stream:
        stream.write(to_json(found))
    with opened(folder / "tradeoff.png") as stream:
        picture.draw(found, stream)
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
        attack_title=picture.attack_title,
        error_text=picture.error_text,
        duration=duration,
        size=size,
    )
    with opened(folder / "tradeoff.html") as stream:
        stream.write(page.encode())
