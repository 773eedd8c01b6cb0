"""The node's side of protocol `fusion`: its log-likelihood on two grids, in fixed point."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cora.aggregation.statistic import Parameters, Statistic
from cora.aggregation.task import Channel
from cora.basestation.bayes.model import SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.crypto.packing import Slot, Values

POINTS = 32  # in the grid over the whole prior, and again in the announced window
UNIT = 256  # steps per nat
_FLOOR, _NORMAL_FLOOR = 32, 256  # nats below a node's peak; the first also bounds what one node can do


class FusionStatistic(Statistic):
    """A reading is a sensor's measurements of one round. Memory is its index in the model, by default 0.

    The slots are the mean measurement, ln(1 - p), the log-likelihood, and its part in which the sensor is normal.
    """

    def __init__(self, channel: Channel, model: SensorModel, probability: float | Sequence[float]) -> None:
        super().__init__(channel)
        self.model, self._probabilities = model, np.broadcast_to(probability, len(model.sensors))
        if model.grid.ndim > 1:
            raise CoraError("protocol fusion estimates a scalar; use exact_posterior for a vector")
        if not np.all((self._probabilities > 0) & (self._probabilities < 1)):
            raise CoraError("the probability of an anomaly lies strictly between 0 and 1")
        self.low, self.high = model.limits[0].tolist()
        self.admit = self._admit

    def slots(self) -> Sequence[Slot]:
        grids = [Slot(-_FLOOR * UNIT, 0)] * 2 * POINTS + [Slot(-_NORMAL_FLOOR * UNIT, 0)] * 2 * POINTS
        return [Slot(self.scale.lowest, self.scale.highest), Slot(-40 * UNIT**2, 0), *grids]

    def _admit(self, reading: Any) -> tuple[Floats, bool] | None:
        measured = np.array(reading, dtype=float, ndmin=1)
        measured = measured[~np.isnan(measured)]
        held = measured.clip(self.channel.low, self.channel.high)
        return (held, bool((held != measured).any())) if len(held) else None

    def check(self, parameters: Parameters) -> Floats:
        """The points of both grids."""
        if len(parameters) != 2 or not self.low <= parameters[0] < parameters[1] <= self.high:
            raise CoraError("this protocol takes a window inside the prior's range")
        return np.concatenate([np.linspace(self.low, self.high, POINTS), np.linspace(*parameters, POINTS)])

    def encode(self, reading: Floats, parameters: Floats, memory: int | None) -> tuple[Values, int | None]:
        sensor, probability = self.model.sensors[memory or 0], self._probabilities[memory or 0]
        normal = math.log1p(-probability) + sensor.log_likelihood(reading, parameters, False)
        either = np.logaddexp(normal, math.log(probability) + sensor.log_likelihood(reading, parameters, True))
        peak = either.max()
        grids = np.concatenate([np.maximum(either - peak, -_FLOOR), np.maximum(normal - peak, -_NORMAL_FLOOR)])
        mean = self.scale.admit(float(reading.mean()))
        assert mean is not None
        return [mean[0], round(math.log1p(-probability) * UNIT**2), *np.rint(grids * UNIT).astype(int).tolist()], memory
