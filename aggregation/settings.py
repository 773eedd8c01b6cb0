"""The station's own choices. No other party needs them."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from cora.common.errors import CoraError
from cora.common.options import check_types, option

MIN_CALIBRATION = 3
FULL_CALIBRATION = 200
_DAY = 86_400  # seconds


def _full_calibration(interval: float | None) -> int:
    """Most fields have a daily cycle, and a night says little about the day."""
    return max(FULL_CALIBRATION, math.ceil(_DAY / (interval or _DAY)))


def default_calibration(rounds: int, interval: float | None = None) -> int:
    """For a replay of so many rounds."""
    return max(MIN_CALIBRATION, min(_full_calibration(interval), rounds // 5))


@dataclass(frozen=True, kw_only=True)
class Judging:
    alpha: float = option(0.01, "False alarm rate of Det, the test that compares the two halves.")
    det: Literal["gaussian", "empirical"] = option("gaussian", "The distribution that Det assumes.")
    extrapolation: Literal["last", "trend"] = option("last", "The answer for a round that cannot be trusted.")
    strict: bool = option(False, "Always answer the centre of the nodes' votes, never the exact mean.")

    def __post_init__(self) -> None:
        check_types(self)
        if not 0 < self.alpha < 1:
            raise CoraError(f"alpha lies strictly between 0 and 1, not {self.alpha}")


@dataclass(frozen=True, kw_only=True)
class Settings(Judging):
    calibration: int | None = option(
        None, f"Rounds to learn from.  [default: a day's, and at least {FULL_CALIBRATION}]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibration_rounds < MIN_CALIBRATION:
            raise CoraError(f"calibration takes at least {MIN_CALIBRATION} rounds, not {self.calibration}")

    @property
    def calibration_rounds(self) -> int:
        return FULL_CALIBRATION if self.calibration is None else self.calibration

    def for_interval(self, interval: float | None) -> Self:
        """With `calibration` filled in, for rounds that are so many seconds apart."""
        return replace(self, calibration=self.calibration or _full_calibration(interval))
