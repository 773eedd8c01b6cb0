"""`cora node`."""

import functools
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.wire import Refused
from cora.live.connection import Connection, Message
from cora.live.folder import Broker, Folder
from cora.live.keyfiles import Passphrase
from cora.live.measurements import MAX_BYTES, Measurement, Reader
from cora.live.member import Member
from cora.live.service import log
from cora.nodes.node import Node, NodeState

_BURST_SECONDS = 2.0
_FRESH_INTERVALS = 2


@dataclass(frozen=True)
class Inputs:
    """Standard input, unless there is a command or a topic."""

    command: str | None = None
    topics: Sequence[str] = ()
    device_broker: Broker | None = None
    device_login: tuple[str, str] | None = None
    paths: Sequence[str] = ()
    max_age: float | None = None


class NodeService(Member):
    """A measurement waits in memory only, and is gone once reported, so none is reported twice."""

    role = "node"

    def __init__(self, folder: Folder, passphrase: Passphrase, inputs: Inputs) -> None:
        super().__init__(folder, passphrase)
        self._inputs, self._channels = inputs, [channel.name for channel in self.plan.task.channels]
        self._read = Reader(self._channels, inputs.paths)
        self._state = self.store.load(NodeState) or NodeState()
        self._waiting: dict[int, tuple[float, float]] = {}  # by channel: the reading, and when it came
        self._previous: dict[str, tuple[Measurement, float]] = {}  # by topic
        self._asked: tuple[int, float] = (0, 0.0)  # the latest round that wanted a reading, and since when
        self._ended = False

    def configure(self) -> None:
        upstream = self.folder.upstream()
        self._node, self.upstream = Node(self.plan, self.card.name, self.keyring.link_to(upstream)), upstream

    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        return self._state.round, self._state.digest, self._state.answered_at, self._state.report

    def start(self, stack: ExitStack) -> None:
        inputs = self._inputs
        if inputs.device_broker:
            # A retained message may be one that was reported before a restart.
            fresh = SubscribeOptions(qos=0, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
            topics = [(topic, fresh) for topic in inputs.topics]
            device = Connection(
                inputs.device_broker, self.events, topics, login=inputs.device_login, on_message=self._from_device
            )
            stack.callback(device.close)
        elif not inputs.command:
            threading.Thread(target=self._from_standard_input, daemon=True).start()

    def _from_standard_input(self) -> None:
        # Not sys.stdin: the interpreter cannot exit while a thread is blocked on that one.
        with open(0, "rb", closefd=False) as stream:
            whole = True
            for line in iter(functools.partial(stream.readline, MAX_BYTES + 1), b""):
                if whole and line.strip():
                    self.events.put(functools.partial(self._take, self._read(line)))
                whole = line.endswith(b"\n")
                while self.events.qsize() > 1000:
                    time.sleep(0.01)
        self.events.put(functools.partial(setattr, self, "_ended", True))

    def _from_command(self, command: str, round_number: int) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CORA_")}
        environment["CORA_ROUND"] = str(round_number)
        with subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, process_group=0
        ) as process:
            try:
                output, _ = process.communicate(timeout=self.interval)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        measurement = self._read(output) if process.returncode == 0 else Measurement({})
        self.events.put(functools.partial(self._take, measurement, round_number))

    def _from_device(self, message: Message) -> None:
        measurement, now = self._read(message.payload), time.monotonic()
        before, then = self._previous.get(message.topic, (None, 0.0))
        if measurement.values:
            self._previous[message.topic] = measurement, now
        if measurement == before and (measurement.stamp or now - then < min(_BURST_SECONDS, self.interval / 2)):
            self.refused["repeated_measurement"] += 1
        else:
            self._take(measurement)

    def _take(self, measurement: Measurement, round_number: int | None = None) -> None:
        if not measurement.values:
            self.refused["no_reading"] += 1
        elif round_number in (None, self._asked[0]):
            self._waiting |= {channel: (value, time.monotonic()) for channel, value in measurement.values.items()}

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            self.hear(message)

    def tick(self) -> float:
        now, question = time.monotonic(), self.pending
        oldest = now - (self._inputs.max_age or _FRESH_INTERVALS * self.interval)
        for channel in [channel for channel, (_, came) in self._waiting.items() if came < oldest]:
            del self._waiting[channel]
            self.refused["stale_measurement"] += 1
        if self._ended and not self._waiting:
            log.info("standard input has ended")
            self.stop()
        if question is None or self.too_soon() > 0:
            return self.too_soon() if question else math.inf
        if question.round != self._asked[0]:
            self._asked = question.round, now
            if command := self._inputs.command:
                self._waiting.clear()
                threading.Thread(target=self._from_command, args=(command, question.round), daemon=True).start()
        patience = self._asked[1] + self.interval / 8 - now  # for the other channels, which may come apart
        if not self._waiting or (len(self._waiting) < len(self._channels) and patience > 0):
            return patience if self._waiting else math.inf
        self._answer(question.announcement)
        self.prepare_noise(question, 1)
        return 0.0

    def _answer(self, announcement: bytes) -> None:
        readings = [self._waiting.get(channel, (None,))[0] for channel in range(len(self._channels))]
        self.pending, before = None, self._state
        try:
            state, report = self._node.step(before, announcement, readings, time.time())
        except Refused as refused:
            self.refused[refused.reason] += 1
            return
        self.store.save(state)
        self._state, self._waiting = state, {}
        if report:
            self.send(report)
        if state.saturated > before.saturated:
            log.warning("round %d: a reading outside its range saturated (%d so far)", state.round, state.saturated)
        for channel in set(state.filtered) ^ set(before.filtered):
            change = "is being filtered; check this sensor" if channel in state.filtered else "is no longer filtered"
            log.warning("round %d: %s %s", state.round, self._channels[channel], change)
