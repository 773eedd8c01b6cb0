"""`cora bench scale`: one round of a very large network, each node with its own fresh encryption."""

import math
import resource
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from cora.aggregation.plan import Plan
from cora.aggregation.task import Task
from cora.basestation.station import Station
from cora.benchmarks.timing import Figure
from cora.crypto.links import Signer
from cora.nodes.correlation import PowerExponential
from cora.nodes.fields import Field
from cora.replay.network import Network, new_link
from cora.replay.workers import Pool
from cora.sources import Source

_FANOUT = 1000
_TIMED_NODES = 300_000  # smaller networks are timed over several rounds


class Round(NamedTuple):
    nodes: int
    workers: int
    setup_seconds: float  # keys, workers and noise tables
    seconds: Figure  # wall time

    @property
    def per_node(self) -> float:
        return self.seconds.median / self.nodes


def measure(nodes: int, largest: int, key_bits: int, pool: Pool) -> Round:
    """Every size gets the noise table that suits the `largest`, so that only the number of nodes differs."""
    began, signer, upstream = time.perf_counter(), Signer(), new_link()
    source = Source.of_field(Field(nodes, PowerExponential(), mean=20), rounds=1)
    plan = Plan(Task(channels=source.channels, station=signer.public, max_nodes=nodes, key_bits=key_bits))
    station = Station(plan, signer, plan.generate_key(), upstream)
    network, readings = Network(plan, upstream, _FANOUT, None, [()] * nodes), source.readings(0)
    with ExitStack() as stack:
        network.start(stack, station.key.public, -(-largest // nodes), pool.workers, pool.executor)
        station.conclude(network.step(station.announce(), np.full_like(readings, np.nan)))  # starts the workers
        setup, seconds = time.perf_counter() - began, []
        for _ in range(min(9, -(-_TIMED_NODES // nodes))):
            began = time.perf_counter()
            (result,) = station.conclude(network.step(station.announce(), readings))
            seconds.append(time.perf_counter() - began)
            if result.count != nodes or not math.isclose(result.mean or 0, readings.mean(), rel_tol=1e-9):
                raise RuntimeError(f"the round gave {result}, and the mean is {readings.mean()}")
    return Round(nodes, pool.workers, setup, Figure.of(seconds))


def peak_megabytes() -> dict[str, float]:
    """Of this process, and of the largest local worker that has ended."""
    unit = 1 if sys.platform == "darwin" else 1024
    parties = {"station": resource.RUSAGE_SELF, "worker": resource.RUSAGE_CHILDREN}
    return {name: resource.getrusage(who).ru_maxrss * unit / 1e6 for name, who in parties.items()}
