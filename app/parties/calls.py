"""What parties say to each other besides reports and half-sums. docs/formats.md has the bytes."""

import math

import msgspec

from cora.aggregation.cohorts import Standing
from cora.aggregation.receipts import Receipt
from cora.aggregation.wire import Reason, Refused
from cora.crypto.errors import BadSeal
from cora.crypto.links import Link

_CALL_LABEL = b"cora call"
OVERDUE_LABEL = b"cora overdue"


def _unseal[Message](sealed: bytes, link: Link, label: bytes, kind: type[Message]) -> Message:
    try:
        return msgspec.msgpack.decode(link.open(sealed, label), type=kind)
    except BadSeal:
        raise Refused(Reason.BAD_SEAL) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused(Reason.MALFORMED, str(error)) from None


class Call(msgspec.Struct, frozen=True, array_like=True):
    """An announcement on its way down one hop, to one receiver. A reminder is another call."""

    announcement: bytes
    seconds_left: float = 0.0  # until the sender closes the round
    sent_at: float = 0.0
    roster: bytes = b""  # for aggregators only
    receipts: dict[bytes, Receipt] = {}  # by the id of each node at or below the receiver
    standing: Standing | None = None  # for a node: why the last round did not count it
    stored: int = 0  # for the root: the last round whose sums the station has taken
    closed: int = 0  # and the last whose sums it will not take any more

    def seal(self, link: Link) -> bytes:
        return link.seal(msgspec.msgpack.encode(self), _CALL_LABEL)

    @classmethod
    def open(cls, sealed: bytes, link: Link) -> Call:
        call = _unseal(sealed, link, _CALL_LABEL, cls)
        if not math.isfinite(call.seconds_left + call.sent_at):
            raise Refused(Reason.MALFORMED, "its times are not finite")
        return call


class Overdue(msgspec.Struct, frozen=True, array_like=True):
    """The root's last round, for a station that has gone past it or has been restored from a backup.

    The station has signed the announcement, so it need not remember it, and no root can make it skip a round.
    """

    announcement: bytes
    roster: bytes
    release: bytes | None

    def seal(self, link: Link) -> bytes:
        return OVERDUE_LABEL + link.seal(msgspec.msgpack.encode(self), OVERDUE_LABEL)

    @classmethod
    def open(cls, sealed: bytes, link: Link) -> Overdue:
        return _unseal(sealed.removeprefix(OVERDUE_LABEL), link, OVERDUE_LABEL, cls)
