"""A party's state in SQLite. Whatever it sends is here first."""

import fcntl
import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

from cora.basestation.accounts import Debts
from cora.basestation.results import Row, split_label
from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.parties.formats import FORMAT

_RESULTS = """
CREATE TABLE results (
    round INTEGER NOT NULL, time REAL NOT NULL, channel TEXT NOT NULL, estimate REAL, mean REAL,
    status TEXT NOT NULL, alarm INTEGER NOT NULL, count INTEGER NOT NULL, extras TEXT,
    total REAL, uncertainty REAL, "group" TEXT NOT NULL, cause TEXT NOT NULL, arrears REAL, debts TEXT,
    UNIQUE (time, channel, "group")
)"""
_SCHEMA = f"""
CREATE TABLE state (owner TEXT NOT NULL, value BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE inbox (message BLOB NOT NULL, crc INTEGER NOT NULL);
{_RESULTS};
PRAGMA user_version = {FORMAT};
"""
_COLUMNS = [name for name in Row._fields if name != "entry"]  # the column `channel` holds the label
_CHANNEL, _EXTRAS, _DEBTS = map(_COLUMNS.index, ("channel", "extras", "debts"))
_decode_debts = msgspec.json.Decoder(Debts).decode
_UPDATES = ", ".join(f'"{name}" = :{name}' for name in _COLUMNS)
# A late row takes the place of the withheld one.
_INSERT = f"INSERT INTO results VALUES (:{', :'.join(_COLUMNS)}) ON CONFLICT DO UPDATE SET {_UPDATES}"
_NO_FRESH_START = "Cora never starts afresh, since that could answer or split a round twice; see docs/live.md"
_BUSY_SECONDS = 60
_PROBE_SECONDS = 0.2  # `in_use` holds the lock for far less than this


class StoreError(CoraError):
    """State cannot be read or kept, so the service must stop."""


class Columns(NamedTuple):
    """What all stored results need of a table that is written in parts."""

    rows: int
    extras: dict[str, bool]  # by name, whether it is text
    groups: bool
    arrears: bool
    fractions: bool  # of a second, in some time


def _to_record(row: Row) -> dict[str, Any]:
    extras, debts = (msgspec.json.encode(each).decode() if each else None for each in (row.extras, row.debts))
    return row._asdict() | {"channel": row.label, "extras": extras, "debts": debts}


def _to_row(record: Sequence[Any], channels: Container[str]) -> Row:
    fields, label, extras, debts = [*record, None], record[_CHANNEL], record[_EXTRAS], record[_DEBTS]
    if label not in channels:
        fields[_CHANNEL], fields[-1] = split_label(label)
    fields[_EXTRAS] = extras and msgspec.json.decode(extras)
    fields[_DEBTS] = debts and _decode_debts(debts)
    return Row._make(fields)


def create(path: Path, owner: str) -> None:
    path.touch(0o600, exist_ok=False)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"BEGIN;{_SCHEMA}")
        database.execute("INSERT INTO state VALUES (?, ?, ?)", (owner, b"null", zlib.crc32(b"null")))


def _lock_file(path: Path) -> Path:
    return path.with_suffix(".lock")


def in_use(path: Path) -> bool:
    """Whether a service is running on this state."""
    try:
        with _lock_file(path).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class Store:
    def __init__(self, path: Path, owner: str, *, oldest: int = FORMAT, thorough: bool = True) -> None:
        """Only a `thorough` opening reads the whole file, to look for damage."""
        self._path = path
        self._lock: TextIO | None = None
        if not path.is_file():
            raise StoreError(f"{path} is missing. {_NO_FRESH_START}")
        with self._reading():
            self._database = database = sqlite3.connect(path, timeout=_BUSY_SECONDS)
            if database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                database.execute("PRAGMA journal_mode = TRUNCATE")
            # Without fullfsync, macOS leaves a commit in the drive's cache.
            for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                database.execute(f"PRAGMA {setting}")
            (self._format,) = database.execute("PRAGMA user_version").fetchone()
            if self._format > FORMAT:
                raise StoreError(f"{path} has format {self._format}, and this release reads format {FORMAT}")
            if self._format < 1 or (thorough and database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",)):
                raise sqlite3.DatabaseError("it fails its integrity check")
            if self._format < oldest:
                raise StoreError(f"{path} has format {self._format}; run `cora upgrade {path.parent}`")
            if database.execute("SELECT owner FROM state").fetchall() != [(owner,)]:
                raise sqlite3.DatabaseError("it is not this party's")

    def lock(self) -> None:
        """Two services on one state could each answer the same round."""
        path = _lock_file(self._path)
        if not path.exists():
            with suppress(FileExistsError):
                write_file(path, b"", mode=0o600)
        self._lock = path.open("r+")
        for wait in (0, _PROBE_SECONDS):
            time.sleep(wait)
            with suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
        raise StoreError(f"another service is running in {self._path.parent}")

    def admit_readers(self) -> None:
        """With a write-ahead log, no reader can hold up a write.

        Only the station has one: a lost log rolls the state back without a word, which only the station can bear.
        """
        with self._writing() as database:
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA wal_autocheckpoint = 1")  # the file alone is whole, unless a reader is at work

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, TypeError, UnicodeError) as error:
            self._raise_if_busy(error)
            raise StoreError(f"{self._path} is damaged or unreadable: {error}. {_NO_FRESH_START}") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            self._raise_if_busy(error)
            raise StoreError(
                f"cannot write {self._path}: {error}. Is the disk full? Nothing unstored was sent"
            ) from None

    def _raise_if_busy(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise StoreError(f"another program keeps {self._path} locked; end its transaction") from None

    def _checked(self, query: str) -> list[bytes]:
        rows = self._database.execute(query).fetchall()
        if any(zlib.crc32(value) != crc for value, crc in rows):
            raise sqlite3.DatabaseError("a checksum does not match")
        return [value for value, _ in rows]

    def load[State](self, kind: type[State]) -> State | None:
        """None before the first `save`."""
        with self._reading():
            (value,) = self._checked("SELECT value, crc FROM state")
            return None if value == b"null" else msgspec.json.decode(value, type=kind)

    def save(self, state: object, results: Iterable[Row] = ()) -> None:
        """In one transaction, which also empties the inbox: a new state opens or closes a round."""
        value = msgspec.json.encode(state)
        with self._writing() as database:
            database.execute("UPDATE state SET value = ?, crc = ?", (value, zlib.crc32(value)))
            database.execute("DELETE FROM inbox")
            database.executemany(_INSERT, map(_to_record, results))

    def rename_cause(self, causes: Sequence[str], new: str, since: float, until: float) -> None:
        query = "UPDATE results SET cause = ? WHERE cause = ? AND time > ? AND time <= ?"
        with self._writing() as database:
            database.executemany(query, [(new, cause, since, until) for cause in causes])

    def keep(self, messages: Sequence[bytes]) -> None:
        with self._writing() as database:
            database.executemany("INSERT INTO inbox VALUES (?, ?)", [(each, zlib.crc32(each)) for each in messages])

    def inbox(self) -> list[bytes]:
        with self._reading():
            return self._checked("SELECT message, crc FROM inbox")

    def results(self, since: float = -math.inf, channels: Container[str] = ()) -> Iterator[Row]:
        """In the order in which they were stored. A name in `channels` is never taken for a vector's entry."""
        # Each + steers SQLite: it finds the first row by the index, and goes on from there without sorting.
        first = "SELECT min(+rowid) FROM results WHERE time >= ?1"
        query = f"SELECT * FROM results WHERE rowid >= ({first}) AND +time >= ?1 ORDER BY rowid"
        with self._reading():
            yield from (_to_row(record, channels) for record in self._database.execute(query, (since,)))

    def last_results(self, rounds: int = 1, channels: Container[str] = ()) -> Iterator[Row]:
        query = "SELECT min(time) FROM (SELECT DISTINCT time FROM results ORDER BY time DESC LIMIT ?)"
        with self._reading():
            (since,) = self._database.execute(query, (rounds,)).fetchone()
        return self.results(since or 0.0, channels)

    def span(self) -> tuple[float, float] | None:
        """The times of the first result and the last."""
        query = "SELECT (SELECT min(time) FROM results), (SELECT max(time) FROM results)"
        with self._reading():
            first, last = self._database.execute(query).fetchone()
        return None if first is None else (first, last)

    def last_released(self) -> dict[tuple[str, str], float]:
        """By label and group, the time of the last row that was not withheld."""
        query = """SELECT channel, "group", max(time) FROM results WHERE status != 'withheld' GROUP BY 1, 2"""
        with self._reading():
            return {(channel, group): last for channel, group, last in self._database.execute(query)}

    def totals(self) -> dict[tuple[str, str], Decimal]:
        """By label and group, the sum of all rows."""
        query = """SELECT channel, "group", printf('%.15g', total(total)) FROM results GROUP BY 1, 2"""
        with self._reading():
            return {(channel, group): Decimal(total) for channel, group, total in self._database.execute(query)}

    def columns(self) -> Columns:
        """From here on, this store reads the results as they are now."""
        extras = "SELECT DISTINCT key, type = 'text' FROM results, json_each(extras) WHERE type != 'null'"
        others = (
            """SELECT count(*), max("group" != ''), count(arrears), max(round(1000 * time) % 1000 != 0) FROM results"""
        )
        with self._reading():
            self._database.execute("BEGIN")
            rows, groups, arrears, fractions = self._database.execute(others).fetchone()
            return Columns(rows, dict(self._database.execute(extras)), bool(groups), bool(arrears), bool(fractions))

    def upgrade(self, migrated: Callable[[Any, dict[float, int]], object]) -> None:
        """In one transaction; a second time it does nothing. `migrated` gets the state, and each time's round."""
        if self._format == FORMAT:
            return
        # The sums of format 1 were exact.
        added = "mean * count, 0.0 * abs(mean), '', '', NULL, NULL" if self._format == 1 else "NULL, NULL"
        with self._writing() as database:
            state = migrated(self.load(dict), dict(database.execute("SELECT time, round FROM results")))
            database.execute("BEGIN")
            database.execute("ALTER TABLE results RENAME TO old")
            database.execute(_RESULTS)
            database.execute(f"INSERT INTO results SELECT *, {added} FROM old ORDER BY rowid")
            database.execute("DROP TABLE old")
            database.execute(f"PRAGMA user_version = {FORMAT}")
            self.save(state)

    def close(self) -> None:
        self._database.close()
        if self._lock:
            self._lock.close()
