"""The posterior over all hypotheses at once, in O(sensors · most · grid points)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cora.basestation.bayes.grid import moments, nonempty_sets, over_trials, sets_with_each
from cora.basestation.bayes.hypotheses import Independent, check_sizes
from cora.basestation.bayes.model import SensorModel
from cora.common.floats import Floats

_NEGLIGIBLE = 60  # nats below the peak


class Posterior(NamedTuple):
    mean: Floats
    variance: Floats  # summed over dimensions
    log_ratio: Floats  # the likelihood ratio of some anomaly against none
    anomalous: Floats  # each sensor's probability


def exact_posterior(model: SensorModel, anomalies: Independent, measured: ArrayLike) -> Posterior:
    """For sensors by measurements, or for trials of them."""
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
