"""The scalable scheme: detect, isolate, estimate locally, and fuse the reliable estimates."""

import numpy as np
from numpy.typing import ArrayLike

from cora.basestation.bayes.grid import Bools, Inference, moments, over_trials
from cora.basestation.bayes.hypotheses import Anomalies, check_sizes, simulate
from cora.basestation.bayes.joint import Decision
from cora.basestation.bayes.model import SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats


class Detector:
    """Theorem 2: the Neyman-Pearson test for any anomaly, with its threshold set by simulation."""

    def __init__(
        self, model: SensorModel, anomalies: Anomalies, alpha: float, trials: int = 20_000, seed: int = 0
    ) -> None:
        check_sizes(model, anomalies)
        if not 1 / trials <= alpha < 1:
            raise CoraError(f"alpha lies below 1 and is at least 1/trials, not {alpha}; raise `trials` for less")
        self._model, self._anomalies = model, anomalies
        clean = simulate(model, np.zeros(len(model.sensors), dtype=bool), trials, seed)
        self.log_threshold = float(np.quantile(self.log_ratio(clean.measured), 1 - alpha))

    def log_ratio(self, measured: ArrayLike) -> Floats:
        def work(normal: Floats, faulty: Floats) -> list[Floats]:
            clean, grid = self._model.log_prior + normal.sum(axis=1), self._model.grid
            anomalous = clean + self._anomalies.log_mixture(faulty - normal)
            return [moments(anomalous, grid).log_density - moments(clean, grid).log_density]

        return np.asarray(over_trials(self._model, measured, work)[0])

    def __call__(self, measured: ArrayLike) -> Bools:
        return self.log_ratio(measured) > self.log_threshold


def local_evidence(model: SensorModel, measured: ArrayLike) -> tuple[Inference, Inference]:
    """Per trial and sensor, from that sensor's data alone: if it is normal, and if it is anomalous."""

    def work(normal: Floats, faulty: Floats) -> list[Floats]:
        return [*moments(model.log_prior + normal, model.grid), *moments(model.log_prior + faulty, model.grid)]

    columns = over_trials(model, measured, work)
    return Inference(*columns[:3]), Inference(*columns[3:])


def _isolate(anomalies: Anomalies, normal: Inference, faulty: Inference) -> Bools:
    shares = anomalies.shares().clip(1e-300, 1 - 1e-16)
    return anomalies.best(np.log(shares / (1 - shares)) + faulty.log_density - normal.log_density)


def isolate_scalably(model: SensorModel, anomalies: Anomalies, measured: ArrayLike) -> Bools:
    """Theorem 4: the non-empty set with the largest product of local likelihood ratios."""
    check_sizes(model, anomalies)
    return _isolate(anomalies, *local_evidence(model, measured))


class ScalableScheme:
    """By default every local estimate is reliable. Theorem 5's test is set in one of two ways.

    `rho[i][b]` is the probability that sensor i, in state b (1 is anomalous), is mislabelled or found unreliable.
    `accept` is instead the share of rightly labelled estimates that pass.
    """

    def __init__(
        self,
        model: SensorModel,
        anomalies: Anomalies,
        alpha: float,
        rho: ArrayLike | None = None,
        accept: float = 1.0,
        trials: int = 20_000,
        seed: int = 0,
    ) -> None:
        if not 0 < accept <= 1 or (rho is not None and np.shape(rho) not in ((), (2,), (len(model.sensors), 2))):
            raise CoraError("accept lies above 0 and at most at 1; rho is one number, two, or two per sensor")
        self._model, self._anomalies = model, anomalies
        self.detector = Detector(model, anomalies, alpha, trials, seed)
        self.cost_limits = np.full((len(model.sensors), 2), np.inf)
        if rho is None and accept == 1:
            return
        sample = simulate(model, anomalies, trials, seed + 1)
        labels, _, costs = self._label(sample.measured)
        for sensor, state in np.ndindex(self.cost_limits.shape):
            truly = sample.anomalous[:, sensor] == state
            right = costs[truly & (labels[:, sensor] == state), sensor]
            if rho is not None and truly.any():
                wanted = np.broadcast_to(rho, self.cost_limits.shape)[sensor, state]
                error = 1 - len(right) / truly.sum()
                if not error <= wanted < 1:
                    raise CoraError(
                        f"rho[{sensor}][{state}] must be below 1 and at least the labelling error rate, {error:.3f}"
                    )
                accept = (1 - wanted) / (1 - error)
            if len(right):
                self.cost_limits[sensor, state] = np.quantile(right, accept)

    def _label(self, measured: ArrayLike) -> tuple[Bools, Floats, Floats]:
        normal, faulty = local_evidence(self._model, measured)
        labels = _isolate(self._anomalies, normal, faulty) & self.detector(measured)[..., None]
        estimates = np.where(self._per_dimension(labels), faulty.estimate, normal.estimate)
        return labels, estimates, np.where(labels, faulty.cost, normal.cost)

    def _per_dimension(self, values: np.ndarray) -> np.ndarray:
        return values[..., None] if self._model.grid.ndim > 1 else values

    def __call__(self, measured: ArrayLike) -> Decision:
        labels, estimates, costs = self._label(measured)
        reliable = costs <= np.where(labels, self.cost_limits[:, 1], self.cost_limits[:, 0])
        weights = (reliable | ~reliable.any(axis=-1, keepdims=True)) / costs.clip(min=1e-150)
        weights = self._per_dimension(weights / weights.sum(axis=-1, keepdims=True))
        return Decision(labels, (weights * estimates).sum(axis=labels.ndim - 1))
