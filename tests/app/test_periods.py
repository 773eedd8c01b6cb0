"""Hours, days and months, and what each says of itself."""

import random
from datetime import UTC

import numpy as np
import pandas as pd
import pytest

import cora
from cora.basestation.results import LOST, Row
from cora.output.periods import Calendar, Periods
from support import Parties, restarted
from support import cora as command

ENERGY = cora.Channel("energy", 0, 100, 0.001, kind="counter")
PLAIN = {"engine": "plain"}


def counts(start, rounds, every="h", zone=None, homes=6):
    """Each home uses 1 in a round."""
    times = pd.date_range(start, periods=rounds + 1, freq=every, tz=zone)
    return pd.DataFrame(np.outer(np.arange(rounds + 1.0), np.ones(homes)), times, [f"home{n}" for n in range(homes)])


def shown(table, figure="total"):
    return list(zip(table[figure].fillna(-1), table["status"], strict=True))


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Paris", "2026-03-29", 23),
        ("Europe/Paris", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # which has no midnight
        ("America/Havana", "2026-11-01", 25),  # which has two
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
        ("Asia/Kathmandu", "2026-10-04", 24),
    ],
)
def test_days_follow_the_zone_through_its_changes_of_time(zone, day, hours):
    log = counts(pd.Timestamp(day) - pd.Timedelta(days=1), 4 * 60, "15min", "UTC")
    options = {"counter": True, "timezone": zone, "since": day, "until": day, **PLAIN}
    assert shown(cora.run(log, per="day", **options)) == [(6 * 4 * hours, "exact")]
    by_hour = cora.run(log, per="hour", **options)
    assert (len(by_hour), by_hour["total"].sum()) == (np.ceil(hours), 6 * 4 * hours)


def test_midnights_row_is_of_the_day_before_for_a_meter_and_of_its_own_for_a_level():
    log = counts("2026-01-31", 48)
    assert shown(cora.run(log, counter=True, per="month", **PLAIN)) == [(144, "exact")] * 2
    assert cora.run(log, counter=True, until="2026-01-31", **PLAIN)["time"].iloc[-1] == pd.Timestamp("2026-02-01")
    assert cora.run(log, since="2026-02-01", **PLAIN)["time"].iloc[0] == pd.Timestamp("2026-02-01")
    log.iloc[30, 1:] = np.nan
    days = cora.run(log, per="day", protocol="sum", **PLAIN)
    assert shown(days, "mean") == [(11.5, "exact"), (pytest.approx((852 - 30) / 23), "estimated"), (48, "exact")]
    assert days["cause"].tolist() == ["", "some rounds have no answer", "the results stop before its end"]


def test_arrears_go_to_the_intervals_that_were_missed_even_if_paid_after_the_range():
    log = counts("2026-01-01", 72, homes=8)
    log.iloc[20:30, 0] = log.iloc[27:30, 1] = np.nan
    assert shown(cora.run(log, counter=True, per="day", **PLAIN)) == [(192, "estimated")] * 2 + [(192, "exact")]
    assert shown(cora.run(log, counter=True, per="day", until="2026-01-01", **PLAIN)) == [(192, "estimated")]
    assert shown(cora.run(log, counter=True, per="month", **PLAIN)) == [(576, "exact")]


def test_a_round_that_crosses_midnight_is_split():
    days = cora.run(counts("2026-01-01", 7, "7h"), counter=True, per="day", **PLAIN)
    assert shown(days)[0] == (pytest.approx(6 * 24 / 7), "estimated")


def test_a_replay_that_ends_with_use_unpaid_says_so(caplog):
    log = counts("2026-01-01", 48)
    log.iloc[40:, 0] = np.nan
    assert shown(cora.run(log, counter=True, cohorts=True, per="day", **PLAIN)) == [(144, "exact"), (117, "owed")]
    assert "18 of 279 are in no total" in caplog.text


def test_noise_is_never_exact():
    days = cora.run(counts("2026-01-01", 24), counter=True, per="day", epsilon=1, range=(0, 2), **PLAIN)
    assert days["status"].tolist() == ["estimated"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"per": "week"}, "one of hour, day, month"),
        ({"since": "01/02/2026"}, "year, month and day"),
        ({"since": "2026-01-02", "until": "2026-01-01"}, "before it begins"),
        ({"since": "2027-01-01"}, "they run from 2026-01-01"),
    ],
)
def test_bad_dates_are_refused(options, said):
    with pytest.raises(cora.CoraError, match=said):
        cora.run(counts("2026-01-01", 3), **options, **PLAIN)


def test_a_log_without_dates_has_no_periods(tmp_path):
    counts("2026-01-01", 9).reset_index(drop=True).to_csv(path := tmp_path / "log.csv", index_label="time")
    assert "need readings with dates" in command("run", path, "--per", "day", ok=False).stderr


def hours_of(rows):
    periods = Periods(Calendar(per="hour"), (rows[0].time, rows[-1].time), UTC, 900, ["energy"])
    for row in rows:
        periods.add(row)
    return periods.table()


class Homes(Parties):
    """Rounds of a quarter hour, from a full hour on."""

    def __init__(self, count, **terms):
        super().__init__(ENERGY, count, **{"interval": 900, "window": 6} | terms)
        self.unread, self.used, self.rows = dict.fromkeys(self.nodes, 0), [], []

    def run(self, rounds, away=(), use=lambda: 1, released=True):
        for _ in range(rounds):
            used = {name: use() for name in self.nodes}
            self.used.append(sum(used.values()))
            self.unread = {name: self.unread[name] + used[name] for name in self.nodes}
            readings = {name: amount for name, amount in self.unread.items() if name not in away}
            self.unread |= dict.fromkeys(readings, 0)
            release = self.release(readings)
            results = self.station.conclude(release) if released else self.station.give_up()
            self.rows += [row for result in results for row in result.rows(self.now)]

    def revoke(self, name):
        del self.nodes[name]
        for party in (self.station, self.aggregator):
            party.enroll([node.card for node in self.nodes.values()])


@pytest.mark.parametrize("seed", range(2))
def test_an_hour_that_claims_to_be_exact_is_so_at_any_time(seed):
    chance, homes, seen = random.Random(seed), Homes(7), set()
    for _ in range(14):
        away, rounds = chance.sample(list(homes.nodes), chance.choice([0, 0, 0, 1, 2])), chance.choice([1, 2, 5, 8])
        homes.station = restarted(homes.station)
        homes.run(rounds, away, lambda: chance.randrange(1000) / 8 / 125, released=chance.random() < 0.85)
        hours, truth = hours_of(homes.rows), np.add.reduceat(homes.used, range(0, len(homes.used), 4))
        is_exact = hours["status"] == "exact"
        assert hours["total"][is_exact].tolist() == pytest.approx(truth[is_exact].tolist(), abs=1e-9)
        assert (hours["status"] == "owed").any() or hours["total"].sum() == pytest.approx(truth.sum())
        seen |= set(hours["status"])
    assert seen >= {"exact", "estimated", "owed"}


def test_a_home_that_has_moved_out_is_owed_until_it_is_revoked():
    homes = Homes(7, cohorts=False)
    homes.run(4)
    homes.run(4, away=["n0"])
    assert shown(hours_of(homes.rows)) == [(28, "exact"), (24, "owed")]
    homes.revoke("n0")
    homes.run(4)
    hours = hours_of(homes.rows)
    assert shown(hours) == [(28, "exact"), (24, "exact"), (24, "exact")]
    assert "a meter has left" in hours["cause"][1]


def test_a_home_that_leaves_in_debt_leaves_its_hours_short():
    homes = Homes(7, cohorts=False)
    homes.run(4)
    homes.run(8, away=["n0"])
    homes.run(4)
    homes.revoke("n0")
    homes.run(4)
    assert hours_of(homes.rows)["status"].tolist() == ["exact", "short", "short", "estimated", "exact"]


def test_rows_that_were_lost_or_stored_by_an_earlier_release_are_not_exact():
    old = Row(1, 3600, "energy", 1, 1, "ok", 0, 6, None, 6.0, 0.0)
    lost = old._replace(time=4500, status="withheld", total=None, cause=LOST)
    assert shown(hours_of([old, lost, old._replace(time=5400)])) == [(6, "estimated"), (6, "short")]
