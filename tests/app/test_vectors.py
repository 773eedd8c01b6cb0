from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import cora
from cora.live.files import store
from support import cora as command
from support import rows

VECTORS = np.random.default_rng(0).uniform(0, 2, (3, 8, 5)).round(2)
NARROW = {"range": (0, 2), "resolution": 0.01}


def test_a_vector_comes_back_as_an_array_with_proofs_groups_and_a_tree():
    values = np.concatenate([VECTORS, VECTORS], axis=1)
    values[0, 5:], values[2, 0, 3] = np.nan, np.nan
    table = cora.run(values, protocol="vector", proofs=True, fanout=5, workers=1, group="low=[0-6]", **NARROW)
    totals = cora.to_array(table, "total")
    assert np.isnan(totals[0]).all()
    assert totals[1:] == pytest.approx(np.array([values[1].sum(axis=0), values[2, 1:].sum(axis=0)]))
    assert cora.to_array(table, group="low")[1] == pytest.approx(values[1, :7].mean(axis=0))


def test_several_channels_of_vectors_and_their_statistics():
    table = cora.run(np.stack([VECTORS, -VECTORS], axis=2), protocol="variance", engine="plain")
    assert cora.to_array(table, "variance", "value2") == pytest.approx(VECTORS.var(axis=1))
    with pytest.raises(cora.CoraError, match="value1, value2"):
        cora.to_array(table)
    table = cora.run(VECTORS, length=5, weight=range(8), engine="plain", fanout=4, workers=1)
    assert cora.to_array(table) == pytest.approx(np.average(VECTORS, 1, range(8)))


def test_a_long_third_axis_is_a_vector():
    values = np.random.default_rng(1).normal(size=(1, 6, 3000))
    assert cora.to_array(cora.run(values, engine="plain")) == pytest.approx(values.mean(axis=1))


def test_a_log_becomes_days_from_midnight_without_the_day_the_clocks_change():
    times = pd.date_range("2024-03-28 17:00", "2024-04-02 05:00", freq="h", tz="Europe/Paris")
    frame = pd.DataFrame(np.add.outer(times.hour + times.day / 100, np.arange(6)), times)
    table = cora.run(frame, length=24, engine="plain", timezone="Europe/Paris")
    assert [time.strftime("%d %H") for time in table["time"].unique()] == ["29 00", "30 00", "01 00"]
    assert cora.to_array(table) == pytest.approx(np.add.outer([0.29, 0.30, 0.01], np.arange(24) + 2.5))
    assert "36 rounds fill no whole vector, and are left out." in table.attrs["summary"]


def test_a_logs_columns_become_a_vector_in_their_order(tmp_path):
    index = pd.MultiIndex.from_product([pd.date_range("2024-01-01", periods=3), list("abcdefgh")])
    frame = pd.DataFrame(VECTORS.reshape(-1, 5), index.set_names(["date", "meter"]), ["v", "z", "c", "y", "a"])
    frame.to_csv(log := tmp_path / "profiles.csv")
    table = rows("run", log, "--length", 5, "--engine", "plain")
    assert cora.to_array(table, "total") == pytest.approx(VECTORS.sum(axis=1))


@pytest.mark.parametrize(("attack", "status", "count"), [("forge", "ok", 7), ("aggregator", "withheld", 0)])
def test_a_forged_vector_is_refused_and_a_cheating_root_caught(attack, status, count):
    table = cora.run(VECTORS[:2], protocol="vector", proofs=True, attack=attack, attacked=1, **NARROW)
    assert table[["status", "count"]].iloc[[0, -1]].to_numpy().tolist() == [["ok", 8], [status, count]]


def test_an_attack_on_vectors_is_measured_and_reported(tmp_path):
    simulate = "simulate", "--nodes", 10, "--rounds", 4, "--length", 3, "--engine", "plain"
    said = command(*simulate, "--attacked", 1, "--offset", 20, "--report", tmp_path / "page.html").stderr
    assert "4 ok" in said
    assert "was 2 for the estimate, and 2 for the plain mean" in said
    assert "Each entry in the last round" in (tmp_path / "page.html").read_text()
    assert "holds vectors" in command(*simulate, "--protocol", "guarded", ok=False).stderr


def test_the_store_keeps_entries_apart_from_a_channel_with_brackets(tmp_path):
    vector = cora.Result(1, "load", [1.0, 2.0], [1.0, 2.0], "ok", False, 6, {"variance": [0.5, 0.25]})
    number = cora.Result(1, "heat [C]", 20.0, 20.0, "ok", False, 6)
    rows = [*vector.rows(60.0), *number.rows(60.0)]
    assert [(row.label, row.entry) for row in rows] == [("load[0]", "0"), ("load[1]", "1"), ("heat [C]", None)]
    store.create(tmp_path / "state", "station")
    with closing(store.Store(tmp_path / "state", "station")) as stored:
        stored.save(None, rows)
        assert list(stored.results(channels={"load", "heat [C]"})) == rows
