"""The base station: announces rounds, decrypts and audits their half-sums, and answers."""

import functools
import math
from typing import Any

import msgspec
from msgspec.structs import replace

from cora.aggregation.cover import Cover
from cora.aggregation.laplace import require_opendp
from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Half, Status
from cora.aggregation.roster import Roster
from cora.aggregation.settings import Settings
from cora.aggregation.sums import Sums, by_channel, open_sums
from cora.aggregation.wire import CONTEXT_BYTES, Cell, Kind, Reason, Refused, read_round
from cora.basestation.audit import Audit, AuditFailure, Opened
from cora.basestation.det import Accepted
from cora.basestation.results import Result, ResultSeries
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.engines import Decryptor, Number
from cora.crypto.links import Link, Signer
from cora.crypto.proofs import AuditKey

__all__ = ["Result", "Station", "StationState"]

Halves = tuple[Half, Half]


class StationState(Stored, frozen=True):
    """Secret. Store it before sending an announcement, and together with each round's results.

    Without an announcement, the next round is the one after `skipped`. Without estimators, they start afresh.
    """

    announcement: bytes | None = None
    concluded: bool = True
    accepted: list[Accepted] = msgspec.field(default_factory=list)
    estimators: list[Any] = msgspec.field(default_factory=list)
    roster: bytes = b""  # as announced
    cover: Cover = msgspec.field(default_factory=Cover)
    skipped: int = 0


class Station:
    """`root` is the link from the root aggregator. A new `key` or `roster` counts from the next announcement on."""

    def __init__(
        self,
        plan: Plan,
        signer: Signer,
        key: Decryptor,
        root: Link,
        roster: Roster | None = None,
        settings: Settings | None = None,
        state: StationState | None = None,
    ) -> None:
        task, state = plan.task, state or StationState()
        if plan.needs_roster and not isinstance(roster, Roster):
            raise CoraError("the station needs its own Roster, with each node's public signing key")
        if task.epsilon:
            require_opendp()
        self.plan, self.signer, self.key, self.root = plan, signer, key, root
        self.roster, self.settings = roster or Roster(), settings or Settings()
        self._audit_key = AuditKey(signer.secret)
        self._series = [
            ResultSeries(number, group, plan.protocol.estimator(statistic, self.settings))
            for group in ("", *task.groups)
            for number, statistic in enumerate(plan.statistics)
        ]
        self.estimators = [series.estimator for series in self._series if not series.group]
        self.seen: list[Halves | None] = []  # what the last round's estimators were given, per channel
        self.counted: dict[str, set[bytes]] = {}  # by channel: the ids in the last round's total
        self._question = plan.read(state.announcement) if state.announcement else None
        self._announced = plan.read_roster(state.roster, self._question) if self._question else Roster()
        self._concluded, self._skipped, self._cover = state.concluded, state.skipped, state.cover
        if state.estimators:
            for series, accepted, stored in zip(self._series, state.accepted, state.estimators, strict=True):
                fresh = series.estimator.state
                series.accepted = accepted
                series.estimator.state = msgspec.convert(stored, Any if fresh is None else type(fresh))

    @property
    def state(self) -> StationState:
        return StationState(
            self._question.announcement if self._question else None,
            self._concluded,
            [series.accepted for series in self._series],
            [msgspec.to_builtins(series.estimator.state) for series in self._series],
            self.roster_bytes,
            self._cover,
            self._skipped,
        )

    @property
    def round(self) -> int:
        return self._question.round if self._question else 0

    @property
    def roster_bytes(self) -> bytes:
        """The roster of the last announcement. Aggregators need it, and nodes do not."""
        return bytes(self._announced)

    def announce(self, time: float = 0.0) -> bytes:
        """Open the next round, for a time in seconds since 1970. While one is open, this repeats its announcement."""
        if self._question is None or self._concluded:
            if self.roster is not self._announced:
                self.roster.check(self.plan.task)
            parameters = [series.estimator.announce() for series in self._series]
            self._question = self.plan.announce(
                self.signer,
                max(self.round, self._skipped) + 1,
                self.key.public,
                parameters[: len(self.estimators)],  # every group answers the whole fleet's question
                audit_key=self._audit_key.public,
                roster=self.roster,
                time=time,
            )
            self._announced, self._concluded = self.roster, False
        return self._question.announcement

    def conclude(self, release: bytes) -> list[Result]:
        """From the root's half-sums: a result for each channel, first for the whole fleet and then for each group.

        Anything but the root's answer to the open round raises Refused, and leaves the round open.
        """
        plan, question = self.plan, self._question
        if question is None or not release.startswith(question.sums_prefix):
            raise plan.mismatch(release, question, (Kind.SUMS,))
        sums = open_sums(release, plan, question, self.root, from_root=True)
        if self._concluded:
            raise Refused(Reason.LATE)
        counts = {cell: sum(pair.sizes) for pair in sums.pairs for cell in pair.cells}
        try:
            halves = self._open(sums, question)
        except AuditFailure as failure:
            # Without proofs a node may be to blame, and the round is one that cannot be trusted.
            status = Status.WITHHELD if plan.task.proofs else Status.EXTRAPOLATED
            return self._close(status, f"the audit failed: {failure}", alarm=True)
        self._concluded = True
        self.seen = [self._of(series, halves) for series in self._series if not series.group]
        return [self._result(series, question, halves, counts) for series in self._series]

    def _cells(self, series: ResultSeries) -> list[Cell]:
        """The whole fleet is all its groups, with the nodes that are in none."""
        groups = (series.group,) if series.group else ("", *self.plan.task.groups)
        return [Cell(group, series.number) for group in groups]

    def _of(self, series: ResultSeries, halves: dict[Cell, Halves]) -> Halves | None:
        parts = [halves[cell] for cell in self._cells(series) if cell in halves]
        return functools.reduce(_joined, parts) if parts else None

    def _result(
        self, series: ResultSeries, question: Question, halves: dict[Cell, Halves], counts: dict[Cell, int]
    ) -> Result:
        own = self._of(series, halves) if series.group else self.seen[series.number]
        cells, too_few = self._cells(series), f"fewer than {2 * self.plan.task.min_half} reports"
        short = [cell for cell in cells if cell in counts and cell not in halves]
        if own is None:
            cause = f"{too_few} in each group" if len(cells) > 1 else too_few
            return series.unanswered(question.round, Status.WITHHELD, sum(counts[cell] for cell in short), cause)
        series.estimator.announced = question.channels[series.number].parameters
        result = series.judged(question.round, *own)
        if short:  # with them in the whole, a subtraction would give their sum
            names = ", ".join(cell.group or "the nodes in no group" for cell in short)
            return replace(result, cause=f"left out, with {too_few}: {names}")
        return result

    def _open(self, sums: Sums[Number], question: Question) -> dict[Cell, Halves]:
        """Nothing changes unless every total passes."""
        plan = self.plan
        audit = Audit(plan, question, self._announced, self.key, self._audit_key)
        members = audit.members(sums)
        cover = self._cover.after(plan.task, members) if plan.noisy else self._cover
        opened: dict[Cell, Opened] = {}
        for pair in sums.pairs:
            if pair.cells[0] in members:
                opened |= audit.open(pair, members, cover)
        self._cover, self.counted = cover, by_channel(members, plan) if plan.names_nodes else {}
        return {cell: self._halves(cell, each) for cell, each in opened.items()}

    def _halves(self, cell: Cell, opened: Opened) -> Halves:
        """With the station's own noise, since the root may be the one who looks at the results."""
        plan, (sizes, totals, first, pieces) = self.plan, opened
        noise = plan.noise[cell.channel]
        deviation, by_slot = 0.0, [0.0] * len(noise.slots)
        if noise.active:
            levels = self._cover.levels(plan.task, cell)
            to_first, to_second = noise.for_halves(noise.lasting(self._cover.key, b"cover", levels.levels), sizes)
            totals = list(map(sum, zip(totals, to_first, to_second, strict=True)))
            first = list(map(sum, zip(first, to_first, strict=True)))
            deviation = noise.deviation(pieces + levels.pieces) / math.sqrt(2)
            by_slot = [slot.deviation(pieces + levels.pieces) / math.sqrt(2) for slot in noise.slots]
        sums = plan.layout.blocks[cell.channel].halves(totals, first, sizes)
        return Half(sizes[0], sums[0], deviation, by_slot), Half(sizes[1], sums[1], deviation, by_slot)

    def catch_up(self, release: bytes) -> bool:
        """For a station restored from a backup: if the root has released a round unknown here, go on after it."""
        try:
            number = read_round(release, self.plan.id, (Kind.SUMS,))
            self.root.open(release[CONTEXT_BYTES:], release[:CONTEXT_BYTES])
        except CoraError:
            return False
        if number < self.round or (self._question and release.startswith(self._question.sums_prefix)):
            return False
        self._concluded, self._skipped = True, max(self._skipped, number)
        self._cover = self._cover.missed(self.plan.task, self.roster.members)
        return True

    def give_up(self) -> list[Result]:
        """Close the open round as withheld, when no half-sums came."""
        if self._concluded:
            raise CoraError("no round is open")
        return self._close(Status.WITHHELD, "no half-sums came from the root")

    def withheld(self, cause: str) -> list[Result]:
        """Results for an interval in which no round was held."""
        return [series.unanswered(self.round, Status.WITHHELD, 0, cause) for series in self._series]

    def _close(self, status: Status, cause: str, alarm: bool = False) -> list[Result]:
        self._concluded, self.seen, self.counted = True, [None] * len(self.estimators), {}
        self._cover = self._cover.missed(self.plan.task, self._announced.members)
        return [series.unanswered(self.round, status, 0, cause, alarm) for series in self._series]

    def recalibrate(self) -> None:
        """Accept the field as it now is, and learn it again."""
        if not self._concluded:
            raise CoraError("a round is open; recalibrate between rounds")
        for series in self._series:
            series.estimator.recalibrate()


def _joined(one: Halves, other: Halves) -> Halves:
    """Two groups as one, with the sides kept in balance."""
    if (one[0].size - one[1].size) * (other[0].size - other[1].size) > 0:
        other = other[1], other[0]
    return Half.both(one[0], other[0]), Half.both(one[1], other[1])
