import json
import math

import numpy as np
import pytest

from cora.basestation.analysis import Analysis
from cora.benchmarks.papers.cora_paper import monte_carlo, sophisticated_distortion
from cora.nodes.fields import MODELS, Matern, PowerExponential
from support import cora, reference, references, rows


def analysis(case):
    p = case.params
    correlation = PowerExponential() if isinstance(p["r"], str) else p["r"]
    return Analysis(
        p["n"], p.get("t", 0), correlation, p.get("offset_sd", 1), p["sigma"], p["alpha"], p.get("delta", 0)
    )


@pytest.mark.parametrize(
    ("prefix", "method"),
    [
        ("cora_beta", "miss_probability"),
        ("cora_imprecise", "miss_probability"),
        ("cora_dexact", "distortion"),
        ("cora_ml", "likelihood_ratio_miss"),
        ("cora_table1_constant", "improvement_published"),
        ("cora_table1_recomputed", "improvement_published"),
        ("cora_table1_distance", "improvement_published"),
        ("cora_table1_exact", "improvement"),
        ("cora_drift", "false_alarm_rate"),
    ],
)
def test_closed_forms_match_the_reference(prefix, method):
    for case in references(prefix):
        argument = case.params.get("offset_mean", case.params.get("drift"))
        assert getattr(analysis(case), method)(argument) == case.expected


def test_the_density_of_correlations():
    x, density = np.linspace(0.8, 1, 400_001), PowerExponential().density
    mass, mean = (np.trapezoid(weight * density(x), x) for weight in (1, x))
    found = {"mass": mass, "mean": mean, "at_0_95": density(np.float64(0.95)), "at_0_89": density(np.float64(0.89))}
    assert found == reference("cora_pdf54").expected


def test_the_sophisticated_attacker_matches_the_reference():
    for case in references("cora_sophisticated_t"):
        assert sophisticated_distortion(case.params["t"], case.params["r"], [10], 6000)[0] == case.expected


def test_exact_distortion_matches_the_pipeline_for_an_odd_network():
    measured = monte_carlo(7, 2, 0.5, 3, rounds=4000)
    assert measured.distortion == pytest.approx(Analysis(7, 2, 0.5, alpha=0.1).distortion(3), rel=0.08)


def test_a_planners_questions():
    even, odd = (Analysis(10, attacked, 0.95, alpha=0.1) for attacked in (2, 1))
    assert even.most_harmful() == pytest.approx((232, 240), rel=0.01)
    assert odd.most_harmful()[1] == pytest.approx(0.004, abs=5e-4)
    assert even.miss_probability(even.smallest_caught()) == pytest.approx(0.05)
    uncorrelated = Analysis(10, 2, 0.0)
    assert (uncorrelated.smallest_caught(), uncorrelated.most_harmful()) == (None, (math.inf, math.inf))
    assert 0 < Analysis(10**7, 10**6, 0.5).miss_probability(1) < 1


@pytest.mark.parametrize("name", MODELS)
def test_every_correlation_model_is_a_covariance(name):
    places = np.random.default_rng(0).random((40, 2))
    matrix = MODELS[name](0.5, 1.5)(np.linalg.norm(places[:, None] - places, axis=-1))
    assert np.diag(matrix).tolist() == [1] * 40
    assert np.linalg.eigvalsh(matrix).min() > -1e-9
    assert Matern(2, 0.5)(places) == pytest.approx(PowerExponential(2, 1)(places))


def test_the_analyze_command():
    network = ("analyze", "--nodes", 10, "--attacked", 3, "--offset", -3, "--alpha", 0.1)
    answers = json.loads(cora(*network, "--correlation", 0.5, "--json").stdout)
    assert [answers[key] for key in ("miss_probability", "distortion", "distortion_published")] == pytest.approx(
        [0.5062642, 0.4046905, 0.05062642]
    )
    assert "unbounded" in cora(*network, "--correlation", 0).stdout
    assert "correlation" in cora(*network, "--correlation", 1.5, ok=False).stderr


@pytest.mark.parametrize("attack", ["sophisticated", "overwrite"])
def test_the_sophisticated_attacker_is_caught_less_than_it_could_be(attack):
    command = ("simulate", "--nodes", 10, "--attacked", 3, "--offset", 10, "--protocol", "cora", "--engine", "plain")
    sly, naive = (rows(*command, "--seed", 1, "--attack", kind)[100:] for kind in (attack, "offset"))
    assert sly["alarm"].mean() < 0.7 < naive["alarm"].mean()
    assert sly["mean"].mean() > 1


def test_cluster_heads_confine_an_attack_to_its_cluster():
    command = ("simulate", "--nodes", 30, "--rounds", 60, "--protocol", "cora", "--engine", "plain", "--seed", 2)
    clean = rows(*command)
    clustered = rows(*command, "--cluster-heads", 5, "--attacked", 1, "--offset", 300)
    assert (clustered["mean"] - clean["mean"]).tolist() == pytest.approx([0] * 30 + [10] * 30, abs=1e-6)
    assert clustered["alarm"][30:].all()
    assert (clustered["estimate"] - clean["mean"])[30:].abs().mean() < 0.5
