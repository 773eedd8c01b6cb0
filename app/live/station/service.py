"""`cora station`: one round in each interval of the clock, and one row for each, whatever becomes of it."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Literal

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.aggregation.plan import Question
from cora.aggregation.protocol import Status
from cora.aggregation.settings import Settings
from cora.aggregation.wire import Reason, Refused
from cora.basestation.results import LOST, Result, Row
from cora.basestation.station import StationState
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.live.connection import Message
from cora.live.files.folder import Folder, Passphrase
from cora.live.member import Note
from cora.live.service import Service, log, sender_of
from cora.live.station.feeds import Feeds, Wanted
from cora.live.station.results import to_rows
from cora.parties.cards import STATION
from cora.parties.station import StationParty

MAX_GAP = 100_000  # intervals that get rows after an outage; a longer gap is taken for a clock that has been set

_PATIENCE = 10.0  # seconds of connection for an overdue release; the root may be reconnecting
_REMINDERS = 3  # in an interval, and again in that patience
_CLOCK_STEP = 2.0  # seconds by which a clock may be set back without a warning
_GAP_ROWS = 10_000  # stored at a time
_NO_ROUND = "no round was held in this interval"
_NO_ANSWER = "the root aggregator did not answer in time"
_HALTED = "no round is held after a failed audit, until the station's owner runs `cora resume`"


class Intervals:
    """They are numbered from 1970 in UTC, so an interval that divides the hour falls on it."""

    def __init__(self, seconds: float) -> None:
        self._milliseconds = max(1, round(1000 * seconds))

    def start(self, number: int) -> float:
        return number * self._milliseconds / 1000

    def at(self, time: float) -> int:
        return round(1000 * time) // self._milliseconds

    def after(self, time: float) -> int:
        """The first that begins a whole interval later, also when that time fell on another interval's start."""
        return self.at(time - 0.001) + 2

    def first_in_reach(self, now: float) -> int:
        """The first that still has half of its time left. A round that began later could hardly be answered."""
        return math.floor(1000 * now / self._milliseconds + 0.5)


def ask(folder: Folder, request: Literal["recalibrate", "resume"]) -> None:
    """The station does so before its next round."""
    if folder.card().role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station can {request}")
    write_file(folder.path / request, b"", replace=True)


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


class StationService(Service[StationParty]):
    role = "station"

    def __init__(self, folder: Folder, passphrase: Passphrase, settings: Settings, wanted: Wanted) -> None:
        wanted.check(folder)
        super().__init__(folder, passphrase)
        self.store.admit_readers()
        self._settings, self._intervals = settings, Intervals(self.interval)
        self._feeds = Feeds(wanted, folder, self.store, self.health, self.refused)
        last = next(self.store.last_results(), None)
        self._next = self._intervals.after(last.time) if last else None  # the first interval that has no row
        self._called_at = 0.0  # this and the next are by time.monotonic()
        self._overdue_since: float | None = None
        self._last_release = b""

    def configure(self) -> None:
        roots = list(self.folder.members().values())
        if len(roots) != 1:
            raise CoraError(f"{self.folder.path} needs one root aggregator; `cora enroll` its card")
        self.party = self._make_party(StationParty, station=self.store.load(StationState), settings=self._settings)
        self._root = roots[0]
        self._note_progress()

    def start(self, stack: ExitStack) -> None:
        self._feeds.start(stack, self.events)

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic()]

    def may_change_terms(self) -> bool:
        return self.party.open_round is None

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
        if question := self.party.open_round:
            call = self.party.call(self._seconds_left(question), time.time())
            self.connection.publish(self.folder.topics.down(self._root.name, STATION), call, qos=0)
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
        elif (question := self.party.open_round) and note.missed == question.digest:
            self._give_up(question)

    def _take_release(self, release: bytes, sender: str) -> None:
        party, rows = self.party, []
        question, before = party.open_round, party.role.progress
        try:
            results = party.conclude(release)
            rows, self._last_release = to_rows(results, party.concluded_time), release
            self._note_results(results)
        except Refused as refused:
            self.refuse(refused.reason, sender, refused.detail)
        if party.role.progress is before:
            return
        if question and not party.open_round and all(row.time != question.time for row in rows):
            rows += to_rows(party.role.withheld(_NO_ANSWER), question.time)
        self._record(rows)
        if party.lost_until is not None:
            self._note_loss(before.stored.time, party.lost_until)
        self._call()  # the root has waited for its last release to be settled

    def _note_loss(self, since: float, until: float) -> None:
        self.party.lost_until = None
        self.store.rename_cause((_NO_ROUND, _NO_ANSWER), LOST, since, until)
        self._feeds.rewritten()
        cause = f"the station was restored from a backup, and lacks the results up to {_moment(until)}"
        shortfall = "; totals fall short by the use in those rounds" if self.plan.meters else ""
        self.health.problem("restored", cause + shortfall, "their rows say so; take them from a later export, if any")

    def _note_results(self, results: list[Result]) -> None:
        health = self.health
        health.solved("root")
        for name in (self._root.name, *self.party.counted()):
            health.hear(name)
        short = next((result for result in results if result.status == Status.WITHHELD), None)
        if short is None:
            health.solved("withheld")
        elif short.alarm:
            log.error("round %d is withheld, since %s", short.round, short.cause)
            health.problem("withheld", short.cause, "an aggregator has cheated or is faulty; ask the root's owner")
        else:
            series = " of ".join(filter(None, [short.channel, short.group]))
            fix = "`cora status` at the aggregator says who is not counted, and why"
            health.problem("withheld", f"{series} is withheld: {short.cause}", fix)

    def tick(self) -> float:
        if question := self.party.open_round:
            return self._await_release(question)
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
        if wait <= 2 * self.interval + _CLOCK_STEP or self._next is None:
            self.health.solved("station clock")
            return
        last = _moment(self._intervals.start(self._next - 1))
        self.health.problem(
            "station clock",
            f"this clock is behind the last result, of {last}, so no round is held",
            "set the clock; if it is right now, see docs/results.md",
        )

    def open_round(self, at: float) -> None:
        actions = {"recalibrate": self.party.recalibrate, "resume": self.party.resume}
        asked = [name for name in actions if (self.folder.path / name).exists()]
        for name in asked:
            log.info("the owner has asked to %s", name)
            actions[name]()
        if self.party.role.progress.halted:
            self._record(to_rows(self.party.role.withheld(_HALTED), at))
        else:
            self.party.begin(at)
            self._overdue_since = None
            self._save([])
        for name in asked:
            (self.folder.path / name).unlink(missing_ok=True)

    def _await_release(self, question: Question) -> float:
        """Past its interval the root takes no more readings, but what it has got by then is still welcome."""
        now, left = time.monotonic(), self._seconds_left(question)
        if not left and self._overdue_since is None:
            self._overdue_since = now
            self._call()
        if self._overdue_since is not None and now >= self._overdue_since + _PATIENCE:
            self.health.problem("root", f"{self._root.name} does not answer", "have its owner run `cora status`")
            self._give_up(question)
            return 0.0
        pause = (self.interval if left else _PATIENCE) / _REMINDERS
        if now >= self._called_at + pause:
            self._call()
        return min(self._called_at + pause - now, left or math.inf)

    def _give_up(self, question: Question) -> None:
        """If the root has released it all the same, that row comes late."""
        log.warning("round %d is withheld: %s", question.round, _NO_ANSWER)
        rows = to_rows(self.party.give_up(for_good=False), question.time)
        self._record([row._replace(cause=_NO_ANSWER) for row in rows])

    def _fill_gap(self, first: int, stop: int) -> None:
        if stop - first > MAX_GAP:
            log.warning("the clock is %s intervals past the last result; they get no rows", f"{stop - first:,}")
            self._next = stop
            return
        withheld = to_rows(self.party.role.withheld(_NO_ROUND), 0.0)
        numbers = range(first, min(stop, first + max(1, _GAP_ROWS // len(withheld))))
        log.warning("no round was held in %d interval(s)", len(numbers))
        self._record([row._replace(time=at) for at in map(self._intervals.start, numbers) for row in withheld])

    def _record(self, rows: list[Row]) -> None:
        self._save(rows)
        if rows:
            self._next = max(self._next or 0, self._intervals.after(rows[-1].time))
            self.show(rows)

    def show(self, rows: Sequence[Row]) -> None:
        self._feeds.show(rows)

    def _save(self, rows: list[Row]) -> None:
        self.store.save(self.party.role.state, rows)
        self._note_progress()

    def _note_progress(self) -> None:
        progress = self.party.role.progress
        self.health.round, self.health.epsilon_spent = progress.round, progress.epsilon_spent
        if progress.halted:
            fix = f"an aggregator has changed the sums. Once that is mended, `cora resume {self.folder.path}`"
            self.health.problem("audit", f"no round is held, since {progress.halted}", fix)
        else:
            self.health.solved("audit")
