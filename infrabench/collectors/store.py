"""Runs and their events, in SQLite."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from infrabench.core.errors import InputError
from infrabench.core.records import decode, encode
from infrabench.core.run import Event, Run, decode_event

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, header BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS events (
    run TEXT NOT NULL, node TEXT NOT NULL, task TEXT NOT NULL, sequence INTEGER NOT NULL,
    event BLOB NOT NULL, UNIQUE (run, node, task, sequence)
);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path)
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise InputError(f"{path}: format {version} is newer than this infrabench; upgrade")
            self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}") from None

    def close(self) -> None:
        self._db.close()

    def save_header(self, run: Run) -> None:
        header = Run(
            id=run.id,
            started=run.started,
            finished=run.finished,
            version=run.version,
            plan=run.plan,
        )
        with self._db:
            self._db.execute("REPLACE INTO runs VALUES (?, ?)", (run.id, encode(header)))

    def add(self, run: str, events: Iterable[tuple[str, int, Event]]) -> None:
        """Commit (task, sequence, event) rows. A row that is there already is left alone."""
        rows = (
            (run, event.node, task, sequence, encode(event)) for task, sequence, event in events
        )
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", rows)

    def load(self, id: str) -> Run:
        (header,) = self._db.execute("SELECT header FROM runs WHERE id = ?", (id,)).fetchone()
        run = decode(header, Run)
        for (event,) in self._db.execute(
            "SELECT event FROM events WHERE run = ? ORDER BY rowid", (id,)
        ):
            run.add(decode_event(event))
        return run
