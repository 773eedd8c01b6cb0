"""Runs a source's rounds through the three roles."""

import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cora.aggregation.costs import report_cost
from cora.aggregation.noise import DELTA
from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Values
from cora.aggregation.task import Task
from cora.basestation.station import Result, Station
from cora.common.floats import Floats
from cora.common.units import duration
from cora.nodes.attacks import Attack, Scene
from cora.nodes.dishonest import CheatingRoot
from cora.output.tables import to_frame
from cora.protocols.categories import Category
from cora.replay.answers import admitted, answers, are_means, means
from cora.replay.leaf import NO_MISCHIEF, Mischief, Tally, by_node
from cora.replay.network import Network, wire
from cora.replay.options import Options
from cora.replay.shaping import shape
from cora.replay.workers import open_pool
from cora.sources import Source

_log = logging.getLogger("cora")
_PATIENCE = 30  # seconds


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
    clean_answers: list[list[Floats]]  # by attacked round and channel, if the protocol's answer is not one plain mean
    plain_answers: list[list[Floats]]

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [row for result in self.results for row in result.rows()]
        rounds = [row.round - 1 for row in rows]
        table = to_frame(pd.Index(self.source.times).take(rounds), rows)
        return table if self.source.truth is None else table.assign(truth=self.source.truth[rounds])

    def errors(self, channel: int) -> tuple[float, float]:
        """The RMS errors of the estimate and of the plain mean in the attacked rounds."""
        own = self.results[channel :: len(self.results) // len(self.source.times)]
        if self.clean_answers:
            clean = np.array([each[channel] for each in self.clean_answers])
            plain = np.array([each[channel] for each in self.plain_answers])
            attacked = zip(itertools.compress(own, self.attacked), clean, strict=True)
            errors = [np.array(result.estimate, dtype=float) - right for result, right in attacked]
            return _rms(errors), _rms(plain - clean)
        estimates = [np.nan if result.estimate is None else np.mean(result.estimate) for result in own]
        clean = self.clean_means[:, channel]
        return _rms((estimates - clean)[self.attacked]), _rms((self.plain_means[:, channel] - clean)[self.attacked])

    @property
    def remarks(self) -> list[str]:
        """On readings that did not fit, and on the privacy that was spent."""
        remarks = []
        if saturated := self.tally.saturated:
            counts = isinstance(self.station.plan.statistics[0], Category)
            what = "were in no category" if counts else "lay outside their channel's range, and saturated"
            remarks.append(f"{saturated:,} readings {what}.")
        if epsilon := self.task.epsilon:
            spent = self.station.state.cover.spent
            rounds = round(spent / epsilon)
            remarks.append(
                f"Differential privacy: each of {rounds:,} released rounds spent epsilon {epsilon:g}, so a sensor that "
                f"was in all of them has spent epsilon {spent:.6g}, with delta {rounds * DELTA:.2g}."
            )
        return remarks

    def most_filtered(self) -> list[tuple[Any, str, int]]:
        """(sensor, channel, rounds), as the nodes themselves noted it."""
        ranked = sorted(self.tally.filtered.items(), key=lambda item: (-item[1], item[0]))
        return [(self.source.sensors[s], self.source.channels[c].name, rounds) for (s, c), rounds in ranked]


def _rms(errors: Any) -> float:
    return float((pd.Series(np.ravel(errors)) ** 2).mean() ** 0.5)


def replay(
    source: Source,
    options: Options,
    attacks: Sequence[Attack | None] = (),
    on_round: Callable[[], object] | None = None,
) -> Run:
    """`attacks` has one entry per channel, or none at all."""
    source, options, _ = shape(source, options)
    rounds, nodes = len(source.times), len(source.sensors)
    network = wire(source.channels, source.sensors, options, rounds=rounds)
    plan = network.plan
    _tell_of_slow_proofs(plan, rounds * nodes)
    clean_answers: list[list[Floats]] = []
    plain_answers: list[list[Floats]] = []
    weights = {statistic.partner for statistic in plan.statistics}
    targets = [_Target(at, each, each.choose(nodes)) for at, each in enumerate(attacks) if each and at not in weights]
    results: list[Result] = []
    plain_means, clean_means = np.empty((2, rounds, len(source.channels)))
    attacked = np.zeros(rounds, dtype=bool)
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(scheduler=options.scheduler)) if options.scheduler else None
        network.start(stack, rounds, pool)
        for index in range(rounds):
            readings, mischief = source.readings(index), NO_MISCHIEF
            plain_means[index] = clean_means[index] = means(readings)
            if targets:
                clean, readings = readings, readings.copy()
                mischief = _attack(network, targets, readings, index, rounds)
                plain_means[index] = means(readings)
                attacked[index] = any(each.attack.victims and each.attack.strength(index, rounds) for each in targets)
                if attacked[index] and not are_means(plan):
                    clean_answers.append(answers(clean, plan))
                    plain_answers.append(answers(readings, plan))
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
        clean_answers,
        plain_answers,
    )


def _tell_of_slow_proofs(plan: Plan, reports: int) -> None:
    cost = report_cost(plan)
    if cost and (seconds := cost.starting + reports * (cost.proving + cost.verifying)) > _PATIENCE:
        _log.warning(
            f"The proofs are long: {cost}. This run's {reports:,} reports will take about "
            f"{duration(seconds)} of processor time. A --range and a coarser --resolution shorten them."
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
    for sensor, (node, memory) in enumerate(zip(by_node(readings, network.plan), network.memories(), strict=True)):
        if sensor not in victims and (taken := admitted(node, target.channel, statistic)):
            values, _ = statistic.encode(taken[0], estimator.announced, memory[target.channel] if memory else None)
            found.append(values)
    return found
