"""What became of a node's earlier reports. Its memory moves on only with a round that counted."""

from collections.abc import Mapping

import msgspec

from cora.aggregation.wire import Reason, Refused
from cora.crypto.errors import BadSeal
from cora.crypto.links import SIGNATURE_BYTES, Signer, verify

_LABEL = "cora receipt"


class Count(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The last round in which a node was counted."""

    round: int = 0
    time: float = 0.0
    channels: bytes = b""  # a bit for each that counted


NEVER = Count()

Ledger = dict[bytes, Count]  # by node's id


def entered(ledger: Ledger, counted: Mapping[bytes, bytes], round_number: int, time: float) -> Ledger:
    """With a round that has `counted` these nodes, each on some channels."""
    return ledger | {node: Count(round_number, time, channels) for node, channels in counted.items()}


class Receipt(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Neither the station nor the root can move a node's memory alone, so each gives its own word."""

    stored: Count = NEVER  # by the station
    released: Count = NEVER  # by the root
    signature: bytes = b""  # the station's, since its word travels through the aggregators

    @property
    def latest(self) -> Count:
        return self.stored if self.stored.round >= self.released.round else self.released

    @classmethod
    def issue(cls, signer: Signer, digest: bytes, node: bytes, stored: Count) -> Receipt:
        return cls(stored, signature=signer.sign(_claim(digest, node, stored))[-SIGNATURE_BYTES:])

    def check(self, station: bytes, digest: bytes, node: bytes) -> None:
        """That the station issued it to this node, with the announcement that has this hash."""
        try:
            verify(station, _claim(digest, node, self.stored) + self.signature)
        except BadSeal:
            raise Refused(Reason.BAD_SIGNATURE, "of the receipt") from None


def _claim(digest: bytes, node: bytes, stored: Count) -> bytes:
    return msgspec.msgpack.encode([_LABEL, digest, node, stored])
