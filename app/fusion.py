"""Sensor models and simulated readings, to try protocol `fusion` on."""

import math

import numpy as np
from scipy import stats

from cora.basestation.bayes.model import Sensor, SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.seeds import generator
from cora.protocols.fusion import fusion_protocol
from cora.sources import Source, derive_channel

__all__ = ["fusion_protocol", "gaussian_model", "model_source"]


def gaussian_model(
    nodes: int,
    measurements: int = 5,
    variance: float = 0.75,
    anomalous_variance: float = 2.0,
    prior: tuple[float, float] = (0.0, 4.0),
    points: int = 256,
) -> SensorModel:
    """Identical sensors with Gaussian noise, and a uniform prior."""
    if not (
        0 < variance < math.inf and 0 < anomalous_variance < math.inf and -math.inf < prior[0] < prior[1] < math.inf
    ):
        raise CoraError("the variances must be positive, and the prior's range needs low < high")
    sensor = Sensor(stats.norm(0, math.sqrt(variance)), stats.norm(0, math.sqrt(anomalous_variance)))
    return SensorModel(stats.uniform(prior[0], prior[1] - prior[0]), [sensor] * nodes, measurements, points)


def model_source(model: SensorModel, probability: float, rounds: int, seed: int, drift: float | None = None) -> Source:
    """The parameter is drawn afresh each round or, with `drift`, takes Gaussian steps of that size in its range."""
    random = generator(seed, "parameter")
    truth = model.draw(rounds, random)
    if drift is not None:
        low, span = model.limits[0, 0], np.ptp(model.limits)
        walk = truth[0] - low + np.cumsum(drift * random.standard_normal(rounds))
        truth = low + np.abs((walk + span) % (2 * span) - span)

    def readings(index: int) -> Floats:
        random = generator(seed, "measurements", index)
        anomalous = random.random((1, len(model.sensors))) < probability
        return np.asarray(model.measure(truth[index : index + 1], anomalous, random)[0][:, None])

    channel = derive_channel("value", np.append(readings(0).round(6), model.limits)[None])
    return Source(range(rounds), range(len(model.sensors)), (channel,), readings, truth)
