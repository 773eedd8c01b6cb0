import numpy as np
import pytest
from scipy import stats

from cora.aggregation.task import Task
from cora.basestation import bayes
from cora.basestation.bayes.joint import joint_estimate
from cora.benchmarks.papers import sihag_tajer as paper
from cora.common.errors import CoraError
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.protocols.plan import Plan
from cora.replay.options import Options
from cora.replay.run import replay
from support import cora, reference, references, rows

TABLE_MODEL = gaussian_model(2, 3, 0.5625, 4, points=64)


def test_exact_inference_matches_the_reference():
    for case in references("grid_n8"):
        found = bayes.exact_posterior(
            gaussian_model(8, 3), bayes.Independent(8, 0.2, case.params["K"]), case.params["Y"]
        )
        assert np.hstack(found) == pytest.approx(np.hstack(list(case.value.values())), abs=1e-5)


def mixed_model(sensors):
    kinds = [
        bayes.Sensor(stats.laplace(0, 0.5), stats.t(3, 1, 2), lambda x: x[:, 0] + x[:, 1] ** 2),
        bayes.Sensor(stats.norm(0, 0.4), stats.norm(0, 3), lambda x: x[:, 0], lambda x: -x[:, 1]),
        bayes.Sensor(stats.uniform(-1, 2), stats.norm(0, 3), lambda x: np.sin(x[:, 1])),
    ]
    prior = [stats.norm(), stats.beta(2, 2)] if sensors % 2 else stats.multivariate_normal([0, 1], [[1, 0.3], [0.3, 1]])
    return bayes.SensorModel(prior, [kinds[index % 3] for index in range(sensors)], measurements=3, points=14)


@pytest.mark.parametrize(("sensors", "most"), [(1, 1), (5, 1), (9, 4), (12, 3), (12, 11), (12, 12)])
def test_exact_inference_equals_brute_force(sensors, most):
    model, anomalies = mixed_model(sensors), bayes.Independent(sensors, np.linspace(0.05, 0.4, sensors), most)
    measured = bayes.simulate(model, anomalies, 3).measured
    measured[0, 0] += 400
    listed = anomalies.listed()
    each = bayes.evidence(model, listed, measured)
    weights = each.log_density + np.log(listed.priors)
    weights = np.exp(weights - np.logaddexp.reduce(weights, axis=1, keepdims=True))
    ratio = np.logaddexp.reduce(each.log_density[:, 1:] + np.log(listed.given_anomaly), axis=1) - each.log_density[:, 0]
    found = bayes.exact_posterior(model, anomalies, measured)
    assert found.mean == pytest.approx((weights[..., None] * each.estimate).sum(axis=1))
    assert found.anomalous == pytest.approx(weights @ listed.members, abs=1e-9)
    assert found.log_ratio == pytest.approx(ratio)
    assert anomalies.shares() == pytest.approx(listed.shares())
    drawn = anomalies.draw(20_000, np.random.default_rng(0))
    assert drawn.mean(axis=0) == pytest.approx(listed.priors @ listed.members, abs=0.015)


def test_every_rule_takes_a_vector_parameter_and_a_single_trial():
    model, anomalies = mixed_model(3), bayes.Independent(3, 0.2, most=1)
    x, _, measured = bayes.simulate(model, anomalies, 500, seed=7)
    scalable = bayes.ScalableScheme(model, anomalies, 0.1, accept=0.9, trials=1000)
    for rule in (scalable, bayes.OptimalRule(model, anomalies, 0.1, 0.5, trials=1000)):
        assert np.mean((rule(measured).estimate - x) ** 2) < 0.7 * x.var(axis=0).mean()
        assert [np.shape(part) for part in rule(measured[0])] == [(3,), (2,)]


def test_error_exponents():
    sensors = paper.isolation_model(1).sensors
    assert reference("st_chernoff").expected == {
        "chernoff": bayes.isolation_exponent(sensors, 2),
        "published_K1": bayes.isolation_exponent(sensors, 1, published=True),
        "corrected_K1": bayes.isolation_exponent(sensors, 1),
    }


def test_isolation_errors():
    for case in references("st_isolation"):
        k = case.params["k"]
        optimal, scalable = paper.isolation_errors(k, 100_000)
        assert {"theorem3": optimal, "theorem4": scalable, "known_x": stats.f.cdf(0.5, k, k)} == case.expected


def test_the_feasibility_limit():
    for case in references("st_beta_star"):
        model = gaussian_model(2, case.params["k"], case.params["v0"], case.params["v1"], points=64)
        assert bayes.smallest_beta(model, paper.TWO_SENSORS, 0.18) == case.expected
    with pytest.raises(CoraError, match=r"raise beta to 0\.3"):
        bayes.OptimalRule(TABLE_MODEL, paper.TWO_SENSORS, 0.18, 0.2)
    with pytest.raises(CoraError, match="exact_posterior"):
        bayes.OptimalRule(gaussian_model(1000), bayes.Independent(1000, 0.1), 0.1, 0.5)
    with pytest.raises(CoraError, match="labelling error rate"):
        bayes.ScalableScheme(TABLE_MODEL, paper.TWO_SENSORS, 0.18, rho=0.01)


def test_the_optimal_rule_keeps_its_promises_on_fresh_data():
    rule = bayes.OptimalRule(TABLE_MODEL, paper.TWO_SENSORS, 0.192, 0.46)
    assert rule.cost == reference("st_optimal_cost_row2").expected
    sample = bayes.simulate(TABLE_MODEL, paper.TWO_SENSORS, 300_000, seed=4)  # one case is decided in 1.5% of trials
    decided, estimates = rule(sample.measured)
    wrong, clean = (decided != sample.anomalous).any(axis=1), ~sample.anomalous.any(axis=1)
    assert wrong[clean].mean() < 0.192 + 0.01
    assert wrong[~clean].mean() < 0.46 + 0.01
    assert paper.worst_cost(sample, decided, estimates) == pytest.approx(rule.cost, rel=0.1)


def test_the_scalable_schemes_cost_ratio():
    sample, ratios = bayes.simulate(TABLE_MODEL, paper.TWO_SENSORS, 150_000, seed=9), []
    for rho, alpha, _, _ in paper.TABLE_ROWS:
        labels, fused = bayes.ScalableScheme(TABLE_MODEL, paper.TWO_SENSORS, alpha, rho)(sample.measured)
        joint = joint_estimate(TABLE_MODEL, sample.measured, labels)
        ratios.append(paper.worst_cost(sample, labels, fused) / paper.worst_cost(sample, labels, joint))
    assert ratios == reference("st_q_same").expected


def test_the_estimators_errors():
    errors = list(paper.estimator_errors(8000).values())
    assert reference("grid_mse_n20").expected == {
        "grid": errors[1],
        "joint_under_scalable_labels": errors[2],
        "plain_mean": errors[3],
        "scalable_inverse_variance": errors[4],
    }


@pytest.mark.parametrize(
    ("nodes", "rounds", "drift", "engine"), [(20, 40, None, "fast"), (1000, 8, None, "plain"), (1000, 8, 0.01, "plain")]
)
def test_fusion_matches_the_plaintext_optimum(nodes, rounds, drift, engine):
    ours, optimum = paper.fusion_errors(nodes, rounds, drift, engine)
    assert ours == pytest.approx(optimum, rel=0.02)


def test_fusion_takes_two_ciphertexts_follows_the_posterior_and_detects():
    model = gaussian_model(200)
    source, protocol = model_source(model, 0.02, 6, seed=0, drift=0.01), fusion_protocol(model, 0.02)
    task = Task(channels=source.channels, station=bytes(32), max_nodes=1000, protocol="fusion", key_bits=3072)
    assert Plan(task, protocol).layout.plaintexts == 2
    run = replay(source, Options(protocol=protocol, engine="plain"))
    exact = bayes.exact_posterior(model, bayes.Independent(200, 0.02), source.array()[:, :, 0])
    assert run.table["log_ratio"].to_numpy() == pytest.approx(exact.log_ratio, abs=0.2)
    low, high = run.station.estimators[0].announce()
    assert low < source.truth[-1] < high < low + 1


def test_fusion_from_the_command_line():
    table = rows("simulate", "--protocol", "fusion", "--nodes", 20, "--rounds", 30, "--engine", "plain", "--seed", 1)
    assert np.mean((table["estimate"] - table["truth"]) ** 2) < 0.02


def test_the_papers_command_writes_every_figure(tmp_path):
    shown = cora("bench", "papers", "--quick", "--output", tmp_path).stdout
    assert len(list(tmp_path.glob("*.png"))) == 10
    assert "0.3508" in shown
    assert "q, published" in (tmp_path / "tables.md").read_text()
