"""`cora bench papers`: every figure and table of both papers, ours beside the published numbers."""

from pathlib import Path

from cora.benchmarks.papers import cora_paper, sihag_tajer
from cora.benchmarks.papers.output import Table
from cora.workers import local_pool


def reproduce(folder: Path, workers: int, effort: float = 1.0) -> list[Table]:
    """Write the figures and tables into `folder`. `effort` scales the number of Monte Carlo trials."""
    folder.mkdir(parents=True, exist_ok=True)
    with local_pool(workers) as pool:
        later = [pool.submit(part, folder, effort) for part in sihag_tajer.PARTS]
        tables = cora_paper.reproduce(folder, effort, pool)
        tables += [table for future in later for table in future.result()]
    (folder / "tables.md").write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
    return tables
