"""What the three services share: one loop, one connection, one store."""

import logging
import math
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any, ClassVar

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.wire import Reason, Refused, sender_id
from cora.common.errors import CoraError
from cora.live.connection import IN_FLIGHT, Connection, Events, Message
from cora.live.folder import STATION, Broker, Card, Folder, Role, read_toml
from cora.live.keyfiles import Passphrase
from cora.live.store import Store, StoreError

log = logging.getLogger("cora")

_LONGEST_WAIT = 0.5  # seconds; also how soon a change of keys or roster is seen
_COUNTS_EVERY = 60.0
_BEHIND = Reason.PAST_ROUND, Reason.OTHER_ANNOUNCEMENT


class Service(ABC):
    role: ClassVar[Role]

    def __init__(self, folder: Folder, passphrase: Passphrase) -> None:
        self.folder, self._passphrase, self.card = folder, passphrase, folder.card()
        if self.card.role != self.role:
            raise CoraError(f"{folder.path} is for `cora {self.card.role}`")
        self.plan, self.interval = folder.plan, folder.terms.interval
        self._stamp, self.keyring = folder.stamp(), folder.keyring(passphrase)
        self.store = Store(folder.state_file, f"{self.card.task}/{self.card.name}")
        self.store.lock()
        self.events: Events = SimpleQueue()
        self.refused: Counter[str] = Counter()
        self.running = True
        self._logged: tuple[float, int] = (-math.inf, 0)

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
        """Do what is due, and return the seconds until something else is."""

    def start(self, stack: ExitStack) -> None:  # noqa: B027
        """Open whatever else the service needs."""

    def connected(self) -> None:  # noqa: B027
        """The broker may have lost anything while it was away."""

    def stop(self) -> None:
        self.running = False

    def inbox_topic(self) -> tuple[str, SubscribeOptions]:
        return f"{self.folder.topic}/to/{self.card.name}/+", SubscribeOptions(qos=1)

    def post(self, announcement: bytes, missing: bytes | None = None) -> None:
        """Put the open round before the parties below, or with no announcement take it down."""
        self.connection.publish(
            f"{self.folder.topic}/from/{self.card.name}", announcement, retain=True, missing=missing
        )

    def run(self) -> None:
        """Until SIGTERM, SIGINT or `stop`."""
        self.configure()
        with ExitStack() as stack:
            stack.callback(self.store.close)
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: self.events.put(self.stop)))
            stack.callback(setattr, threading, "excepthook", threading.excepthook)
            threading.excepthook = lambda failure: self.events.put(failure.exc_value)
            self.start(stack)
            self.connection = Connection(
                read_toml(self.folder.broker_file, Broker),
                self.events,
                self.topics(),
                login=(self.card.name, self.keyring.secrets[-1].password),
                session="" if self.role == "node" else f"cora-{self.card.task}-{self.card.name}",
                on_connect=self.connected,
            )
            stack.callback(self.connection.close)
            stack.callback(self._log_counts, every=0)
            while self.running:
                self._turn()
        log.info("stopped")

    def _turn(self) -> None:
        events: list[Any] = []
        with suppress(Empty):
            wait = min(max(self.tick(), 0), _LONGEST_WAIT) if self.connection.connected else _LONGEST_WAIT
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
            for message in messages if self.role != "node" else ():
                self.connection.acknowledge(message)
        self._log_counts(_COUNTS_EVERY)

    def _follow_folder(self) -> None:
        if (stamp := self.folder.stamp()) == self._stamp:
            return
        self._stamp, before = stamp, [name for name, _ in self.topics()]
        try:
            self.keyring = self.folder.keyring(self._passphrase)
            self.configure()
        except StoreError:
            raise
        except (CoraError, OSError) as error:
            log.error("keeping the keys and cards from before: %s", error)
            return
        log.info("took up the changed keys or cards")
        if [name for name, _ in self.topics()] != before:
            self.connection.listen(self.topics())

    def _log_counts(self, every: float) -> None:
        if self.refused.total() != self._logged[1] and (time.monotonic() - self._logged[0] >= every):
            self._logged = time.monotonic(), self.refused.total()
            log.warning("refused so far: %s", ", ".join(f"{why}={n}" for why, n in sorted(self.refused.items())))


class Member(Service):
    """A node or an aggregator: it hears announcements from above, and answers each once."""

    upstream: Card
    pending: Question | None = None  # heard, but not yet taken up

    @abstractmethod
    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        """Of the last round taken up: its number, its announcement's hash, the time, and the stored answer."""

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        # At QoS 0 no stale announcements queue up; the current one is retained.
        return [(f"{self.folder.topic}/from/{self.upstream.name}", SubscribeOptions(qos=0))]

    def send(self, answer: bytes) -> None:
        self.connection.publish(f"{self.folder.topic}/to/{self.upstream.name}/{self.card.name}", answer)

    def hear(self, message: Message) -> None:
        if not message.payload:
            self.pending = None
            return
        number, digest, _, answer = self.answered()
        try:
            question = self.plan.read(message.payload)
            if question.digest == digest:
                if answer and (message.missing is None or sender_id(self.card.name) in message.missing):
                    self.send(answer)
            elif not self.pending or question.digest != self.pending.digest:
                self.plan.check_turn(question, self.pending.round if self.pending else number, None, 0.0)
                if self.pending and self.too_soon() > 0:
                    self.refused[Reason.TOO_SOON] += 1
                self.pending = question
        except Refused as refused:
            self.refused[refused.reason] += 1
            if answer and self.upstream.role == STATION and refused.reason in _BEHIND:
                self.send(answer)  # it tells a station that was restored from a backup where to go on

    def prepare_noise(self, question: Question, sums: int) -> None:
        """While idle. So few encryptions a round never pay for a table."""
        if noise := question.encryptor.noise:
            noise.max_table_bytes = 0
            noise.precompute(sums * self.plan.layout.plaintexts)

    def too_soon(self) -> float:
        """Seconds until the task's pace allows the next round."""
        last = self.answered()[2]
        return 0.0 if last is None else self.plan.task.min_interval - abs(time.time() - last)
