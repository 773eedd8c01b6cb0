"""Figures for plotly.js, which draws them in the browser."""

import functools
import gzip
import html
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from cora.output.periods import Exactness

Figure = dict[str, Any]

_MOST_BARS, _MOST_DOTS = 200, 50
_STRIP = 0.05  # of a chart's height
_TIME_FORMATS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d", "month": "%Y-%m"}
_MARKS = {  # a name for the legend, and a symbol
    "partial": ("lacks nodes", "triangle-down-open"),
    "with_arrears": ("holds earlier use", "diamond-open"),
    "unanswered": ("no answer of its own", "circle-open"),
    "filtered": ("filtered", "square-open"),
    "alarm": ("alarm", "x-thin-open"),
}
_HATCHES = {Exactness.ESTIMATED: "/", Exactness.OWED: ".", Exactness.SHORT: "x"}


@functools.cache
def library() -> bytes:
    return gzip.compress(resources.files("plotly").joinpath("package_data", "plotly.min.js").read_bytes(), 6)


def time_label(time: object, per: str | None = None) -> str:
    if isinstance(time, pd.Timestamp):
        return str(time.strftime(_TIME_FORMATS[per]) if per else time.strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00"))
    return f"{time:,.10g}" if isinstance(time, int | float | np.number) else str(time)


def _text(words: object) -> str:
    """Plotly takes some tags, even links, in any label."""
    return html.escape(str(words), quote=False)


def _values(column: pd.Series) -> list[Any]:
    """Plotly knows no time zones, so it gets what the clock showed."""
    if column.dtype.kind == "M":
        return list(np.datetime_as_string(column.dt.tz_localize(None).to_numpy(), "ms"))
    if column.dtype.kind == "f":
        return [None if np.isnan(each) else float(f"{each:.10g}") for each in column]
    return list(column.map(_text) if column.dtype.kind == "O" else column)


def _trace(name: str, x: pd.Series, y: pd.Series, notes: pd.Series | None = None, **style: Any) -> dict[str, Any]:
    trace = {"name": _text(name), "x": _values(x), "y": _values(y), "yhoverformat": ",.10~r", **style}
    return trace if notes is None else trace | {"hovertext": _values(notes.str.replace("; ", "\n"))}


def _figure(title: str, traces: list[dict[str, Any]], x: pd.Series, x_title: str, y_title: str) -> Figure:
    kind = {"M": "date", "O": "category"}.get(x.dtype.kind, "linear")
    if kind == "date" and x.dt.tz:
        x_title += f" ({', '.join(dict.fromkeys(x.iloc[[0, -1]].dt.strftime('%Z')))})"
    x_axis, y_axis = ({"title": {"text": _text(each), "standoff": 10}} for each in (x_title, y_title))
    axes = {"xaxis": {"type": kind, **x_axis}, "yaxis": y_axis}
    return {"title": title, "data": traces, "layout": axes}


def over_time(title: str, unit: str, rows: pd.DataFrame, lines: Mapping[str, pd.Series], marked: bool) -> Figure:
    """Each line has a value for each of these rounds. Each kind of mark gets a strip below them."""
    times, mode = rows["time"], "lines" if len(rows) > _MOST_DOTS else "lines+markers"
    traces = [_trace(name, times, values, mode=mode) for name, values in lines.items()]
    marks = [mark for mark in _MARKS if marked and rows[mark].any()]
    for place, mark in enumerate(marks):
        name, symbol = _MARKS[mark]
        style = {"mode": "markers", "marker": {"symbol": symbol, "size": 7}, "meta": mark, "yaxis": "y2"}
        traces.append(_trace(name, times[rows[mark]], pd.Series(place, rows.index[rows[mark]]), **style))
        traces[-1]["hoverinfo"] = "x+name"
    made = _figure(title, traces, times, "time" if times.dtype.kind == "M" else "round", unit)
    if marks:
        traces[0]["hovertext"] = _values(rows["note"].str.replace("; ", "\n"))
        layout, height = made["layout"], _STRIP * len(marks)
        layout["yaxis2"] = {"domain": [0, height], "range": [-0.5, len(marks) - 0.5], "visible": False}
        layout["yaxis"]["domain"], layout["xaxis"]["anchor"] = [height + _STRIP / 2, 1], "y2"
    return made


def by_entry(title: str, unit: str, x_title: str, entries: pd.Series, values: pd.Series) -> Figure:
    trace = _trace(unit, entries, values, type="bar" if len(entries) <= _MOST_BARS else "scatter")
    return _figure(title, [trace], entries, x_title, unit)


def by_period(title: str, unit: str, per: str, table: pd.DataFrame, figure: str, groups: list[str]) -> Figure:
    """Totals are bars, hatched unless they are exact."""
    traces = []
    for group in groups:
        own = table[table["group"] == group]
        if figure == "total":
            hatches = {"shape": [_HATCHES.get(each, "") for each in own["status"]], "fillmode": "overlay"}
            style: dict[str, Any] = {"type": "bar", "marker": {"pattern": hatches}}
        else:
            symbols = ["circle" if each == Exactness.EXACT else "circle-open" for each in own["status"]]
            style = {"mode": "lines+markers", "marker": {"symbol": symbols, "size": 8}}
        notes = (own["status"] + "; " + own["cause"]).str.removesuffix("; ")
        traces.append(_trace(group or "all", own["time"], own[figure], notes, **style))
    made = _figure(title, traces, table["time"], per, unit)
    made["layout"]["xaxis"]["hoverformat"] = _TIME_FORMATS[per]
    if per != "hour" and table["time"].nunique() < 8:  # or ticks would stand between the periods
        ticks, spelling = _values(table["time"].drop_duplicates()), "%-d<br>%b" if per == "day" else "%b<br>%Y"
        made["layout"]["xaxis"] |= {"tickvals": ticks, "tickformat": spelling}
    return made
