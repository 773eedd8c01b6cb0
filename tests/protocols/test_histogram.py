import numpy as np
import pandas as pd
import pytest
from fleets import Fleet, errors, field, fleet_for, quickly, replayed, showers

from cora.aggregation.protocol import Half
from cora.aggregation.task import Channel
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
    assert errors(table, values)[100:].max() < 0.7
    assert table["alarm"][100:].all()


@pytest.mark.parametrize("name", ["logs/smart_meters", "large/solar_homes", "showers"])
def test_skewed_readings_keep_their_mean(name):
    if name == "showers":
        values = showers(np.random.default_rng(0))
    else:
        values = pd.read_csv(data(f"data/{name}.csv"), index_col=0).to_numpy()
    table = quickly(values, protocol="histogram", calibration=200)
    assert table["estimate"].sum() == pytest.approx(values.mean(axis=1).sum(), rel=0.03)
    assert table["alarm"].mean() <= 0.05
    assert table["estimate"].min() >= 0


def test_a_node_that_sets_no_flag_blocks_nothing():
    values = field()
    fleet = fleet_for(values, protocol="histogram")
    fleet.run(values[:100])
    (steps, _), *others = fleet.reports(values[100].tolist())
    verdict = fleet.conclude([(steps, None), *others])
    assert (verdict.estimate, verdict.status) == (pytest.approx(values[100].mean()), "ok")


def test_noisy_counts_still_give_quantiles():
    values, random = field(8, nodes=600), np.random.default_rng(0)
    fleet = Fleet(Channel("x", 0, 50, 0.01, min_width=0.5), "histogram")
    for readings in values:
        steps, flags = zip(*fleet.reports(readings.tolist()), strict=True)
        noisy = np.bincount(flags, minlength=fleet.flags) + random.laplace(0, 4, fleet.flags)
        counts = noisy.clip(min=0).round().astype(int).tolist()
        first, second = (
            Half(300, [sum(steps[:300]), counts], 1.0),
            Half(300, [sum(steps[300:]), [0] * fleet.flags], 1.0),
        )
        extras = fleet.estimator.conclude(first, second).extras
        assert [extras["q10"], extras["median"]] == pytest.approx(np.quantile(readings, [0.1, 0.5]), abs=0.75)
