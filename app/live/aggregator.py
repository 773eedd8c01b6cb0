"""`cora aggregator`."""

import math
import secrets
import time

import msgspec
from msgspec.structs import replace
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.aggregator import Aggregator, AggregatorState, Child
from cora.aggregation.plan import Question
from cora.aggregation.wire import Reason, Refused, sender_id
from cora.live.calls import Call, Ledger, Note, Receipt, entered, entries_of
from cora.live.connection import Message
from cora.live.files.documents import STATION
from cora.live.files.folder import Folder
from cora.live.files.keyfiles import Passphrase
from cora.live.member import Member
from cora.live.service import log, sender_of

_REMINDERS = 3  # a round has this many stretches of silence before its deadline
_MOST_OF_THE_TIME = 0.9  # the rest is for the release to travel
_NAMES_SHOWN = 5
_BATCH = 512  # reports that are verified together while more come in
_DRAINING_SECONDS = 5.0  # of silence, after which the marker is taken for lost


class _Stored(msgspec.Struct, frozen=True):
    task: bytes = b""  # the id of the terms under which it was stored
    round: int = 0
    aggregator: AggregatorState = msgspec.field(default_factory=AggregatorState)
    released: Ledger = {}  # at the root


def _share(height: int) -> float:
    """Of an interval. Each level waits for half of the time that the level below has left."""
    return 1 - 0.5 ** (height + 1)


class AggregatorService(Member):
    """Passes an announcement down only once it is stored, so no report can come before its round."""

    role = "aggregator"

    def __init__(self, folder: Folder, passphrase: Passphrase, deadline: float | None = None) -> None:
        super().__init__(folder, passphrase)
        self._chosen_deadline = deadline
        self._deadline = math.inf  # of the open round; this and the next three are by time.monotonic()
        self._calling_since: float | None = None  # None until the time that is left is known from above
        self._last_heard = 0.0
        self._draining_until: float | None = None
        self._marker = b""
        self._unverified = 0
        self._named: set[str] = set()  # the open round's culprits so far

    def configure(self) -> None:
        upstream, members = self.folder.upstream(), self.folder.members()
        links = {name: self.keyring.link_from(card) for name, card in members.items()}
        links_down = {name: self.keyring.link_to(card) for name, card in members.items()}
        children = {name: card for name, card in members.items() if card.role != "node"}
        stored = self.store.load(_Stored) or _Stored()
        state = stored.aggregator
        if stored.task != self.plan.id:
            state = AggregatorState(opened_at=state.opened_at, cover=state.cover)
        aggregator = Aggregator(
            self.plan,
            self.card.name,
            self.keyring.link_to(upstream),
            {name: link for name, link in links.items() if name not in children},
            # A child may have enrolled more nodes since it handed over its card.
            {name: Child(links[name], card.nodes, self.plan.task.max_nodes) for name, card in children.items()},
            root=upstream.role == STATION,
            state=state,
        )
        for message in self.store.inbox():
            aggregator.receive(message)
        self.upstream, self.aggregator = upstream, aggregator
        self._children, self._links_down = children, links_down
        self._names = {sender_id(name): name for name in members}
        self._round, self._released = stored.round, stored.released
        self.health.round, self.health.epsilon_spent = stored.round, state.cover.spent

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic(), *super().topics()]

    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        state = self.aggregator.state
        return self._round, self.aggregator.digest, state.opened_at, state.released

    @property
    def _collecting(self) -> bool:
        return bool(self.aggregator.state.announcement) and not self.aggregator.state.released

    def _missing(self) -> list[str]:
        return [self._names[each] for each in self.aggregator.missing()]

    def connected(self) -> None:
        """The open round may be long over, so nothing is done about it until the party above calls."""
        self._calling_since = self._draining_until = None
        super().connected()

    def reminded(self) -> None:
        if self._collecting and self._calling_since is None:
            self._start_calling()
        super().reminded()

    def _start_calling(self) -> None:
        now = time.monotonic()
        height = max((card.height + 1 for card in self._children.values()), default=0)
        share = _share(height) / (1 if self.upstream.role == STATION else _share(height + 1))
        left = self.closes - now
        self._deadline = now + min(self._chosen_deadline or share * left, _MOST_OF_THE_TIME * left)
        self._calling_since, self._draining_until = now, None
        self._remind()

    def _remind(self) -> None:
        for name in self._missing():
            self._call(name)
        self._last_heard = time.monotonic()

    def _call(self, name: str) -> None:
        left, announcement = self._deadline - time.monotonic(), self.aggregator.state.announcement
        if left <= 0 or self._calling_since is None or not announcement or announcement != self.call.announcement:
            return
        roster = self.call.roster if name in self._children else b""
        call = Call(announcement, left, roster=roster, receipts=self._receipts_for(name))
        topic = self.folder.topics.down(name, self.card.name)
        self.connection.publish(topic, call.seal(self._links_down[name]), qos=0)

    def _receipts_for(self, name: str) -> dict[str, Receipt]:
        """A child gets all that are not known to belong elsewhere, since its card may be out of date."""
        receipts = self.call.receipts
        if name in self._children:
            elsewhere = {node for other, card in self._children.items() if other != name for node in card.nodes}
            nodes = receipts.keys() - elsewhere - self._links_down.keys()
        else:
            nodes = {name} if name in receipts else set()
        if not self.aggregator.is_root:
            return {node: receipts[node] for node in nodes}
        return {node: replace(receipts[node], released=entries_of(node, self._released)) for node in nodes}

    def receive(self, messages: list[Message]) -> None:
        accepted, inbox = [], self.folder.topics.up(self.card.name, "")
        for message in messages:
            sender = sender_of(message)
            if not message.topic.startswith(inbox):
                self.hear(message)
            elif sender == self.card.name:
                if self._draining_until is not None and message.payload == self._marker:
                    self._draining_until, self._marker = -math.inf, b""
            elif Note.read(message.payload):
                self._answer_note(sender)
            elif reason := self.aggregator.receive(message.payload):
                self.refuse(reason, sender)
            else:
                accepted.append(message.payload)
                if sender in self._links_down:
                    self.health.hear(sender)
        if accepted:
            self.store.keep(accepted)
            self._unverified += len(accepted)
            self._last_heard = time.monotonic()
            if self._draining_until is not None and self._marker:
                self._draining_until = self._last_heard + _DRAINING_SECONDS

    def _answer_note(self, sender: str) -> None:
        if sender not in self._links_down:
            self.refuse(Reason.UNKNOWN_SENDER, sender)
        elif self._collecting:
            self._call(sender)

    def tick(self) -> float:
        if self.pending and self.too_soon() <= 0:
            self._open(self.pending)
        if self.pending:  # then the open round is over above
            return self.too_soon()
        if self._collecting and self._calling_since is not None:
            return self._collect(self._calling_since)
        return math.inf

    def _collect(self, since: float) -> float:
        now = time.monotonic()
        if self.aggregator.complete or (self._draining_until is not None and now >= self._draining_until):
            self._release()
            return math.inf
        if self._draining_until is not None:
            return self._draining_until - now
        if self._unverified >= _BATCH and self.events.empty():
            self._verify()
            return 0.0
        if now >= self._deadline:
            self._drain()
            return 0.0
        silence = (self._deadline - since) / _REMINDERS
        reminder = self._last_heard + silence
        if reminder > self._deadline - silence / 2:  # no answer to it would be in time
            return self._deadline - now
        if now >= reminder and self.events.empty():
            self._remind()
        return reminder - now

    def _drain(self) -> None:
        """Reports that wait at the broker were in time, also after a pause here. A marker comes back behind them."""
        self._marker = secrets.token_bytes(16)
        self._draining_until = time.monotonic() + _DRAINING_SECONDS
        self.connection.publish(self.folder.topics.up(self.card.name, self.card.name), self._marker)

    def _open(self, question: Question) -> None:
        self.pending, abandoned = None, self.aggregator.round if self._collecting else 0
        try:
            self.aggregator.open(question.announcement, self.call.roster, time.time())
        except Refused as refused:
            self.refuse(refused.reason, self.upstream.name, refused.detail)
            return
        if abandoned:
            log.warning("round %d was over above before it could be released", abandoned)
        self._round = self.health.round = question.round
        self._unverified, self._named = 0, set()
        self._save()
        self._start_calling()
        self._note_strangers()

    def _note_strangers(self) -> None:
        """When a round opens, only the nodes that cannot count are not missing."""
        if strangers := sorted(self._links_down.keys() - set(self._missing())):
            cause = f"the station has not enrolled {', '.join(strangers[:_NAMES_SHOWN])}, so they do not count"
            self.health.problem("roster", cause, "send their cards to its owner, or revoke them here")
        else:
            self.health.solved("roster")

    def _verify(self) -> None:
        self.aggregator.verify()
        self._unverified = 0
        self._name_culprits()

    def _name_culprits(self) -> None:
        for name, reason in self.aggregator.culprits.items():
            if name not in self._named:
                self._named.add(name)
                self.refuse(reason, name, f"in round {self._round}")
                log.warning("round %d: refused the report of %s: %s", self._round, name, reason)

    def _release(self) -> None:
        aggregator = self.aggregator
        release = aggregator.release()
        self._released = entered(self._released, self.plan.task, aggregator.counted, self._question_time())
        self._save()
        self.send(release)
        if aggregator.is_root:
            self.tell(Note())  # the station has no other clock to compare its own with
        self._name_culprits()
        self.health.epsilon_spent = aggregator.state.cover.spent
        silent = self._missing()
        log.info(
            "released round %d; %d of %d members were silent%s",
            self._round,
            len(silent),
            aggregator.enrolled,
            f", such as {', '.join(sorted(silent)[:_NAMES_SHOWN])}" if silent else "",
        )

    def _question_time(self) -> float:
        return self.plan.read(self.aggregator.state.announcement or b"").time

    def _save(self) -> None:
        self.store.save(_Stored(self.plan.id, self._round, self.aggregator.state, self._released))
