"""`cora station`: one round in each interval of the clock, and one row for each, whatever becomes of it."""

import functools
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.protocol import Status
from cora.aggregation.roster import Member, Roster
from cora.aggregation.settings import Settings
from cora.aggregation.wire import Reason, Refused, sender_id
from cora.basestation.results import Row
from cora.basestation.station import Result, Station, StationState
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.crypto import pheutil
from cora.crypto.engines import Decryptor
from cora.live.calls import Call, Ledger, Note, Receipt, entered, entries_of, summed_channels
from cora.live.connection import Message
from cora.live.files.documents import STATION
from cora.live.files.folder import Folder
from cora.live.files.keyfiles import Passphrase
from cora.live.service import Service, log, sender_of
from cora.live.station.feeds import Feeds, Wanted
from cora.live.station.intervals import Intervals
from cora.live.station.results import to_rows

MAX_GAP = 100_000  # intervals that get rows after an outage; a longer gap is taken for a clock that has been set

_PATIENCE = 10.0  # seconds of connection for an overdue release; the root may be reconnecting
_REMINDERS = 3  # in an interval, and again in that patience
_CLOCK_STEP = 2.0  # seconds by which a clock may be set back without a warning
_GAP_ROWS = 10_000  # stored at a time
_NO_ROUND = "no round was held in this interval"
_NO_ANSWER = "the root aggregator did not answer in time"


class _Stored(msgspec.Struct, frozen=True):
    task: bytes = b""  # the id of the terms under which it was stored
    round: int = 0
    station: StationState = msgspec.field(default_factory=StationState)
    counted: Ledger = {}


@functools.lru_cache(4)
def _decryptor(paillier: str) -> Decryptor:
    return Decryptor.of(pheutil.load_private_key(paillier))


def _request_file(folder: Folder) -> Path:
    return folder.path / "recalibrate"


def ask_to_recalibrate(folder: Folder) -> None:
    """The station does so before its next round."""
    if folder.card().role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station calibrates")
    write_file(_request_file(folder), b"", replace=True)


class StationService(Service):
    role = "station"

    def __init__(self, folder: Folder, passphrase: Passphrase, settings: Settings, wanted: Wanted) -> None:
        wanted.check(folder)
        super().__init__(folder, passphrase)
        self.store.admit_readers()
        self._settings, self._intervals = settings, Intervals(self.interval)
        self._feeds = Feeds(wanted, folder, self.store, self.health, self.refused)
        last = next(self.store.last_results(), None)
        # The first interval that has no row.
        self._next = self._intervals.at(last.time) + 1 if last else None
        self._called_at = 0.0  # this and the next are by time.monotonic()
        self._overdue_since: float | None = None
        self._last_release = b""
        self._receipts: dict[str, Receipt] | None = None  # for the open round, once they are signed

    def configure(self) -> None:
        roots, stored = list(self.folder.members().values()), self.store.load(_Stored) or _Stored()
        if len(roots) != 1:
            raise CoraError(f"{self.folder.path} needs one root aggregator; `cora enroll` its card")
        keys, cards = [_decryptor(each.paillier or "") for each in self.keyring.secrets], self.folder.node_cards()
        roster = Roster({name: Member(card.signing, card.group) for name, card in cards.items() if card.signing})
        roster.check(self.plan.task)
        state = stored.station
        if stored.task != self.plan.id:
            cover = state.cover if state.concluded else state.cover.missed(self.plan.task, roster.members)
            state = StationState(cover=cover, skipped=stored.round)
        link = self.keyring.link_from(roots[0])
        self.station = Station(self.plan, self.keyring.signer, keys[-1], link, roster, self._settings, state)
        self._root, self._keys, self._counted = roots[0], keys, stored.counted
        self._names = {sender_id(name): name for name in cards}
        self._open = self.plan.read(state.announcement) if state.announcement and not state.concluded else None
        self._round = self.health.round = stored.round
        self.health.epsilon_spent = state.cover.spent

    def start(self, stack: ExitStack) -> None:
        self._feeds.start(stack, self.events)

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic()]

    def may_change_terms(self) -> bool:
        return self._open is None

    def connected(self) -> None:
        if self.folder.offer_file.exists():
            self.connection.publish(self.folder.topics.offer, self.folder.offer_file.read_bytes(), retain=True)
        self._feeds.connected(self.connection)
        self._overdue_since = None
        self._call()

    def now(self) -> float:
        """The clock that rounds fall on."""
        return time.time()

    def _seconds_left(self, question: Question) -> float:
        """None at all if the clock has been set back to before the round, whose true age is then unknown."""
        age = self.now() - question.time
        return max(0.0, self.interval - age) if age > -_CLOCK_STEP else 0.0

    def _call(self) -> None:
        if not (question := self._open):
            return
        if self._receipts is None:
            signer, nodes = self.keyring.signer, self._names.values() if summed_channels(self.plan.task) else ()
            self._receipts = {
                node: Receipt.issue(signer, question.digest, node, entries_of(node, self._counted)) for node in nodes
            }
        left, roster = self._seconds_left(question), self.station.roster_bytes
        call = Call(question.announcement, left, roster=roster, receipts=self._receipts)
        topic = self.folder.topics.down(self._root.name, STATION)
        self.connection.publish(topic, call.seal(self.keyring.link_to(self._root)), qos=0)
        self._called_at = time.monotonic()

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            if note := Note.read(message.payload):
                self._take_note(note, sender_of(message))
            elif message.payload != self._last_release:  # a reminder may have crossed it
                self._take_release(message.payload, sender_of(message))

    def _take_note(self, note: Note, sender: str) -> None:
        if sender != self._root.name:
            self.refuse(Reason.UNKNOWN_SENDER, sender)
        elif not note.missed:
            self.compare_clocks(sender, time.time() - note.sent_at)
            self._call()
        elif self._open and note.missed == self._open.digest:
            self._give_up(self._open, _NO_ANSWER)

    def _take_release(self, release: bytes, sender: str) -> None:
        question = self._open
        # A rotation leaves the open round under the key before.
        keys = [key for key in self._keys if question and key.public in question.announcement]
        if question and not keys:
            self._give_up(question, "the station's key for this round has been deleted")
        self.station.key = keys[0] if keys else self._keys[-1]
        try:
            results = self.station.conclude(release)
        except Refused as refused:
            self.refuse(refused.reason, sender, refused.detail)
            if self.station.catch_up(release):
                log.warning("the root is ahead of this state; going on after its round")
                self._open = None
            return
        assert question  # or it would have been refused
        self._last_release = release
        totalled = {result.channel for result in results if not result.group and result.total is not None}
        counted = {channel: nodes for channel, nodes in self.station.counted.items() if channel in totalled}
        self._counted = entered(self._counted, self.plan.task, counted, question.time)
        self._record(to_rows(results, question.time))
        self._note_results(results)

    def _note_results(self, results: list[Result]) -> None:
        health = self.health
        health.solved("root")
        health.hear(self._root.name)
        health.epsilon_spent = self.station.state.cover.spent
        for node in set().union(*self.station.counted.values()) & self._names.keys():
            health.hear(self._names[node])
        short = next((result for result in results if result.status == Status.WITHHELD), None)
        if short and short.alarm:
            log.error("round %d is withheld, since %s", self._round, short.cause)
            health.problem("audit", short.cause, "an aggregator has changed the sums; ask the root's owner")
            return
        health.solved("audit")
        if short:
            series = " of ".join(filter(None, [short.channel, short.group]))
            health.problem(
                "withheld",
                f"{series} is withheld: {short.cause}",
                "`cora status` at the aggregator names who is silent",
            )
        else:
            health.solved("withheld")

    def tick(self) -> float:
        if self._open:
            return self._await_release(self._open)
        now = self.now()
        in_reach = self._intervals.first_in_reach(now)
        if self._next is None:
            self._next = in_reach
        if self._next < in_reach:
            self._fill_gap(self._next, in_reach)
            return 0.0
        wait = self._intervals.start(self._next) - now
        self._check_wait(wait)
        if wait > 0:
            return wait
        self.open_round(self._intervals.start(self._next))
        self._call()
        return 0.0

    def _check_wait(self, wait: float) -> None:
        """No row may stand before one that is stored, nor under another time than the clock's. So rounds wait."""
        if wait <= self.interval + _CLOCK_STEP or self._next is None:
            self.health.solved("station clock")
            return
        last = datetime.fromtimestamp(self._intervals.start(self._next - 1), UTC)
        self.health.problem(
            "station clock",
            f"this clock is behind the last result, of {last:%Y-%m-%d %H:%M:%S} UTC, so no round is held",
            "set the clock; if it is right now, see docs/results.md",
        )

    def open_round(self, at: float) -> Question:
        asked = _request_file(self.folder).exists()
        if asked:
            log.info("calibrating anew, as asked")
            self.station.recalibrate()
        self.station.key = self._keys[-1]
        self._open = question = self.plan.read(self.station.announce(at))
        self._round = self.health.round = question.round
        self._overdue_since = self._receipts = None
        self._save([])
        if asked:
            _request_file(self.folder).unlink(missing_ok=True)
        return question

    def _await_release(self, question: Question) -> float:
        """Past its interval the root takes no more readings, but what it has got by then is still welcome."""
        now, left = time.monotonic(), self._seconds_left(question)
        if not left and self._overdue_since is None:
            self._overdue_since = now
            self._call()
        if self._overdue_since is not None and now >= self._overdue_since + _PATIENCE:
            self.health.problem("root", f"{self._root.name} does not answer", "have its owner run `cora status`")
            self._give_up(question, _NO_ANSWER)
            return 0.0
        pause = (self.interval if left else _PATIENCE) / _REMINDERS
        if now >= self._called_at + pause:
            self._call()
        return min(self._called_at + pause - now, left or math.inf)

    def _give_up(self, question: Question, cause: str) -> None:
        log.warning("round %d is withheld: %s", question.round, cause)
        self._record([row._replace(cause=cause) for row in to_rows(self.station.give_up(), question.time)])

    def _fill_gap(self, first: int, stop: int) -> None:
        if stop - first > MAX_GAP:
            log.warning("the clock is %s intervals past the last result; they get no rows", f"{stop - first:,}")
            self._next = stop
            return
        withheld = to_rows(self.station.withheld(_NO_ROUND), 0.0)
        numbers = range(first, min(stop, first + max(1, _GAP_ROWS // len(withheld))))
        log.warning("no round was held in %d interval(s)", len(numbers))
        self._record([row._replace(time=at) for at in map(self._intervals.start, numbers) for row in withheld])

    def _record(self, rows: list[Row]) -> None:
        self._save(rows)
        self._open, self._next = None, self._intervals.at(rows[-1].time) + 1
        self.show(rows)

    def show(self, rows: Sequence[Row]) -> None:
        self._feeds.show(rows)

    def _save(self, rows: list[Row]) -> None:
        self.store.save(_Stored(self.plan.id, self._round, self.station.state, self._counted), rows)
