"""The station's side of a protocol: what two decrypted half-sums mean."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import msgspec

from cora.aggregation.statistic import Parameters, Statistic
from cora.common.errors import CoraError

MIN_CALIBRATION = 3


def default_calibration(rounds: int) -> int:
    return max(MIN_CALIBRATION, min(200, rounds // 5))


class Status(StrEnum):
    CALIBRATING = "calibrating"
    OK = "ok"
    FILTERED = "filtered"
    EXTRAPOLATED = "extrapolated"
    WITHHELD = "withheld"


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The station's own choices. No other party needs them."""

    calibration: int = 200  # usable rounds
    alpha: float = 0.01
    det: Literal["gaussian", "empirical"] = "gaussian"
    extrapolation: Literal["last", "trend"] = "last"

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise CoraError(f"alpha lies strictly between 0 and 1, not {self.alpha}")
        if self.calibration < MIN_CALIBRATION:
            raise CoraError(f"calibration takes at least {MIN_CALIBRATION} rounds, not {self.calibration}")
        if self.det not in ("gaussian", "empirical") or self.extrapolation not in ("last", "trend"):
            raise CoraError("det is gaussian or empirical, and extrapolation is last or trend")


class Half(NamedTuple):
    size: int  # readings
    sums: list[int]  # one per slot


class Verdict(NamedTuple):
    estimate: float | None  # None has the station extrapolate
    mean: float | None
    status: Status = Status.OK
    alarm: bool = False
    extras: dict[str, float] | None = None  # further output columns


class Estimator(ABC):
    """One instance serves one channel. Whatever must survive a restart goes in `state`, a msgspec-encodable value."""

    def __init__(self, statistic: Statistic, settings: Settings) -> None:
        self.statistic, self.scale, self.settings = statistic, statistic.scale, settings
        self.state: Any = self.start()

    def start(self) -> Any:
        """The first state."""
        return None

    def announce(self) -> Parameters:
        """The public parameters of the next round. Called once per round, even if that round is then withheld."""
        return ()

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        """Det's answer for arrays of half-means. Simulated attackers who know Det are handed this."""
        return False

    @abstractmethod
    def conclude(self, first: Half, second: Half) -> Verdict:
        """Judge a round. A fair coin has decided which half is first."""
