"""Rounds as a replay runs them: without proofs, and with one large noise table for all nodes."""

import functools
from collections.abc import Iterator

from gmpy2 import mpz

from cora.benchmarks.rounds import Rig
from cora.benchmarks.speed.rows import Effort, Row
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey
from cora.output.units import duration

_CHANNELS = 8


def measure(key: PrivateKey, effort: Effort) -> Iterator[Row]:
    rigs = {
        f"replayed {effort.protocol} round": Rig(key, effort.nodes, effort.protocol),
        "replayed cora round": Rig(key, effort.nodes, "cora"),
        f"replayed {_CHANNELS}-channel cora round": Rig(key, effort.nodes, "cora", _CHANNELS),
    }
    for work, figure in race({work: rig.round for work, rig in rigs.items()}, effort.repeats).items():
        yield Row(f"{work} of {effort.nodes:,} nodes", {"cora": figure}, "no proofs; all share the large table")
    yield _aggregation(rigs[f"replayed {effort.protocol} round"], key, effort)


def _aggregation(rig: Rig, key: PrivateKey, effort: Effort) -> Row:
    terms = [mpz(int(ciphertext)) for ciphertext in key.public.encrypt_many(range(effort.nodes))]
    ours, bare = [], []
    for _ in range(effort.repeats):
        aggregate = functools.partial(rig.aggregate, rig.report())
        times = race({"cora": aggregate, "bare": functools.partial(key.public.raw_sum, terms)}, 1, len(terms))
        rig.station.conclude(rig.leaf.aggregator.release())
        ours.append(times["cora"].median + rig.blinding_seconds() / len(terms))
        bare.append(times["bare"].median)
    floor = Figure.of(bare).median
    note = f"{Figure.of(ours).median / floor:.2f}x a bare multiply-and-reduce ({duration(floor)})"
    return Row("aggregator without proofs, per report", {"cora": Figure.of(ours)}, note)
