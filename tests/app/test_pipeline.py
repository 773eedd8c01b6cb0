import functools

import numpy as np
import pandas as pd
import pytest

from cora.aggregation.protocol import Protocol
from cora.basestation.det import Det
from cora.nodes.attacks import Offset
from cora.nodes.fields import Field
from cora.protocols.published import CoraEstimator, Sum
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source
from support import cora, data, rows

SIMULATE = ("simulate", "--nodes", 7, "--rounds", 12, "--attacked", 2, "--seed", 5)


def log(tmp_path, values):
    path = tmp_path / "log.csv"
    pd.DataFrame(values).add_prefix("s").rename_axis("time").to_csv(path)
    return path


def test_every_engine_gives_the_same_rows():
    assert len({cora(*SIMULATE, "--engine", engine).stdout for engine in ("fast", "phe", "plain")}) == 1


@pytest.mark.parametrize("fanout", [4, 1000])
def test_workers_do_not_change_the_rows(fanout):
    command = ("simulate", "--nodes", 50, "--rounds", 40, "--attacked", 5, "--seed", 1, "--fanout", fanout)
    assert cora(*command, "--workers", 2).stdout == cora(*command, "--workers", 1, "--engine", "plain").stdout


def test_a_seed_fixes_no_key():
    source = Source.of_field(Field(6), rounds=1)
    assert len({replay(source, Options(seed=1)).station.key.public for _ in range(2)}) == 2


@pytest.mark.parametrize(("centre", "spread"), [(1e-9, 1e-10), (1e12, 1), (0, 1e12), (-280, 0.1)])
def test_the_mean_keeps_nine_digits(tmp_path, centre, spread):
    values = np.random.default_rng(0).normal(centre, spread, (20, 9))
    values[::3, 4] = np.nan
    table = rows("run", log(tmp_path, values), "--engine", "plain", "--protocol", "cora")
    assert table["mean"].to_numpy() == pytest.approx(np.nanmean(values, axis=1), rel=1e-10, abs=0)
    assert table["count"].tolist() == np.isfinite(values).sum(axis=1).tolist()


def test_a_real_log_keeps_its_means():
    path = data("data/logs/molene_temperature.csv")
    table = rows("run", path, "--engine", "plain", "--protocol", "cora")
    assert table["mean"].to_numpy() == pytest.approx(pd.read_csv(path, index_col=0).mean(axis=1), rel=1e-10)
    assert (table["status"] == "calibrating").sum() == 744 // 5


@pytest.mark.parametrize("det", ["gaussian", "empirical"])
def test_constant_short_and_empty_rounds(tmp_path, det):
    values = np.full((20, 6), 21.5)
    values[10] = np.nan
    table = rows("run", log(tmp_path, values), "--engine", "plain", "--det", det)
    assert table["status"].tolist() == ["calibrating"] * 4 + ["ok"] * 6 + ["withheld"] + ["ok"] * 9
    assert table["estimate"].tolist() == [21.5] * 20
    assert rows("run", log(tmp_path, values[:3]), "--engine", "plain")["status"].tolist() == ["calibrating"] * 3


def test_negative_numbers_are_option_values():
    table = rows(*SIMULATE, "--engine", "plain", "--mean", -1000, "--offset", -700, "--protocol", "cora")
    assert table["mean"].iloc[-1] == pytest.approx(-1200, abs=5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--nodes", 5), "minimum per half is 3"),
        (("--key-bits", 1024), "1024 bits is refused"),
        (("--alpha", "nan"), "alpha"),
        (("--attacked", 99), "99 of 7"),
        (("--output", "no/such/folder/out.csv"), "does not exist"),
    ],
)
def test_bad_options_name_their_cause(arguments, cause):
    assert cause in cora(*SIMULATE, *arguments, ok=False).stderr


@pytest.mark.parametrize(
    ("attacked", "correlation", "offset", "miss"), [(0, 0.5, 0, 0.9), (2, 0.95, 4, 0.2993366), (3, 0.5, 3, 0.5062642)]
)
def test_alarm_rates_match_the_closed_form(attacked, correlation, offset, miss):
    known = functools.partial(CoraEstimator, det=Det.known(0, 1, correlation, alpha=0.1))
    options = Options(protocol=Protocol("cora", Sum, known), engine="plain", seed=1)
    attack = Offset(victims=attacked, offset=offset, offset_sd=1)
    run = replay(Source.of_field(Field(10, correlation), rounds=4000), options, [attack])
    assert 1 - run.table["alarm"].mean() == pytest.approx(miss, abs=3 * np.sqrt(miss * (1 - miss) / 4000))


def test_the_demo_shows_each_role_and_the_answers():
    shown = cora("demo", "--seed", 1).stdout
    assert all(part in shown for part in ("a node", "the aggregator", "nameless votes", "plain mean", "RMS error"))
    assert "1 report refused" in shown
    assert "the audit failed" in shown
