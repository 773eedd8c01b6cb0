"""`cora bench papers`: every figure and table of both papers, ours beside the published numbers."""

from concurrent.futures import Executor
from pathlib import Path

from cora.benchmarks.papers import cora_paper, sihag_tajer
from cora.benchmarks.papers.output import PaperTable


def reproduce(folder: Path, pool: Executor, effort: float = 1.0) -> list[PaperTable]:
    """Write the figures and tables into `folder`. `effort` scales the number of Monte Carlo trials."""
    folder.mkdir(parents=True, exist_ok=True)
    later = [pool.submit(part, effort) for part in (sihag_tajer.table_1, sihag_tajer.beyond)]
    tables = cora_paper.reproduce(folder, effort, pool) + sihag_tajer.figure_1(folder, effort, pool)
    tables += [table for future in later for table in future.result()]
    (folder / "tables.md").write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
    return tables
