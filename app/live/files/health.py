"""What a running service notes about itself, for `cora status`. It never holds a reading or a result."""

import logging
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from cora.aggregation.cohorts import Standing
from cora.common.files import writing

NOTES_EVERY = 10.0  # seconds for which new times and counts may wait to be written

_FILE = "health.json"
_MAX_REFUSALS = 1000  # senders' names come from the network
_MAX_TEXT = 300
_log = logging.getLogger("cora")


class Refusal(msgspec.Struct):
    sender: str  # as the message's topic names it; empty if it has none, like a device's reading
    reason: str
    count: int = 0
    last: float = 0.0
    detail: str = ""  # of the last one


class Finding(NamedTuple):
    cause: str
    fix: str


class Problem(msgspec.Struct, frozen=True):
    cause: str
    fix: str
    since: float


class Health(msgspec.Struct):
    """Times are seconds since 1970, by this party's clock."""

    started: float = msgspec.field(default_factory=time.time)
    round: int = 0  # the last that this party took up
    epsilon_spent: float = 0.0  # the sum of the task's epsilon over all rounds that it answered or released
    counted: float = 0.0  # at a node: the time of the last result that holds it
    heard: dict[str, float] = {}  # when each peer last sent something that was accepted
    refusals: dict[str, Refusal] = {}  # since the service started, the latest last
    uncounted: dict[str, Standing] = {}  # by name: the nodes that the last round left out, and why
    problems: dict[str, Problem] = {}  # those that last, by subject, such as "clock"

    def hear(self, peer: str) -> None:
        self.heard[peer] = time.time()

    def refuse(self, reason: str, sender: str = "", detail: str = "") -> None:
        sender = sender[:_MAX_TEXT]
        key = f"{sender}/{reason}"
        refusal = self.refusals.pop(key, Refusal(sender, str(reason)))
        self.refusals[key] = refusal
        refusal.count += 1
        refusal.last, refusal.detail = time.time(), detail[:_MAX_TEXT]
        if len(self.refusals) > _MAX_REFUSALS:
            del self.refusals[next(iter(self.refusals))]

    def problem(self, subject: str, cause: str, fix: str) -> None:
        """Note a problem until it is `solved`. It is logged when it begins, and when its cause changes."""
        known = self.problems.get(subject)
        if known is None or known.cause != cause:
            _log.warning("%s; %s", cause, fix)
        self.problems[subject] = Problem(cause, fix, known.since if known else time.time())

    def solved(self, subject: str) -> None:
        self.problems.pop(subject, None)


def write_health(folder: Path, health: Health) -> None:
    with writing(folder / _FILE, mode=0o600, durable=False) as stream:
        stream.write(msgspec.json.encode(health))


def complete_until(folder: Path) -> float:
    """The time up to which the notes of a running service leave nothing out."""
    path = folder / _FILE
    return max(path.stat().st_mtime if path.exists() else 0.0, time.time() - NOTES_EVERY)


def read_health(folder: Path) -> Health:
    """Empty if the service has never run. These are only notes, so a damaged file counts as none."""
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Health)
    except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError:
        return Health()
