"""`--counter` in a replay."""

import io

import numpy as np
import pandas as pd
import pytest

import cora as library
from cora.common.errors import CoraError
from support import cora


def run(counts):
    return library.run(counts, counter=True, engine="plain")


def totals(table):
    return table["total"].fillna(0)


def test_a_lone_zero_is_a_glitch(tmp_path):
    times = pd.date_range("2024-05-13", periods=12, freq="h", name="time")
    log = pd.DataFrame({name: 2000 * n + np.arange(12) / 2 for n, name in enumerate("abcdef", 1)}, times)
    log.iloc[8, 5] = 0
    log.to_csv(tmp_path / "meters.csv")
    done = cora("run", tmp_path / "meters.csv", "--counter", "--engine", "plain")
    table = pd.read_csv(io.StringIO(done.stdout))
    assert table["time"][0].startswith("2024-05-13T01:00")
    assert table[["mean", "count"]].values.tolist() == [[0.5, 6]] * 11
    assert "came back: f at 2024-05-13 08:00" in done.stderr


def test_no_energy_is_lost_to_outages_withheld_rounds_wraps_or_resets():
    uses = np.random.default_rng(1).integers(1, 900, (60, 7)) / 1000
    counts = (uses.cumsum(axis=0) + np.array([5, 120, 99_990, 4000, 70, 31_000, 800])).round(3)
    counts[:, 2] %= 100_000
    counts[30:, 3] -= counts[29, 3]
    counts[10:20, 0] = counts[15:25, 1] = np.nan
    counts[40:43, 5] = 0
    counts[[44, 46], 5] = 4294967.295
    table = run(counts.round(3))
    assert (table["status"] == "withheld").sum() == 5
    assert totals(table).sum() == pytest.approx(uses[1:].sum(), abs=1e-9)


@pytest.mark.parametrize("declared", [{"range": (0, 10)}, {}])
def test_all_real_use_is_counted_and_no_contradicted_count(declared):
    uses = np.full((40, 8), 0.5)
    uses[:, 0], uses[20, 1] = 2 if declared else 0.5, 30
    counts = 12_000 + uses.cumsum(axis=0)
    counts[5:15, 0] = np.nan
    counts[8, 2] += 150
    counts[30, 3] += 1.5
    counts[25:27, 4] -= 100
    table = library.run(counts, counter=True, engine="plain", **declared)
    assert totals(table).sum() == pytest.approx(uses[1:].sum())
    assert table["total"][19] >= 13
    assert table["total"][7] == 3.5


def test_only_counts_are_taken_for_counts():
    level = np.random.default_rng(2).normal(20, 1, (30, 6))
    table = run(np.stack([np.full((30, 6), 2.0).cumsum(axis=0), level], axis=2))
    assert table["mean"][::2].tolist() == [2] * 29
    assert table["mean"][1::2].tolist() == pytest.approx(level[1:].mean(axis=1))
    with pytest.raises(CoraError, match="often fall"):
        run(level)
    with pytest.raises(CoraError, match="two rounds"):
        run(level[:1])


def test_a_households_real_spike_is_not_filtered_by_default():
    uses = np.random.default_rng(3).integers(200, 300, (100, 8)) / 1000
    uses[80:84, 0] = 5
    table = library.run(100 + uses.cumsum(axis=0), counter=True, engine="plain", seed=1)
    assert "filtered" not in set(table["status"])
    assert table.equals(library.run(100 + uses.cumsum(axis=0), counter=True, engine="plain", seed=1, protocol="sum"))
