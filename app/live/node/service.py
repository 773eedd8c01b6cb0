"""`cora node`."""

import functools
import hashlib
import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.wire import Refused
from cora.common.errors import CoraError
from cora.live.connection import Connection, Message, OwnBroker
from cora.live.files.folder import Folder, Passphrase
from cora.live.member import MemberService
from cora.live.node.devices import Devices, DeviceState
from cora.live.node.local import Command, StandardInput
from cora.live.node.measurements import NAMES_A_CHANNEL, Reader, fixed_readings
from cora.live.node.readings import Timing, max_age
from cora.live.service import log
from cora.nodes.books import Books
from cora.nodes.node import NodeState
from cora.parties.node import NodeParty
from cora.parties.party import Heard

_PATIENCE = 1 / 8  # of an interval, for channels whose messages come apart
_CHECK_EVERY = 10.0


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The options of `cora node`. Readings come from standard input, unless there is a command or a topic."""

    command: str | None = None
    topics: Sequence[str] = ()
    device_broker: OwnBroker | None = None
    paths: Sequence[str] = ()
    units: Sequence[str] = ()
    scales: Sequence[str] = ()
    fixed: Sequence[str] = ()
    max_age: float | None = None
    standard_input: StandardInput = field(default_factory=StandardInput)  # it outlasts a change of terms


class StoredNode(msgspec.Struct):
    node: NodeState = NodeState()
    devices: DeviceState = msgspec.field(default_factory=DeviceState)
    channels: list[str] = []  # all that it has had, beginning with the first that it measured


def _under_later_terms(inputs: Inputs, earlier: Sequence[str], names: Sequence[str]) -> Inputs:
    """Options outlast a change of terms. One without CHANNEL= stays with its channel, and goes when that goes."""
    if not earlier or set(earlier) == set(names):
        return inputs
    dropped = tuple(f"{name}=" for name in earlier if name not in names)

    def kept(options: Sequence[str]) -> list[str]:
        return [each for each in options if not each.startswith(dropped)]

    def named(options: Sequence[str]) -> list[str]:
        if len(names) == 1:
            return kept(options)
        return kept([each if NAMES_A_CHANNEL.match(each) else f"{earlier[0]}={each}" for each in options])

    options = {name: named(getattr(inputs, name)) for name in ("paths", "units", "scales")}
    return replace(inputs, topics=kept(inputs.topics), fixed=kept(inputs.fixed), **options)  # type: ignore[arg-type]


@dataclass
class _Turn:
    """The pending round."""

    round: int
    time: float
    heard: float
    is_measuring: bool = False  # the command is running


class NodeService(MemberService[NodeParty]):
    role = "node"

    def __init__(self, folder: Folder, passphrase: Passphrase, inputs: Inputs) -> None:
        super().__init__(folder, passphrase)
        task, self._inputs = folder.terms.task, inputs
        self._stored = stored = self.store.load(StoredNode) or StoredNode()
        self.health.round, self.health.epsilon_spent = stored.node.round, stored.node.epsilon_spent
        self._timing = Timing(self.interval, inputs.max_age or (max_age(task) if task.pace else None))
        inputs = _under_later_terms(inputs, stored.channels, task.channel_names)
        self._fixed = fixed_readings(inputs.fixed, task.channels)
        measured = [channel for channel in task.channels if channel.name not in self._fixed]
        self._reader = Reader(measured, inputs.paths, inputs.topics, inputs.units, inputs.scales)
        if new := [name for name in task.channel_names if name not in stored.channels]:
            stored.channels = [*stored.channels, *sorted(new, key=self._fixed.__contains__)]
            self.store.save(stored)
        self.devices = Devices(self._reader, self._timing, stored.devices, self.health, self._skip)
        for name, factor in self.devices.factors.items():
            if factor != 1 and stored.node.books:
                stored.node = msgspec.structs.replace(stored.node, books=stored.node.books.converted(name, factor))
        self._turn_taken = _Turn(0, 0.0, 0.0)
        self._started = self._checked = time.time()

    def configure(self) -> None:
        self.party = self._make_party(NodeParty, node=self._stored.node)

    @property
    def last(self) -> NodeState:
        return self.party.answered

    def too_soon(self) -> float:
        return self.plan.pause_left(self.last.answered_at, time.time())

    def is_taken_up(self, heard: Heard) -> bool:
        return heard.question.digest == self.last.digest

    def reminded(self, heard: Heard) -> None:
        if self.last.report:
            self.send(self.last.report)

    def start(self, stack: ExitStack) -> None:
        self.party.prepare()
        if self._inputs.device_broker:
            self._device = stack.enter_context(closing(self._connect_to_devices(self._inputs.device_broker)))
        elif not self._inputs.command:
            self._inputs.standard_input.listen(self._reader.max_bytes, lambda: self.events.put(self._from_lines))

    def _connect_to_devices(self, own: OwnBroker) -> Connection:
        """Only amounts are lost with their messages, so only for them does the broker keep any while we are away."""
        has_amounts = any(channel.kind == "amount" for channel in self.plan.task.channels)
        session = "cora" + hashlib.sha256(self.folder.owner.encode()).hexdigest()[:16]
        return Connection(
            own.broker,
            self.events,
            [(topic, SubscribeOptions(qos=int(has_amounts))) for topic in self._reader.topics],
            login=own.login,
            session=session if has_amounts else "",
            on_message=self._from_device,
            health=self.health,
            subject="device broker",
            max_bytes=self._reader.max_bytes,
            options="--device",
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
        heard = self.pending
        if heard is None:
            return math.inf
        if heard.question.round != self._turn_taken.round:
            self._take_turn(heard.question, now)
        turn = self._turn_taken
        ready = [each.has_reading(turn.time) for each in channels]
        if turn.is_measuring or not any(ready):
            return math.inf
        patience = 0.0 if all(ready) or self._inputs.command else turn.heard + _PATIENCE * self.interval - now
        if (wait := max(patience, self.too_soon())) > 0:
            return wait
        self._answer(heard, turn)
        return 0.0

    def _take_turn(self, question: Question, now: float) -> None:
        """Readings are those of the round's time by this machine's clock, which the station cannot hold still."""
        self.health.round, late = question.round, now - question.time
        self.health.counted = self.party.last_counted
        self.health.uncounted = {self.card.name: self.party.standing} if self.party.standing else {}
        turn = self._turn_taken = _Turn(question.round, question.time, now)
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

    def _answer(self, heard: Heard, turn: _Turn) -> None:
        before, task = self.last, self.plan.task
        measured = {name: each.report(turn.time) for name, each in self.devices.channels.items()}
        readings = [measured.get(name, self._fixed.get(name)) for name in task.channel_names]
        self.pending = None
        try:
            report = self.party.answer(heard, readings, time.time())
        except Refused as refused:
            self.refuse(refused.reason, self.upstream.name, refused.detail)
            return
        state = self._stored.node = self.last
        self._save()
        if report:
            self.send(report)
        self.health.epsilon_spent = state.epsilon_spent
        self._note_books(state.books or Books())
        if state.saturated > before.saturated:
            log.warning("round %d: a reading beyond its limits saturated (%d so far)", state.round, state.saturated)
        for number, name in enumerate(task.channel_names):
            if number in state.filtered:
                self.health.problem(f"filtered {name}", f"{name} is being filtered as unusual", "check this sensor")
            else:
                self.health.solved(f"filtered {name}")
        self.party.prepare()

    def _note_books(self, books: Books) -> None:
        if books.doubt is None:
            self.health.solved("doubt")
        else:
            self.health.problem(
                "doubt",
                "this node, the station and the root do not agree on when it was last counted, so it keeps silent",
                f"that ends by itself in round {books.silent_until:,}; tell their owners if nothing was restored",
            )
        if books.written_off:
            when = datetime.fromtimestamp(books.written_off, UTC).isoformat(timespec="seconds")
            cause = f"this node's use up to {when} may be in no total, since its count was disputed for a whole window"
            self.health.problem("shortfall", cause, "it is written off, so that it cannot be counted twice")
        for meter in self.devices.meters:
            name, balance = meter.channel.name, books.agreed.balances.get(meter.channel.name)
            if balance and balance.instalments <= 0 and balance.measured - balance.paid > meter.channel.high:
                cause = f"more {name} is due than one round's range holds, so it is spread over the next rounds"
                self.health.problem(f"range {name}", cause, "if that lasts, check --scale or ask for a wider range")
            else:
                self.health.solved(f"range {name}")
