"""What the three services share: one loop, one connection, one store."""

import logging
import math
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack, closing, suppress
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, TextIO

import msgspec
from msgspec.structs import replace
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import CLOCK_TOLERANCE, Plan
from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.crypto.proofs.curve import POINT_BYTES
from cora.live.connection import IN_FLIGHT, Connection, Events, Message
from cora.live.files.folder import Folder, Passphrase
from cora.live.files.health import NOTES_EVERY, Health, write_health
from cora.live.files.store import Store, StoreError
from cora.parties.cards import Role
from cora.parties.party import Party

log = logging.getLogger("cora")

_LONGEST_WAIT = 0.5  # seconds; also how soon a change of keys or roster is seen
_COUNTS_EVERY = 60.0
_NEWS_EVERY = 0.5  # how often health is written with news in it
_BYTES = 1_000_000  # of any message, and so many more for each node, in a release or a roster with its receipts
_BYTES_PER_NODE, _BYTES_PER_READING = 256, 256
_BYTES_PER_BIT = 32  # of a plaintext, in a report's proof or in the root's; a vector's further rows take 1 each
_MQTT_BYTES = 250_000_000
_MAX_WAITING = 4_000_000  # characters
_CLOSING_SECONDS = 2.0


def sender_of(message: Message) -> str:
    """As the broker vouches."""
    return message.topic.rpartition("/")[2]


def longest_message(plan: Plan) -> int:
    """In bytes, of those that an aggregator or the station takes."""
    fixed, per_node = _message_bytes(plan)
    return min(fixed + plan.task.max_nodes * per_node, _MQTT_BYTES)


def check_sizes(plan: Plan) -> None:
    """Refuse vectors whose sums could be too long for MQTT."""
    fixed, per_node = _message_bytes(plan)
    room = max(_MQTT_BYTES - fixed, 0) // per_node
    if plan.layout.plaintexts > plan.layout.shared and room < plan.task.max_nodes:
        raise CoraError(
            f"with these vectors, the sums of more than {room:,} nodes are too long for MQTT; lower --max-nodes, "
            "or choose a shorter vector or a coarser resolution"
        )


def _message_bytes(plan: Plan) -> tuple[int, int]:
    """At most: without any node, and for each node. Sums have a node's commitment to every row of its vectors."""
    task, layout = plan.task, plan.layout
    rows, vectors = layout.plaintexts - layout.shared, sum(len(block.vectors) for block in layout.blocks)
    per_group = task.key_bits * (_BYTES_PER_BIT * (layout.shared + vectors) + rows)
    per_node = _BYTES_PER_NODE + _BYTES_PER_READING * len(task.channels) + POINT_BYTES * rows
    return _BYTES + (len(task.groups) + 1) * per_group, per_node


class Outlet:
    """Standard output or error, written from a thread. A service must go on, so what is not taken is dropped."""

    def __init__(self, stream: TextIO | None) -> None:
        self.failure = ""  # why text was last dropped, until some is written again
        self._stream = stream
        self._texts: SimpleQueue[str | None] = SimpleQueue()
        self._queued = self._done = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        if self._queued - self._done > _MAX_WAITING:
            self.failure = "nobody reads it"
        else:
            self._queued += len(text)
            self._texts.put(text)

    def _run(self) -> None:
        for text in iter(self._texts.get, None):
            try:
                self._write_all(text.encode(errors="replace"))
                self.failure = ""
            except OSError as error:
                self.failure = error.strerror or str(error)
            self._done += len(text)

    def _write_all(self, data: bytes) -> None:
        if self._stream is None:
            raise OSError("it is closed")
        # Past the stream's buffer, whose lock would keep the interpreter from exiting while this is blocked.
        while data:
            data = data[os.write(self._stream.fileno(), data) :]

    def close(self) -> None:
        self._texts.put(None)
        self._thread.join(_CLOSING_SECONDS)


class Service[Own: Party](ABC):
    party: Own
    role: ClassVar[Role]

    def __init__(self, folder: Folder, passphrase: Passphrase) -> None:
        self.folder, self._passphrase, self.card = folder, passphrase, folder.card()
        if self.card.role != self.role:
            raise CoraError(f"{folder.path} is for `cora {self.card.role}`")
        self.plan, self.interval = folder.plan, folder.interval
        self._stamp = folder.stamp()
        self.store = Store(folder.state_file, folder.owner)
        self.store.lock()
        self.events: Events = SimpleQueue()
        self.health = Health()
        self.refused: Counter[str] = Counter()
        self.running = True
        self._counts_logged, self._counts_logged_at = 0, -math.inf
        self._notes, self._news, self._noted_at = b"", b"", -math.inf

    @abstractmethod
    def configure(self) -> None:
        """Take up the keys and cards in the folder. If that raises, nothing has changed."""

    @abstractmethod
    def topics(self) -> list[tuple[str, SubscribeOptions]]: ...

    @abstractmethod
    def receive(self, messages: list[Message]) -> None:
        """They are acknowledged when this returns."""

    @abstractmethod
    def tick(self) -> float:
        """Do what is due, and return the seconds until something else is. Only a node does so while unconnected."""

    def start(self, stack: ExitStack) -> None:  # noqa: B027
        """Open whatever else the service needs."""

    def connected(self) -> None:  # noqa: B027
        """The broker may have lost anything while it was away."""

    def before_tick(self) -> None:  # noqa: B027
        """Drop what has run out of time."""

    def may_change_terms(self) -> bool:
        return True

    def _make_party(self, kind: type[Own], **stored: Any) -> Own:
        """From the folder as it now is, and what the store holds of its role."""

        def planner(task: Task) -> Plan:
            return self.plan if task == self.plan.task else self.folder.plan_for(task)

        return kind.from_state(replace(self.folder.party_state(self._passphrase), **stored), planner=planner)

    def stop(self) -> None:
        self.running = False

    def inbox_topic(self) -> tuple[str, SubscribeOptions]:
        return self.folder.topics.up(self.card.name, "+"), SubscribeOptions(qos=1)

    def refuse(self, reason: str, sender: str = "", detail: str = "") -> None:
        self.refused[reason] += 1
        self.health.refuse(reason, sender, detail)

    def compare_clocks(self, peer: str, ahead: float) -> None:
        """`ahead` is this party's clock minus the peer's."""
        if abs(ahead) <= CLOCK_TOLERANCE:
            self.health.solved("clock")
        elif "clock" not in self.health.problems:
            self.health.problem(
                "clock",
                f"the clock of {peer} is {abs(ahead):,.0f} s {'behind' if ahead > 0 else 'ahead of'} this one",
                "set the wrong one, since results carry the station's time",
            )

    def run(self) -> bool:
        """Until SIGTERM, SIGINT or `stop`; or until other terms are in force, and then it returns True."""
        with ExitStack() as stack:
            stack.callback(self.store.close)
            self.configure()
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: self.events.put(self.stop)))
            stack.callback(setattr, threading, "excepthook", threading.excepthook)
            threading.excepthook = lambda failure: self.events.put(failure.exc_value or RuntimeError(failure))
            self.start(stack)
            self.connection = stack.enter_context(closing(self._connect()))
            stack.callback(self._note_health, at_once=True)
            stack.callback(self._log_counts, every=0)
            while self.running:
                if self.folder.outdated() and self.may_change_terms():
                    log.info("taking up the changed terms")
                    return True
                self._turn()
        log.info("stopped")
        return False

    def _connect(self) -> Connection:
        name, is_node = self.card.name, self.role == "node"
        return Connection(
            self.folder.broker(),
            self.events,
            self.topics(),
            login=(name, self.party.keyring.secrets[-1].password),
            session="" if is_node else f"cora-{self.card.task}-{name}",
            on_connect=self.connected,
            health=self.health,
            max_bytes=_BYTES if is_node else longest_message(self.plan),
            echo=self.folder.topics.down(name, name),
        )

    def _turn(self) -> None:
        wait = _LONGEST_WAIT
        if self.connection.connected or self.role == "node":
            self.before_tick()
            wait = min(max(self.tick(), 0), _LONGEST_WAIT)
        events = []
        with suppress(Empty):
            events.append(self.events.get(timeout=wait))
            while len(events) < IN_FLIGHT:
                events.append(self.events.get_nowait())
        self._follow_folder()
        messages = []
        for event in events:
            if isinstance(event, Message):
                messages.append(event)
            elif isinstance(event, BaseException):
                raise event  # a thread has died, and a service that looks alive without it is worse than none
            else:
                event()
        if messages:
            self.receive(messages)
        if self.role != "node":  # which has no session
            for message in messages:
                self.connection.acknowledge(message)
        self._log_counts(_COUNTS_EVERY)
        self._note_health()

    def _follow_folder(self) -> None:
        if (stamp := self.folder.stamp()) == self._stamp or self.folder.outdated():
            return
        self._stamp = stamp
        try:
            self.configure()
        except StoreError:
            raise
        except (CoraError, OSError) as error:
            self.health.problem("folder", f"keeping the keys and cards from before: {error}", "mend the folder")
            return
        self.health.solved("folder")
        log.info("took up the changed keys or cards")
        self.connected()  # calls may have failed under the old keys

    def _log_counts(self, every: float) -> None:
        if self.refused.total() != self._counts_logged and time.monotonic() - self._counts_logged_at >= every:
            self._counts_logged, self._counts_logged_at = self.refused.total(), time.monotonic()
            log.warning("refused so far: %s", ", ".join(f"{why}={n}" for why, n in sorted(self.refused.items())))

    def _note_health(self, at_once: bool = False) -> None:
        """Times and counts change with every message, which is too often for a memory card."""
        health, age = self.health, time.monotonic() - self._noted_at
        if age < _NEWS_EVERY and not at_once:
            return
        news = msgspec.json.encode(
            [health.round, health.problems, len(health.uncounted), len(health.heard), len(health.refusals)]
        )
        if news == self._news and age < NOTES_EVERY and not at_once:
            return
        self._news, self._noted_at = news, time.monotonic()
        if (notes := msgspec.json.encode(health)) != self._notes:
            with suppress(OSError):  # a full disk is named when the state cannot be stored
                write_health(self.folder.path, health)
                self._notes = notes
