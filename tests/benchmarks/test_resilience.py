import itertools
import json

import numpy as np
import pandas as pd
import pytest
from fleets import field

from cora.benchmarks import resilience
from cora.nodes.lying import Lie
from cora.protocols import RESILIENT
from support import cora


@pytest.fixture
def log(tmp_path):
    pd.DataFrame(field(340, nodes=8)).add_prefix("s").rename_axis("time").to_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def test_every_method_is_scored(log, monkeypatch):
    scenarios = resilience.scenarios
    monkeypatch.setattr(resilience, "scenarios", lambda *a, **k: itertools.islice(scenarios(*a, **k), 0, None, 19))
    (found,) = json.loads(cora("bench", "resilience", log, "--workers", 1, "--json").stdout).values()
    assert list(found) == [*RESILIENT, *resilience.BASELINES]
    assert found["guarded"]["no attack"] < 1e-9 < found["plaintext median"]["no attack"]
    assert {"average", "worst", "replayed"} <= set(found["plaintext outlier filter"])


def test_repeats_of_a_users_attack_and_protocol_give_intervals_a_table_and_a_figure(log, tmp_path):
    attack, protocol = "cora.nodes.attacks:Stuck", "cora.protocols.guarded:PROTOCOL"
    given = ["--attack", attack, "--protocol", protocol, "--repeats", 2, "--range", -40, 125, "--grain", 1.65]
    outputs = ["--output", tmp_path / "out.csv", "--figure", tmp_path / "out.png"]
    assert "±" in cora("bench", "resilience", log, "--workers", 1, *given, *outputs).stdout
    row = pd.read_csv(tmp_path / "out.csv").set_index(["figure", "method"]).loc[attack, protocol]
    assert row["low"] < row["mean"] < row["high"]
    assert row["repeats"] == 2
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_outputs_are_checked_before_the_work(log, tmp_path):
    assert "also an input" in cora("bench", "resilience", log, "--output", log, ok=False).output
    assert ".png" in cora("bench", "resilience", log, "--figure", tmp_path / "out.txt", ok=False).output


def test_the_interval_is_students():
    summaries = [pd.DataFrame({"guarded": [value]}, index=["average"]) for value in (1.0, 2.0, 3.0)]
    (row,) = resilience.pool_repeats("log", summaries).itertuples()
    assert (row.mean, row.high) == (2, pytest.approx(2 + 4.3027 / np.sqrt(3), abs=1e-3))


def test_the_fair_baseline_removes_offsets_and_then_outliers():
    values = np.tile(np.arange(9.0) * 10, (260, 1)) + np.random.default_rng(0).uniform(-0.1, 0.1, (260, 9))
    values[250:, 4] += 3  # far inside the sensors' range
    assert resilience.BASELINES["plaintext outlier filter"](values) == pytest.approx(40, abs=0.1)


def test_liars_get_their_worst_out_of_the_baselines_too():
    values, scenario = field(340), resilience.Scenario(resilience.LYING, Lie(victims=4, start=200))
    found = {row["method"]: row["error"] for row in resilience.score(values, scenario, [], seed=0)}
    assert 0.2 < found["plaintext median"] < 0.6
    assert found["plaintext outlier filter"] > 0.2
    assert found["plaintext mean"] > 20
