import numpy as np
import pandas as pd
import pytest
from fleets import errors, field, fleet_for, quickly, replayed, showers

from cora.nodes.attacks import Offset
from support import data


def test_quantiles_are_within_their_stated_error_and_an_attack_is_filtered():
    values = field()
    done = replayed(values, Offset(victims=3, start=100, offset=60), protocol="histogram")
    table, before = done.table, slice(0, 100)
    assert (np.abs(table["median"] - np.median(values, axis=1)) <= table["median_error"] + 1e-9)[before].all()
    for column, share in [("minimum", 0), ("q10", 0.1), ("q75", 0.75), ("maximum", 1)]:
        exact = np.quantile(values, share, axis=1)
        assert (np.abs(table[column] - exact) <= table["extremes_error"] + 1e-9)[before].all()
    assert table["median_error"][5:].max() < 0.3
    assert table["mean"].to_numpy() == pytest.approx(done.plain_means[:, 0])
    assert errors(table, values)[before].max() < 1e-9
    assert errors(table, values)[100:].max() < 0.5
    assert table["alarm"][100:].all()


@pytest.mark.parametrize("name", ["logs/smart_meters", "large/solar_homes", "showers"])
def test_skewed_readings_keep_their_mean(name):
    if name == "showers":
        values = showers(np.random.default_rng(0))
    else:
        values = pd.read_csv(data(f"data/{name}.csv"), index_col=0).to_numpy()
    table = quickly(values, protocol="histogram", calibration=200)
    assert table["estimate"].sum() == pytest.approx(values.mean(axis=1).sum(), rel=0.02)
    assert table["alarm"].mean() <= 0.05
    assert table["estimate"].min() >= 0


def test_a_node_that_sets_no_flag_blocks_nothing():
    values = field()
    fleet = fleet_for(values, protocol="histogram")
    fleet.run(values[:100])
    (steps, _), *others = fleet.reports(values[100].tolist())
    verdict = fleet.conclude([(steps, None), *others])
    assert (verdict.estimate, verdict.status) == (pytest.approx(values[100].mean()), "ok")


def test_noisy_counts_still_give_a_median():
    pytest.importorskip("opendp")
    values = field(8, nodes=600)
    table = replayed(values, protocol="histogram", epsilon=2.0, range=(0, 50), grain=0.5, calibration=4).table
    assert np.abs(table["median"] - np.median(values, axis=1)).max() < 1
    assert np.abs(table["q25"] - np.quantile(values, 0.25, axis=1)).max() < 1.5
