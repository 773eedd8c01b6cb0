"""A party's state in SQLite. Whatever it sends is here first."""

import fcntl
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from cora.common.errors import CoraError

FORMAT = 1

_State = TypeVar("_State")
_SCHEMA = f"""
CREATE TABLE state (owner TEXT NOT NULL, value BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE inbox (message BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE results (
    round INTEGER NOT NULL, time REAL NOT NULL, channel TEXT NOT NULL, estimate REAL, mean REAL,
    status TEXT NOT NULL, alarm INTEGER NOT NULL, count INTEGER NOT NULL, extras TEXT, UNIQUE (round, channel)
);
PRAGMA user_version = {FORMAT};
"""
_NO_FRESH_START = "Cora never starts afresh, since that could answer or split a round twice; see docs/live.md"


class StoreError(CoraError):
    """State cannot be read or kept, so the service must stop."""


def create(path: Path, owner: str) -> None:
    path.touch(0o600, exist_ok=False)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"BEGIN;{_SCHEMA}")
        database.execute("INSERT INTO state VALUES (?, ?, ?)", (owner, b"null", zlib.crc32(b"null")))


class Store:
    def __init__(self, path: Path, owner: str) -> None:
        self._path = path
        self._lock: TextIO | None = None
        if not path.is_file():
            raise StoreError(f"{path} is missing. {_NO_FRESH_START}")
        with self._reading():
            self._database = database = sqlite3.connect(path, timeout=60)
            # A write-ahead log that is lost or damaged would roll the state back without a word.
            for setting in ("journal_mode = TRUNCATE", "synchronous = FULL", "secure_delete = ON"):
                database.execute(f"PRAGMA {setting}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StoreError(f"{path} has format {version}, and this release reads format {FORMAT}")
            if version != FORMAT or database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails its integrity check")
            if database.execute("SELECT owner FROM state").fetchall() != [(owner,)]:
                raise sqlite3.DatabaseError("it is not this party's")

    def lock(self) -> None:
        """Two services on one state could each answer the same round."""
        self._lock = self._path.with_suffix(".lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another service is running in {self._path.parent}") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, TypeError, UnicodeError) as error:
            raise StoreError(f"{self._path} is damaged or unreadable: {error}. {_NO_FRESH_START}") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise StoreError(
                f"cannot write {self._path}: {error}. Is the disk full? Nothing unstored was sent"
            ) from None

    def _checked(self, query: str) -> list[bytes]:
        rows = self._database.execute(query).fetchall()
        if any(zlib.crc32(value) != crc for value, crc in rows):
            raise sqlite3.DatabaseError("a checksum does not match")
        return [value for value, _ in rows]

    def load(self, kind: type[_State]) -> _State | None:
        """None before the first `save`."""
        with self._reading():
            (value,) = self._checked("SELECT value, crc FROM state")
            return None if value == b"null" else msgspec.json.decode(value, type=kind)

    def save(self, state: object, results: Sequence[Sequence[Any]] = ()) -> None:
        """In one transaction, which also empties the inbox: a new state opens or closes a round."""
        value = msgspec.json.encode(state)
        with self._writing() as database:
            database.execute("UPDATE state SET value = ?, crc = ?", (value, zlib.crc32(value)))
            database.execute("DELETE FROM inbox")
            database.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", results)

    def keep(self, messages: Sequence[bytes]) -> None:
        with self._writing() as database:
            database.executemany("INSERT INTO inbox VALUES (?, ?)", [(each, zlib.crc32(each)) for each in messages])

    def inbox(self) -> list[bytes]:
        with self._reading():
            return self._checked("SELECT message, crc FROM inbox")

    def results(self) -> list[Any]:
        with self._reading():
            return self._database.execute("SELECT * FROM results ORDER BY rowid").fetchall()

    def close(self) -> None:
        self._database.close()
        if self._lock:
            self._lock.close()
