"""Runs a source's rounds through the three roles."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cora.aggregation.protocol import Values
from cora.aggregation.task import Task
from cora.basestation.station import Result, Station
from cora.common.floats import Floats
from cora.nodes.attacks import Attack, Scene
from cora.nodes.dishonest import CheatingRoot
from cora.output.tables import to_frame
from cora.replay.leaf import NO_MISCHIEF, Mischief, Tally
from cora.replay.network import Network, wire
from cora.replay.options import Options
from cora.replay.workers import open_pool
from cora.sources import Source


@dataclass(frozen=True)
class Run:
    source: Source
    task: Task
    results: list[Result]  # by round, then group, then channel
    plain_means: Floats  # rounds by channels, of what the nodes read
    clean_means: Floats  # the same without the attack
    attacked: np.ndarray  # whether each round was
    tally: Tally
    aggregators: int
    station: Station

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [row for result in self.results for row in result.rows()]
        rounds = [row.round - 1 for row in rows]
        table = to_frame(pd.Index(self.source.times).take(rounds), rows)
        return table if self.source.truth is None else table.assign(truth=self.source.truth[rounds])

    def errors(self, channel: int) -> tuple[float, float]:
        """The RMS errors of the estimate and of the plain mean in the attacked rounds."""
        own = self.results[channel :: len(self.results) // len(self.source.times)]
        estimates = [np.nan if result.estimate is None else np.mean(result.estimate) for result in own]
        answers = pd.DataFrame([estimates, self.plain_means[:, channel]]) - self.clean_means[:, channel]
        estimate, plain = (answers.loc[:, self.attacked] ** 2).mean(axis=1) ** 0.5
        return estimate, plain

    def most_filtered(self) -> list[tuple[Any, str, int]]:
        """(sensor, channel, rounds), as the nodes themselves noted it."""
        ranked = sorted(self.tally.filtered.items(), key=lambda item: (-item[1], item[0]))
        return [(self.source.sensors[s], self.source.channels[c].name, rounds) for (s, c), rounds in ranked]


def _means(readings: Floats) -> Floats:
    """Per channel, over the finite readings."""
    axes = (0, *range(2, readings.ndim))
    totals = np.add.reduce(readings, axes)
    if math.isfinite(sum(totals.tolist())):
        return np.asarray(totals / (readings.size // len(totals)))
    finite = np.isfinite(readings)
    counts = finite.sum(axis=axes)
    return np.asarray(readings.sum(axis=axes, where=finite) / np.where(counts, counts, np.nan))


def replay(
    source: Source,
    options: Options,
    attacks: Sequence[Attack | None] = (),
    on_round: Callable[[], object] | None = None,
) -> Run:
    """`attacks` has one entry per channel, or none at all."""
    rounds, nodes = len(source.times), len(source.sensors)
    if options.range or options.epsilon:
        source = source.within(options.range)
    network = wire(source.channels, source.sensors, options, rounds=rounds)
    targets = [_Target(channel, attack, attack.choose(nodes)) for channel, attack in enumerate(attacks) if attack]
    results: list[Result] = []
    plain_means, clean_means = np.empty((2, rounds, len(source.channels)))
    attacked = np.zeros(rounds, dtype=bool)
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(scheduler=options.scheduler)) if options.scheduler else None
        network.start(stack, rounds, pool)
        for index in range(rounds):
            readings, mischief = source.readings(index), NO_MISCHIEF
            plain_means[index] = clean_means[index] = _means(readings)
            if targets:
                readings = readings.copy()
                mischief = _attack(network, targets, readings, index, rounds)
                plain_means[index] = _means(readings)
                attacked[index] = any(each.attack.victims and each.attack.strength(index, rounds) for each in targets)
            results += network.round(readings, mischief)
            if on_round:
                on_round()
    station = network.station
    return Run(
        source,
        station.plan.task,
        results,
        plain_means,
        clean_means,
        attacked,
        network.tally,
        network.aggregators,
        station,
    )


class _Target(NamedTuple):
    channel: int
    attack: Attack
    victims: np.ndarray


def _attack(network: Network, targets: list[_Target], readings: Floats, index: int, rounds: int) -> Mischief:
    """Tamper with `readings` in place, and return what the dishonest parties do."""
    question = network.plan.read(network.announce().announcement)
    lies: dict[int, dict[int, Values]] = {}
    passed_off: dict[int, Values] = {}
    for target in targets:
        channel, attack, victims = target
        estimator = network.station.estimators[channel]
        estimator.announced = question.channels[channel].parameters
        honest = functools.partial(_honest_values, network, target, readings)
        scene = Scene(index, rounds, len(readings), estimator.announced, estimator, honest)
        readings[victims, channel] = attack.tamper(readings[victims, channel], scene)
        if (reports := attack.reports(scene)) is not None:
            for victim, values in zip(victims.tolist(), reports, strict=True):
                lies.setdefault(victim, {})[channel] = values
        if isinstance(attack, CheatingRoot) and (repeated := attack.passed_off(scene)):
            passed_off[channel] = repeated
    return Mischief(lies, passed_off)


def _honest_values(network: Network, target: _Target, readings: Floats) -> list[Values]:
    estimator, victims = network.station.estimators[target.channel], set(target.victims.tolist())
    statistic, found = estimator.statistic, []
    for sensor, (reading, memory) in enumerate(
        zip(readings[:, target.channel].tolist(), network.memories(), strict=True)
    ):
        if sensor not in victims and (admitted := statistic.admit(reading)):
            values, _ = statistic.encode(admitted[0], estimator.announced, memory[target.channel] if memory else None)
            found.append(values)
    return found
