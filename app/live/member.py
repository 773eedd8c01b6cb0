"""What the services of a node and an aggregator share: they are called from above, and answer each round once."""

import math
import time
from abc import abstractmethod
from collections import deque

import msgspec
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.task import Dated
from cora.aggregation.wire import Reason, Refused
from cora.live.connection import Message
from cora.live.files.folder import Folder, Passphrase
from cora.live.service import Service, sender_of
from cora.parties.calls import Call
from cora.parties.cards import STATION, Card
from cora.parties.party import Heard, MemberParty

_BEHIND = Reason.PAST_ROUND, Reason.OTHER_ANNOUNCEMENT
_RECENT_CALLS = 4
_QUIET_INTERVALS = 2
_NOTE_LABEL = b"note"
_LASTING_REFUSALS = {  # each one's subject, cause and fix
    Reason.OTHER_TASK: ("terms", "rounds are held under other terms", "read them with `cora accept`"),
    Reason.NO_RECEIPT: ("receipt", "the station has not enrolled this node", "send its owner this node's card"),
}


class Note(msgspec.Struct, frozen=True, array_like=True):
    """From a member: its clock, and that it wants to be called or has `missed` a round.

    Only the broker vouches for the sender. A forged note can do no more than the broker can: have a round withheld.
    """

    missed: bytes = b""  # the hash of an announcement that came too late to be answered
    sent_at: float = msgspec.field(default_factory=lambda: time.time())

    def __bytes__(self) -> bytes:
        return _NOTE_LABEL + msgspec.msgpack.encode(self)

    @classmethod
    def read(cls, message: bytes) -> Note | None:
        """None for any other message."""
        if not message.startswith(_NOTE_LABEL):
            return None
        try:
            return msgspec.msgpack.decode(message.removeprefix(_NOTE_LABEL), type=cls)
        except msgspec.DecodeError, UnicodeError:
            return None


class MemberService[Own: MemberParty](Service[Own]):
    def __init__(self, folder: Folder, passphrase: Passphrase) -> None:
        super().__init__(folder, passphrase)
        self.pending: Heard | None = None  # but not yet taken up
        self.closes = -math.inf  # when the caller closes the round that it last called for, by time.monotonic()
        self._lags: deque[float] = deque(maxlen=_RECENT_CALLS)
        self._quiet_since = time.monotonic()

    @property
    @abstractmethod
    def last(self) -> Dated:
        """The round that was last taken up."""

    @abstractmethod
    def too_soon(self) -> float:
        """Seconds until the task's pace allows the next round."""

    @abstractmethod
    def is_taken_up(self, heard: Heard) -> bool: ...

    @abstractmethod
    def reminded(self, heard: Heard) -> None:
        """Of the round that was last taken up."""

    def called_out_of_turn(self) -> None:
        """For a round that is not later than the last."""

    @property
    def upstream(self) -> Card:
        return self.party.upstream

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        # At QoS 0 no stale calls queue up; a member that connects asks for one.
        topics = self.folder.topics
        return [(topic, SubscribeOptions(qos=0)) for topic in (topics.down(self.card.name, "+"), topics.offer)]

    def send(self, answer: bytes) -> None:
        self.connection.publish(self.folder.topics.up(self.upstream.name, self.card.name), answer)

    def tell(self, note: Note) -> None:
        self.connection.publish(self.folder.topics.up(self.upstream.name, self.card.name), bytes(note), qos=0)

    def connected(self) -> None:
        self._quiet_since = time.monotonic()
        self.tell(Note())

    def hear(self, message: Message) -> None:
        sender = sender_of(message)
        if message.topic == self.folder.topics.offer:
            self.folder.keep_offer(message.payload)
        elif sender != self.upstream.name:
            self.refuse(Reason.UNKNOWN_SENDER, sender)
            self.health.problem(
                "upstream",
                f"{sender} calls this {self.role}, which sends to {self.upstream.name}",
                f"if it belongs under {sender}, `cora enroll` that card here with --replace",
            )
        elif not self.folder.outdated():  # the service that follows this one will ask to be called
            try:
                self._take_call(self.party.hear(message.payload))
            except Refused as refused:
                self._take_refusal(refused)
            if self.party.in_force != self.folder.terms:
                self.pending = None
                self.folder.put_in_force(self.party.in_force)

    def _take_refusal(self, refused: Refused) -> None:
        self.refuse(refused.reason, self.upstream.name, refused.detail)
        if refused.reason in _LASTING_REFUSALS:
            self._note_caller()
            self.health.problem(*_LASTING_REFUSALS[refused.reason])
        elif refused.reason in _BEHIND:
            self.called_out_of_turn()

    def _note_caller(self) -> None:
        self.health.hear(self.upstream.name)
        self.health.solved("upstream")
        self._quiet_since = time.monotonic()

    def _take_call(self, heard: Heard) -> None:
        self._note_caller()
        for subject, _, _ in _LASTING_REFUSALS.values():
            self.health.solved(subject)
        call, question, delay = heard.call, heard.question, self._delay(heard.call)
        self.compare_clocks(self.upstream.name, time.time() - delay - call.sent_at)
        is_new = not self.is_taken_up(heard)
        if is_new and not (self.pending and self.pending.question.digest == question.digest):
            self.party.plan.check_turn(
                question, self.pending.question if self.pending else self.last, None, time.time()
            )
            if self.pending and self.too_soon() > 0:
                self.refuse(Reason.TOO_SOON, self.upstream.name)
        self.closes = time.monotonic() + min(call.seconds_left, self.interval) - delay
        if is_new:
            self.pending = heard
        else:
            self.reminded(heard)

    def _delay(self, call: Call) -> float:
        """How much longer this call was on its way than the quickest before it. That needs no true clock."""
        self._lags.append(time.monotonic() - call.sent_at)
        return self._lags[-1] - min(self._lags)

    def before_tick(self) -> None:
        if time.monotonic() - self._quiet_since > _QUIET_INTERVALS * self.interval:
            self._quiet_since = time.monotonic()
            self.tell(Note())  # so that the status above names a member that it has not enrolled
        # A reading that is taken after its round has closed would stand under the wrong time.
        if self.pending and time.monotonic() >= self.closes:
            if self.upstream.role == STATION:
                self.tell(Note(missed=self.pending.question.digest))
            self.pending = None
