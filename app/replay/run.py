"""Runs a source's rounds through the three roles."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from cora.aggregation.plan import Plan
from cora.aggregation.task import Task
from cora.basestation.estimator import Settings, default_calibration
from cora.basestation.station import Result, Station
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.crypto.links import Signer
from cora.nodes.attacks import Attack, Scene
from cora.output.tables import to_frame
from cora.protocols import Protocol, resolve
from cora.replay.network import Network, new_link
from cora.replay.subtree import Tally
from cora.replay.workers import cores, open_pool
from cora.sources import Source


@dataclass(frozen=True, kw_only=True)
class Options:
    protocol: str | Protocol = "guarded"
    engine: str = "fast"
    key_bits: int = 2048  # the key is thrown away after the run
    calibration: int | None = None  # by default a fifth of the rounds, at most 200
    alpha: float = 0.01
    det: Literal["gaussian", "empirical"] = "gaussian"
    extrapolation: Literal["last", "trend"] = "last"
    min_half: int = 3
    fanout: int = 1000  # the most nodes or children under one aggregator
    seed: int | None = None  # fixes the splits; never keys or noise
    workers: int | None = None  # by default all cores
    scheduler: str | None = None  # the address of a Dask cluster, which then runs the subtrees

    def __post_init__(self) -> None:
        if self.fanout < 2 or (self.workers is not None and self.workers < 1):
            raise CoraError("fanout must be at least 2, and workers at least 1")

    def settings(self, rounds: int) -> Settings:
        calibration = default_calibration(rounds) if self.calibration is None else self.calibration
        return Settings(calibration=calibration, alpha=self.alpha, det=self.det, extrapolation=self.extrapolation)


@dataclass(frozen=True)
class Run:
    source: Source
    task: Task
    results: list[Result]  # by round, then channel
    plain_means: Floats  # rounds by channels, of what the nodes read
    clean_means: Floats  # the same without the attack
    attacked: np.ndarray  # whether each round was
    tally: Tally
    aggregators: int
    round_seconds: Floats  # wall time of each round
    station: Station

    @cached_property
    def table(self) -> pd.DataFrame:
        channels = len(self.source.channels)
        table = to_frame(pd.Index(self.source.times).repeat(channels), self.results)
        return table if self.source.truth is None else table.assign(truth=self.source.truth)

    def errors(self, channel: int) -> tuple[float, float]:
        """The RMS errors of the estimate and of the plain mean in the attacked rounds."""
        estimates = self.table["estimate"].to_numpy()[channel :: len(self.source.channels)]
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
    protocol, signer, upstream = resolve(options.protocol), Signer(), new_link()
    rounds, nodes = len(source.times), len(source.sensors)
    task = Task(
        channels=source.channels,
        station=signer.public,
        max_nodes=nodes,
        protocol=protocol.name,
        engine=options.engine,
        key_bits=options.key_bits,
        min_half=options.min_half,
    )
    settings = options.settings(rounds)
    targets = [(channel, attack, attack.choose(nodes)) for channel, attack in enumerate(attacks) if attack]
    memories = protocol.memories(source.sensors, len(task.channels))
    plan = Plan(task, protocol.statistic)
    station = Station(plan, signer, plan.generate_key(), upstream, settings, protocol.estimator)
    network = Network(plan, upstream, options.fanout, options.seed, memories)
    tally = network.tally
    results: list[Result] = []
    plain_means, clean_means = np.empty((2, rounds, len(task.channels)))
    attacked, round_seconds = np.zeros(rounds, dtype=bool), np.empty(rounds)
    with ExitStack() as stack:
        if options.scheduler:
            executor, workers = stack.enter_context(open_pool(scheduler=options.scheduler))
            network.start(stack, station.key.public, rounds, workers, executor)
        else:
            network.start(stack, station.key.public, rounds, options.workers or cores(), None)
        for index in range(rounds):
            readings = source.readings(index)
            plain_means[index] = clean_means[index] = _means(readings)
            began, cpu = time.perf_counter(), time.thread_time()
            announcement = station.announce()
            tally.seconds["station"] += time.thread_time() - cpu
            tally.sent["station"] += len(announcement)
            if targets:
                readings, announced = readings.copy(), plan.read(announcement).channels
                for channel, attack, victims in targets:
                    scene = Scene(
                        index,
                        rounds,
                        nodes,
                        announced[channel][2],
                        task.channels[channel].resolution,
                        station.estimators[channel].would_alarm,
                    )
                    readings[victims, channel] = attack.tamper(readings[victims, channel], scene)
                    attacked[index] |= len(victims) > 0 and attack.strength(index, rounds) > 0
                plain_means[index] = _means(readings)
            release = network.step(announcement, readings)
            cpu = time.thread_time()
            results += station.conclude(release)
            tally.seconds["station"] += time.thread_time() - cpu
            round_seconds[index] = time.perf_counter() - began
            if on_round:
                on_round()
    return Run(
        source, task, results, plain_means, clean_means, attacked, tally, network.aggregators, round_seconds, station
    )
