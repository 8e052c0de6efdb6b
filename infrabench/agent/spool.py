"""Results that the collector has not yet committed, kept in memory and mirrored on disk."""

import logging
import sqlite3
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from infrabench.core.errors import InputError
from infrabench.wire import infrabench_pb2 as wire

VERSION = 1
MAX_BYTES = 64 * 2**20
_SCHEMA = f"""
PRAGMA locking_mode = EXCLUSIVE;  -- which lets WAL work on a network file system
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS results (number INTEGER PRIMARY KEY, last INTEGER, result BLOB);
PRAGMA user_version = {VERSION};
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    number: int
    last: bool  # the task's outcome
    result: wire.Result


class Spool:
    def __init__(self, path: Path | None, limit: int = MAX_BYTES) -> None:
        """With no path, results last only as long as the process."""
        self._db, self._limit, self._failing = None, limit, False
        self._entries: deque[Entry] = deque()
        try:
            if path:
                self._db = sqlite3.connect(path, isolation_level=None)
                if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                    raise InputError(f"{path}: format {version} is newer than this infrabench")
                self._db.executescript(_SCHEMA)
                rows = self._db.execute("SELECT * FROM results ORDER BY number")
                self._entries += (Entry(n, last, wire.Result.FromString(r)) for n, last, r in rows)
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}") from None
        self._next = self._entries[-1].number + 1 if self._entries else 0
        self._bytes = sum(len(entry.result.event) for entry in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        if self._db:
            self._db.close()

    def tasks(self, *, ended: bool) -> set[str]:
        """Those with any result here, or only those whose outcome is here."""
        return {entry.result.task for entry in self._entries if entry.last or not ended}

    def add(self, result: wire.Result, *, last: bool) -> bool:
        """False if the spool is full. There is always room for an outcome."""
        if self._bytes + len(result.event) > self._limit and not last:
            return False
        self._mirror(
            "REPLACE INTO results VALUES (?, ?, ?)", self._next, last, result.SerializeToString()
        )
        self._entries.append(Entry(self._next, last, result))
        self._next += 1
        self._bytes += len(result.event)
        return True

    def after(self, count: int) -> Iterable[wire.Result]:
        return (entry.result for entry in islice(self._entries, count, None))

    def drop(self, count: int) -> None:
        """Forget the oldest, now that they are committed."""
        dropped = [self._entries.popleft() for _ in range(min(count, len(self)))]
        if dropped:
            self._bytes -= sum(len(entry.result.event) for entry in dropped)
            self._mirror("DELETE FROM results WHERE number <= ?", dropped[-1].number)

    def _mirror(self, statement: str, *values: object) -> None:
        try:
            if self._db:
                self._db.execute(statement, values)
            self._failing = False
        except sqlite3.Error as error:
            if not self._failing:
                log.warning("results are held in memory only: %s", error)
            self._failing = True
