import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cora
from cora import testing
from cora.aggregation.statistic import Sum
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.nodes.attacks import Stuck
from support import ROOT

READINGS = np.random.default_rng(0).normal(20, 1, (15, 8))
weighted = runpy.run_path(ROOT / "examples" / "weighted_mean.py")["weighted"]


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("protocol", ["cora", "guarded", "histogram", "fusion", "weighted"])
def test_every_protocol(protocol, check):
    if protocol == "fusion":
        model = gaussian_model(8, points=64)
        check(fusion_protocol(model, 0.2), model_source(model, 0.2, 10, seed=0))
    else:
        check(weighted(range(1, 13)) if protocol == "weighted" else protocol)


class Forgetful(cora.Estimator):
    rounds = 0

    def conclude(self, first, second):
        self.rounds += 1
        return cora.Verdict(self.rounds, None)


class Cramped(Sum):
    def slots(self):
        return [cora.Slot(0, self.scale.highest)]


def test_the_checks_find_faults():
    with pytest.raises(AssertionError, match="restart"):
        testing.check_protocol(cora.Protocol("x", Sum, Forgetful))
    with pytest.raises(cora.CoraError, match="slot 0"):
        testing.check_protocol(cora.Protocol("x", Cramped, Forgetful))


def test_weights_follow_their_sensors_names():
    frame = pd.DataFrame(READINGS, columns=list("hgfedcba"))
    weights = dict(zip(frame.columns, range(1, 9), strict=True))
    table = cora.run(frame, protocol=weighted(weights), engine="plain")
    means = np.average(READINGS, axis=1, weights=range(1, 9))
    assert table["estimate"].to_numpy() == pytest.approx(means)
    assert table["variance"].to_numpy() == pytest.approx(np.average((READINGS.T - means) ** 2, 0, range(1, 9)))
    with pytest.raises(cora.CoraError, match="no entry for sensor 'a'"):
        cora.run(frame, protocol=weighted(range(1, 9)))


def test_arrays_and_frames_give_the_same_rows():
    times = pd.date_range("2024-01-01", periods=15, freq="h", tz="Asia/Kolkata")
    frame = pd.DataFrame(READINGS, times)
    before = frame.copy()
    tables = [
        cora.run(data, seed=1, engine="plain")
        for data in (READINGS, READINGS.tolist(), frame, frame.stack().rename_axis(["time", "id"]).to_frame("value"))
    ]
    assert all(table.drop(columns="time").equals(tables[0].drop(columns="time")) for table in tables)
    assert tables[2]["time"].tolist() == times.tolist()
    assert frame.equals(before)
    assert cora.run(frame.set_axis(range(0, 900, 60)), engine="plain")["time"].tolist() == list(range(0, 900, 60))


def test_each_channel_gets_its_own_attack():
    table = cora.run(
        np.dstack([READINGS, READINGS + 50]), attack=Stuck(victims=8, start=5), protocol="cora", engine="plain"
    )
    assert table["mean"][-2:].tolist() == pytest.approx([READINGS[4].mean(), READINGS[4].mean() + 50])


@pytest.mark.parametrize("data", [[], [1, 2, 3], [[1, 2], [3]], pd.DataFrame(), [[{}]]], ids=range(5))
def test_what_is_no_table_is_refused(data):
    with pytest.raises(cora.CoraError):
        cora.run(data)


def test_the_roles_load_without_the_heavy_libraries():
    script = (
        "import cora, sys; cora.Node, cora.Aggregator; print({'pandas', 'scipy', 'numpy', 'phe'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert all(getattr(cora, name).__name__ == name for name in cora.__all__)
