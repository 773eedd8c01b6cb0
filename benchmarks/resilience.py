"""`cora bench resilience`: the error of each protocol, and of plaintext baselines, under a suite of attacks."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.attacks import Attack, Insider, Knockout, Offset, Replay, Stuck
from cora.nodes.correlation import PowerExponential
from cora.nodes.fields import Field
from cora.nodes.seeds import generator
from cora.protocols import RESILIENT
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source, spread

CALIBRATION = 200
PROTOCOLS = tuple(RESILIENT)
SUITE, CLEAN = "suite", "no attack"

_SIZES = (1, 2, 4, 8, 32, 128)
_STARTS = {"bursts": 220, "sustained": 300, "ramp": 220}
_MIN_ROUNDS = 340
_LARGE = 32  # spreads; attacks from this size on should raise the alarm


class Scenario(NamedTuple):
    group: str
    attack: Attack | None
    size: float = 0.0  # in spreads


def _trimmed_mean(values: Floats) -> Floats:
    counts = np.isfinite(values).sum(axis=1, keepdims=True)
    ranks = np.arange(values.shape[1])
    return np.asarray(np.sort(values).mean(axis=1, where=(ranks >= counts // 4) & (ranks < counts - counts // 4)))


BASELINES: dict[str, Callable[[Floats], Floats]] = {
    "plaintext mean": lambda values: np.nanmean(values, axis=1),
    "plaintext median": lambda values: np.nanmedian(values, axis=1),
    "plaintext trimmed mean": _trimmed_mean,
}


def simulated_logs(seed: int) -> dict[str, Floats]:
    fields = {
        "constant correlation": Field(30, 0.5, mean=20, cycle=4, bias=0.7, seed=seed),
        "power-exponential": Field(30, PowerExponential(scale=1), mean=20, cycle=4, bias=0.3, seed=seed),
    }
    return {name: np.array([field.readings(index) for index in range(600)]) for name, field in fields.items()}


def scenarios(values: Floats, seed: int, extras: bool = True) -> Iterator[Scenario]:
    if len(values) < _MIN_ROUNDS:
        raise CoraError(f"the suite needs a log of at least {_MIN_ROUNDS} rounds, not {len(values)}")
    unit, random = spread(values[:CALIBRATION]), generator(seed, "suite")
    if not unit > 0:
        raise CoraError("the sensors never differ during calibration, so there is no spread to measure errors in")

    def victims(share: float) -> dict[str, Any]:
        return {"victims": max(2, round(share * values.shape[1])), "seed": int(random.integers(1 << 62))}

    def offsets(group: str, shares: Sequence[float], sizes: Sequence[float]) -> Iterator[Scenario]:
        for share, size, (shape, start) in itertools.product(shares, sizes, _STARTS.items()):
            offset = float(random.choice([-1, 1])) * size * unit
            yield Scenario(group, Offset(**victims(share), start=start, shape=shape, offset=offset), size)

    yield Scenario(CLEAN, None)
    yield from offsets(SUITE, (0.1, 0.2), _SIZES)
    if extras:
        for group, kind in {"stuck": Stuck, "replayed": Replay, "knocked out": Knockout}.items():
            yield Scenario(group, kind(**victims(0.2), start=300))
        yield Scenario("inside the bands", Insider(**victims(0.2), start=220, shape="bursts", spread=unit))
        yield Scenario("below the correction", Insider(**victims(0.2), start=300, spread=unit, patient=True))
        for share in (0.3, 0.4):
            yield from offsets(f"{share:.0%} tampered", (share,), (4, 32))


def score(values: Floats, scenario: Scenario, protocols: Sequence[str], seed: int) -> list[dict[str, object]]:
    """Each method's error in spreads and, for a protocol, how often it raised the alarm."""
    source = Source.of_array(values[:, :, None], range(len(values)), range(values.shape[1]), ["value"])
    answers, alarms = {}, {}
    for protocol in protocols:
        options = Options(protocol=protocol, engine="plain", calibration=CALIBRATION, seed=seed, workers=1)
        run = replay(source, options, [scenario.attack])
        answers[protocol] = run.table["estimate"].to_numpy()
        judged = run.attacked if scenario.attack else np.arange(len(values)) >= CALIBRATION
        alarms[protocol] = run.table["alarm"][judged].mean()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a round may have no readings
        tampered, truth = scenario.attack.apply(values) if scenario.attack else values, np.nanmean(values, axis=1)
        answers |= {name: baseline(tampered) for name, baseline in BASELINES.items()}
    unit = spread(values[:CALIBRATION])
    return [
        {
            "method": method,
            "group": scenario.group,
            "size": scenario.size,
            "shape": scenario.attack.shape if scenario.attack else "",
            "error": np.sqrt(np.nanmean((answer - truth)[CALIBRATION:] ** 2)) / unit,
            "bias": np.nanmean((answer - truth)[CALIBRATION:]) / np.nanmean(np.abs(truth[CALIBRATION:])),
            "alarms": alarms.get(method, np.nan),
        }
        for method, answer in answers.items()
    ]


def measure(
    values: Floats, cases: Sequence[Scenario], protocols: Sequence[str], seed: int, pool: Executor
) -> Iterator[list[dict[str, object]]]:
    for future in [pool.submit(score, values, scenario, protocols, seed) for scenario in cases]:
        yield future.result()


def summarise(scores: Sequence[list[dict[str, object]]]) -> pd.DataFrame:
    """Methods as columns. Only the first three rows count towards a protocol's standing."""
    table = pd.DataFrame([row for rows in scores for row in rows])

    def by_method(rows: pd.DataFrame, column: str, how: str) -> pd.Series:
        return rows.groupby("method", sort=False)[column].agg(how)

    suite, clean = table[table["group"] == SUITE], table[table["group"] == CLEAN]
    summary = {
        "average": by_method(suite, "error", "mean"),
        "worst": by_method(suite, "error", "max"),
        CLEAN: by_method(clean, "error", "mean"),
        "relative bias, no attack": by_method(clean, "bias", "mean"),
        "false alarms": by_method(clean, "alarms", "mean"),
        "detection": by_method(suite[(suite["size"] >= _LARGE) & (suite["shape"] != "ramp")], "alarms", "mean"),
    }
    for group, rows in table[~table["group"].isin([SUITE, CLEAN])].groupby("group", sort=False):
        summary[group] = by_method(rows, "error", "mean")
    return pd.DataFrame(summary).T
