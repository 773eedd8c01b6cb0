"""Pays what a meter has measured out to the rounds that count, so that nothing is lost or counted twice."""

from decimal import Decimal
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cora.aggregation.fixedpoint import FixedPoint
from cora.aggregation.task import Dated, Task

_ZERO = Decimal(0)


class Use(NamedTuple):
    """All that a meter has measured since it began, in the channel's unit."""

    total: Decimal  # by this round's time
    before: Decimal  # by the time of the interval before
    began: float | None = None  # when it measured the first of that, if that is known


class Payment(NamedTuple):
    """In steps of the channel's resolution."""

    use: int
    arrears: int
    balance: Balance  # if the round counts


class Balance(msgspec.Struct, frozen=True):
    """As of the last round that counted. It is compared with all that was ever measured, so rounding never adds up."""

    round: int
    time: float
    measured: Decimal = _ZERO
    paid: Decimal = _ZERO  # the difference is the backlog
    instalments: int = 0  # the rounds over which the backlog is still to be paid
    shared: bool = False  # whether the node's mates were counted in that round too
    forgotten: bool = False  # the node cannot know what it has paid

    def pay(self, use: Use, now: Dated, scale: FixedPoint, task: Task, *, with_arrears: bool) -> Payment:
        """Use from intervals in which the whole cohort was out is paid at once, as arrears.

        Anything older would show one home, as would a rise beyond the range. It joins the backlog, which goes into the
        ordinary use over as many rounds as it took to build up.
        """
        missed = max(0, task.rounds_between(self, now) - 1)
        paid, measured, total = map(scale.steps, (self.paid, self.measured, use.total), strict=False)
        before = scale.steps(use.before) if missed else measured
        room = min(missed, task.window) if with_arrears and self.shared else 0
        arrears = min(max(before - measured, room * min(scale.lowest, 0)), room * scale.highest)
        backlog = before - arrears - paid
        instalments = max(1, self.instalments + (missed if arrears != before - measured else 0))
        wanted = total - before + round(backlog / instalments)
        current = min(max(wanted, scale.lowest), scale.highest)
        after = replace(self, round=now.round, time=now.time, instalments=instalments - 1, shared=True)
        paid_now = self.paid + scale.decimal(current + arrears)
        return Payment(current, arrears, replace(after, measured=use.total, paid=paid_now))

    def written_off(self, measured: Decimal | None) -> Balance:
        """With all that was `measured` taken for paid or, without that, all that the next reading shows."""
        if measured is None:
            return replace(self, forgotten=True)
        return replace(self, measured=measured, paid=measured, instalments=0, forgotten=False)
