"""What a page shows of one channel."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from cora.aggregation.task import Channel
from cora.output import charts
from cora.output.charts import Figure
from cora.output.digest import FOLLOWED, Digest

_QUANTILES = ["median", "q90", "q75", "q25", "q10", "maximum", "minimum"]
_QUALIFIERS = "_error", "_uncertainty", "deviation"
_COARSE = 30  # times the usual bin
_MOST_PERIODS = 750  # a month of hours


def number(value: float, digits: int = 6, decimals: int = 0) -> str:
    """With this many digits, and at least all those before the point and these `decimals` after it."""
    if pd.isna(value):
        return "–"
    whole = len(f"{abs(value):.0f}")
    return f"{value + 0.0:,.{max(digits, whole + decimals) if whole <= 15 else digits}g}"


def _with_notes(rows: pd.DataFrame, channel: Channel) -> pd.DataFrame:
    """Why a figure is not like any other."""

    def note(row: Any) -> str:
        is_carried = row.unanswered and not channel.is_meter and pd.notna(row.estimate)
        words = ["the estimate is carried on" if is_carried else "", row.cause]
        if abs(row.arrears) > 0:
            words.append(f"the total holds {number(row.arrears, decimals=3)} {channel.unit}".strip() + " of arrears")
        return "; ".join(filter(None, words))

    return rows.assign(note=pd.Series(map(note, rows.itertuples()), rows.index, "str"))


class Section:
    def __init__(self, channel: Channel, digest: Digest, extras: list[str], counts_categories: bool) -> None:
        def own(table: pd.DataFrame) -> pd.DataFrame:
            return table[table["channel"] == channel.name]

        self.channel, self._extras, self._counts_categories = channel, extras, counts_categories
        self._rows, self._last = own(digest.drawn), own(digest.latest)
        self._fleet = _with_notes(self._rows[self._rows["leads"]], channel).set_index("round")
        self.has_entries = bool((self._last["entry"] != "").any())
        self.latest = _with_notes(self._last[self._last["place"] == 0], channel).to_dict("records")
        self.tally = digest.tallies.loc[channel.name].to_dict()
        self.spells = own(digest.spells[digest.spells["shown"]]).to_dict("records")

    def _over_time(self, title: str, lines: dict[str, pd.Series], unit: str = "", marked: bool = True) -> Figure:
        lines = {name: each.reindex(self._fleet.index) for name, each in lines.items()}
        return charts.over_time(title, unit or self.channel.unit or self.channel.name, self._fleet, lines, marked)

    def _lines(self, figure: pd.Series, by: str) -> dict[str, pd.Series]:
        """One for each group, or for each entry of the whole fleet."""
        rows = self._rows.assign(figure=figure).set_index("round")
        rows = rows[rows["place"] == 0] if by == "group" else rows[rows["group"] == ""]
        return {name or "all": own["figure"] for name, own in rows.groupby(by, sort=False)}

    def figures(self) -> Iterator[Figure]:
        fleet, rows = self._fleet, self._rows
        if self.channel.is_meter:
            use = rows["total"] - rows["arrears"].fillna(0)
            yield self._over_time("Total in each round, without arrears", self._lines(use, "group"))
        elif self.has_entries:
            yield from self._entries()
        else:
            yield from self._estimates()
        yield from self._answers()
        if fleet["truth"].notna().any() and not self.channel.is_meter:
            errors = {"estimate": fleet["estimate"] - fleet["truth"], "plain mean": fleet["plain"] - fleet["truth"]}
            yield self._over_time("Estimate minus truth", errors)
        if (fleet["uncertainty"] > 0).any():
            noise = {"standard deviation": fleet["uncertainty"]}
            yield self._over_time("Noise in the mean", noise, marked=False)
        if fleet["count"].nunique() > 1:
            counts = self._over_time("Nodes in each round", self._lines(rows["count"], "group"), "nodes", marked=False)
            counts["layout"]["yaxis"]["rangemode"] = "tozero"
            yield counts

    def _estimates(self) -> Iterator[Figure]:
        fleet, rows = self._fleet, self._rows
        others = {"plain mean": fleet["plain"], "truth": fleet["truth"]}
        differing = {
            name: each for name, each in others.items() if (each - fleet["estimate"]).abs().gt(1e-9 * each.abs()).any()
        }
        yield self._over_time("Estimate in each round", {"estimate": fleet["estimate"], **differing})
        if len(groups := self._lines(rows["estimate"].mask(rows["unanswered"]), "group")) > 1:
            yield self._over_time("Estimate for each group", groups, marked=False)

    def _has(self, column: str) -> bool:
        return column in self._fleet and self._fleet[column].dtype.kind == "f" and self._fleet[column].notna().any()

    def _entries(self) -> Iterator[Figure]:
        last, unit = self._last[self._last["group"] == ""], self.channel.unit or self.channel.name
        what, unit = ("category", "share of the nodes") if self._counts_categories else ("entry", unit)
        names = last["place"] if last["entry"].equals(last["place"].astype("str")) else last["entry"]
        yield charts.by_entry(f"Each {what} in the last round", unit, what, names, last["estimate"])
        if self._has("variance"):
            yield charts.by_entry("Variance in the last round", self._squared, what, names, last["variance"])
        which = f"Each {what}" if len(last) <= FOLLOWED else f"The first {FOLLOWED} of {len(last):,}"
        yield self._over_time(f"{which} over time", self._lines(self._rows["estimate"], "entry"), unit)

    @property
    def _squared(self) -> str:
        return f"({self.channel.unit})²" if self.channel.unit else "variance"

    def _answers(self) -> Iterator[Figure]:
        """The protocol's own columns, but for those that only qualify another."""
        names = [name for name in self._extras if self._has(name) and not name.endswith(_QUALIFIERS)]
        fleet = self._fleet
        if self._has("median_error"):  # the first bins span the whole range, and would flatten all the rest
            fleet = fleet[fleet["median_error"] <= _COARSE * fleet["median_error"].median()]
        if quantiles := {name: fleet[name] for name in _QUANTILES if name in names}:
            yield self._over_time("Quantiles of the readings", quantiles, marked=False)
        for name in (each for each in names if each not in quantiles):
            lines = self._lines(self._rows[name], "entry" if self.has_entries else "group")
            words = name.replace("_", " ")
            yield self._over_time(words.capitalize(), lines, self._squared if name == "variance" else words, False)


class PeriodSection:
    """Of a channel that is one number."""

    def __init__(self, channel: Channel, table: pd.DataFrame, per: str) -> None:
        self.channel, self.per, self.figure = channel, per, "total" if channel.is_meter else "estimate"
        own = table[table["channel"] == channel.name]
        own = own.assign(group=own.get("group", ""), **{self.figure: own.get(self.figure, float("nan"))})
        self._table = own[own["time"].isin(own["time"].drop_duplicates().tail(_MOST_PERIODS))]
        self.groups = list(own["group"].unique())
        self.periods = own["time"].nunique()

    def rows(self, most: int) -> list[tuple[Any, dict[str, Any]]]:
        """The latest first, each by group."""
        own = self._table[self._table["time"].isin(self._table["time"].drop_duplicates().tail(most))]
        by_time: dict[Any, dict[str, Any]] = {}
        for row in own.to_dict("records"):
            by_time.setdefault(row["time"], {})[row["group"]] = row
        return list(by_time.items())[::-1]

    def chart(self) -> Figure:
        title = "Totals, hatched where not exact" if self.channel.is_meter else "Means, hollow where not exact"
        unit, groups = self.channel.unit or self.channel.name, self.groups[: FOLLOWED + 1]
        return charts.by_period(title, unit, self.per, self._table, self.figure, groups)
