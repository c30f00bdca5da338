"""Copies an SQLite store while it is in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ..core.errors import UserError
from .database import Database


def back_up(database: Database, target: Path) -> None:
    """The copy is one moment's state, private to the user, and appears whole or not at all. Writers do not wait."""
    if database.engine.dialect.name != "sqlite":
        raise UserError("backup copies only an SQLite store. Use your database's own tool, such as pg_dump.")
    if os.path.lexists(target):
        raise UserError(f"{target} is already there. Name a new file for the backup.")
    partial = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        partial.touch(0o600, exist_ok=False)
        try:
            _copy(database, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UserError(f"cannot back up to {target}: {reason}. Check the folder and its free space.") from None


def _copy(database: Database, path: Path) -> None:
    with closing(database.engine.raw_connection()) as raw:
        # Unlike a copy of the pages, this carries over nothing that was deleted.
        raw.cursor().execute("VACUUM INTO ?", (str(path.absolute()),))
    with path.open("r+b") as file:
        os.fsync(file.fileno())
