"""A node's memories, and which of them holds.

Equal attendance hides a node only while nothing else tells it from its mates. So a memory moves on only with a round
that the station and the root both say has counted, and all mates start afresh in the same round.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from cora.aggregation.receipts import Count, Receipt
from cora.nodes.balance import Balance


class Memories(msgspec.Struct, frozen=True):
    """A statistic's memory holds only under the terms that it was made under. A meter's balance outlasts them."""

    task: bytes = b""
    statistics: dict[str, Any] = {}  # by the name of each of the task's channels, in their order
    balances: dict[str, Balance] = {}


class Measured(msgspec.Struct, frozen=True):
    """A meter's total at the last round that the node heard."""

    round: int
    time: float
    total: Decimal


class Unsettled(msgspec.Struct, frozen=True):
    """The memories that go with one report."""

    before: Memories
    after: Memories

    def outcome(self, count: Count) -> Memories:
        before, after, bits = self.before, self.after, int.from_bytes(count.channels)
        counted = {name for number, name in enumerate(after.statistics) if bits >> number & 1}
        return Memories(
            after.task,
            before.statistics | {name: after.statistics[name] for name in counted},
            before.balances | {name: each for name, each in after.balances.items() if name in counted},
        )


class Books(msgspec.Struct, frozen=True):
    last_counted: int = 0  # the round after which `agreed` holds
    agreed: Memories = Memories()
    unsettled: dict[int, Unsettled] = {}  # by round, for each report since
    meters: dict[str, Measured] = {}
    doubt: dict[str, Decimal] | None = None  # while the node keeps silent: each meter's first total since that began
    silent_until: int = 0  # a round
    written_off: float | None = None  # the time of the last round whose amounts may be in no total

    def settled(self, receipt: Receipt, round_number: int, window: int) -> Books:
        """With the receipt that came with this round. The node may answer unless the books are then in `doubt`."""
        books, latest = replace(self, doubt=None, silent_until=0), receipt.latest
        if latest.round > self.last_counted:
            sent = self.unsettled.get(latest.round)
            totals = self.doubt or {}
            if not (sent and receipt.stored == receipt.released):
                if round_number - latest.round < window:
                    return replace(self, doubt=totals, silent_until=latest.round + window)
                books = replace(books, written_off=latest.time if self.meters else None)
            agreed = sent.outcome(latest) if sent else self._without_debts(totals)
            books = replace(books, last_counted=latest.round, agreed=agreed, unsettled={})
        if round_number - books.last_counted >= window:
            balances = {name: replace(each, shared=False) for name, each in books.agreed.balances.items()}
            books = replace(books, agreed=Memories(balances=balances))
        return books

    def _without_debts(self, totals: dict[str, Decimal]) -> Memories:
        """For a node that was counted in a round which it does not remember, and so cannot know what it has paid."""
        balances = self.agreed.balances
        return Memories(balances={name: each.written_off(totals.get(name)) for name, each in balances.items()})

    def sent(self, round_number: int, unsettled: Unsettled, window: int) -> Books:
        """The station takes no round that is a window old, so nothing older is kept."""
        recent = {number: each for number, each in self.unsettled.items() if round_number - number <= window}
        return replace(self, unsettled=recent | {round_number: unsettled})

    def converted(self, meter: str, factor: Decimal) -> Books:
        """With all amounts of this meter in another unit."""

        def of(memories: Memories) -> Memories:
            if (old := memories.balances.get(meter)) is None:
                return memories
            new = replace(old, measured=factor * old.measured, paid=factor * old.paid)
            return replace(memories, balances=memories.balances | {meter: new})

        unsettled = {number: Unsettled(of(each.before), of(each.after)) for number, each in self.unsettled.items()}
        doubt = self.doubt and {name: factor * total if name == meter else total for name, total in self.doubt.items()}
        meters = dict(self.meters)
        if meter in meters:
            meters[meter] = replace(meters[meter], total=factor * meters[meter].total)
        return replace(self, agreed=of(self.agreed), unsettled=unsettled, meters=meters, doubt=doubt)

    def has_heard(self, round_number: int) -> bool:
        """Whether this round has changed the books in a way that must not happen twice."""
        return self.doubt is not None or any(each.round == round_number for each in self.meters.values())

    def memory(self, task: bytes, first: Sequence[Any]) -> Sequence[Any]:
        return list(self.agreed.statistics.values()) if self.agreed.task == task else first
