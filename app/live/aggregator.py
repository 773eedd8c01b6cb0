"""`cora aggregator`."""

import enum
import math
import secrets
import time

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.aggregator import AggregatorState
from cora.aggregation.wire import Reason, Refused
from cora.live.connection import Message
from cora.live.files.folder import Folder, Passphrase
from cora.live.member import MemberService, Note
from cora.live.service import log, sender_of
from cora.parties.aggregator import AggregatorParty
from cora.parties.party import Heard

_REMINDERS = 3  # a round has this many stretches of silence before its deadline
_MOST_OF_THE_TIME = 0.9  # the rest is for the release to travel
_NAMES_SHOWN = 5
_BATCH = 512  # reports that are verified together while more come in
_DRAINING_SECONDS = 5.0  # of silence, after which the marker is taken for lost


class _Phase(enum.Enum):
    IDLE = enum.auto()  # no round is open, or the party above has yet to say how much time is left
    CALLING = enum.auto()  # until the deadline
    DRAINING = enum.auto()  # taking the reports that waited at the broker, until the marker comes back behind them
    DRAINED = enum.auto()


def _share(height: int) -> float:
    """Of an interval. Each level waits for half of the time that the level below has left."""
    return 1 - 0.5 ** (height + 1)


class AggregatorService(MemberService[AggregatorParty]):
    """Passes an announcement down only once it is stored, so no report can come before its round."""

    role = "aggregator"

    def __init__(self, folder: Folder, passphrase: Passphrase, deadline: float | None = None) -> None:
        super().__init__(folder, passphrase)
        self._chosen_deadline, self._phase = deadline, _Phase.IDLE
        self._calling_since = self._deadline = self._last_heard = 0.0  # by time.monotonic()
        self._marker = b""
        self._unverified = 0
        self._named: set[str] = set()  # the open round's culprits so far

    def configure(self) -> None:
        party = self._make_party(AggregatorParty, aggregator=self.store.load(AggregatorState))
        for message in self.store.inbox():
            party.receive(message)
        self.party, self._members = party, {card.name: card for card in party.state.members}
        self._note_progress()

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic(), *super().topics()]

    @property
    def last(self) -> AggregatorState:
        return self.party.role.state

    def too_soon(self) -> float:
        return self.plan.pause_left(self.last.opened_at, time.time())

    def is_taken_up(self, heard: Heard) -> bool:
        return heard.call.announcement == self.last.announcement

    def connected(self) -> None:
        """The open round may be long over, so nothing is done about it until the party above calls."""
        self._phase = _Phase.IDLE
        super().connected()

    def reminded(self, heard: Heard) -> None:
        if self.last.released:
            self.send(self.last.released)
        elif self._phase is _Phase.IDLE:
            self.party.take_up(heard, time.time())
            self._start_calling()

    def called_out_of_turn(self) -> None:
        """That tells a station which was restored from a backup where to go on."""
        if overdue := self.party.overdue:
            self.send(overdue)

    def _start_calling(self) -> None:
        now = time.monotonic()
        height = max((card.height + 1 for card in self._members.values() if card.role != "node"), default=0)
        share = _share(height) / (1 if self.party.role.is_root else _share(height + 1))
        left = self.closes - now
        self._deadline = now + min(self._chosen_deadline or share * left, _MOST_OF_THE_TIME * left)
        self._phase, self._calling_since = _Phase.CALLING, now
        self._remind()

    def _remind(self) -> None:
        for name in self.party.missing():
            self._call(name)
        self._last_heard = time.monotonic()

    def _call(self, name: str) -> None:
        left = self._deadline - time.monotonic()
        if left > 0 and self._phase is _Phase.CALLING and not self.pending:
            call = self.party.call_for(name, left, time.time())
            self.connection.publish(self.folder.topics.down(name, self.card.name), call, qos=0)

    def receive(self, messages: list[Message]) -> None:
        accepted, inbox = [], self.folder.topics.up(self.card.name, "")
        for message in messages:
            sender = sender_of(message)
            if not message.topic.startswith(inbox):
                self.hear(message)
            elif sender == self.card.name:
                if self._phase is _Phase.DRAINING and message.payload == self._marker:
                    self._phase = _Phase.DRAINED
            elif Note.read(message.payload):
                self._answer_note(sender)
            elif reason := self.party.receive(message.payload):
                self.refuse(reason, sender)
            else:
                accepted.append(message.payload)
                if sender in self._members:
                    self.health.hear(sender)
        if accepted:
            self.store.keep(accepted)
            self._unverified += len(accepted)
            self._last_heard = time.monotonic()

    def _answer_note(self, sender: str) -> None:
        if sender in self._members:
            self._call(sender)
        else:
            self.refuse(Reason.UNKNOWN_SENDER, sender)

    def tick(self) -> float:
        if self.pending and self.too_soon() <= 0:
            self._open(self.pending)
        if self.pending:  # then the open round is over above
            return self.too_soon()
        if self._phase is _Phase.IDLE:
            return math.inf
        now, drained_by = time.monotonic(), self._last_heard + _DRAINING_SECONDS
        has_drained = self._phase is _Phase.DRAINED or (self._phase is _Phase.DRAINING and now >= drained_by)
        if self.party.complete or has_drained:
            self._release()
            return math.inf
        return drained_by - now if self._phase is _Phase.DRAINING else self._keep_calling(now)

    def _keep_calling(self, now: float) -> float:
        if self._unverified >= _BATCH and self.events.empty():
            self._verify()
            return 0.0
        if now >= self._deadline:
            self._drain()
            return 0.0
        silence = (self._deadline - self._calling_since) / _REMINDERS
        reminder = self._last_heard + silence
        if reminder > self._deadline - silence / 2:  # no answer to it would be in time
            return self._deadline - now
        if now >= reminder and self.events.empty():
            self._remind()
        return reminder - now

    def _drain(self) -> None:
        """Reports that wait at the broker were in time, also after a pause here. A marker comes back behind them."""
        self._phase, self._marker, self._last_heard = _Phase.DRAINING, secrets.token_bytes(16), time.monotonic()
        self.connection.publish(self.folder.topics.up(self.card.name, self.card.name), self._marker)

    def _open(self, heard: Heard) -> None:
        self.pending, abandoned = None, self.last.round if self.party.role.collecting else 0
        try:
            if not self.party.take_up(heard, time.time()):
                self.called_out_of_turn()  # the station calls again once it has the last release
                return
        except Refused as refused:
            self.refuse(refused.reason, self.upstream.name, refused.detail)
            return
        if abandoned:
            log.warning("round %d was over above before it could be released", abandoned)
        self._unverified, self._named = 0, set()
        self._save()
        self._start_calling()
        self._note_strangers()

    def _note_strangers(self) -> None:
        """When a round opens, only the nodes that cannot count are not missing."""
        if strangers := sorted(self._members.keys() - set(self.party.missing())):
            cause = f"the station has not enrolled {', '.join(strangers[:_NAMES_SHOWN])}, so they do not count"
            self.health.problem("roster", cause, "send their cards to its owner, or revoke them here")
        else:
            self.health.solved("roster")

    def _verify(self) -> None:
        self.party.role.verify()
        self._unverified = 0
        self._name_culprits()

    def _name_culprits(self) -> None:
        for name, reason in self.party.culprits.items():
            if name not in self._named:
                self._named.add(name)
                self.refuse(reason, name, f"in round {self.last.round}")
                log.warning("round %d: refused the report of %s: %s", self.last.round, name, reason)

    def _release(self) -> None:
        release, self._phase = self.party.release(), _Phase.IDLE
        self._save()
        self.send(release)
        if self.party.role.is_root:
            self.tell(Note())  # the station has no other clock to compare its own with
        self._name_culprits()
        silent = self.party.missing()
        log.info(
            "released round %d; %d of %d members were silent%s",
            self.last.round,
            len(silent),
            len(self._members),
            f", such as {', '.join(sorted(silent)[:_NAMES_SHOWN])}" if silent else "",
        )

    def _save(self) -> None:
        self.store.save(self.last)
        self._note_progress()

    def _note_progress(self) -> None:
        self.health.round, self.health.epsilon_spent = self.last.round, self.last.epsilon_spent
        self.health.uncounted = self.party.uncounted
