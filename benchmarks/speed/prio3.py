"""`cora bench prio3`: whole rounds through the parties, in turns with a program that times Prio3."""

import math
import os
import subprocess
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cora.aggregation.task import Channel
from cora.benchmarks.peer_worker import timed
from cora.benchmarks.peers import phe_integers, random_values
from cora.benchmarks.timing import Figure, Race
from cora.common.errors import CoraError
from cora.common.units import duration
from cora.crypto import generate_keypair
from cora.parties.aggregator import AggregatorParty
from cora.parties.node import NodeParty
from cora.parties.station import StationParty

_NODES = 6  # the fewest that give a total, so the aggregator's work for each round weighs most
_ENTRY_BITS = 16
_NUMBERS_PER_TURN = 2000
_ENCRYPTIONS_PER_TURN = 4
_NUMBER = Channel("number", low=-50, high=150, resolution=0.01)
_NODE, _AT_THE_CALL, _STATION = "node", "node at the call", "station"
_CHECK, _AGGREGATOR = "checking a report", "aggregator, per report"


class _Lap(NamedTuple):
    seconds: dict[str, float]  # by role
    upload: int = 0


class _Fleet:
    def __init__(self, channel: Channel, key_bits: int) -> None:
        self._channel, self.station, self._aggregator = channel, StationParty(), AggregatorParty()
        self._nodes = [NodeParty(f"node-{number}") for number in range(_NODES)]
        cards = [node.card for node in self._nodes]
        terms = self.station.offer(channel, self._aggregator.card, cards, key_bits=key_bits)
        self._aggregator.join(terms, cards)
        for node in self._nodes:
            node.join(terms, self._aggregator.card)

    def readings(self) -> Any:
        channel = self._channel
        return np.random.default_rng().uniform(channel.low, channel.high, (_NODES, channel.length or 1))

    def turn(self) -> _Lap:
        aggregator, readings = self._aggregator, self.readings()
        opened = timed(aggregator.open, self.station.announce())
        idle = answering = checking = 0.0
        for node, reading in zip(self._nodes, readings, strict=True):
            idle += timed(node.prepare).cpu
            report = timed(node.report, opened.result[node.name], reading if self._channel.length else reading.item())
            answering += report.cpu
            checking += timed(aggregator.receive, report.result).cpu
        checking += timed(aggregator.role.verify).cpu
        released = timed(aggregator.release)
        concluded = timed(self.station.conclude, released.result)
        (result,) = concluded.result
        if not np.allclose(result.to_numpy("mean"), readings.mean(axis=0), rtol=0, atol=self._channel.resolution):
            raise RuntimeError(f"the round's mean is wrong. {result.cause}")
        seconds = {_NODE: idle + answering, _AT_THE_CALL: answering}
        seconds |= {_CHECK: checking, _AGGREGATOR: opened.cpu + checking + released.cpu}
        by_role = {role: each / _NODES for role, each in seconds.items()} | {_STATION: concluded.cpu}
        return _Lap(by_role, len(report.result))


def _prio3(program: Path, *arguments: object) -> _Lap:
    """docs/benchmarks.md says what the program takes and prints."""
    command, one_thread = [str(program.absolute()), *map(str, arguments)], os.environ | {"GOMAXPROCS": "1"}
    try:
        client, servers, upload, _ = map(float, subprocess.check_output(command, env=one_thread).split())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise CoraError(f"{program} did not print four figures for Prio3: {error}") from None
    milliseconds = {_NODE: client, _AT_THE_CALL: client, _CHECK: servers, _AGGREGATOR: servers}
    return _Lap({role: each / 1000 for role, each in milliseconds.items()}, int(upload))


def _chunk_length(entries: int) -> int:
    """Prio3 is fastest with about as many chunks as each has bits, and one fewer than a power of two."""
    bits = entries * _ENTRY_BITS
    chunks: int = 2 ** round(math.log2(bits) / 2) - 1
    return math.ceil(bits / chunks)


def vectors(entries: int, key_bits: int, repeats: int, program: Path | None) -> list[Race]:
    channel = Channel("vector", low=0, high=2**_ENTRY_BITS - 1, resolution=1, length=entries)
    fleet, (public, private) = _Fleet(channel, key_bits), generate_keypair(key_bits)
    room = fleet.station.plan.task.max_nodes
    array = public.encrypt_array(fleet.readings()[0], low=0, high=channel.high, resolution=1, max_terms=room)
    others = {"decrypt_array": lambda: _Lap({_STATION: timed(private.decrypt_array, array).cpu})}
    if program:
        others["Prio3"] = lambda: _prio3(program, "vec", 2, entries, _ENTRY_BITS, _chunk_length(entries))
    return _race(f"{entries:,} entries", fleet, others, repeats)


def numbers(key_bits: int, repeats: int, program: Path | None) -> list[Race]:
    phe, values = phe_integers(key_bits), random_values(_ENCRYPTIONS_PER_TURN)

    def encryption() -> _Lap:
        return _Lap(dict.fromkeys((_NODE, _AT_THE_CALL), timed(phe.encrypt_values, values).cpu / len(values)))

    others = {"phe": encryption} | ({"Prio3": lambda: _prio3(program, "sum", _NUMBERS_PER_TURN)} if program else {})
    return _race("one number", _Fleet(_NUMBER, key_bits), others, repeats)


def _race(work: str, fleet: _Fleet, others: Mapping[str, Callable[[], _Lap]], repeats: int) -> list[Race]:
    first, uploads = fleet.turn(), {}
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(repeats):
        for name, contender in {"cora": fleet.turn, **others}.items():
            by_role, uploads[name] = contender()
            for role, seconds in by_role.items():
                samples[role][name].append(seconds)
    rows = []
    for role, by_name in samples.items():
        figures = {name: Figure.of(seconds) for name, seconds in by_name.items()}
        note = f"{duration(first.seconds[role])} in the first round"
        rows.append(Race(f"{work}: {role}", figures, note, dict(uploads) if role == _NODE else {}))
    return rows
