"""Which use each meter has yet to report. It follows `nodes/balance.py`, from nothing but who was counted when."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cora.aggregation.receipts import NEVER, Count, Ledger
from cora.aggregation.roster import Roster
from cora.aggregation.task import Dated, Task

Span = tuple[float, float]  # from one moment to a later one


def moment(at: Dated, task: Task) -> float:
    """A round's time or, where rounds keep to no clock, its number."""
    return at.time if task.interval else float(at.round)


def has_channel(channels: bytes, number: int) -> bool:
    return bool(int.from_bytes(channels) >> number & 1)


class Debts(msgspec.Struct, omit_defaults=True):
    """How the meters of one total stand after its round."""

    missed: int = 0  # intervals, added up over the counted meters
    arrears: dict[float, int] = {}  # by the moment that they go back to: how many meters paid some
    instalments_since: float | None = None  # the ordinary use holds a share of use that is this old
    owed: list[Span] = []  # use that is still to come
    lost: list[Span] = []  # use that a meter had not paid off when it left
    left: list[float] = []  # the last count of the meters that have just left
    joined: bool = False  # a meter is counted for the first time


class Account(msgspec.Struct, frozen=True, array_like=True, gc=False):
    round: int  # with `time`: the last in which the meter was counted, or the one before its admission
    time: float
    group: str | None  # None once it has left
    counted: bool = False  # ever
    shared: bool = False  # whether its cohort still stands, so that it may pay arrears
    instalments: int = 0  # still to come
    backlog: Span | None = None  # whose use they pay


Accounts = dict[bytes, Account]  # of one channel, by node's id


class _Case(NamedTuple):
    """Mates are alike in all of these, so they are entered together."""

    account: Account
    group: str | None
    is_counted: bool
    last_round: int  # in which it was counted on any channel


def admitted(accounts: Accounts, channel: int, roster: Roster, ledger: Ledger, now: Dated, task: Task) -> Accounts:
    """With an account for each newcomer, and after an upgrade for everyone."""
    before, new = Count(now.round - 1, now.time - (task.interval or 0)), {}
    for node in roster.members.keys() - accounts.keys():
        last = ledger.get(node, before)
        new[node] = Account(last.round, last.time, roster.group(node), counted=has_channel(last.channels, channel))
    return accounts | new


def settled(
    accounts: Accounts, counted: Container[bytes], roster: Roster, ledger: Ledger, now: Dated, task: Task
) -> tuple[Accounts, dict[str, Debts]]:
    """The accounts after a round, and the debts by group. Those of the whole fleet are under the empty name."""
    alike: defaultdict[_Case, list[bytes]] = defaultdict(list)
    for node, account in accounts.items():
        group = roster.group(node) if node in roster.members or node in counted else None
        alike[_Case(account, group, node in counted, ledger.get(node, NEVER).round)].append(node)
    after: Accounts = {}
    debts: defaultdict[str, Debts] = defaultdict(Debts)
    for case, nodes in alike.items():
        account = case.account
        before, current = ({"", group} if group is not None else set() for group in (account.group, case.group))
        if account.counted:
            for group in before - current:
                debts[group].left.append(moment(account, task))
                debts[group].lost += filter(None, [account.backlog])
        if case.group is not None:
            account = _entered(case, len(nodes), [debts[group] for group in current], now, task)
        after |= dict.fromkeys(nodes, replace(account, group=case.group))
    for each in debts.values():
        each.owed = _merged(each.owed)
    return after, debts


def _entered(case: _Case, meters: int, totals: list[Debts], now: Dated, task: Task) -> Account:
    account = replace(case.account, shared=case.account.shared and now.round - case.last_round < task.window)
    since, until = moment(account, task), moment(now, task)
    if not case.is_counted:
        has_a_meter = account.counted or not case.last_round  # and is not a node that only has other channels
        for debts in totals:
            debts.owed += filter(None, [account.backlog, (since, until) if has_a_meter and since < until else None])
        return account
    missed = max(0, task.rounds_between(account, now) - 1)
    at_once = account.shared and not task.epsilon
    instalments, backlog = account.instalments, account.backlog
    if missed and not at_once:
        instalments += missed
        backlog = backlog[0] if backlog else since, until - (task.interval or 1)
    for debts in totals:
        debts.joined |= not account.counted
        debts.missed += meters * min(missed, task.window)
        if missed and at_once:
            debts.arrears[since] = debts.arrears.get(since, 0) + meters
        if backlog:
            oldest = debts.instalments_since
            debts.instalments_since = backlog[0] if oldest is None else min(oldest, backlog[0])
            if instalments > 1:
                debts.owed.append(backlog)
    paid = Account(now.round, now.time, case.group, counted=True, shared=True)
    return replace(paid, instalments=instalments - 1, backlog=backlog) if instalments > 1 else paid


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
