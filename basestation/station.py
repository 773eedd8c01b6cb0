"""The base station: announces rounds, checks who is counted, decrypts and audits the sums, and answers."""

import functools
import math
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from cora.aggregation.attendance import Alike, attended
from cora.aggregation.noise import require_opendp
from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Half, Status
from cora.aggregation.receipts import NEVER, Count, Ledger, entered
from cora.aggregation.roster import Roster
from cora.aggregation.settings import Settings
from cora.aggregation.sums import Sums, check_up_to_date, in_totals, open_sums, places
from cora.aggregation.wire import Cell, MessageKind, Reason, Refused, round_of_stored
from cora.basestation.accounts import Accounts, Debts, admitted, has_channel, settled
from cora.basestation.audit import Audit, AuditFailure, Opened
from cora.basestation.det import Accepted
from cora.basestation.results import Result, ResultSeries
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.engines import Decryptor, Number
from cora.crypto.links import Link, Signer
from cora.crypto.proofs import AuditKey

Halves = tuple[Half, Half]


class StationState(Stored, frozen=True):
    """Secret. Store it before sending an announcement, and together with each round's results.

    It may be carried into new terms. The estimators then start afresh.
    """

    announcement: bytes | None = None
    concluded: bool = True
    accepted: list[Accepted] = []
    estimators: list[Any] = []
    roster: bytes = b""  # as announced
    round: int = 0
    time: float = 0.0
    stored: Count = NEVER  # the last round whose sums were taken
    closed: int = 0  # no sums of this round or an earlier one will be taken
    ledger: Ledger = {}
    accounts: dict[str, Accounts] = {}  # by the name of each meter
    attendance: list[Alike] = []
    epsilon_spent: float = 0.0
    halted: str = ""  # why no further round is held

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return round_of_stored(fields)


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
        self.roster, self.settings = roster or Roster(), (settings or Settings()).for_interval(task.interval)
        self._audit_key = AuditKey(signer.secret)
        self._series = [
            ResultSeries(number, group, plan.protocol.estimator(statistic, self.settings))
            for group in ("", *task.groups)
            for number, statistic in enumerate(plan.statistics)
        ]
        self.estimators = [series.estimator for series in self._series if not series.group]
        self.seen: list[Halves | None] = []  # what the last round's estimators were given, per channel
        self.question = plan.read_stored(state.announcement)
        self._announced = plan.read_roster(state.roster, self.question) if self.question else Roster()
        self.progress = state if self.question else replace(state, concluded=True, closed=state.round)
        if self.question and state.estimators:
            for series, accepted, stored in zip(self._series, state.accepted, state.estimators, strict=True):
                fresh = series.estimator.state
                series.accepted = accepted
                series.estimator.state = msgspec.convert(stored, Any if fresh is None else type(fresh))

    @property
    def state(self) -> StationState:
        """The `progress`, and what the estimators have learned."""
        estimators = [msgspec.to_builtins(series.estimator.state) for series in self._series]
        return replace(self.progress, accepted=[series.accepted for series in self._series], estimators=estimators)

    def _note(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)

    @property
    def round(self) -> int:
        return self.progress.round

    @property
    def roster_bytes(self) -> bytes:
        """The roster of the last announcement. Aggregators need it, and nodes do not."""
        return bytes(self._announced)

    def announce(self, time: float = 0.0) -> bytes:
        """Open the next round, for a time in seconds since 1970. While one is open, this repeats its announcement."""
        progress = self.progress
        if progress.halted:
            raise CoraError(f"{progress.halted}. Each such round lets an aggregator test a guess; `resume` goes on")
        if self.question is None or progress.concluded:
            if self.roster is not self._announced:
                self.roster.check(self.plan.task)
            self.plan.check_time(time, progress)
            parameters = [series.estimator.announce() for series in self._series]
            self.question = question = self.plan.announce(
                self.signer,
                progress.round + 1,
                self.key.public,
                parameters[: len(self.estimators)],  # every group answers the whole fleet's question
                audit_key=self._audit_key.public,
                roster=self.roster,
                time=time,
            )
            self._announced, closed = self.roster, max(progress.closed, question.round - self.plan.task.window - 1)
            self._note(announcement=question.announcement, roster=self.roster_bytes, concluded=False)
            self._note(round=question.round, time=question.time, closed=closed)
            self._open_accounts(question)
        return self.question.announcement

    def _open_accounts(self, question: Question) -> None:
        task, ledger, accounts = self.plan.task, self.progress.ledger, dict(self.progress.accounts)
        for number in self.plan.meters:
            name = task.channels[number].name
            accounts[name] = admitted(accounts.get(name, {}), number, self.roster, ledger, question, task)
        self._note(accounts=accounts)

    def conclude(self, release: bytes) -> list[Result]:
        """From the root's half-sums: a result for each channel, first for the whole fleet and then for each group.

        Anything but the root's answer to the open round raises Refused, and leaves the round open.
        """
        if self.question is None:
            raise self.plan.mismatch(release, None, (MessageKind.SUMS,))
        return self.conclude_late(release, self.question, self._announced)

    def conclude_late(self, release: bytes, question: Question, roster: Roster) -> list[Result]:
        """Likewise for any round that this station has announced and has not closed."""
        plan = self.plan
        if not release.startswith(question.sums_prefix):
            raise plan.mismatch(release, question, (MessageKind.SUMS,))
        sums = open_sums(release, plan, question, self.root, from_root=True)
        if question.round <= self.progress.closed:
            raise Refused(Reason.LATE)
        self.close(question.round)
        try:
            return self._results(sums, question, roster)
        except Refused as breach:
            return self._unanswered(question, Status.WITHHELD, f"the root broke a rule: {breach.detail}", alarm=True)
        except AuditFailure as failure:
            if not plan.task.proofs:  # then a node may be to blame, and the round is one that cannot be trusted
                return self._unanswered(question, Status.EXTRAPOLATED, f"the audit failed: {failure}", alarm=True)
            self._note(halted=f"the audit of round {question.round} failed: {failure}")
            return self._unanswered(question, Status.WITHHELD, f"the audit failed: {failure}", alarm=True)

    def _results(self, sums: Sums[Number], question: Question, roster: Roster) -> list[Result]:
        """Nothing is decrypted unless the list of nodes passes, and nothing is entered unless every total does."""
        plan, progress = self.plan, self.progress
        audit = Audit(plan, question, roster, self.key, self._audit_key)
        members = audit.members(sums)
        check_up_to_date(sums, {node: count.round for node, count in progress.ledger.items()})
        since = plan.task.rounds_between(progress.stored, question)
        attendance = attended(progress.attendance, since, places(sums, plan, roster), plan.task)
        halves: dict[Cell, Halves] = {}
        for pair in sums.pairs:
            if sum(pair.sizes) >= plan.task.quorum:
                halves |= {cell: self._halves(cell, each) for cell, each in audit.open(pair, members).items()}
        counts = {cell: sum(pair.sizes) for pair in sums.pairs for cell in pair.cells}
        self.seen = [None] * len(self.estimators)
        counted = in_totals(sums, plan, roster)
        accounts, debts = self._settle(counted, question)
        results = [
            self._result(series, question, halves, counts, roster.sizes, debts.get(Cell(series.group, series.number)))
            for series in self._series
        ]
        ledger = entered(progress.ledger, counted, question.round, question.time)
        spent = progress.epsilon_spent + (plan.task.epsilon if halves else 0.0)
        self._note(ledger=ledger, accounts=progress.accounts | accounts, attendance=attendance)
        self._note(stored=Count(question.round, question.time), epsilon_spent=spent)
        return results

    def _result(
        self,
        series: ResultSeries,
        question: Question,
        halves: dict[Cell, Halves],
        counts: dict[Cell, int],
        enrolled: Counter[str],
        debts: Debts | None,
    ) -> Result:
        task, too_few = self.plan.task, f"fewer than {self.plan.task.quorum} reports"
        # The whole fleet is all its groups, with the nodes that are in none.
        cells = [Cell(group, series.number) for group in ((series.group,) if series.group else ("", *task.groups))]
        opened = [cell for cell in cells if cell in halves]
        short = [cell for cell in cells if cell in counts and cell not in halves]
        if not opened:
            where = " in each group" if len(cells) > 1 else ""
            cause = "no whole cohort reported" if task.in_cohorts else too_few + where
            result = series.unanswered(question.round, Status.WITHHELD, sum(counts[cell] for cell in short), cause)
            return result if debts is None else series.with_debts(result, debts)
        first, second = functools.reduce(_joined, (halves[cell] for cell in opened))
        in_arrears = series.number in self.plan.in_arrears
        arrears = first.sums[-1] + second.sums[-1] if in_arrears else None
        if in_arrears:
            first, second = first._replace(sums=first.sums[:-1]), second._replace(sums=second.sums[:-1])
        if not series.group:
            self.seen[series.number] = first, second
        series.estimator.announced = question.channels[series.number].parameters
        result = series.judged(question.round, first, second)
        # Those with too few reports must be left out of the whole, or a subtraction would give their sum.
        if left_out := [
            cell.group or "the nodes in no group" for cell in cells if cell not in halves and cell.group in enrolled
        ]:
            why = "no whole cohort" if task.in_cohorts else too_few
            result = replace(result, cause=f"left out, with {why}: {', '.join(left_out)}")
        result = result.out_of(enrolled[series.group] if series.group else enrolled.total())
        return result if debts is None else series.with_debts(result, debts, arrears)

    def _settle(self, counted: dict[bytes, bytes], question: Question) -> tuple[dict[str, Accounts], dict[Cell, Debts]]:
        """Each meter's accounts after a round that has `counted` these nodes, and the debts of each of its totals."""
        task, progress, accounts = self.plan.task, self.progress, {}
        debts: dict[Cell, Debts] = {}
        for number in self.plan.meters:
            name = task.channels[number].name
            nodes = {node for node, channels in counted.items() if has_channel(channels, number)}
            before = progress.accounts.get(name, {})
            accounts[name], by_group = settled(before, nodes, self._announced, progress.ledger, question, task)
            debts |= {Cell(group, number): by_group.get(group, Debts()) for group in ("", *task.groups)}
        return accounts, debts

    def _halves(self, cell: Cell, opened: Opened) -> Halves:
        """With the station's own noise, since the root may be the one who looks at the results."""
        plan, (sizes, totals, first) = self.plan, opened
        noise, known = plan.noise[cell.channel], first is not None
        if first is None:
            first = [total * sizes[0] // sum(sizes) for total in totals]
        if plan.task.epsilon:
            to_first, to_second = noise.laplace(), noise.laplace()
            totals = list(map(sum, zip(totals, to_first, to_second, strict=True)))
            first = list(map(sum, zip(first, to_first, strict=True)))
        sums = plan.layout.blocks[cell.channel].halves(totals, first, sizes)
        deviation, by_slot = noise.deviation / math.sqrt(2), [slot.deviation / math.sqrt(2) for slot in noise.slots]
        return Half(sizes[0], sums[0], deviation, by_slot, known), Half(sizes[1], sums[1], deviation, by_slot, known)

    def close(self, round_number: int) -> None:
        """Take no sums of this round or an earlier one. A round that is open ends, unless it is a later one."""
        progress = self.progress
        if round_number >= progress.round:
            self._note(round=round_number, concluded=True)
        self._note(closed=max(progress.closed, round_number))

    def give_up(self, *, for_good: bool = True) -> list[Result]:
        """End the open round as withheld, when no half-sums came. Unless `for_good`, they may still come late."""
        if self.question is None or self.progress.concluded:
            raise CoraError("no round is open")
        self._note(concluded=True, closed=self.round if for_good else self.progress.closed)
        return self._unanswered(self.question, Status.WITHHELD, "no half-sums came from the root")

    def withheld(self, cause: str) -> list[Result]:
        """Results for an interval in which no round was held."""
        return [series.unanswered(self.round, Status.WITHHELD, 0, cause) for series in self._series]

    def _unanswered(self, question: Question, status: Status, cause: str, alarm: bool = False) -> list[Result]:
        self.seen = [None] * len(self.estimators)
        return [series.unanswered(question.round, status, 0, cause, alarm) for series in self._series]

    def resume(self) -> None:
        """Hold rounds again after a failed audit."""
        self._note(halted="")

    def recalibrate(self) -> None:
        """Accept the field as it now is, and learn it again."""
        if not self.progress.concluded:
            raise CoraError("a round is open; recalibrate between rounds")
        for series in self._series:
            series.estimator.recalibrate()


def _joined(one: Halves, other: Halves) -> Halves:
    """Two groups as one, with the sides kept in balance."""
    if (one[0].size - one[1].size) * (other[0].size - other[1].size) > 0:
        other = other[1], other[0]
    return Half.both(one[0], other[0]), Half.both(one[1], other[1])
