"""What all sensors' measurements say under each listed hypothesis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cora.basestation.bayes.grid import Bools, moments, over_trials
from cora.basestation.bayes.hypotheses import Anomalies, check_sizes
from cora.basestation.bayes.model import SensorModel
from cora.common.floats import Floats


class Evidence(NamedTuple):
    """Per trial and hypothesis."""

    log_density: Floats
    estimate: Floats  # the posterior mean
    cost: Floats  # the posterior variance


class Decision(NamedTuple):
    anomalous: Bools  # per sensor
    estimate: Floats


def evidence(model: SensorModel, anomalies: Anomalies, measured: ArrayLike) -> Evidence:
    check_sizes(model, anomalies)
    members = anomalies.listed().members.astype(float)

    def work(normal: Floats, faulty: Floats) -> tuple[Floats, Floats, Floats]:
        return moments(model.log_prior + members @ faulty + (1 - members) @ normal, model.grid)

    return Evidence(*over_trials(model, measured, work, rows=len(members)))


def joint_estimate(model: SensorModel, measured: ArrayLike, anomalous: Bools) -> Floats:
    """The posterior mean from all sensors, taking these labels as true."""

    def work(normal: Floats, faulty: Floats, labels: Bools) -> tuple[Floats, Floats, Floats]:
        return moments(model.log_prior + np.where(labels[..., None], faulty, normal).sum(axis=1), model.grid)

    return np.asarray(over_trials(model, measured, work, anomalous)[1])


def isolate_optimally(model: SensorModel, anomalies: Anomalies, measured: ArrayLike) -> Bools:
    """Theorem 3: the most probable non-empty set of anomalous sensors."""
    hypotheses = anomalies.listed()
    scores = np.log(hypotheses.given_anomaly) + evidence(model, hypotheses, measured).log_density[..., 1:]
    return np.asarray(hypotheses.members[1:][scores.argmax(axis=-1)])
