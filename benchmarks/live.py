"""`cora bench scale --live`: an aggregator's intake, a node's memory, and rounds under random kills."""

import random
import re
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES, HEADER
from cora.benchmarks.crowd import Crowd
from cora.benchmarks.timing import Figure
from cora.live.aggregator import AggregatorService
from cora.live.connection import IN_FLIGHT, Message
from cora.live.folder import STATION
from cora.live.results import stored_results
from cora.live.trial import BROKER, TAPS, Trial, trial

_MODULUS, _ABSENT_BELOW = 1009, 101  # a tenth of the readings are missing


class Intake(NamedTuple):
    reports: int
    lost: int
    aggregator_per_second: Figure
    bare_per_second: Figure


class Soak(NamedTuple):
    rounds: int
    kills: dict[str, int]
    released: int
    wrong_sums: int
    missing_rounds: int
    second_answers: int  # different reports or half-sums from one party for one round, as seen on the broker
    share_missing: float  # of all nodes' readings
    share_summed: float  # of the readings that were taken
    node_megabytes: float | None


class _TimedAggregator(AggregatorService):
    """The service itself, which stops when its round is open or complete."""

    awaited, draining = 0, False
    first = last = 0.0

    def start(self, stack: ExitStack) -> None:
        self.first = time.perf_counter()

    def receive(self, messages: list[Message]) -> None:
        super().receive(messages)
        self.last = time.perf_counter()

    def tick(self) -> float:
        wait = super().tick()
        if self.aggregator.round == self.awaited and (self.aggregator.state.released or not self.draining):
            self.stop()
            return 0.0
        return wait


def _bare_rate(live: Trial, topic: str, count: int) -> float:
    """Of a paho client that does nothing with the messages that its session has queued."""
    client, times = Client(CallbackAPIVersion.VERSION2, "bare", protocol=MQTTProtocolVersion.MQTTv5), []

    def note(*_: Any) -> None:
        times.append(time.perf_counter())
        if len(times) >= count:
            client.disconnect()

    client.on_message, client.on_subscribe = note, None if count else note
    client.username_pw_set(TAPS[-1], live.password)
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum, properties.SessionExpiryInterval = IN_FLIGHT, 3600
    client.connect("127.0.0.1", live.port, clean_start=False, properties=properties)
    client.subscribe(topic, qos=1)
    client.loop_forever()
    return count / (times[-1] - times[0]) if count else 0.0


def intake(nodes: int, repeats: int) -> Intake:
    """Each subscriber drains the same queued messages alone, so that the sender's speed hides nothing."""
    terms = {"channels": (Channel("value", 0, nodes, 1),), "protocol": "cora", "max_nodes": nodes, "key_bits": 3072}
    ours, bare, lost = [], [], 0
    with trial(6, 1, 0.001, **terms) as live:
        crowd = Crowd(live, nodes)
        topic = f"{crowd.topic}/to/root/+"
        _bare_rate(live, topic, 0)

        def serve(draining: bool) -> float:
            service = _TimedAggregator(live.folder("root"), str, deadline=60)
            service.awaited, service.draining = crowd.station.round, draining
            service.run()
            return service.last - service.first

        for _ in range(repeats):
            crowd.announce()
            serve(draining=False)
            crowd.send(crowd.reports())
            bare.append(_bare_rate(live, topic, nodes))
            ours.append(nodes / serve(draining=True))
            result = crowd.result()
            lost += nodes - result.count
            if not lost and result.mean != (nodes - 1) / 2:
                raise RuntimeError("the aggregator gave a wrong sum")
    return Intake(nodes, lost, Figure.of(ours), Figure.of(bare))


def _reading(node: int, round_number: int) -> int:
    return (round_number * (7919 + round_number * node) + 104_729 * node) % _MODULUS


def _command(node: int) -> str:
    """Prints `_reading`, and a bit that shows in the sum which nodes were accepted."""
    reading = f"(CORA_ROUND * (7919 + CORA_ROUND * {node}) + 104729 * {node}) % {_MODULUS}"
    return f"x=$(({reading})); [ $x -ge {_ABSENT_BELOW} ] && echo {1 << node} $x"


def _peak_megabytes(process: int) -> float | None:
    status = Path(f"/proc/{process}/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 / 1e6 if peak else None


def soak(rounds: int, kills: int, nodes: int = 12, on_round: Callable[[], object] = lambda: None) -> Soak:
    channels = Channel("who", 0, 1 << nodes, 1), Channel("value", 0, _MODULUS, 1)
    roles = {
        "broker": [BROKER],
        "station": [STATION],
        "root": ["root"],
        "aggregator": ["aggregator-1", "aggregator-2"],
        "node": [f"node-{number + 1}" for number in range(nodes)],
    }
    chance, killed = random.Random(0), Counter[str]()
    due = sorted(chance.sample(range(1, rounds - 2), kills))
    with trial(nodes, 2, 0.25, channels=channels, protocol="cora") as live:
        tap = live.tap(f"{live.folder(STATION).topic}/to/#")
        for number, name in enumerate(roles["node"]):
            live.start(name, "--command", _command(number))
        live.wait_for(lambda: all("connected" in live.log(name) for name in roles["node"]), "the nodes")
        for name in ("root", *roles["aggregator"], STATION):
            live.start(name)
        for done in range(rounds):
            live.wait_for(lambda: len(live.results()) > 2 * done, f"round {done + 1}", 120)  # noqa: B023
            on_round()
            if done in due:
                time.sleep(chance.uniform(0, 0.25))
                role = list(roles)[killed.total() % len(roles)]
                live.stop(name := chance.choice(roles[role]), signal.SIGKILL)
                live.start(name)
                killed[role] += 1
        peaks = [peak for name in roles["node"] if (peak := _peak_megabytes(live.processes[name].pid))]
        live.stop(STATION)
        table = stored_results(live.folder(STATION))
        answers = defaultdict(set)
        for message in tap.heard():
            answers[message[:CONTEXT_BYTES]].add(message)
    wrong = released = summed = taken = 0
    pairs = list(zip(table[::2].itertuples(index=False), table[1::2].itertuples(index=False), strict=True))
    for number, (who, value) in enumerate(pairs, 1):
        readings = {node: x for node in range(nodes) if (x := _reading(node, number)) >= _ABSENT_BELOW}
        taken += len(readings)
        if who.status != "withheld":
            count = who[-1]
            accepted = [node for node in range(nodes) if round(who.mean * count) >> node & 1]
            expected = sum(readings.get(node, -_MODULUS * nodes) for node in accepted)
            wrong += len(accepted) != count or round(value.mean * count) != expected
            released, summed = released + 1, summed + count
    return Soak(
        len(pairs),
        dict(killed),
        released,
        wrong,
        max(0, max(HEADER.unpack_from(context)[-1] for context in answers) - 1 - len(pairs)),
        sum(len(each) - 1 for each in answers.values()),
        1 - taken / (nodes * len(pairs)),
        summed / taken,
        max(peaks, default=None),
    )
