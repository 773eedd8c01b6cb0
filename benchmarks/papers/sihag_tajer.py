"""Sihag and Tajer's figure and table, and the benchmark of exact and encrypted inference."""

import math
from concurrent.futures import Executor
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import stats

from cora.basestation import bayes
from cora.basestation.bayes.hypotheses import Trials
from cora.basestation.bayes.joint import joint_estimate
from cora.benchmarks.papers.output import PaperTable, figure
from cora.common.floats import Floats
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.replay.options import Options
from cora.replay.run import replay

TWO_SENSORS = bayes.Hypotheses(2, [(), (0,), (1,), (0, 1)], [0.4, 0.25, 0.15, 0.2])
ONE_OF_TWO = bayes.Hypotheses(2, [(), (0,), (1,)], [0, 0.5, 0.5])
TABLE_ROWS = (  # rho per sensor and state, alpha, beta, and the published q
    (((0.30, 0.45), (0.35, 0.46)), 0.180, 0.38, 1.124),
    (((0.25, 0.42), (0.41, 0.53)), 0.192, 0.46, 1.158),
    (((0.21, 0.58), (0.26, 0.64)), 0.154, 0.51, 1.174),
    (((0.35, 0.45), (0.34, 0.52)), 0.214, 0.41, 1.104),
)


def isolation_model(measurements: int) -> bayes.SensorModel:
    noises = stats.norm(0, math.sqrt(2)), stats.norm(0, 2)
    sensors = [bayes.Sensor(*noises), bayes.Sensor(*noises, channel=lambda x: 4 * x)]
    return bayes.SensorModel(stats.norm(0, 2), sensors, measurements, points=int(50 * math.sqrt(measurements)) + 20)


def isolation_errors(measurements: int, trials: int) -> list[float]:
    """Of Theorems 3 and 4."""
    model = isolation_model(measurements)
    sample = bayes.simulate(model, ONE_OF_TWO, trials, seed=measurements)
    named = (rule(model, ONE_OF_TWO, sample.measured) for rule in (bayes.isolate_optimally, bayes.isolate_scalably))
    return [float((each != sample.anomalous).any(axis=1).mean()) for each in named]


def figure_1(folder: Path, effort: float, pool: Executor) -> list[PaperTable]:
    counts, sensors = np.array([1, 2, 5, 10, 20, 30, 40, 60, 80, 100]), isolation_model(1).sensors
    errors = np.array(list(pool.map(isolation_errors, counts.tolist(), [int(100_000 * effort)] * len(counts))))
    with figure(folder / "sihag-tajer-1.png", "Sihag and Tajer Fig. 1: isolation error", height=3.8) as ((axes,),):
        axes.semilogy(counts, errors[:, 0], "o-", label="optimal rule (Theorem 3)")
        axes.semilogy(counts, errors[:, 1], "x--", label="scalable rule (Theorem 4)")
        axes.semilogy(counts, stats.f.cdf(0.5, counts, counts), ":", color="black", label="X known (closed form)")
        axes.set(xlabel="measurements per sensor k", ylabel="probability of naming the wrong sensor")
    exponents = [bayes.isolation_exponent(sensors, 1, published=True), bayes.isolation_exponent(sensors, 1)]
    return [PaperTable("Sihag and Tajer: error exponent, K = 1", ["published formula", "corrected"], [exponents])]


def worst_cost(sample: Trials, decided: np.ndarray, estimates: Floats) -> float:
    """The largest mean squared error over the hypotheses, each when true and decided."""
    right = (decided == sample.anomalous).all(axis=1)
    cases = [right & (decided == members).all(axis=1) for members in TWO_SENSORS.members]
    return max(float(np.mean((estimates - sample.x)[case] ** 2)) for case in cases if case.any())


def table_1(effort: float) -> list[PaperTable]:
    model, rows = gaussian_model(2, 3, 0.5625, 4, points=64), []
    sample = bayes.simulate(model, TWO_SENSORS, int(200_000 * effort), seed=9)
    for rho, alpha, beta, published in TABLE_ROWS:
        labels, fused = bayes.ScalableScheme(model, TWO_SENSORS, alpha, rho)(sample.measured)
        cost = worst_cost(sample, labels, fused)
        same = worst_cost(sample, labels, joint_estimate(model, sample.measured, labels))
        optimal = bayes.OptimalRule(model, TWO_SENSORS, alpha, beta, trials=max(4000, int(40_000 * effort)))
        rows.append([alpha, beta, published, cost / same, cost / optimal.cost, optimal.cost, optimal.smallest_beta])
    header = [
        "alpha",
        "beta",
        "q, published",
        "q, same decisions",
        "q, against Theorem 1",
        "optimal cost",
        "least beta",
    ]
    return [PaperTable("Sihag and Tajer Table 1: scalable cost over optimal cost", header, rows)]


def estimator_errors(trials: int) -> dict[str, float]:
    model, anomalies = gaussian_model(20, points=64), bayes.Independent(20, 0.2)
    x, truth, measured = bayes.simulate(model, anomalies, trials, seed=5)
    labels, fused = bayes.ScalableScheme(model, anomalies, 0.1, trials=trials)(measured)
    choosy = bayes.ScalableScheme(model, anomalies, 0.1, accept=0.8, trials=trials)
    estimates = {
        "true labels known": joint_estimate(model, measured, truth),
        "exact inference": bayes.exact_posterior(model, anomalies, measured).mean,
        "joint mean under the scalable labels": joint_estimate(model, measured, labels),
        "plain average": measured.mean(axis=(1, 2)),
        "scalable, all estimates accepted": fused,
        "scalable, 80% accepted": choosy(measured).estimate,
    }
    return {name: float(np.mean((estimate - x) ** 2)) for name, estimate in estimates.items()}


def fusion_errors(
    nodes: int, rounds: int, drift: float | None = None, engine: Literal["plain", "fast"] = "plain"
) -> list[float]:
    """The mean squared errors of `fusion` and of exact inference on a fine grid, on the same measurements."""
    model = gaussian_model(nodes, points=max(128, int(16 * math.sqrt(nodes))))
    source = model_source(model, 0.2, rounds, seed=1, drift=drift)
    run = replay(source, Options(protocol=fusion_protocol(model, 0.2), engine=engine, seed=1, workers=1))
    optimum = bayes.exact_posterior(model, bayes.Independent(nodes, 0.2), source.array()[:, :, 0]).mean
    return [float(np.mean((estimate - run.table["truth"]) ** 2)) for estimate in (run.table["estimate"], optimum)]


def beyond(effort: float) -> list[PaperTable]:
    rows = []
    for nodes, rounds, drift in ((20, 1500, None), (1000, 50, None), (1000, 50, 0.01)):
        ours, optimum = fusion_errors(nodes, max(2, int(rounds * effort)), drift)
        rows.append([nodes, "fresh each round" if drift is None else "drifting", ours, optimum, ours / optimum])
    errors = list(estimator_errors(int(20_000 * effort)).items())
    return [
        PaperTable("Estimators for 20 sensors", ["estimator", "mean squared error"], errors),
        PaperTable("Protocol fusion", ["sensors", "parameter", "fusion", "plaintext optimum", "ratio"], rows),
    ]
