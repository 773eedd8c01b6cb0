"""Any number of rounds, boiled down to what a page can show. Tables pass through one at a time."""

import numpy as np
import pandas as pd

SERIES = ["channel", "group"]
FLAGS = ("attacked", "alarm", "filtered", "extrapolated", "withheld", "calibrating")
SHOWN_SPELLS = 10

_MAX_STRETCHES = 1000
_LINES = ("estimate", "plain", "clean", "gap", "total", "count", "uncertainty")
_SUMS = ("rounds", "readings", "sum", *FLAGS)
_STRETCH = (
    {"time": "first"}
    | {f"least_{name}": "min" for name in _LINES}
    | {f"most_{name}": "max" for name in _LINES}
    | dict.fromkeys(_SUMS, "sum")
)
_SPELL = {"first": "first", "last": "last", "rounds": "sum", "gap": "max"}


class Digest:
    """A series is one channel of one group, and a stretch is so many rounds that all stretches fit in a chart."""

    def __init__(self) -> None:
        """Of a channel whose results are vectors, only the first entry is followed over time."""
        self.stretches = pd.DataFrame()  # by series and stretch
        self.spells = pd.DataFrame()  # of alarms about the whole fleet, by channel: the longest, and the last
        self.latest = pd.DataFrame()  # the rows of the last round
        self._rounds, self._width = 0, 1

    def add(self, table: pd.DataFrame) -> None:
        """Whole rounds, in order. A replay adds what only it knows: `plain`, `clean` and `attacked`."""
        rows = _completed(table)
        identity = rows[[*SERIES, "entry"]]
        first_series = (identity == identity.iloc[0]).all(axis=1)
        begins_round = first_series | (rows["time"] != rows["time"].shift())
        rows["round"] = self._rounds + begins_round.cumsum() - 1
        self._rounds += int(begins_round.sum())
        rows["place"] = rows.groupby(["round", *SERIES]).cumcount()  # of an entry in its vector
        self.latest = rows[rows["round"] == self._rounds - 1]
        rows = rows[rows["place"] == 0]
        self._add_stretches(rows)
        self._add_spells(rows[rows["alarm"] & (rows["group"] == "")])

    def _add_stretches(self, rows: pd.DataFrame) -> None:
        while self._rounds > _MAX_STRETCHES * self._width:
            self._width *= 2
            if len(self.stretches):
                self.stretches["stretch"] //= 2
        new = rows.assign(
            stretch=rows["round"] // self._width,
            **{f"{end}_{name}": rows[name] for end in ("least", "most") for name in _LINES},
        )
        keys = [*SERIES, "stretch"]
        both = pd.concat([self.stretches, new[[*keys, *_STRETCH]]], ignore_index=True)
        self.stretches = both.groupby(keys, sort=False, as_index=False).agg(_STRETCH)

    def _add_spells(self, alarms: pd.DataFrame) -> None:
        new = alarms.assign(first=alarms["time"], last=alarms["time"], gap=alarms["gap"].abs(), start=alarms["round"])
        both = pd.concat([self.spells, new[["channel", "start", *_SPELL]]], ignore_index=True)
        end_before = (both["start"] + both["rounds"]).groupby(both["channel"]).shift()
        number = (both["start"] != end_before).groupby(both["channel"]).cumsum()
        spells = both.groupby(["channel", number.rename("number")]).agg({"start": "first", **_SPELL}).reset_index()
        by_channel = spells.groupby("channel")
        spells["shown"] = by_channel["rounds"].rank(method="first", ascending=False) <= SHOWN_SPELLS
        may_go_on = by_channel.cumcount(ascending=False) == 0
        self.spells = spells[spells["shown"] | may_go_on].drop(columns="number")


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    absent = {"group": "", "entry": "", "cause": "", "plain": table["mean"], "clean": np.nan, "attacked": False}
    rows = table.assign(**{name: value for name, value in absent.items() if name not in table})
    gap = rows["plain"] - rows["estimate"]
    rounding = gap.abs() <= 1e-9 * rows["plain"].abs()
    return rows.assign(
        gap=gap.mask(rounding, 0.0),
        rounds=1,
        readings=rows["count"],
        sum=rows["total"],
        alarm=rows["alarm"] == 1,
        **{status: rows["status"] == status for status in ("filtered", "extrapolated", "withheld", "calibrating")},
    )
