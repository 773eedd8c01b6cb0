"""Priors over which sensors are anomalous."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cora.basestation.bayes.grid import Bools, nonempty_sets, sets_with_each, symmetric_prefixes
from cora.basestation.bayes.model import SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats

MAX_HYPOTHESES = 10_000


class Hypotheses:
    """Listed sets of anomalous sensors, numbered from 0, with their probabilities. The first set is empty."""

    def __init__(self, sensors: int, sets: Sequence[Collection[int]], priors: ArrayLike) -> None:
        self.priors = np.asarray(priors, dtype=float)
        if len(sets) < 2 or len(sets[0]) or len(set(map(frozenset, sets))) < len(sets):
            raise CoraError("list the empty set first, then at least one other set, each once")
        if not set().union(*sets) <= set(range(sensors)):
            raise CoraError(f"sensors are numbered from 0 to {sensors - 1}")
        if self.priors.shape != (len(sets),) or self.priors[0] < 0 or not (self.priors[1:] > 0).all():
            raise CoraError("give one positive probability per set")
        if not math.isclose(self.priors.sum(), 1, rel_tol=1e-6):
            raise CoraError(f"the probabilities add up to {self.priors.sum():g}, not 1")
        self.sensors = sensors
        self.members = np.array([[sensor in each for sensor in range(sensors)] for each in sets])
        self.given_anomaly = self.priors[1:] / self.priors[1:].sum()

    def listed(self) -> Hypotheses:
        return self

    def draw(self, trials: int, random: np.random.Generator) -> Bools:
        return self.members[random.choice(len(self.priors), trials, p=self.priors / self.priors.sum())]

    def shares(self) -> Floats:
        """For each sensor, the probability that it is anomalous, given that some sensor is."""
        return np.asarray(self.given_anomaly @ self.members[1:])

    def log_mixture(self, log_ratios: Floats) -> Floats:
        """From each sensor's likelihood ratio (on axis 1), that of "some anomaly" against none."""
        return np.asarray(np.logaddexp.reduce(np.log(self.given_anomaly)[:, None] + self.members[1:] @ log_ratios, 1))

    def best(self, scores: Floats) -> Bools:
        """The non-empty set with the highest total score."""
        return np.asarray(self.members[1:][(scores @ self.members[1:].T).argmax(axis=-1)])


class Independent:
    """Each sensor is anomalous on its own with `probability`, given that at most `most` are. Nothing is listed."""

    def __init__(self, sensors: int, probability: ArrayLike, most: int | None = None) -> None:
        self.sensors, self.most = sensors, sensors if most is None else min(most, sensors)
        self.probability = np.asarray(probability, dtype=float)
        in_range = (self.probability > 0) & (self.probability < 1)
        if self.probability.shape not in ((), (sensors,)) or not in_range.all():
            raise CoraError("give one probability of anomaly, or one per sensor, strictly between 0 and 1")
        if self.most < 1:
            raise CoraError("at least one sensor must be allowed to be anomalous")
        self.log_odds = np.broadcast_to(np.log(self.probability / (1 - self.probability)), sensors)
        self.log_nonempty = float(nonempty_sets(self.log_odds[None], self.most)[0])

    def listed(self) -> Hypotheses:
        sizes = range(self.most + 1)
        if any(count > MAX_HYPOTHESES for count in itertools.accumulate(math.comb(self.sensors, k) for k in sizes)):
            raise CoraError(
                f"up to {self.most} anomalies among {self.sensors} sensors make over {MAX_HYPOTHESES:,} hypotheses; "
                "use exact_posterior or ScalableScheme, which list none, or lower `most`"
            )
        sets = [list(each) for size in sizes for each in itertools.combinations(range(self.sensors), size)]
        log_weights = np.array([self.log_odds[each].sum() for each in sets])
        return Hypotheses(self.sensors, sets, np.exp(log_weights - np.logaddexp(0, self.log_nonempty)))

    def draw(self, trials: int, random: np.random.Generator) -> Bools:
        uniform = random.random((trials, self.sensors))
        if self.most == self.sensors:
            return np.asarray(uniform < self.probability)
        # From the last sensor down, given how many anomalies are still allowed.
        allowed = np.logaddexp.accumulate([table[0] for table in symmetric_prefixes(self.log_odds[None], self.most)])
        left, drawn = np.full(trials, self.most), np.zeros(uniform.shape, dtype=bool)
        for sensor in reversed(range(self.sensors)):
            drawn[:, sensor] = uniform[:, sensor] >= np.exp(allowed[left, sensor] - allowed[left, sensor + 1])
            left -= drawn[:, sensor]
        return drawn

    def shares(self) -> Floats:
        return np.asarray(np.exp(sets_with_each(self.log_odds[None], self.most)[0] - self.log_nonempty))

    def log_mixture(self, log_ratios: Floats) -> Floats:
        return nonempty_sets(self.log_odds[:, None] + log_ratios, self.most) - self.log_nonempty

    def best(self, scores: Floats) -> Bools:
        ranks = (-scores).argsort(axis=-1).argsort(axis=-1)
        return np.asarray((ranks == 0) | ((ranks < self.most) & (scores > 0)))


Anomalies = Hypotheses | Independent


def check_sizes(model: SensorModel, anomalies: Anomalies) -> None:
    if anomalies.sensors != len(model.sensors):
        raise CoraError(f"the model has {len(model.sensors)} sensors, but the anomalies' prior has {anomalies.sensors}")


class Trials(NamedTuple):
    x: Floats
    anomalous: Bools  # trials by sensors
    measured: Floats  # trials by sensors by measurements


def simulate(model: SensorModel, anomalies: Anomalies | Bools, trials: int, seed: int = 0) -> Trials:
    """Draw from the model. `anomalies` may also be the anomalous sensors themselves, as flags."""
    random = np.random.default_rng(seed)
    if isinstance(anomalies, np.ndarray):
        anomalous = np.broadcast_to(anomalies, (trials, len(model.sensors)))
    else:
        check_sizes(model, anomalies)
        anomalous = anomalies.draw(trials, random)
    x = model.draw(trials, random)
    return Trials(x, anomalous, model.measure(x, anomalous, random))
