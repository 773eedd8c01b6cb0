"""`cora bench scale`: one round of a very large network, each node with its own fresh encryption."""

import math
import resource
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from cora.benchmarks.timing import Figure
from cora.nodes.fields import Field, PowerExponential
from cora.replay.network import make_network
from cora.replay.options import Options
from cora.replay.shaping import shape, with_simulated_weights
from cora.replay.workers import Pool
from cora.sources import Source

_TIMED_NODES, _MOST_ROUNDS = 300_000, 9  # smaller networks are timed over several rounds


class LargeRound(NamedTuple):
    nodes: int
    workers: int
    setup_seconds: float  # keys, workers and tables of randomisers
    seconds: Figure  # wall time

    @property
    def per_node(self) -> float:
        return self.seconds.median / self.nodes


def measure(nodes: int, largest: int, options: Options, pool: Pool) -> LargeRound:
    """Every size gets the randomisers' table that suits the `largest`, so that only the number of nodes differs."""
    began, source = time.perf_counter(), Source.of_field(Field(nodes, PowerExponential(), mean=20), rounds=1)
    source, options, _ = shape(source, with_simulated_weights(source, options))
    network, readings = make_network(source.channels, source.sensors, options), source.readings(0)
    with ExitStack() as stack:
        network.start(stack, math.ceil(largest / nodes), pool)
        network.round(np.full_like(readings, np.nan))  # starts the workers
        setup, seconds = time.perf_counter() - began, []
        for _ in range(min(_MOST_ROUNDS, math.ceil(_TIMED_NODES / nodes))):
            began = time.perf_counter()
            result = network.round(readings)[0]
            seconds.append(time.perf_counter() - began)
            if result.count != nodes or (
                network.plan.protocol.plain_mean and not math.isclose(result.mean or 0, readings.mean(), rel_tol=1e-9)
            ):
                raise RuntimeError(f"the round gave {result}, and the mean is {readings.mean()}")
    return LargeRound(nodes, pool.workers, setup, Figure.of(seconds))


def peak_megabytes() -> dict[str, float]:
    """Of this process, and of the largest local worker that has ended."""
    unit = 1 if sys.platform == "darwin" else 1024
    parties = {"station": resource.RUSAGE_SELF, "worker": resource.RUSAGE_CHILDREN}
    return {name: resource.getrusage(who).ru_maxrss * unit / 1e6 for name, who in parties.items()}
