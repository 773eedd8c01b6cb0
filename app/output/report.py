"""One self-contained page about a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from cora.aggregation.plan import Plan
from cora.output import charts
from cora.output.tables import opened
from cora.output.units import duration, size

if TYPE_CHECKING:
    from cora.replay.run import Run

_SHOWN_SENSORS = _SHOWN_SPELLS = 10


@dataclass(frozen=True)
class Findings:
    """A live station knows only the first four."""

    title: str
    plan: Plan
    table: pd.DataFrame
    summary: Sequence[str]
    run: "Run | None" = None


def of_run(run: "Run", title: str, summary: Sequence[str] = ()) -> Findings:
    return Findings(title, run.station.plan, run.table, summary, run)


def _spells(rows: pd.DataFrame, gaps: np.ndarray) -> list[dict[str, Any]]:
    """The longest runs of alarms, in the order of time."""
    edges = np.flatnonzero(np.diff(rows["alarm"].to_numpy(), prepend=0, append=0)).reshape(-1, 2)
    longest = sorted(sorted(edges.tolist(), key=lambda edge: edge[0] - edge[1])[:_SHOWN_SPELLS])
    return [
        {
            "first": charts.time_label(rows["time"].iloc[start]),
            "last": charts.time_label(rows["time"].iloc[stop - 1]),
            "rounds": stop - start,
            "gap": np.fmax.reduce(np.abs(gaps[start:stop])),
        }
        for start, stop in longest
    ]


def _channel(number: int, name: str, rows: pd.DataFrame, run: "Run | None") -> dict[str, Any]:
    estimate, status = rows["estimate"].to_numpy(), rows["status"].to_numpy()
    plain = run.plain_means[:, number] if run else rows["mean"].to_numpy()
    lines, errors = {"plain": plain, "estimate": estimate}, None
    strips = {"alarm": rows["alarm"].to_numpy() == 1}
    strips |= {each: status == each for each in ("filtered", "extrapolated", "withheld", "calibrating")}
    if run and run.attacked.any():
        lines, strips = {"clean": run.clean_means[:, number], **lines}, {"attacked": run.attacked, **strips}
        errors = run.errors(number)
    gaps = plain - estimate
    gaps[np.abs(gaps) <= 1e-9 * np.abs(plain)] = 0  # rounding
    return {
        "name": name,
        "rounds": len(rows),
        "times": charts.time_ticks(rows["time"].array),
        "levels": charts.chart(lines),
        "gaps": charts.chart({"gap": gaps}),
        "participation": charts.chart({"count": rows["count"].to_numpy(dtype=float)}, whole=True),
        "mean_count": rows["count"].mean(),
        "totals": {label: int(flags.sum()) for label, flags in strips.items()},
        "strips": {label: charts.strip(flags) for label, flags in strips.items()},
        "errors": errors,
        "spells": _spells(rows, gaps),
        "filtered": [(s, n) for s, c, n in (run.most_filtered() if run else ()) if c == name][:_SHOWN_SENSORS],
    }


def _costs(run: "Run") -> list[tuple[str, str, str, str, str]]:
    tally, rounds = run.tally, len(run.source.times)
    turns = {"node": max(1, tally.reports), "aggregator": rounds * run.aggregators, "station": rounds}
    parties = {"node": len(run.source.sensors), "aggregator": run.aggregators, "station": 1}
    return [
        (
            role,
            f"{parties[role]:,}",
            duration(tally.seconds[role] / n),
            size(tally.sent[role] / n),
            duration(tally.seconds[role]),
        )
        for role, n in turns.items()
    ]


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: resources.files("cora.output").joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["n"] = lambda value: (
        f"{value:,}" if isinstance(value, int) else f"{value:,.4g}" if value == value else "none"
    )
    return environment.get_template(template).render(values)


def write_report(findings: Findings, path: Path) -> None:
    run, by_channel = findings.run, findings.table.groupby("channel", sort=False)
    page = render(
        "run.html",
        title=findings.title,
        task=findings.plan.task,
        summary=findings.summary,
        channels=[_channel(number, name, rows, run) for number, (name, rows) in enumerate(by_channel)],
        disclosure=findings.plan.protocol.discloses,
        costs=_costs(run) if run else None,
        setup=duration(run.tally.seconds["setup"]) if run else None,
    )
    with opened(path) as stream:
        stream.write(page.encode(errors="replace"))
