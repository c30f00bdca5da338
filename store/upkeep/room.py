"""Room to prune an SQLite store on a full disk. To delete anything, SQLite must first write its log."""

import math
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, StaticPool, event

from ...core import limits
from ...core.settings import Settings
from ..engine.database import Database, store_url
from ..engine.migrating import REVISION
from ..errors import DatabaseError

RESERVE = 8 * limits.MB
"""Enough to move a full log into the store, which then frees the log's own room."""

_LOW_DISK, _LARGE_STORE = 1024 * limits.MB, 64 * limits.MB
"""A small store on a roomy disk keeps no reserve, which would be several times its own size."""

_LOOK_EVERY, _TOP_UP_EVERY = 5, 600


def _reserve_file(store: Path) -> Path:
    return store.with_name(f"{store.name}-reserve")


class Reserve:
    """A file that holds room for `prune`, for as long as the store has a log that a full disk would leave stuck."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._store = database.file
        self._due = -math.inf

    def tick(self) -> None:
        if self._store is None or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _LOOK_EVERY
        with suppress(OSError):
            if _free(self._store) < _LOW_DISK or self._store.stat().st_size > _LARGE_STORE:
                self._due = time.monotonic() + _TOP_UP_EVERY  # Not sooner, since `prune` may be using the room.
                self._top_up(_reserve_file(self._store))

    @staticmethod
    def _top_up(path: Path) -> None:
        """It takes at most a quarter of what is free, so it never fills a disk itself."""
        with path.open("ab") as file:
            held = file.tell()
            wanted = min(RESERVE, (held + _free(path)) // 4)
            if wanted <= held:
                return
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, wanted)
            else:
                file.write(os.urandom(wanted - held))  # A file system may store zeros in no room.

    def give_back(self) -> None:
        """On stopping. It stays if the log cannot be moved into the store."""
        if self._store is None or not _reserve_file(self._store).exists():
            return
        with suppress(OSError, sqlite3.Error, DatabaseError), closing(self._database.engine.raw_connection()) as pooled:
            assert pooled.driver_connection is not None
            pooled.driver_connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            _reserve_file(self._store).unlink()


@contextmanager
def opened_to_prune(settings: Settings) -> Iterator[Database]:
    """On a disk that is nearly full, it spends the reserve. If that is too little, it writes no log."""
    file = _sqlite_file(settings)
    is_tight = file is not None and _free(file) < 2 * RESERVE
    if file and is_tight:
        with suppress(OSError):
            _reserve_file(file).unlink()
        if _free(file) < RESERVE and (cramped := _without_log(file)):
            with cramped:
                yield cramped
            return
    with Database.existing(settings) as database:
        if is_tight:
            event.listen(database.engine, "checkout", _keep_log_short)
            with closing(database.engine.raw_connection()) as pooled:
                assert pooled.driver_connection is not None
                with suppress(sqlite3.OperationalError):  # Pruning then fails too, and says why.
                    pooled.driver_connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        yield database


def _sqlite_file(settings: Settings) -> Path | None:
    url = store_url(settings)
    if url.get_backend_name() != "sqlite":
        return None
    file = Path(url.database or "")
    return file if file.is_file() else None


def _free(file: Path) -> int:
    return shutil.disk_usage(file).free


def _keep_log_short(connection: sqlite3.Connection, *_: object) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 1")


def _without_log(file: Path) -> Database | None:
    """The journal is in memory, so a crash during a commit can damage the store. None if the store is in use."""
    raw = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
    database = Database(URL.create("sqlite", database=str(file)), poolclass=StaticPool, creator=lambda: raw)
    with suppress(sqlite3.Error, DatabaseError):
        # With the store to itself, SQLite needs no file of shared memory. Without spills, it writes only in a commit.
        raw.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_spill = OFF; PRAGMA journal_mode = MEMORY")
        database.engine.raw_connection().close()  # Connecting turns the log on again, as the next opening will.
        (mode,) = raw.execute("PRAGMA journal_mode = MEMORY").fetchone()
        if mode == "memory" and raw.execute("SELECT version_num FROM alembic_version").fetchall() == [(REVISION,)]:
            return database
    database.close()
    raw.close()
    return None
