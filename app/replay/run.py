"""Runs a source's rounds through the three roles."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cora import protocols
from cora.aggregation.noise import DELTA
from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Status
from cora.aggregation.settings import default_calibration
from cora.aggregation.task import Task
from cora.basestation.results import Result, Row
from cora.basestation.station import Station
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.attacks import Attack, Offset
from cora.output.tables import to_frame
from cora.replay.attacks import Target, admitted, tamper
from cora.replay.leaf import NO_MISCHIEF, RunTally, by_node
from cora.replay.network import make_network
from cora.replay.options import ATTACKS, Options
from cora.replay.shaping import shape
from cora.replay.workers import open_pool
from cora.sources import Source


class Errors(NamedTuple):
    """RMS, in the attacked rounds."""

    estimate: float
    plain_mean: float


@dataclass(frozen=True)
class Run:
    source: Source
    results: list[Result]  # by round, then group, then channel
    plain_means: Floats  # rounds by channels, of what the nodes read
    clean_means: Floats  # the same without the attack
    attacked: np.ndarray  # whether each round was
    tally: RunTally
    aggregators: int
    station: Station
    clean_answers: list[list[Floats]]  # by attacked round and channel, if the protocol's answer is not one plain mean
    plain_answers: list[list[Floats]]
    attacks: dict[int, Attack]  # by channel

    @property
    def task(self) -> Task:
        return self.station.plan.task

    @cached_property
    def rows(self) -> list[Row]:
        results, sensors = self.results, len(self.source.sensors)
        if not self.station.roster.members:  # so the station could not tell who is missing
            results = [result.out_of(sensors) for result in results]
        return [row for result in results for row in result.rows()]

    @cached_property
    def table(self) -> pd.DataFrame:
        rounds = [row.round - 1 for row in self.rows]
        table = to_frame(pd.Index(self.source.times).take(rounds), self.rows)
        return table if self.source.truth is None else table.assign(truth=self.source.truth[rounds])

    def errors(self, channel: int) -> Errors:
        own = self.results[channel :: len(self.results) // len(self.source.times)]
        if self.clean_answers:
            clean = np.array([each[channel] for each in self.clean_answers])
            plain = np.array([each[channel] for each in self.plain_answers])
            attacked = zip(itertools.compress(own, self.attacked), clean, strict=True)
            errors = [np.array(result.estimate, dtype=float) - right for result, right in attacked]
            return Errors(_rms(errors), _rms(plain - clean))
        estimates = [np.nan if result.estimate is None else np.mean(result.estimate) for result in own]
        clean, plain = self.clean_means[:, channel], self.plain_means[:, channel]
        return Errors(_rms((estimates - clean)[self.attacked]), _rms((plain - clean)[self.attacked]))

    def attack_story(self, name: str) -> list[str]:
        """What was done to this channel, and what came of it."""
        number = self.task.channel_names.index(name)
        if not self.attacked.any() or not (attack := self.attacks.get(number)):
            return []
        unit, first = self.task.channels[number].unit, int(self.attacked.argmax())
        size = f" by {attack.offset:,.4g} {unit}".rstrip() if isinstance(attack, Offset) else ""
        kind = next((key for key in ATTACKS.built_in if ATTACKS.find(key) is type(attack)), type(attack).__name__)
        when = "" if self.source.times[first] == first else f", at {self.source.times[first]}"
        victims = f"{attack.victims:,} of {len(self.source.sensors):,} sensors"
        told = f"Attack on {name}: {kind}{size}, {attack.shape}, on {victims}, from round {first:,}{when}."
        estimate, plain = self.errors(number)
        if math.isnan(estimate):
            return [told]
        errors = f"{estimate:.3g} for the estimate, and {plain:.3g} for the plain mean"
        return [told, f"In the {self.attacked.sum():,} attacked rounds, the RMS error of {name} was {errors}."]

    @cached_property
    def shortfalls(self) -> list[str]:
        """On use that the meters had not paid when the replay ended."""
        found, is_exact = [], not self.task.epsilon and not self.attacked.any()
        for number in self.station.plan.meters:
            channel = self.task.channels[number]
            own = [each for each in self.results if each.channel == channel.name and not each.group]
            readings = self.source.array()[:, :, number]
            used = math.fsum(readings[np.isfinite(readings)])
            unpaid = used - math.fsum(each.total or 0 for each in own)
            if is_exact and abs(unpaid) > len(self.source.sensors) * channel.resolution + 1e-9 * abs(used):
                found.append(
                    f"The replay ends before {channel.name} is paid: {unpaid:,.6g} of {used:,.6g} are in no total."
                )
            elif own[-1].debts is None or own[-1].debts.owed:
                found.append(
                    f"The replay ends while meters of {channel.name} are out, so their last use is in no total."
                )
        return found

    @property
    def remarks(self) -> list[str]:
        """On readings that did not fit, on use that is unpaid, and on the privacy that was spent."""
        remarks = [*self.shortfalls]
        if saturated := self.tally.saturated:
            counts = self.station.plan.protocol.reads == "categories"
            limits = "range or max_norm" if any(each.max_norm for each in self.source.channels) else "range"
            what = "were in no category" if counts else f"lay outside their channel's {limits}, and saturated"
            remarks.append(f"{saturated:,} readings {what}.")
        if epsilon := self.task.epsilon:
            spent = self.station.progress.epsilon_spent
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
    if options.calibration is None and isinstance(source.times, pd.DatetimeIndex) and rounds > 1:
        interval = abs(source.times.diff().median().total_seconds())
        options = dataclasses.replace(options, calibration=default_calibration(rounds, interval))
    network = make_network(source.channels, source.sensors, options, rounds=rounds)
    plan = network.plan
    clean_answers: list[list[Floats]] = []
    plain_answers: list[list[Floats]] = []
    weights = {statistic.partner for statistic in plan.statistics}
    targets = [Target(at, each, each.choose(nodes)) for at, each in enumerate(attacks) if each and at not in weights]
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
                clean, readings = readings, readings.copy()
                mischief = tamper(network, targets, readings, index, rounds)
                plain_means[index] = _means(readings)
                attacked[index] = any(each.attack.victims and each.attack.strength(index, rounds) for each in targets)
                if attacked[index] and not _are_means(plan):
                    clean_answers.append(_answers(clean, plan))
                    plain_answers.append(_answers(readings, plan))
            results += network.round(readings, mischief)
            if on_round:
                on_round()
    return Run(
        source=source,
        results=results,
        plain_means=plain_means,
        clean_means=clean_means,
        attacked=attacked,
        tally=network.tally,
        aggregators=network.aggregators,
        station=network.station,
        clean_answers=clean_answers,
        plain_answers=plain_answers,
        attacks={target.channel: target.attack for target in targets},
    )


def _means(readings: Floats) -> Floats:
    """Per channel, over the finite readings."""
    axes = (0, *range(2, readings.ndim))
    totals = np.add.reduce(readings, axes)
    if math.isfinite(sum(totals.tolist())):
        return np.asarray(totals / (readings.size // len(totals)))
    finite = np.isfinite(readings)
    counts = finite.sum(axis=axes)
    return np.asarray(readings.sum(axis=axes, where=finite) / np.where(counts, counts, np.nan))


def _are_means(plan: Plan) -> bool:
    return not any(statistic.entries or statistic.partner is not None for statistic in plan.statistics)


def _answers(readings: Floats, plan: Plan) -> list[Floats]:
    """Per channel, what the answer would be if every reading were summed in the clear."""
    nodes, found = by_node(readings, plan), []
    for channel, statistic in enumerate(plan.statistics):
        own = [each[0] for node in nodes if (each := admitted(node, channel, statistic))]
        found.append(np.broadcast_to(statistic.plain_answer(own) if own else np.nan, len(statistic.entries) or 1))
    return found


def replay_clusters(source: Source, options: Options, attacks: Sequence[Attack | None], heads: int) -> pd.DataFrame:
    """CORA's other in-network variant, for comparison. Cluster heads decrypt, so it has no privacy from them.

    Each head judges its own cluster, and the station averages their answers, weighted by the clusters' sizes.
    A round's status is that of the first cluster that is not `ok`.
    """
    nodes = len(source.sensors)
    if not 1 <= heads <= nodes // (2 * options.min_half):
        raise CoraError(f"{nodes} sensors fill at most {nodes // (2 * options.min_half)} clusters, not {heads}")
    source, options, _ = shape(source, options)
    values, weight_channel = source.array(), protocols.find(options.protocol or protocols.DEFAULT).weight_channel
    for channel, attack in enumerate(attacks):
        if attack and source.channels[channel].name != weight_channel:
            values[:, :, channel] = attack.apply(values[:, :, channel])
    clusters, tables = np.array_split(values, heads, axis=1), []
    for head, cluster in enumerate(clusters):
        own = dataclasses.replace(source, sensors=range(cluster.shape[1]), readings=cluster.__getitem__)
        seed = None if options.seed is None else options.seed + head
        tables.append(replay(own, dataclasses.replace(options, seed=seed)).table)

    def column(name: str) -> pd.DataFrame:
        return pd.concat([table[name] for table in tables], axis=1, ignore_index=True)

    def average(name: str, weights: object) -> pd.Series:
        return (column(name) * weights).sum(axis=1) / (column(name).notna() * weights).sum(axis=1)

    return tables[0][["time", "channel"]].assign(
        estimate=average("estimate", [cluster.shape[1] for cluster in clusters]),
        mean=average("mean", column("count")),
        status=[next((each for each in row if each != Status.OK), row[0]) for row in column("status").to_numpy()],
        alarm=column("alarm").max(axis=1),
        count=column("count").sum(axis=1),
    )
