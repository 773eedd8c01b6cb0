"""What a node and an aggregator share: they are called from above, and answer each round once."""

import math
import time
from abc import abstractmethod
from collections import deque

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.wire import HEADER, Reason, Refused
from cora.live.calls import Call, Note, Times, summed_channels
from cora.live.connection import Message
from cora.live.files.documents import STATION, Card
from cora.live.files.folder import Folder
from cora.live.files.keyfiles import Passphrase
from cora.live.service import Service, sender_of

_BEHIND = Reason.PAST_ROUND, Reason.OTHER_ANNOUNCEMENT
_RECENT_CALLS = 4
_QUIET_INTERVALS = 2
_NO_RECEIPT = "no_receipt"


class Member(Service):
    upstream: Card

    def __init__(self, folder: Folder, passphrase: Passphrase) -> None:
        super().__init__(folder, passphrase)
        self.pending: Question | None = None  # heard, but not yet taken up
        self.call = Call(b"", 0.0)  # the last that was accepted
        self.closes = -math.inf  # when the caller closes that round, by time.monotonic()
        self.counted: Times = {}  # this and the next are from a node's receipt for the pending round
        self.released: Times = {}
        self._lags: deque[float] = deque(maxlen=_RECENT_CALLS)
        self._quiet_since = time.monotonic()

    @abstractmethod
    def answered(self) -> tuple[int, bytes, float | None, bytes | None]:
        """Of the last round taken up: its number, its announcement's hash, the time, and the stored answer."""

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
        else:
            try:
                self._take_call(Call.open(message.payload, self.keyring.link_from(self.upstream)))
            except Refused as refused:
                self.refuse(refused.reason, sender, refused.detail)
                answer = self.answered()[3]
                if answer and self.upstream.role == STATION and refused.reason in _BEHIND:
                    self.send(answer)  # it tells a station that was restored from a backup where to go on

    def _take_call(self, call: Call) -> None:
        self.health.hear(self.upstream.name)
        self._quiet_since = time.monotonic()
        self.health.solved("upstream")
        delay = self._delay(call)
        question = self._read_announcement(call.announcement)
        if question is None:
            return
        last_round, last_digest, _, _ = self.answered()
        is_new = question.digest != last_digest
        if is_new and not (self.pending and self.pending.digest == question.digest):
            self.plan.check_turn(question, self.pending.round if self.pending else last_round, None, 0.0)
            if self.pending and self.too_soon() > 0:
                self.refuse(Reason.TOO_SOON, self.upstream.name)
        if is_new and self.role == "node" and not self._take_receipt(call, question):
            return
        self.call, self.closes = call, time.monotonic() + min(call.seconds_left, self.interval) - delay
        if self.role != "node":
            self.compare_clocks(self.upstream.name, time.time() - delay - call.sent_at)
        if is_new:
            self.pending = question
            if noise := question.setting.noise if question.setting else question.encryptor.noise:
                noise.stay_small()  # so few encryptions a round never pay for a large table
        else:
            self.reminded()

    def _delay(self, call: Call) -> float:
        """How much longer this call was on its way than the quickest before it. That needs no true clock."""
        self._lags.append(time.monotonic() - call.sent_at)
        return self._lags[-1] - min(self._lags)

    def _read_announcement(self, announcement: bytes) -> Question | None:
        """None if it puts other terms in force, which this party's owner has accepted."""
        try:
            question = self.plan.read(announcement)
        except Refused as refused:
            if refused.reason != Reason.OTHER_TASK:
                raise
            _, _, task_id, _ = HEADER.unpack_from(announcement)
            if self.folder.outdated() or self.folder.switch_terms(task_id):
                return None
            self.health.problem("terms", "rounds are held under other terms", "read them with `cora accept`")
            raise
        self.health.solved("terms")
        return question

    def _take_receipt(self, call: Call, question: Question) -> bool:
        """Without one, a node cannot tell whether its last amount must be sent again."""
        if not summed_channels(self.plan.task):
            return True
        receipt = call.receipts.get(self.card.name)
        if receipt is None:
            self.refuse(_NO_RECEIPT, self.upstream.name)
            self.health.problem("receipt", "the station has not enrolled this node", "send its owner this node's card")
            return False
        receipt.check(self.plan.task.station, question.digest, self.card.name)
        self.health.solved("receipt")
        self.counted, self.released = receipt.counted, receipt.released
        return True

    def reminded(self) -> None:
        """Of the round that was last taken up."""
        if answer := self.answered()[3]:
            self.send(answer)

    def before_tick(self) -> None:
        if time.monotonic() - self._quiet_since > _QUIET_INTERVALS * self.interval:
            self._quiet_since = time.monotonic()
            self.tell(Note())  # so that the status above names a member that it has not enrolled
        # A reading that is taken after its round has closed would stand under the wrong time.
        if self.pending and time.monotonic() >= self.closes:
            if self.upstream.role == STATION:
                self.tell(Note(missed=self.pending.digest))
            self.pending = None

    def too_soon(self) -> float:
        """Seconds until the task's pace allows the next round."""
        last = self.answered()[2]
        return 0.0 if last is None else self.plan.task.min_interval - abs(time.time() - last)
