"""What the services say to each other besides reports and half-sums. docs/architecture.md has the format."""

import math
import time
from collections.abc import Collection, Mapping

import msgspec

from cora.aggregation.task import Task
from cora.aggregation.wire import Reason, Refused, sender_id
from cora.crypto.errors import BadSeal
from cora.crypto.links import Link, Signer, verify

Times = dict[str, float]  # by channel, the time of a round
Ledger = dict[str, dict[bytes, float]]  # by channel and node's id, the time of the last round with its reading

_CALL_LABEL = b"cora call"
_RECEIPT_LABEL = "cora receipt"
_NOTE_LABEL = b"note"


def summed_channels(task: Task) -> list[str]:
    """Those whose amounts add up over time, so that none may be lost or counted twice."""
    return [channel.name for channel in task.channels if channel.kind != "level"]


def entered(ledger: Ledger, task: Task, nodes: Mapping[str, Collection[bytes]], at: float) -> Ledger:
    """With a round's `nodes`, by channel."""
    return ledger | {
        name: ledger.get(name, {}) | dict.fromkeys(nodes.get(name, ()), at) for name in summed_channels(task)
    }


def entries_of(node: str, ledger: Ledger) -> Times:
    own = sender_id(node)
    return {channel: times[own] for channel, times in ledger.items() if own in times}


class Receipt(msgspec.Struct, frozen=True, array_like=True):
    """What became of one node's earlier reports. A node whose amount was lost sends it again.

    Nobody can make it do so alone: the station signs its part, and the root adds its own.
    """

    counted: Times  # the last round in which its reading went into a stored total
    signature: bytes
    released: Times = {}  # the last round in which the root released its reading in a sum

    @classmethod
    def issue(cls, signer: Signer, digest: bytes, node: str, counted: Times) -> Receipt:
        claim = _claim(digest, node, counted)
        return cls(counted, signer.sign(claim).removeprefix(claim))

    def check(self, station: bytes, digest: bytes, node: str) -> None:
        """That the station issued it to this node, with the announcement that has this hash."""
        try:
            verify(station, _claim(digest, node, self.counted) + self.signature)
        except BadSeal:
            raise Refused(Reason.BAD_SIGNATURE, "of the receipt") from None


def _claim(digest: bytes, node: str, counted: Times) -> bytes:
    return msgspec.msgpack.encode([_RECEIPT_LABEL, digest, node, counted])


class Call(msgspec.Struct, frozen=True, array_like=True):
    """An announcement on its way down one hop, to one receiver. A reminder is another call."""

    announcement: bytes
    seconds_left: float  # until the sender closes the round
    sent_at: float = msgspec.field(default_factory=lambda: time.time())
    roster: bytes = b""  # for aggregators only
    receipts: dict[str, Receipt] = {}  # for the nodes at or below the receiver, if the task adds up amounts

    def seal(self, link: Link) -> bytes:
        return link.seal(msgspec.msgpack.encode(self), _CALL_LABEL)

    @classmethod
    def open(cls, sealed: bytes, link: Link) -> Call:
        try:
            call = msgspec.msgpack.decode(link.open(sealed, _CALL_LABEL), type=cls)
        except BadSeal:
            raise Refused(Reason.BAD_SEAL) from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Refused(Reason.MALFORMED, str(error)) from None
        if not math.isfinite(call.seconds_left + call.sent_at):
            raise Refused(Reason.MALFORMED, "its times are not finite")
        return call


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
