"""A task as it is handed to the other parties, and the station's signed offer of a new revision."""

import hashlib
import re
from typing import Any, Self

import msgspec

from cora import protocols
from cora.aggregation.protocol import Protocol
from cora.aggregation.task import Task
from cora.aggregation.wording import describe
from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.errors import BadSeal
from cora.crypto.links import SIGNATURE_BYTES, Signer, verify
from cora.parties import formats
from cora.parties.cards import fingerprint_of

_OFFER_LABEL = b"cora offer"


class Terms(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One revision of a task."""

    format: int = formats.FORMAT
    id: str = ""  # unlike `task.id`, it outlasts a change of terms. It and the fingerprint are filled in when empty
    revision: int = 1
    fingerprint: str = ""
    station: bytes | None = None  # its key for links, where its card does not travel
    task: Task

    def __post_init__(self) -> None:
        self.task.check_fit_to_share()
        msgspec.structs.force_setattr(self, "id", self.id or hashlib.sha256(self.task.station).hexdigest()[:16])
        if not re.fullmatch(r"[0-9a-f]{16}", self.id):
            raise CoraError("a task's id has 16 hexadecimal digits")
        fingerprint = fingerprint_of(self.id, self.revision, self.station, self.task.digest)
        if self.fingerprint not in ("", fingerprint):
            raise CoraError("it was changed by hand; undo that, and have the station's owner run `cora offer`")
        msgspec.structs.force_setattr(self, "fingerprint", fingerprint)

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return formats.terms(fields)

    def revised(self, revision: int, **changes: Any) -> Self:
        return msgspec.structs.replace(self, revision=revision, fingerprint="", task=self.task.revised(**changes))

    def describe(self, protocol: str | Protocol | None = None) -> dict[str, list[str]]:
        """In plain sentences, by heading. `protocol` is your own, if the task names one that is not installed."""
        return describe(self.task, protocols.for_task(self.task.protocol, protocol))


def _signed_part(terms: Terms) -> bytes:
    return _OFFER_LABEL + msgspec.json.encode([terms.id, terms.revision, terms.station, terms.task.digest])


class Offer(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """New terms, signed by the station, so that they may travel by any way."""

    format: int = formats.FORMAT
    signature: bytes
    terms: Terms

    @classmethod
    def sign(cls, terms: Terms, signer: Signer) -> Offer:
        return cls(signature=signer.sign(_signed_part(terms))[-SIGNATURE_BYTES:], terms=terms)

    def check(self, current: Terms) -> None:
        """Raise unless the station of the `current` terms made this offer, for the same task and key."""
        old, new = current.task, self.terms.task
        if (self.terms.id, self.terms.station, new.station) != (current.id, current.station, old.station):
            raise CoraError("the offer belongs to another task")
        try:
            verify(old.station, _signed_part(self.terms) + self.signature)
        except BadSeal:
            raise CoraError("the offer is not signed by this task's station") from None
        if (new.key_bits, new.engine) != (old.key_bits, old.engine):
            raise CoraError("new terms keep the station's key, so they cannot change its size or the engine")

    def later_than(self, current: Terms) -> Terms:
        self.check(current)
        if self.terms.revision <= current.revision:
            raise CoraError(f"the offer is revision {self.terms.revision}, and {current.revision} is in force already")
        return self.terms
