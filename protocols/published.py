"""Protocol `cora`, as published: the plain mean unless Det raises an alarm."""

import math
from typing import Any

import msgspec

from cora.aggregation.protocol import Estimator, Half, Protocol, Slot, Statistic, Status, Values, Verdict
from cora.aggregation.settings import Settings
from cora.basestation.det import Det, Split

Steps = int | list[int]  # a reading, or a sum of readings
ONLY_SUMS = "nothing but those sums"
_MOST_KEPT = 2000  # rounds, evenly spread over a longer calibration; they are stored after every round


class Sum(Statistic):
    """The reading itself."""

    parameters_type = tuple[()]

    def slots(self) -> list[Slot]:
        return [Slot(self.scale.lowest, self.scale.highest, self.channel.length, self.scale.max_squares)]

    def encode(self, reading: Steps, parameters: tuple[()], memory: None) -> tuple[Values, None]:
        return (reading,), None


class Calibration(msgspec.Struct):
    """Det, or the rounds gathered so far to learn it from."""

    rounds: list[Split] = msgspec.field(default_factory=list)
    det: Det | None = None
    seen: int = 0

    def learn(self, split: Split, settings: Settings, resolution: float) -> None:
        if self.seen % math.ceil(settings.calibration_rounds / _MOST_KEPT) == 0:
            self.rounds.append(split)
        self.seen += 1
        if self.seen >= settings.calibration_rounds:
            self.det, self.rounds = Det.fit(self.rounds, settings, resolution), []


class CoraEstimator(Estimator):
    """Given a `det`, it needs no calibration."""

    state: Calibration

    def __init__(self, statistic: Statistic, settings: Settings, det: Det | None = None) -> None:
        super().__init__(statistic, settings)
        self.state.det = det

    def start(self) -> Calibration:
        return Calibration()

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        return self.state.det is not None and self.state.det.alarms(Split(first, second, first_size, second_size))

    def conclude(self, first: Half, second: Half) -> Verdict:
        value = self.scale.value
        steps = first.sums[0] + second.sums[0]
        mean, total = value(steps, first.size + second.size), value(steps)
        split = Split(value(first.sums[0], first.size), value(second.sums[0], second.size), first.size, second.size)
        if not first.known:  # Det has nothing to learn from or to test
            return Verdict(mean, mean, Status.OK if self.state.det else Status.CALIBRATING, total=total)
        if self.state.det is None:
            self.state.learn(split, self.settings, self.statistic.channel.resolution)
            return Verdict(mean, mean, Status.CALIBRATING, total=total)
        if self.state.det.alarms(split):
            return Verdict(None, mean, Status.EXTRAPOLATED, alarm=True, total=total)
        return Verdict(mean, mean, total=total)


PROTOCOL = Protocol("cora", Sum, CoraEstimator, discloses=ONLY_SUMS, counts_in_bins=False, plain_mean=True)
