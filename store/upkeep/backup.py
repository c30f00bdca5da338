"""Copies an SQLite store while it is in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ...core.errors import UserError
from ..engine.database import Database


def back_up(database: Database, target: Path) -> int:
    """The copy is one moment's state, private to the user, and appears whole or not at all. Writers do not wait.

    Returns how many calls it holds.
    """
    if database.engine.dialect.name != "sqlite":
        raise UserError("backup copies only an SQLite store. Use your database's own tool, such as pg_dump.")
    if os.path.lexists(target):
        raise UserError(f"{target} is already there. Name a new file for the backup.")
    partial = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        partial.touch(0o600, exist_ok=False)
        try:
            calls = _copy(database, partial)
            partial.replace(target)
            return calls
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UserError(f"cannot back up to {target}: {reason}. Check the folder and its free space.") from None


def _copy(database: Database, path: Path) -> int:
    with closing(database.engine.raw_connection()) as raw:
        # Unlike a copy of the pages, this carries over nothing that was deleted.
        raw.cursor().execute("VACUUM INTO ?", (str(path.absolute()),))
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    with closing(sqlite3.connect(path)) as copy:
        return int(copy.execute("SELECT count(*) FROM exchanges").fetchone()[0])
