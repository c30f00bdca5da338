"""Room to prune an SQLite store on a full disk. To delete anything, SQLite must first write its log."""

import math
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from ..core import limits
from .database import Database
from .errors import DatabaseError

RESERVE = 8 * limits.MB
"""Enough to move a full log into the store, which then frees the log's own room."""

_TOP_UP_EVERY = 600


def _reserve_file(store: Path) -> Path:
    return store.with_name(f"{store.name}-reserve")


class Reserve:
    """A file that holds room for `prune`, for as long as the store has a log that a full disk would leave stuck."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._file = _reserve_file(database.file) if database.file else None
        self._due = -math.inf

    def tick(self) -> None:
        """It takes at most a quarter of what is free, so it never fills a disk itself."""
        if self._file is None or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _TOP_UP_EVERY
        with suppress(OSError), self._file.open("ab") as file:
            held = file.tell()
            wanted = min(RESERVE, (held + shutil.disk_usage(self._file).free) // 4)
            if wanted <= held:
                return
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, wanted)
            else:
                file.write(os.urandom(wanted - held))  # A file system may store zeros in no room.

    def give_back(self) -> None:
        """On stopping. It stays if the log cannot be moved into the store."""
        if self._file is None:
            return
        with suppress(OSError, sqlite3.Error, DatabaseError), closing(self._database.engine.raw_connection()) as pooled:
            assert pooled.driver_connection is not None
            pooled.driver_connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._file.unlink()
