"""`cora aggregator`."""

import math
import time

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.aggregator import Aggregator, AggregatorState, Child
from cora.aggregation.wire import Refused
from cora.live.connection import Message
from cora.live.folder import STATION, Folder
from cora.live.keyfiles import Passphrase
from cora.live.service import Member, log

_REMINDERS = 3  # a round has this many stretches of silence before its deadline
_MAX_MISSING_BYTES = 65_535


class AggregatorService(Member):
    """Passes an announcement down only once it is stored, so no report can come before its round."""

    role = "aggregator"

    def __init__(self, folder: Folder, passphrase: Passphrase, deadline: float | None = None) -> None:
        super().__init__(folder, passphrase)
        self._chosen_deadline = deadline
        self._began = self._last_heard = time.monotonic()

    def configure(self) -> None:
        upstream, members = self.folder.upstream(), self.folder.members()
        links = {name: self.keyring.link_from(card) for name, card in members.items()}
        below = {name: card for name, card in members.items() if card.role != "node"}
        aggregator = Aggregator(
            self.plan,
            self.card.name,
            self.keyring.link_to(upstream),
            {name: link for name, link in links.items() if name not in below},
            # A child may have enrolled more nodes since it handed over its card.
            {name: Child(links[name], card.nodes, self.plan.task.max_nodes) for name, card in below.items()},
            root=upstream.role == STATION,
            state=self.store.load(AggregatorState),
        )
        for message in self.store.inbox():
            aggregator.receive(message)
        aggregator.refused = self.refused
        self.upstream, self.aggregator = upstream, aggregator
        # Each level waits for half of the time that the level below has left.
        height = max((card.height + 1 for card in below.values()), default=0)
        self._deadline = self._chosen_deadline or self.interval * (1 - 0.5 ** (height + 1))

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic(), *super().topics()]

    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        state = self.aggregator.state
        return self.aggregator.round, self.aggregator.digest, state.opened_at, state.released

    @property
    def _collecting(self) -> bool:
        return bool(self.aggregator.state.announcement) and not self.aggregator.state.released

    def connected(self) -> None:
        self._began = time.monotonic()  # whatever queued up meanwhile gets its time
        self._remind()

    def _remind(self) -> None:
        self._last_heard = time.monotonic()
        missing = b"".join(self.aggregator.missing())
        announcement = self.aggregator.state.announcement if self._collecting else None
        self.post(announcement or b"", missing if len(missing) <= _MAX_MISSING_BYTES else None)

    def receive(self, messages: list[Message]) -> None:
        accepted, from_above = [], f"{self.folder.topic}/from/"
        for message in messages:
            if message.topic.startswith(from_above):
                self.hear(message)
            elif self.aggregator.receive(message.payload) is None:
                accepted.append(message.payload)
        if accepted:
            self.store.keep(accepted)
            self._last_heard = time.monotonic()

    def tick(self) -> float:
        if self.pending and self.too_soon() <= 0:
            self._open(self.pending.announcement)
        now, wait = time.monotonic(), self.too_soon() if self.pending else math.inf
        if not self._collecting:
            return wait
        closing, silence = self._began + self._deadline, self._deadline / _REMINDERS
        # Reports that are still streaming in from the broker's queue were in time.
        if self.aggregator.complete or (
            now >= closing and now >= min(self._last_heard + 0.05, closing + self._deadline)
        ):
            self._release()
            return wait
        if now >= self._last_heard + silence and now < closing - silence / 2:
            self._remind()
        reminder = self._last_heard + silence
        return min(wait, max(0.005, (reminder if now < reminder < closing else closing) - now))

    def _open(self, announcement: bytes) -> None:
        self.pending, abandoned = None, self.aggregator.round if self._collecting else 0
        try:
            self.aggregator.open(announcement, time.time())
        except Refused:
            return
        if abandoned:
            log.warning("round %d was over above before it could be released", abandoned)
        self.store.save(self.aggregator.state)
        self._began = self._last_heard = time.monotonic()
        self.post(announcement)
        self.prepare_noise(self.plan.read(announcement), 2)

    def _release(self) -> None:
        missing, enrolled = len(self.aggregator.missing()), self.aggregator.enrolled
        release = self.aggregator.release()
        self.store.save(self.aggregator.state)
        self.send(release)
        self.post(b"")
        log.info("released round %d with %d of %d members", self.aggregator.round, enrolled - missing, enrolled)
