"""The bytes that roles exchange. docs/formats.md has the format."""

import base64
import hashlib
import struct
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

import msgspec

from cora.common.errors import CoraError
from cora.crypto.errors import BadSeal
from cora.crypto.links import verify

VERSION = 3
MAX_ANNOUNCEMENT_BYTES = 65_536

HEADER = struct.Struct(">BB8sQ")  # the fields of _Header
PREFIX_BYTES = HEADER.size + 32  # then the announcement's hash
CONTEXT_BYTES = PREFIX_BYTES + 8  # then the sender; the seal binds all of it
ROUND_BYTES = 8
NO_RECEIPT = -1  # in a report, in place of the round in which the node was last counted


class MessageKind(IntEnum):
    ANNOUNCEMENT = 1
    REPORT = 2
    SUMS = 3


class Reason(StrEnum):
    MALFORMED = "malformed"
    UNKNOWN_VERSION = "unknown_version"
    OTHER_TASK = "other_task"
    PAST_ROUND = "past_round"
    FUTURE_ROUND = "future_round"
    LATE = "late"
    OTHER_ANNOUNCEMENT = "other_announcement"
    UNKNOWN_SENDER = "unknown_sender"
    BAD_SEAL = "bad_seal"
    BAD_SIGNATURE = "bad_signature"
    BAD_PARAMETERS = "bad_parameters"
    BAD_CIPHERTEXT = "bad_ciphertext"
    BAD_PROOF = "bad_proof"
    BAD_ROSTER = "bad_roster"
    BAD_COUNT = "bad_count"
    BROKEN_COHORT = "broken_cohort"
    NO_RECEIPT = "no_receipt"
    BAD_TIME = "bad_time"
    DUPLICATE = "duplicate"
    TOO_SOON = "too_soon"


class Refused(CoraError):
    """A peer's message was not taken, and nothing else changed."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"message refused: {self.reason}" + (f" ({self.detail})" if self.detail else "")


class Announced(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """The body of an announcement."""

    time: float
    key: bytes
    audit_key: bytes
    roster: bytes  # its hash
    slots: bytes  # their hash, since each party gets them from its own copy of the protocol
    parameters: list[bytes]  # per channel, as JSON


class _Header(NamedTuple):
    version: int
    kind: int
    task: bytes
    round: int

    @classmethod
    def of(cls, message: bytes) -> _Header:
        return cls._make(HEADER.unpack_from(message))


class Cell(NamedTuple):
    """One channel of one group. Nodes in no group form the group without a name."""

    group: str
    channel: int


def signed_part(context: bytes, presence: bytes, last_counted: int, commitments: Iterable[bytes]) -> bytes:
    """What a node signs of its report. Each commitment's length is in it, so that none can be cut another way."""
    return msgspec.msgpack.encode(["cora report", context, presence, last_counted, *commitments])


def sender_id(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[: CONTEXT_BYTES - PREFIX_BYTES]


def task_of(message: bytes) -> bytes:
    """The id of the terms that a message says it was made under."""
    return _Header.of(message).task if len(message) >= HEADER.size else b""


def round_of_stored(fields: dict[str, Any]) -> dict[str, Any]:
    """A role's state of format 2 had its round only in its announcement, and its budget in its cover."""
    if "round" in fields:
        return fields
    announced = _Header.of(base64.b64decode(fields["announcement"])).round if fields.get("announcement") else 0
    return fields | {
        "round": max(announced, fields.get("skipped", 0)),
        "epsilon_spent": fields.get("cover", {}).get("spent", 0.0),
    }


def read_announcement(announcement: bytes, station: bytes) -> tuple[int, Announced]:
    """Its round and its body, under any terms. Raises Refused unless the `station` has signed it."""
    try:
        signed = verify(station, announcement)
        header = _Header.of(signed)
        if header.kind != MessageKind.ANNOUNCEMENT:
            raise Refused(Reason.MALFORMED, "another kind of message")
        return header.round, msgspec.msgpack.decode(signed[HEADER.size :], type=Announced)
    except BadSeal:
        raise Refused(Reason.BAD_SIGNATURE) from None
    except (msgspec.DecodeError, struct.error) as error:
        raise Refused(Reason.MALFORMED, str(error)) from None


def read_round(message: bytes, task_id: bytes, kinds: tuple[MessageKind, ...]) -> int:
    """The round in a message's header. Nothing is authenticated yet."""
    if len(message) < HEADER.size:
        raise Refused(Reason.MALFORMED, "too short")
    version, kind, task, round_number = _Header.of(message)
    if version != VERSION:
        raise Refused(Reason.UNKNOWN_VERSION, f"version {version}")
    if kind not in kinds:
        raise Refused(Reason.MALFORMED, "another kind of message")
    if task != task_id:
        raise Refused(Reason.OTHER_TASK)
    return round_number
