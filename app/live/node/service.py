"""`cora node`."""

import functools
import hashlib
import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.wire import Refused
from cora.common.errors import CoraError
from cora.live.connection import Connection, Message
from cora.live.files.documents import STATION, Broker
from cora.live.files.folder import Folder
from cora.live.files.keyfiles import Passphrase
from cora.live.member import Member
from cora.live.node.clocks import Clock
from cora.live.node.command import Command
from cora.live.node.devices import Devices, DeviceState
from cora.live.node.lines import StandardInput
from cora.live.node.measurements import Reader, fixed_readings
from cora.live.node.readings import Timing
from cora.live.service import log
from cora.nodes.node import Node, NodeState

_PATIENCE = 1 / 8  # of an interval, for channels whose messages come apart
_CLOCK_TOLERANCE = 5.0
_CHECK_EVERY = 10.0


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The options of `cora node`. Readings come from standard input, unless there is a command or a topic."""

    command: str | None = None
    topics: Sequence[str] = ()
    device_broker: Broker | None = None
    device_login: tuple[str, str] | None = None
    paths: Sequence[str] = ()
    units: Sequence[str] = ()
    scales: Sequence[str] = ()
    fixed: Sequence[str] = ()
    max_age: float | None = None
    standard_input: StandardInput = field(default_factory=StandardInput)  # it outlasts a change of terms


class Stored(msgspec.Struct):
    """Under other terms, or after an upgrade, all but `node` still holds."""

    round: int = 0
    answered_at: float | None = None
    task: bytes = b""
    node: NodeState | None = None
    devices: DeviceState = msgspec.field(default_factory=DeviceState)
    epsilon_spent: float = 0.0


@dataclass
class _Turn:
    """The pending round, by this machine's clock."""

    round: int
    time: float
    heard: float
    is_measuring: bool = False  # the command is running


class NodeService(Member):
    role = "node"

    def __init__(self, folder: Folder, passphrase: Passphrase, inputs: Inputs) -> None:
        super().__init__(folder, passphrase)
        terms, self._inputs = folder.terms, inputs
        self._stored = stored = self.store.load(Stored) or Stored()
        under_these_terms = stored.node if stored.task == terms.task.id else None
        self._state = under_these_terms or NodeState(round=stored.round, answered_at=stored.answered_at)
        self.health.round, self.health.epsilon_spent = stored.round, stored.epsilon_spent
        self._timing = Timing(self.interval, inputs.max_age or (terms.max_age if terms.pace else None))
        self._fixed = fixed_readings(inputs.fixed, terms.task.channels)
        measured = [channel for channel in terms.task.channels if channel.name not in self._fixed]
        self._reader = Reader(measured, inputs.paths, inputs.topics, inputs.units, inputs.scales, terms.units)
        self.devices = Devices(self._reader, self._timing, stored.devices, self.health, self._skip)
        self._station_clock = Clock(min(self._timing.grace, _CLOCK_TOLERANCE))
        self._turn_taken = _Turn(0, 0.0, 0.0)
        self._started = self._checked = time.time()

    def configure(self) -> None:
        upstream = self.folder.upstream()
        self._node = Node(self.plan, self.card.name, self.keyring.link_to(upstream), self.keyring.signer)
        self.upstream = upstream

    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        return self._state.round, self._state.digest, self._state.answered_at, self._state.report

    def start(self, stack: ExitStack) -> None:
        if self._inputs.device_broker:
            self._device = stack.enter_context(closing(self._connect_to_devices(self._inputs.device_broker)))
        elif not self._inputs.command:
            self._inputs.standard_input.listen(self._reader.max_bytes, lambda: self.events.put(self._from_lines))

    def _connect_to_devices(self, broker: Broker) -> Connection:
        """Only amounts are lost with their messages, so only for them does the broker keep any while we are away."""
        has_amounts = any(channel.kind == "amount" for channel in self.plan.task.channels)
        session = "cora" + hashlib.sha256(self.folder.owner.encode()).hexdigest()[:16]
        return Connection(
            broker,
            self.events,
            [(topic, SubscribeOptions(qos=int(has_amounts))) for topic in self._reader.topics],
            login=self._inputs.device_login,
            session=session if has_amounts else "",
            on_message=self._from_device,
            health=self.health,
            subject="device broker",
            max_bytes=self._reader.max_bytes,
            device=True,
        )

    def _skip(self, reason: str, detail: str) -> None:
        if detail and not self.refused[reason]:
            log.warning("skipped a message: %s", detail)
        self.refuse(reason, detail=detail)

    def _from_device(self, message: Message) -> None:
        if message.retained:  # of unknown age, and perhaps reported before a restart
            self.refuse("retained_measurement")
        else:
            self.devices.take(message.payload, time.time(), message.topic)
            self._save_devices()
        self._device.acknowledge(message)

    def _from_lines(self) -> None:
        for line in self._inputs.standard_input.take():
            self.devices.take(line, time.time())
        self._save_devices()

    def _run_command(self, command: str, turn: _Turn, seconds: float) -> None:
        """On a thread of its own."""
        outcome: bytes | Exception
        try:
            outcome = Command(command, turn.round).output(seconds, self._reader.max_bytes)
        except (CoraError, OSError) as error:
            outcome = error
        self.events.put(functools.partial(self._from_command, turn, outcome))

    def _from_command(self, turn: _Turn, outcome: bytes | Exception) -> None:
        turn.is_measuring = False
        if isinstance(outcome, Exception):
            self.refuse("failed_command", detail=str(outcome))
            self.health.problem("command", str(outcome), "it must print one reading and exit, early in each round")
        elif turn is self._turn_taken:
            self.health.solved("command")
            self.devices.take(outcome, turn.time)
            self._save_devices()

    def _save_devices(self) -> None:
        if self.devices.unsaved:
            self._save()

    def _save(self) -> None:
        self.store.save(self._stored)
        self.devices.saved()

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            self.hear(message)

    def tick(self) -> float:
        now, channels = time.time(), self.devices.channels.values()
        if abs(now - self._checked) >= min(self.interval, _CHECK_EVERY):
            self._checked = now
            self.devices.check(now, self._started)
        if self._inputs.standard_input.has_ended and not any(each.has_news(now) for each in channels):
            log.info("standard input has ended")
            self.stop()
            return 0.0
        question = self.pending
        if question is None:
            return math.inf
        if question.round != self._turn_taken.round:
            self._take_turn(question, now)
        self._settle()
        turn = self._turn_taken
        ready = [each.has_reading(turn.time) for each in channels]
        if turn.is_measuring or not any(ready):
            return math.inf
        patience = 0.0 if all(ready) or self._inputs.command else turn.heard + _PATIENCE * self.interval - now
        if (wait := max(patience, self.too_soon())) > 0:
            return wait
        self._answer(question, turn)
        return 0.0

    def _take_turn(self, question: Question, now: float) -> None:
        self.health.round = question.round
        late = self._station_clock.age(question.time, now)
        # No round stays open for longer than its interval, so more than that is the clock's doing.
        self.compare_clocks(
            f"the {STATION}", now - question.time if late > self.interval else self._station_clock.behind
        )
        turn = self._turn_taken = _Turn(question.round, now - late, now)
        if not self._inputs.command:
            return
        for channel in self.devices.channels.values():
            channel.series.entries.clear()  # a command answers its own round only
        if late > self._timing.grace:
            self.refuse("late_announcement", self.upstream.name, f"it came {late:,.1f} s after the round's time")
        else:
            turn.is_measuring = True
            arguments = self._inputs.command, turn, self.closes - time.monotonic()
            threading.Thread(target=self._run_command, args=arguments, daemon=True).start()

    def _settle(self) -> None:
        """The pending round's receipt tells what became of the last report."""
        for meter in self.devices.meters:
            name = meter.channel.name
            if (lost := meter.settle(self.counted.get(name), self.released.get(name))) is not None:
                when = datetime.fromtimestamp(lost, UTC).isoformat(timespec="seconds")
                cause = f"this node's {name} of {when} is in no total: the root released it, but the station lacks it"
                self.health.problem(f"shortfall {name}", cause, "it cannot be sent again; see the station's log")

    def _answer(self, question: Question, turn: _Turn) -> None:
        before, stored, task = self._state, self._stored, self.plan.task
        measured = {name: each.report(turn.time, question.time) for name, each in self.devices.channels.items()}
        readings = [measured.get(channel.name, self._fixed.get(channel.name)) for channel in task.channels]
        self.pending = None
        try:
            state, report = self._node.step(before, question.announcement, readings, time.time())
        except Refused as refused:
            self.refuse(refused.reason, self.upstream.name)
            return
        self._state = stored.node = state
        stored.round, stored.answered_at, stored.task = state.round, state.answered_at, task.id
        stored.epsilon_spent += task.epsilon or 0.0
        self._save()
        if report:
            self.send(report)
        self.health.epsilon_spent = stored.epsilon_spent
        if state.saturated > before.saturated:
            log.warning("round %d: a reading outside its range saturated (%d so far)", state.round, state.saturated)
        for channel in set(state.filtered) ^ set(before.filtered):
            change = "is being filtered; check this sensor" if channel in state.filtered else "is no longer filtered"
            log.warning("round %d: %s %s", state.round, task.channels[channel].name, change)
        self._node.prepare(question)
