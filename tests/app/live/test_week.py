"""The community of docs/community.md, through a week of real households' use and the guide's own exports."""

import re
import shlex

import pandas as pd
import pytest

from cora import NodeParty
from cora.live.files.folder import Folder
from cora.live.station.results import open_results, to_rows
from support import ROOT, Parties, cora, data

ZONE = "Europe/Zurich"
MONDAY = pd.Timestamp("2026-10-19", tz=ZONE)  # the clocks go back on Sunday
HOMES, LEAVER, NEWCOMER, OFFLINE = 13, "n0", "n12", "n7"


def at(day, hour):
    return MONDAY + pd.Timedelta(days=day, hours=hour)


OUTAGES = [(at(0, 9), at(0, 11)), (at(4, 23), at(5, 1))]  # within Monday, and across Friday's midnight
MOVES_OUT, IS_REVOKED, MOVES_IN = at(1, 1), at(1, 9), at(1, 3)


def follow(beginning):
    script = (ROOT / "docs/community.md").read_text("utf-8").replace("\\\n", " ")
    (command,) = re.findall(f"^{beginning}.*", script, re.MULTILINE)
    cora(*shlex.split(command)[1:])


def building(name):
    return "south" if 6 <= int(name[1:]) < 12 else "north"


class Community(Parties):
    """On the guide's terms, but without proofs, for speed."""

    def __init__(self, task):
        groups = {f"n{number}": building(f"n{number}") for number in range(HOMES - 1)}
        super().__init__(task.channels, HOMES - 1, groups=groups, interval=task.interval)
        self.now, self.unread = MONDAY.timestamp(), dict.fromkeys(self.nodes, 0)

    def enroll(self):
        cards = [node.card for node in self.nodes.values()]
        self.station.enroll(cards, {name: building(name) for name in self.nodes})
        self.aggregator.enroll(cards)

    def live_through(self, time, use):
        """The quarter hour up to this time."""
        self.unread = {name: self.unread.get(name, 0) + use[name] for name in self.nodes}
        is_out = any(start < time <= end for start, end in OUTAGES)
        away = [OFFLINE] * is_out + [LEAVER] * (time > MOVES_OUT)
        readings = {name: round(amount, 3) for name, amount in self.unread.items() if name not in away}
        self.unread |= dict.fromkeys(readings, 0)
        rows = to_rows(self.round(readings), self.now)
        if time == MOVES_IN:
            self.nodes[NEWCOMER] = NodeParty(NEWCOMER)
            self.nodes[NEWCOMER].join(self.station.terms, self.aggregator.card, accept_weaker=True)
            self.enroll()
        if time == IS_REVOKED:
            del self.nodes[LEAVER]
            self.enroll()
        return rows


def exported(per):
    follow(f"cora station station --per {per}")
    return pd.read_csv(f"{per}s.csv").fillna({"group": "", "cause": ""})


def test_the_month_is_exact_once_all_is_paid_and_so_is_each_day_that_no_outage_crossed(tmp_path, monkeypatch):
    times = pd.date_range(MONDAY, MONDAY + pd.DateOffset(days=7), freq="15min", inclusive="right")
    use = pd.read_csv(data("data/large/swiss_households.csv"), index_col="time").iloc[: len(times), :HOMES]
    use = use.set_axis(times).set_axis([f"n{number}" for number in range(HOMES)], axis=1)
    use.loc[times > MOVES_OUT, LEAVER] = use.loc[times <= MOVES_IN, NEWCOMER] = 0
    by_day = use.groupby((times - pd.Timedelta(minutes=1)).day).sum()
    truth = by_day.T.groupby(building).sum().T.assign(**{"": by_day.sum(axis=1)})

    monkeypatch.chdir(tmp_path)
    follow("cora init station")
    folder = Folder(tmp_path / "station")
    community, statuses = Community(folder.terms.task), {}
    with open_results(folder) as store:
        for part in (use[: at(2, 12)], use[at(2, 12.25) : at(5, 0.5)], use[at(5, 0.75) :]):
            store.save(None, [row for time, own in part.iterrows() for row in community.live_through(time, own)])
            statuses[part.index[-1]] = exported("month")["status"].tolist()
    assert list(statuses.values()) == [["owed", "owed", "exact"], ["owed", "exact", "owed"], ["exact"] * 3]

    month = exported("month").set_index("group")
    assert month["total"].to_dict() == pytest.approx(truth.sum().to_dict(), abs=1e-9)
    assert "a meter has left" in month.loc["north", "cause"]
    days = exported("day").assign(day=lambda table: table["time"].str[8:10].astype(int))
    totals, status = (days.pivot(index="day", columns="group", values=each) for each in ("total", "status"))
    exact, estimated = "exact", "estimated"
    assert status["south"].tolist() == [exact] * 4 + [estimated] * 2 + [exact]
    assert status["north"].tolist() == [exact] + [estimated] * 3 + [exact] * 3
    assert ((status[""] == exact) == (status[["north", "south"]] == exact).all(axis=1)).all()
    assert (((totals - truth).abs() < 1e-9) == (status == exact)).all(axis=None)
    assert totals["south"].tolist() == pytest.approx(truth["south"].tolist(), rel=0.02)
    assert days.loc[days["group"] == "", "rounds"].tolist() == [96] * 6 + [100]
