"""The trajectory in an agent's database, which OpenClaw may be writing to."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ....core.errors import DecodeError
from ...entry import MALFORMED, Entry, Found, Skip
from .trajectory import Trajectory

_TABLE = "trajectory_runtime_events"
_BATCH = 64
"""Rows to a connection. While one is open OpenClaw cannot empty its write-ahead log."""
_TRIES = 3


class _Row(NamedTuple):
    number: int
    created: int
    event: bytes


class TrajectoryTable:
    """An entry's index is its row's number, which stays the same when older rows are trimmed."""

    def __init__(self, path: Path) -> None:
        self._path, self._reader = path, Trajectory(path)
        self._last: _Row | None = None
        self._shift = 0

    def read_on(self) -> Found:
        """Raises DecodeError for a database that is damaged, or is not OpenClaw's."""
        while rows := self._next_rows():
            if self._last and rows[0].number <= self._last.number:
                self._shift += self._last.number + 1 - rows[0].number
            for row in rows:
                self._last = row
                yield from self._take(row)

    def waiting(self) -> Iterable[Entry | Skip]:
        return self._reader.waiting()

    def _take(self, row: _Row) -> list[Entry | Skip]:
        index = row.number - 1 + self._shift
        try:
            return list(self._reader.take({"event_json": row.event.decode(errors="replace")}, index))
        except MALFORMED:
            return [Skip("the row is not an event of a trajectory", index, calls=1)]

    def _next_rows(self) -> list[_Row]:
        problem = "it kept changing"
        for _ in range(_TRIES):
            # With no log nobody has it open. SQLite makes one even to read, unless told that nothing changes.
            is_closed = not Path(f"{self._path.resolve()}-wal").exists()
            address = f"{self._path.resolve().as_uri()}?mode=ro&immutable={int(is_closed)}"
            changed = self._path.stat().st_mtime_ns
            try:
                with closing(sqlite3.connect(address, uri=True, timeout=1)) as connection:
                    rows = self._rows(connection)
            except sqlite3.Error as error:
                problem = str(error)
                continue
            if not is_closed or self._path.stat().st_mtime_ns == changed:
                return rows
        raise DecodeError(f"it cannot be read as OpenClaw's database ({problem})")

    def _rows(self, connection: sqlite3.Connection) -> list[_Row]:
        connection.text_factory = bytes
        connection.execute("BEGIN")
        columns = "rowid, created_at, CAST(coalesce(event_json, '') AS TEXT)"
        query = f"SELECT {columns} FROM {_TABLE} WHERE rowid >= ? ORDER BY rowid LIMIT {_BATCH}"
        return [_Row(*row) for row in connection.execute(query, [self._first_unread(connection)])]

    def _first_unread(self, connection: sqlite3.Connection) -> int | None:
        if self._last is None:
            return 0
        found = connection.execute(f"SELECT created_at FROM {_TABLE} WHERE rowid = ?", [self._last.number]).fetchone()
        if found == (self._last.created,):
            return self._last.number + 1
        # The newest rows were deleted with their session, and SQLite gives their numbers to the next.
        later = connection.execute(f"SELECT min(rowid) FROM {_TABLE} WHERE created_at > ?", [self._last.created])
        number: int | None = later.fetchone()[0]
        return number
