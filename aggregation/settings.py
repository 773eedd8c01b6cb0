"""The station's own choices. No other party needs them."""

from dataclasses import dataclass
from typing import Literal

from cora.common.errors import CoraError
from cora.common.options import check_types, option

MIN_CALIBRATION = 3
FULL_CALIBRATION = 200


def default_calibration(rounds: int) -> int:
    return max(MIN_CALIBRATION, min(FULL_CALIBRATION, rounds // 5))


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
    calibration: int = option(FULL_CALIBRATION, "Rounds to learn from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibration < MIN_CALIBRATION:
            raise CoraError(f"calibration takes at least {MIN_CALIBRATION} rounds, not {self.calibration}")
