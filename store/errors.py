"""What the store raises, under names that do not tie its users to SQLAlchemy."""

import sqlite3

from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from ..core.errors import UserError

DatabaseError = DBAPIError
"""The database refused or could not be reached. `orig` is the driver's own error, which quotes no captured text."""

MAKE_ROOM = "If the disk is full, make room with 'anchorwatch prune --retention-days DAYS'."


class NotFoundError(UserError):
    """An id that names nothing."""


def _sqlite_code(error: BaseException) -> int:
    """The primary result code, without the byte that extends it. 0 for an error that is not SQLite's."""
    code: int = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
    return code & 0xFF


def may_be_full_disk(error: BaseException) -> bool:
    """SQLite reports a full disk as an I/O error or a file that it cannot open, unless it was writing pages."""
    return _sqlite_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def explain(error: BaseException) -> str:
    """The cause and the mend, for a command that the store has stopped."""
    reason = getattr(error, "orig", error)
    if _sqlite_code(error) == sqlite3.SQLITE_BUSY:
        return "the store is locked by another program, such as a long import or reanalysis. Try again when it is done."
    if may_be_full_disk(error):
        return f"the store cannot be written: {reason}. {MAKE_ROOM}"
    return f"the store cannot be used: {reason}. Check --database, and try again."


def is_store_trouble(error: BaseException) -> bool:
    """Whether the same work may succeed later. A row that the database refuses will be refused again."""
    return isinstance(error, DBAPIError) and not isinstance(error, DataError | IntegrityError)


def is_deadlock(error: DBAPIError) -> bool:
    """PostgreSQL ended this transaction so that another could go on."""
    return getattr(error.orig, "sqlstate", None) == "40P01"


class as_database_error:
    """Raises the driver's errors as SQLAlchemy would. A class, since a generator costs as much as a small query."""

    def __init__(self, connection: Connection) -> None:
        self._dialect = connection.dialect

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and isinstance(error, base := self._dialect.loaded_dbapi.Error):
            raise DBAPIError.instance(None, None, error, base, dialect=self._dialect) from error
