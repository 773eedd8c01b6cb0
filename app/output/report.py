"""One self-contained page about a replay or a station's results."""

import base64
import functools
import gzip
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from cora.aggregation.plan import Plan
from cora.basestation.results import Row
from cora.common.units import duration, size
from cora.output import charts
from cora.output.digest import Digest
from cora.output.sections import PeriodSection, Section, number
from cora.output.tables import COLUMNS, opened

if TYPE_CHECKING:
    from cora.replay.run import Run


@dataclass(frozen=True)
class Findings:
    title: str
    plan: Plan
    tables: Iterable[pd.DataFrame]  # the results, in parts of whole rounds
    summary: Sequence[str]
    run: Run | None = None
    per: str | None = None
    periods: pd.DataFrame | None = None


class _RoleCost(NamedTuple):
    role: str
    parties: int
    time_each: str
    sent_each: str
    time_in_all: str


def of_run(run: Run, title: str, summary: Sequence[str] = ()) -> Findings:
    return Findings(title, run.station.plan, [_with_what_was_read(run)], summary, run)


def with_entries(table: pd.DataFrame, rows: Sequence[Row]) -> pd.DataFrame:
    """The table of these rows, with each label's channel and entry in columns of their own."""
    return table.assign(channel=[row.channel for row in rows], entry=[row.entry or "" for row in rows])


def _with_what_was_read(run: Run) -> pd.DataFrame:
    """The table, with the means that only a replay knows. Under attack, the truth is the mean without it."""
    table = with_entries(run.table, run.rows)
    round_of = np.array([row.round - 1 for row in run.rows])
    statistics = enumerate(run.station.plan.statistics)
    channel_of = table["channel"].map({each.channel.name: at for at, each in statistics if each.partner is None})
    is_mean = channel_of.notna() & (table["entry"] == "")
    column = channel_of.fillna(0).to_numpy(dtype=int)
    if run.attacked.any() and "truth" not in table:
        table["truth"] = np.where(is_mean, run.clean_means[round_of, column], np.nan)
    return table.assign(plain=table["mean"].mask(is_mean, run.plain_means[round_of, column]))


def _costs(run: Run) -> list[_RoleCost]:
    tally, rounds = run.tally, len(run.source.times)
    parties = {"node": len(run.source.sensors), "aggregator": run.aggregators, "station": 1}
    turns = {"node": max(1, tally.reports), "aggregator": rounds * run.aggregators, "station": rounds}
    return [
        _RoleCost(
            role,
            parties[role],
            time_each=duration(tally.seconds[role] / turns[role]),
            sent_each=size(tally.sent[role] / turns[role]),
            time_in_all=duration(tally.seconds[role]),
        )
        for role in parties
    ]


def _resource(name: str) -> str:
    return resources.files("cora.output").joinpath(name).read_text("utf-8")


def _hash(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


@functools.cache
def _allowed_scripts() -> str:
    """The browser runs these two and no other, whatever a name may hold."""
    return f"{_hash(_resource('page.js').encode())} {_hash(gzip.decompress(charts.library()))}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_resource),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(n=number, time=charts.time_label)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def to_page(findings: Findings, template: str, library: str, **values: object) -> bytes:
    """`library` is the address of the packed plotting library."""
    run, plan, per, periods = findings.run, findings.plan, findings.per, findings.periods
    digest = Digest(plan.task.groups)
    extras: dict[str, None] = {}
    for table in findings.tables:
        digest.add(table)
        extras |= dict.fromkeys(name for name in table if name not in (*COLUMNS, "entry", "plain", "truth"))
    channels, counts = plan.task.channels, plan.protocol.reads == "categories"
    page = render(
        template,
        title=findings.title,
        task=plan.task,
        summary=findings.summary,
        sections=[
            Section(each, digest, list(extras), counts) for each in channels if each.name in digest.tallies.index
        ],
        periods=[PeriodSection(each, periods, per) for each in channels] if per and periods is not None else [],
        disclosure=plan.protocol.discloses,
        run=run,
        costs=_costs(run) if run else None,
        duration=duration,
        library=library,
        script=_resource("page.js"),
        allowed_scripts=_allowed_scripts(),
        **values,
    )
    return page.encode(errors="replace")


def write_report(findings: Findings, path: Path) -> None:
    page = to_page(findings, "run.html", f"data:application/gzip;base64,{base64.b64encode(charts.library()).decode()}")
    with opened(path) as stream:
        stream.write(page)
