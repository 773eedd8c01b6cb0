"""`cora bench resilience`: the error of each protocol, and of plaintext baselines, under a suite of attacks."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from msgspec.structs import replace
from scipy.special import stdtrit

from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.common.files import writing
from cora.common.floats import Floats
from cora.nodes.attacks import Attack, Insider, Knockout, Offset, Replay, Stuck
from cora.nodes.fields import Field, PowerExponential
from cora.nodes.lying import Lie
from cora.nodes.seeds import generator
from cora.replay.attacks import find_attack, make_attack
from cora.replay.options import DEFAULT_SPREADS, Options
from cora.replay.run import replay
from cora.sources import Source, spread

CALIBRATION = 200
SUITE, CLEAN, LYING = "suite", "no attack", "20% of nodes lie"
LIVE = Options(cohorts=True)

_SIZES = (1, 2, 4, 8, 32, 128)
_STARTS = {"bursts": 220, "sustained": 300, "ramp": 220}
_MIN_ROUNDS = 340
_LARGE = 32  # spreads; attacks from this size on should raise the alarm
_FILTER_MADS = 3 * 1.4826  # three median absolute deviations, scaled to match a Gaussian's standard deviation
_LIES = (0.5, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 128)  # spreads; what liars try on a plaintext method
_CONFIDENCE = 0.95
_BIAS, _FALSE_ALARMS, _DETECTION = "relative bias, no attack", "false alarms", "detection"


class Scenario(NamedTuple):
    group: str
    attack: Attack | None
    size: float = 0.0  # in spreads


def _trimmed_mean(values: Floats) -> Floats:
    counts = np.isfinite(values).sum(axis=1, keepdims=True)
    ranks = np.arange(values.shape[1])
    return np.asarray(np.sort(values).mean(axis=1, where=(ranks >= counts // 4) & (ranks < counts - counts // 4)))


def _offsets(values: Floats) -> Floats:
    """Each sensor's mean distance from the others in calibration."""
    early = values[:CALIBRATION]
    return np.asarray(np.nan_to_num(np.nanmean(early - np.nanmean(early, axis=1, keepdims=True), axis=0)))


def _outlier_filter(values: Floats) -> Floats:
    """What a station that saw every reading would do with the same calibration as `guarded`."""
    level = values - _offsets(values)
    distances = np.abs(level - np.nanmedian(level, axis=1, keepdims=True))
    kept = distances <= _FILTER_MADS * np.nanmedian(distances, axis=1, keepdims=True)
    return np.asarray(level.mean(axis=1, where=kept))


BASELINES: dict[str, Callable[[Floats], Floats]] = {
    "plaintext mean": lambda values: np.nanmean(values, axis=1),
    "plaintext median": lambda values: np.nanmedian(values, axis=1),
    "plaintext trimmed mean": _trimmed_mean,
    "plaintext outlier filter": _outlier_filter,
}


def simulated_logs(seed: int) -> dict[str, Floats]:
    fields = {
        "constant correlation": Field(30, 0.5, mean=20, cycle=4, bias=0.7, seed=seed),
        "power-exponential": Field(30, PowerExponential(scale=1), mean=20, cycle=4, bias=0.3, seed=seed),
    }
    return {name: np.array([field.readings(index) for index in range(600)]) for name, field in fields.items()}


def scenarios(values: Floats, seed: int, attacks: Sequence[str] = ()) -> Iterator[Scenario]:
    """The untampered log, and then the suite or, if any are named, only these `attacks`."""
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
    for name in attacks:
        kind = find_attack(name)
        usual = victims(0.2) | {"start": _STARTS["sustained"], "spread": unit, "offset": DEFAULT_SPREADS * unit}
        yield Scenario(name, make_attack(kind, {"seed": usual["seed"]} if isinstance(kind, Attack) else usual))
    if attacks:
        return
    yield from offsets(SUITE, (0.1, 0.2), _SIZES)
    for group, kind in {"stuck": Stuck, "replayed": Replay, "knocked out": Knockout}.items():
        yield Scenario(group, kind(**victims(0.2), start=300))
    yield Scenario("insiders, in bursts", Insider(**victims(0.2), start=220, shape="bursts", spread=unit))
    yield Scenario("insiders, for good", Insider(**victims(0.2), start=300, spread=unit, patient=True))
    for share in (0.3, 0.4):
        yield from offsets(f"{share:.0%} tampered", (share,), (4, 32))
    liars = victims(0.2)
    for direction in (1, -1):
        yield Scenario(LYING, Lie(**liars, start=220, offset=direction))


def _plaintext(values: Floats, attack: Attack | None) -> dict[str, Floats]:
    """Each baseline's answers. An attack on reports means nothing to them, unless it is to lie."""
    if isinstance(attack, Lie):
        return {name: _under_liars(baseline, values, attack) for name, baseline in BASELINES.items()}
    if attack and (type(attack).reports is not Attack.reports or type(attack).tamper is Attack.tamper):
        return {}
    tampered = attack.apply(values) if attack else values
    return {name: baseline(tampered) for name, baseline in BASELINES.items()}


def _under_liars(baseline: Callable[[Floats], Floats], values: Floats, attack: Lie) -> Floats:
    """In each round, the worst answer that the liars can get by any of `_LIES`."""
    unit, liars, answers = spread(values[:CALIBRATION]), attack.choose(values.shape[1]), []
    lying = np.array([attack.strength(index, len(values)) > 0 for index in range(len(values))])
    usual = np.nanmean(values[lying], axis=1, keepdims=True) + _offsets(values)[liars]
    for size in _LIES:
        told = values.copy()
        told[np.ix_(lying, liars)] = usual + attack.direction * size * unit
        answers.append(attack.direction * baseline(told))
    return np.asarray(attack.direction * np.max(answers, axis=0))


def _live_grain(channel: Channel) -> float:
    """The narrowest bin of a live task whose resolution is the step in which the sensors read."""
    return replace(channel, resolution=channel.min_width or channel.resolution, min_width=None).narrowest_bin


def score(
    values: Floats, scenario: Scenario, protocols: Sequence[str], seed: int, terms: Options = LIVE
) -> list[dict[str, object]]:
    """Each method's error in spreads and, for a protocol, how often it raised the alarm."""
    source = Source.of_array(values[:, :, None], range(len(values)), range(values.shape[1]), ["value"])
    grain = terms.grain or _live_grain(source.channels[0])
    options = dataclasses.replace(terms, grain=grain, engine="plain", calibration=CALIBRATION, seed=seed, workers=1)
    answers, alarms = {}, {}
    for protocol in protocols:
        run = replay(source, dataclasses.replace(options, protocol=protocol), [scenario.attack])
        if len(run.table) != len(values):
            raise CoraError(f"protocol {protocol!r} answers with a vector, and the suite scores estimates of the mean")
        answers[protocol] = run.table["estimate"].to_numpy(float)
        judged = run.attacked if scenario.attack else np.arange(len(values)) >= CALIBRATION
        alarms[protocol] = run.table["alarm"][judged].mean()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a round may have no readings
        truth = np.nanmean(values, axis=1)
        answers |= _plaintext(values, scenario.attack)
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
    values: Floats,
    cases: Sequence[Scenario],
    protocols: Sequence[str],
    seed: int,
    pool: Executor,
    terms: Options = LIVE,
) -> Iterator[list[dict[str, object]]]:
    for future in [pool.submit(score, values, scenario, protocols, seed, terms) for scenario in cases]:
        yield future.result()


def summarise(scores: Sequence[list[dict[str, object]]]) -> pd.DataFrame:
    """Methods as columns. The average, the worst and the detection rate are over the suite."""
    table = pd.DataFrame([row for rows in scores for row in rows])

    def by_method(rows: pd.DataFrame, column: str, how: str) -> pd.Series:
        return rows.groupby("method", sort=False)[column].agg(how)

    suite, clean = table[table["group"] == SUITE], table[table["group"] == CLEAN]
    summary = {
        "average": by_method(suite, "error", "mean"),
        "worst": by_method(suite, "error", "max"),
        CLEAN: by_method(clean, "error", "mean"),
        _BIAS: by_method(clean, "bias", "mean"),
        _FALSE_ALARMS: by_method(clean, "alarms", "mean"),
        _DETECTION: by_method(suite[(suite["size"] >= _LARGE) & (suite["shape"] != "ramp")], "alarms", "mean"),
    }
    for group, rows in table[~table["group"].isin([SUITE, CLEAN])].groupby("group", sort=False):
        summary[group] = by_method(rows, "error", "max" if group == LYING else "mean")  # liars pick their side
    return pd.DataFrame(summary).T.reindex(columns=table["method"].unique()).dropna(how="all")


def pool_repeats(log: str, summaries: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each figure and method: its mean over the repeats, and Student's confidence interval around that."""
    stacked, repeats = np.array(summaries, dtype=float), len(summaries)
    mean, margin = stacked.mean(axis=0).ravel(), np.nan
    if repeats > 1:
        margin = stdtrit(repeats - 1, (1 + _CONFIDENCE) / 2) * stacked.std(axis=0, ddof=1).ravel() / np.sqrt(repeats)
    names = pd.MultiIndex.from_product(
        [[log], summaries[0].index, summaries[0].columns], names=["log", "figure", "method"]
    )
    return names.to_frame(index=False).assign(mean=mean, low=mean - margin, high=mean + margin, repeats=repeats)


def draw(table: pd.DataFrame, path: Path) -> None:
    """A panel for each log, with each method's error under each attack."""
    errors = table[~table["figure"].isin([_BIAS, _FALSE_ALARMS, _DETECTION])]
    logs, attacks, methods = (list(errors[column].unique()) for column in ("log", "figure", "method"))
    figure = Figure(figsize=(3 + 4 * len(logs), 2 + 0.45 * len(attacks)), layout="constrained")
    for log, axes in zip(logs, figure.subplots(1, len(logs), sharey=True, squeeze=False)[0], strict=True):
        for number, method in enumerate(methods):
            rows = errors[(errors["log"] == log) & (errors["method"] == method)]
            heights = rows["figure"].map(attacks.index) + 0.7 * ((number + 0.5) / len(methods) - 0.5)
            marker = "x" if method in BASELINES else "o"
            axes.errorbar(rows["mean"], heights, xerr=rows["high"] - rows["mean"], fmt=marker, ms=4, label=method)
        axes.set_xscale("symlog", linthresh=1, linscale=3)
        axes.set_xticks([0, 0.25, 0.5, 1, 10, 100], labels=["0", "0.25", "0.5", "1", "10", "100"])
        axes.set(xlim=(-0.02, 100), ylim=(len(attacks) - 0.5, -0.5), xlabel="error in spreads; less is better")
        axes.set_yticks(range(len(attacks)), labels=attacks, parse_math=False)
        axes.hlines(np.arange(0.5, len(attacks) - 1), -0.02, 100, color="0.9")
        axes.set_title(Path(log).name, parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2 * len(logs))
    with writing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=110)
