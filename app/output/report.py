"""One self-contained page about a replay or a station's results."""

import base64
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from cora.aggregation.plan import Plan
from cora.aggregation.task import Channel
from cora.basestation.results import Row
from cora.common.units import duration, size
from cora.output import charts
from cora.output.digest import FLAGS, Digest
from cora.output.tables import opened

if TYPE_CHECKING:
    from cora.replay.run import Run

_SHOWN_SENSORS = 10
_DRAWN_GROUPS = 6  # page.html has this many colours


@dataclass(frozen=True)
class Findings:
    title: str
    plan: Plan
    tables: Iterable[pd.DataFrame]  # the results, in parts of whole rounds
    summary: Sequence[str]
    run: Run | None = None
    units: Mapping[str, str] = field(default_factory=dict)  # by channel


class Refresh(NamedTuple):
    """What a running station adds to its page."""

    seconds: float
    problems: Sequence[str]


class _Cost(NamedTuple):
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
    """The table, with the means that only a replay knows."""
    table = with_entries(run.table, run.rows)
    round_of = np.array([row.round - 1 for row in run.rows])
    statistics = enumerate(run.station.plan.statistics)
    channel_of = table["channel"].map({each.channel.name: at for at, each in statistics if each.partner is None})
    is_mean = channel_of.notna() & (table["entry"] == "")
    column = channel_of.fillna(0).to_numpy(dtype=int)
    return table.assign(
        plain=table["mean"].mask(is_mean, run.plain_means[round_of, column]),
        clean=np.where(is_mean, run.clean_means[round_of, column], np.nan),
        attacked=run.attacked[round_of],
    )


def _line(stretches: pd.DataFrame, name: str) -> charts.Line:
    return charts.Line(*(stretches[f"{end}_{name}"].to_numpy(dtype=float) for end in ("least", "most")))


class _Section:
    """What run.html shows of one channel. Of a vector it draws the last round, and follows the first entry."""

    def __init__(self, channel: Channel, digest: Digest, findings: Findings) -> None:
        self.name, self.unit = channel.name, findings.units.get(channel.name, "")
        self.adds_up = channel.kind != "level"  # its totals can be added over time
        stretches = digest.stretches[digest.stretches["channel"] == channel.name]
        self._fleet = fleet = stretches[stretches["group"] == ""]
        self.rounds = int(fleet["rounds"].sum())
        self.times = charts.spread_out(fleet["time"])
        self.mean_count = fleet["readings"].sum() / self.rounds
        self.flagged = {flag: int(fleet[flag].sum()) for flag in FLAGS}
        self.strips = {flag: charts.strip(fleet[flag], fleet["rounds"]) for flag in FLAGS}
        if not self.flagged["attacked"]:
            del self.strips["attacked"]

        last = digest.latest[digest.latest["channel"] == channel.name]
        self.latest = last[last["place"] == 0].sort_values("group").to_dict("records")
        self.sums = stretches.groupby("group")["sum"].sum().to_dict()
        spells = digest.spells
        self.spells = list(spells[spells["shown"] & (spells["channel"] == channel.name)].to_dict("records"))

        groups = stretches[stretches["group"] != ""].groupby("group")
        self.groups = {f"group-{index}": name for index, name in enumerate(list(groups.groups)[:_DRAWN_GROUPS])}
        self.more_groups = len(groups) - len(self.groups)
        self._groups = {
            style: groups.get_group(name).set_index("stretch").reindex(fleet["stretch"])
            for style, name in self.groups.items()
        }
        entries = last[(last["entry"] != "") & (last["group"] == "")]
        vector = entries["estimate"].to_numpy(dtype=float)
        self.vector = charts.chart({"estimate": charts.Line(vector, vector)}) if len(vector) else None
        self.places = charts.spread_out(entries["entry"]) if len(vector) else []

        run, number = findings.run, findings.plan.task.channels.index(channel)
        self.errors = run.errors(number) if run and self.flagged["attacked"] else None
        filtered = run.most_filtered() if run else []
        self.filtered = [(sensor, rounds) for sensor, name, rounds in filtered if name == channel.name][:_SHOWN_SENSORS]

    @property
    def is_exact(self) -> bool:
        return not (self._fleet["most_uncertainty"] > 0).any()

    def chart(self, *names: str) -> charts.Chart:
        """Of the whole fleet."""
        return charts.chart({name: _line(self._fleet, name) for name in names}, counts=names == ("count",))

    def chart_with_groups(self, name: str) -> charts.Chart:
        lines = {style: _line(stretches, name) for style, stretches in self._groups.items()}
        return charts.chart({**lines, "total": _line(self._fleet, name)})


def _costs(run: Run) -> list[_Cost]:
    tally, rounds = run.tally, len(run.source.times)
    parties = {"node": len(run.source.sensors), "aggregator": run.aggregators, "station": 1}
    turns = {"node": max(1, tally.reports), "aggregator": rounds * run.aggregators, "station": rounds}
    return [
        _Cost(
            role,
            parties[role],
            time_each=duration(tally.seconds[role] / turns[role]),
            sent_each=size(tally.sent[role] / turns[role]),
            time_in_all=duration(tally.seconds[role]),
        )
        for role in parties
    ]


def _number(value: float, digits: int = 4) -> str:
    """With at least this many digits, and all those before the point."""
    if math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def _resource(name: str) -> str:
    return resources.files("cora.output").joinpath(name).read_text("utf-8")


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(n=_number, time=charts.time_label)
    return environment.get_template(template).render(values)


def to_page(findings: Findings, refresh: Refresh | None = None) -> bytes:
    run, channels = findings.run, findings.plan.task.channels
    digest = Digest()
    for table in findings.tables:
        digest.add(table)
    known = set(digest.stretches.get("channel", ()))
    script = _resource("refresh.js")
    page = render(
        "run.html",
        title=findings.title,
        task=findings.plan.task,
        summary=findings.summary,
        channels=[_Section(each, digest, findings) for each in channels if each.name in known],
        disclosure=findings.plan.protocol.discloses,
        costs=_costs(run) if run else None,
        setup=duration(run.tally.seconds["setup"]) if run else None,
        refresh=refresh,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def write_report(findings: Findings, path: Path) -> None:
    page = to_page(findings)
    with opened(path) as stream:
        stream.write(page)
