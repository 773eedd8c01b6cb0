"""Buttyán, Schaffer and Vajda, CORA (2009). Lines are computed directly; dots come from the real pipeline."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cora.aggregation.protocol import Protocol
from cora.basestation.analysis import Analysis
from cora.basestation.det import Det, Split
from cora.benchmarks.papers.output import PaperTable, figure
from cora.common.floats import Floats
from cora.nodes.attacks import Offset, Sophisticated, best_attack
from cora.nodes.fields import Field, PowerExponential
from cora.protocols.published import CoraEstimator, Sum
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source

ALPHA = 0.1
_CORRELATIONS = (0.0, 0.5, 0.95)
_OFFSETS, _DOTS = np.linspace(0, 10, 101), (2, 5, 8)
_VICTIMS = range(1, 6)
_PUBLISHED_CONSTANT = (0.0046, 0.0115, 0.0342, 0.0700, 0.1192, 0.1823, 0.2595, 0.3508)
_PUBLISHED_DISTANCE = (0.0048, 0.0122, 0.0345, 0.0716, 0.1199, 0.1852, 0.2741, 0.3587)
_MEAN_CORRELATION = 0.9495  # of the paper's power-exponential field

Correlation = float | PowerExponential


class Simulated(NamedTuple):
    """Named as the methods of `Analysis`, which they check."""

    improvement_published: float
    distortion_published: float
    distortion: float


def _det(correlation: Correlation, alpha: float = ALPHA) -> Det:
    return Det.known(0, 1, _MEAN_CORRELATION if callable(correlation) else correlation, alpha)


def monte_carlo(
    nodes: int,
    victims: int,
    correlation: Correlation,
    offset: float,
    rounds: int,
    alpha: float = ALPHA,
    sly: bool = False,
) -> Simulated:
    """Rounds through the three roles on the plain engine. As in the paper, an extrapolated round has no error."""
    seed = hash((nodes, victims, offset))
    protocol = Protocol("cora", Sum, functools.partial(CoraEstimator, det=_det(correlation, alpha)))
    attack = (Sophisticated if sly else Offset)(victims=victims, offset=offset, offset_sd=1, seed=seed)
    options = Options(protocol=protocol, engine="plain", min_half=1, seed=seed, workers=1)
    run = replay(Source.of_field(Field(nodes, correlation, seed=seed), rounds), options, [attack])
    missed, power = run.table["alarm"].to_numpy() == 0, (offset**2 + 1) / nodes**2
    errors = (run.table["estimate"].to_numpy() - run.clean_means[:, 0])[missed]
    return Simulated(power * (1 - missed.mean()), power * missed.mean(), np.square(errors).sum() / rounds)


def sophisticated_distortion(
    victims: int, correlation: Correlation, offsets: Sequence[float], trials: int, overwrite: bool = False
) -> list[float]:
    """For 10 nodes: the realised distortion on the true readings, under a fresh halving."""
    det, random = _det(correlation), np.random.default_rng(victims)
    fields = [Field(10, correlation, seed=seed) for seed in range(trials // 20)]
    readings = np.array([field.readings(index) for field in fields for index in range(20)])
    distortions = []
    for offset in offsets:
        changes = np.zeros_like(readings)
        changes[:, :victims] = best_attack(
            readings[:, :victims], offset, 10, lambda *split: det.alarms(Split(*split)), overwrite
        )
        halves = random.permuted(np.repeat(readings + changes, 8, axis=0), axis=1).reshape(-1, 8, 2, 5).mean(axis=3)
        missed = ~det.alarms(Split(halves[..., 0], halves[..., 1], 5, 5))  # type: ignore[arg-type]
        distortions.append(float(np.mean(changes.mean(axis=1) ** 2 * missed.mean(axis=1))))
    return distortions


def reproduce(folder: Path, effort: float, pool: Executor) -> list[PaperTable]:
    rounds = max(20, int(1500 * effort))

    @functools.cache
    def dot(*case: Any, **variant: Any) -> Future[Simulated]:
        nodes, victims, correlation, offset = case
        return pool.submit(monte_carlo, nodes, victims, correlation, offset, rounds, **variant)

    for (nodes, victims), r, m in itertools.product([(2, 1), *((10, t) for t in _VICTIMS)], _CORRELATIONS, _DOTS):
        dot(nodes, victims, r, m)  # all are under way before the first is awaited

    def draw(axes: Any, nodes: int, victims: int, r: float, quantity: str, label: str, delta: float = 0) -> None:
        curve = getattr(Analysis(nodes, victims, r, alpha=ALPHA, imprecision=delta), quantity)(_OFFSETS)
        (line,) = axes.plot(_OFFSETS, curve, label=label)
        futures = [dot(nodes, victims, r, m, **({"alpha": ALPHA - delta / 2} if delta else {})) for m in _DOTS]
        axes.plot(_DOTS, [getattr(f.result(), quantity) for f in futures], "o", color=line.get_color(), markersize=4)
        axes.set(xlabel="mean offset m", ylabel=_LABELS[quantity])

    _diagrams(folder)
    for number, quantities in ((2, ["improvement_published"]), (3, ["distortion_published", "distortion"])):
        with figure(
            folder / f"cora-{number}.png", f"CORA Fig. {number}: n = 2, t = 1", columns=len(quantities)
        ) as axes:
            for (column, quantity), r in itertools.product(enumerate(quantities), _CORRELATIONS):
                draw(axes[0, column], 2, 1, r, quantity, f"r = {r}")
    with figure(folder / "cora-4.png", "CORA Fig. 4: Det against maximum likelihood, n = 2", columns=3) as axes:
        for panel, r in zip(axes[0], _CORRELATIONS, strict=True):
            draw(panel, 2, 1, r, "improvement_published", "Det")
            analysis, offsets = Analysis(2, 1, r, alpha=ALPHA), _OFFSETS[::5]
            best = [(m**2 + 1) / 4 * (1 - analysis.likelihood_ratio_miss(m, points=300)) for m in offsets]
            panel.plot(offsets, best, "--", label="maximum likelihood")
            panel.set_title(f"r = {r}")
    for number, quantities in ((6, ["improvement_published"]), (7, ["distortion_published", "distortion"])):
        with figure(folder / f"cora-{number}.png", f"CORA Fig. {number}: n = 10", len(quantities), 3) as axes:
            for (row, quantity), (column, r), t in itertools.product(
                enumerate(quantities), enumerate(_CORRELATIONS), _VICTIMS
            ):
                draw(axes[row, column], 10, t, r, quantity, f"t = {t}")
                axes[row, column].set_title(f"r = {r}")
    claims = _figure_8(folder, max(20, int(2000 * effort)), pool, dot)
    with figure(folder / "cora-9.png", "CORA Fig. 9: an imprecise density, n = 2", columns=3) as axes:
        for panel, r in zip(axes[0], _CORRELATIONS, strict=True):
            draw(panel, 2, 1, r, "distortion_published", "precise")
            draw(panel, 2, 1, r, "distortion_published", "δ = 0.1", delta=0.1)
            panel.set_title(f"r = {r}")
    return [_table_1([dot(10, 2, 0.95, m) for m in range(8)]), claims]


_LABELS = {
    "improvement_published": "improvement, as published",
    "distortion_published": "distortion, as published",
    "distortion": "distortion, exact",
}


def _figure_8(folder: Path, trials: int, pool: Executor, dot: Callable[..., Future[Simulated]]) -> PaperTable:
    offsets = list(range(11))
    fields: dict[str, Correlation] = {"r = 0": 0.0, "r = 0.5": 0.5, "power-exponential": PowerExponential()}
    curves = {
        (overwrite, name, t): pool.submit(sophisticated_distortion, t, field, offsets, trials, overwrite)
        for overwrite, (name, field), t in itertools.product((False, True), fields.items(), _VICTIMS)
    }
    dots = {(name, t): dot(10, t, field, 8, sly=True) for name, field in fields.items() for t in _VICTIMS}
    with figure(folder / "cora-8.png", "CORA Fig. 8: the sophisticated attacker, n = 10", 2, 3) as axes:
        for (overwrite, name, t), curve in curves.items():
            panel = axes[int(overwrite), list(fields).index(name)]
            (line,) = panel.plot(offsets, curve.result(), label=f"t = {t}")
            if not overwrite:
                panel.plot(8, dots[name, t].result().distortion, "o", color=line.get_color(), markersize=4)
            panel.set(title=name, xlabel="value written" if overwrite else "offset g", ylabel="distortion")
    rows = [
        [name, claimed, *sophisticated_distortion(2, r, [7, 10, 20], 2 * trials)]
        for name, r, claimed in (("0", 0.0, 2.5), ("0.95", 0.95, 1.2))
    ]
    header = ["r", "published ceiling", "ours, g = 7", "g = 10", "g = 20"]
    return PaperTable("CORA: the sophisticated attacker's distortion, n = 10, t = 2", header, rows)


def _table_1(dots: list[Future[Simulated]]) -> PaperTable:
    offsets = np.arange(8.0)
    constant, distance = (Analysis(10, 2, r, alpha=ALPHA) for r in (0.95, PowerExponential()))
    columns: dict[str, Sequence[float] | Floats] = {
        "m": offsets,
        "r = 0.95, published": _PUBLISHED_CONSTANT,
        "ours": constant.improvement_published(offsets),
        "pipeline": [each.result().improvement_published for each in dots],
        "by distance, published": _PUBLISHED_DISTANCE,
        "ours, by distance": distance.improvement_published(offsets),
        "r = 0.95, exact formula": constant.improvement(offsets),
    }
    return PaperTable(
        "CORA Table 1: improvement, n = 10, t = 2", list(columns), list(zip(*columns.values(), strict=True))
    )


def _diagrams(folder: Path) -> None:
    def sketch(name: str, title: str, boxes: list[tuple[float, float, str]], arrows: list[tuple[int, int]]) -> None:
        with figure(folder / name, title, height=2.6) as ((axes,),):
            axes.set(xlim=(0, 10), ylim=(0, 4))
            axes.axis("off")
            drawn = [
                axes.text(
                    x, y, text, ha="center", va="center", bbox={"fc": "mistyrose" if "+" in text else "aliceblue"}
                )
                for x, y, text in boxes
            ]
            for start, end in arrows:
                style = {"arrowstyle": "->", "patchA": drawn[start], "patchB": drawn[end], "shrinkA": 5, "shrinkB": 5}
                axes.annotate("", boxes[end][:2], boxes[start][:2], arrowprops=style, zorder=0)

    steps = [(0.7, 2, "readings"), (2.8, 2, "two random\nhalves"), (4.8, 2, "Det")]
    answers = [(7, 3.3, "no alarm:\naggregate"), (7, 0.7, "alarm:\nextrapolate"), (9.3, 2, "output")]
    sketch(
        "cora-1.png", "CORA Fig. 1: the pipeline", [*steps, *answers], [(0, 1), (1, 2), (2, 3), (2, 4), (3, 5), (4, 5)]
    )
    readings = [(1 + 1.6 * index, 3.5, f"x{index + 1}" + (" + G" if index == 3 else "")) for index in range(6)]
    halves = [(3, 1.5, "mean of x1, x3, x6"), (7, 1.5, "mean of x2, x4 + G, x5"), (5, 0.2, "Det")]
    arrows = [(0, 6), (2, 6), (5, 6), (1, 7), (3, 7), (4, 7), (6, 8), (7, 8)]
    sketch("cora-5.png", "CORA Fig. 5: halving six readings, one attacked", [*readings, *halves], arrows)
