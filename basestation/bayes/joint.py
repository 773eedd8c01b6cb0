"""What all sensors' measurements say: under each listed hypothesis, or over all hypotheses at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cora.basestation.bayes.grid import Bools, Inference, moments, nonempty_sets, over_trials, sets_with_each
from cora.basestation.bayes.hypotheses import Anomalies, Independent, check_sizes
from cora.basestation.bayes.model import SensorModel
from cora.common.floats import Floats

_NEGLIGIBLE = 60  # nats below the peak


class Decision(NamedTuple):
    anomalous: Bools  # per sensor
    estimate: Floats


def evidence(model: SensorModel, anomalies: Anomalies, measured: ArrayLike) -> Inference:
    """Per trial and hypothesis."""
    check_sizes(model, anomalies)
    members = anomalies.listed().members.astype(float)

    def work(normal: Floats, faulty: Floats) -> Inference:
        return moments(model.log_prior + members @ faulty + (1 - members) @ normal, model.grid)

    return Inference(*over_trials(model, measured, work, rows=len(members)))


def joint_estimate(model: SensorModel, measured: ArrayLike, anomalous: Bools) -> Floats:
    """The posterior mean from all sensors, taking these labels as true."""

    def work(normal: Floats, faulty: Floats, labels: Bools) -> Inference:
        return moments(model.log_prior + np.where(labels[..., None], faulty, normal).sum(axis=1), model.grid)

    return Inference(*over_trials(model, measured, work, anomalous)).estimate


class Posterior(NamedTuple):
    mean: Floats
    variance: Floats  # summed over dimensions
    log_ratio: Floats  # the likelihood ratio of some anomaly against none
    anomalous: Floats  # each sensor's probability


def exact_posterior(model: SensorModel, anomalies: Independent, measured: ArrayLike) -> Posterior:
    """For sensors by measurements, or for trials of them, in O(sensors · most · grid points)."""
    check_sizes(model, anomalies)
    most = anomalies.most

    def work(normal: Floats, faulty: Floats) -> Posterior:
        clean, terms = model.log_prior + normal.sum(axis=1), anomalies.log_odds[:, None] + faulty - normal
        # The largest term bounds each point's weight from both sides, which rules most points out cheaply.
        largest = terms.max(axis=1)
        ceiling = clean + most * np.logaddexp(0, largest + np.log(anomalies.sensors))
        live = (ceiling > (clean + largest).max(axis=1, keepdims=True) - _NEGLIGIBLE).any(axis=0)
        terms, some = terms[:, :, live], np.full_like(clean, -np.inf)
        some[:, live] = clean[:, live] + nonempty_sets(terms, most)
        total, mean, variance = moments(np.logaddexp(clean, some), model.grid)
        each = np.exp((clean[:, live] - total[:, None])[:, None] + sets_with_each(terms, most)).sum(axis=2)
        ratio = np.logaddexp.reduce(some, axis=1) - np.logaddexp.reduce(clean, axis=1) - anomalies.log_nonempty
        return Posterior(mean, variance, np.asarray(ratio), each.clip(max=1))

    return Posterior(*over_trials(model, measured, work))


def isolate_optimally(model: SensorModel, anomalies: Anomalies, measured: ArrayLike) -> Bools:
    """Theorem 3: the most probable non-empty set of anomalous sensors."""
    hypotheses = anomalies.listed()
    scores = np.log(hypotheses.given_anomaly) + evidence(model, hypotheses, measured).log_density[..., 1:]
    return np.asarray(hypotheses.members[1:][scores.argmax(axis=-1)])
