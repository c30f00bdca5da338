"""The files of an SQLite store. SQLite goes on writing to one that was deleted, with no error."""

import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from ..errors import DatabaseError
from .database import Database

log = logging.getLogger(__name__)


class OpenFiles:
    """Remembers which files a store had when it was opened. A PostgreSQL store has none."""

    def __init__(self, database: Database) -> None:
        self._database = database
        paths = [Path(f"{database.file.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")] if database.file else []
        self._opened = {path: identity for path in paths if (identity := _identity(path))}

    def are_gone(self) -> bool:
        """Whether one was deleted, moved or replaced."""
        return any(_identity(path) != identity for path, identity in self._opened.items())

    def let_go(self) -> bool:
        """Close the store, so that it can be opened anew. Returns whether it went itself, and not just its log."""
        store, *side_files = self._opened
        store_went = _identity(store) != self._opened[store]
        # This completes a store that was moved or has lost its log, and keeps the old log out of a new store.
        try:
            with closing(self._database.engine.raw_connection()) as pooled:
                assert pooled.driver_connection is not None
                pooled.driver_connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except (DatabaseError, sqlite3.Error) as error:
            log.warning("the latest calls could not be written to the old store: %s", error)
            if not store_went:
                side_files = []  # What is left of the log may still be of use.
        for path in side_files:
            # Another process may have made new ones already.
            if _identity(path) == self._opened[path]:
                with suppress(OSError):
                    path.unlink()
        self._database.close()
        return store_went


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino
