"""Any number of rounds, boiled down to what a page can show. Tables pass through one at a time."""

import numpy as np
import pandas as pd

from cora.basestation.results import INSTALMENTS

SHOWN_SPELLS = 10
FOLLOWED = 6  # groups, and entries of a vector, that are drawn over time
MARKS = ("partial", "with_arrears", "unanswered", "filtered", "alarm")

_MAX_STRETCHES = 1000
_SPELL = {"first": "first", "last": "last", "rounds": "sum", "gap": "max"}


class Digest:
    def __init__(self, groups: tuple[str, ...] = ()) -> None:
        self.drawn = pd.DataFrame()  # of each stretch of rounds, those with its extremes and one with each mark
        self.tallies = pd.DataFrame()  # of the whole fleet's rounds and marks, by channel
        self.spells = pd.DataFrame()  # of alarms about the whole fleet, by channel: the longest, and the last
        self.latest = pd.DataFrame()  # the rows of the last round
        self._groups, self._rounds, self._width = ["", *groups[:FOLLOWED]], 0, 1

    def add(self, table: pd.DataFrame) -> None:
        """Whole rounds, in order. A replay adds what only it knows: `plain` and `truth`."""
        rows = _completed(table)
        identity = rows[["channel", "group", "entry"]]
        begins_round = (identity == identity.iloc[0]).all(axis=1) | (rows["time"] != rows["time"].shift())
        rows["round"] = self._rounds + begins_round.cumsum() - 1
        self._rounds += int(begins_round.sum())
        rows["place"] = rows.groupby(["round", "channel", "group"]).cumcount()  # of an entry in its vector
        rows["leads"] = (rows["place"] == 0) & (rows["group"] == "")
        self.latest = rows[rows["round"] == self._rounds - 1]
        leading = rows[rows["leads"]]
        self.tallies = leading.groupby("channel")[["rounds", *MARKS]].sum().add(self.tallies, fill_value=0)
        self._add_spells(leading[leading["alarm"]])
        self._thin(pd.concat([self.drawn, rows[(rows["place"] < FOLLOWED) & rows["group"].isin(self._groups)]]))

    def _thin(self, rows: pd.DataFrame) -> None:
        """Only real rounds are kept, so that each point has its true time and values."""
        while self._rounds > _MAX_STRETCHES * self._width:
            self._width *= 2
        leading = rows[rows["leads"]].assign(stretch=lambda own: own["round"] // self._width)
        orders = [(name, rising) for name in ("estimate", "plain", "total") for rising in (True, False)]
        picks = pd.concat(
            leading.sort_values(name, ascending=rising, kind="stable").drop_duplicates(["channel", "stretch"])
            for name, rising in (*orders, *((mark, False) for mark in MARKS))
        )
        self.drawn = rows.merge(picks[["channel", "round"]].drop_duplicates())

    def _add_spells(self, alarms: pd.DataFrame) -> None:
        gap = (alarms["plain"] - alarms["estimate"]).abs()
        new = alarms.assign(first=alarms["time"], last=alarms["time"], gap=gap, start=alarms["round"])
        both = pd.concat([self.spells, new[["channel", "start", *_SPELL]]], ignore_index=True)
        end_before = (both["start"] + both["rounds"]).groupby(both["channel"]).shift()
        number = (both["start"] != end_before).groupby(both["channel"]).cumsum()
        spells = both.groupby(["channel", number.rename("number")]).agg({"start": "first", **_SPELL}).reset_index()
        by_channel = spells.groupby("channel")
        spells["shown"] = by_channel["rounds"].rank(method="first", ascending=False) <= SHOWN_SPELLS
        may_go_on = by_channel.cumcount(ascending=False) == 0
        self.spells = spells[spells["shown"] | may_go_on].drop(columns="number")


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    absent = {"group": "", "entry": "", "arrears": np.nan, "plain": table["mean"], "truth": np.nan}
    rows = table.assign(**{name: value for name, value in absent.items() if name not in table})
    unanswered = rows["status"].isin(["extrapolated", "withheld"])
    return rows.assign(
        rounds=1,
        alarm=rows["alarm"] == 1,
        filtered=rows["status"] == "filtered",
        unanswered=unanswered,
        partial=rows["cause"].str.contains(r"lacks \d|left out") & ~unanswered,
        with_arrears=(rows["arrears"].abs() > 0) | rows["cause"].str.contains(INSTALMENTS),
    )
