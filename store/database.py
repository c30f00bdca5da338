"""Opens a store, brings its schema up to date, and hands out transactions."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.extras import require
from ..core.settings import Settings
from .claims import Claims, holding
from .errors import MAKE_ROOM, may_be_full_disk
from .pipelining import settle
from .prepared import Prepared
from .tables import metadata

__all__ = ["Connection", "Database", "NewerStoreError", "insert_new", "upsert"]

REVISION = "0002"
"""The newest revision in `migrations/`. Knowing it spares each start the import of Alembic."""

_POSTGRESQL = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 5, "tcp_user_timeout": 30_000}}
_WAL_LIMIT = 4 * 1024 * 1024


class NewerStoreError(UserError):
    """The store was written by a later release."""


class Database:
    def __init__(self, url: URL, **options: Any) -> None:
        # Parameters stay out of error messages, because they hold captured text.
        self.engine: Engine = create_engine(url, hide_parameters=True, **options)
        self.is_shared = url.get_backend_name() == "postgresql"
        snapshot = {"isolation_level": "REPEATABLE READ"} if self.is_shared else {}
        self._reader = self.engine.execution_options(**snapshot)
        self.is_temporary = url.get_backend_name() == "sqlite" and not url.database
        if self.is_shared:
            event.listen(self.engine, "before_cursor_execute", settle)
        if url.get_backend_name() == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    @classmethod
    def open(cls, settings: Settings, *, as_it_is: bool = False) -> "Database":
        """With `as_it_is`, a store that would have to be made or migrated is refused."""
        url = _url(settings, create=not as_it_is)
        try:
            database = cls(url, **_POSTGRESQL if url.get_backend_name() == "postgresql" else {})
        except (ArgumentError, ImportError):
            raise UserError(f"cannot use a {url.drivername} database. Use sqlite:/// or postgresql://.") from None
        try:
            database._migrate(allowed=not as_it_is)
        except DBAPIError as error:
            database.close()
            shown = url.set(query={}).render_as_string()
            mend = f"{MAKE_ROOM} Otherwise check" if may_be_full_disk(error) else "Check"
            raise UserError(
                f"cannot open the store {shown}: {error.orig}. {mend} --database, or restore a backup."
            ) from None
        except UserError:
            database.close()
            raise
        return database

    @classmethod
    def in_memory(cls) -> "Database":
        database = cls(make_url("sqlite://"), poolclass=StaticPool)
        metadata.create_all(database.engine, checkfirst=False)
        return database

    @property
    def file(self) -> Path | None:
        """Where an SQLite store lies."""
        url = self.engine.url
        return Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None

    def read(self) -> AbstractContextManager[Connection]:
        """Sees the store as it was at the first query, so that a page or an export agrees with itself."""
        return self._reader.begin()

    @contextmanager
    def write(self, claims: Claims | None = None) -> Iterator[Connection]:
        """One writer at a time, but for those that claim what they need in PostgreSQL."""
        with (
            self.engine.connect() as connection,
            connection.execution_options(writes=True).begin(),
            holding(connection, claims) if self.is_shared else nullcontext(),
        ):
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _migrate(self, *, allowed: bool = True) -> None:
        with self.read() as connection:
            found = _revision(connection)
        if found == REVISION:
            return
        if found and found > REVISION:
            raise NewerStoreError(
                f"the store is from a newer release (format {found}; this one reads up to {REVISION}). "
                "Upgrade anchorwatch, or choose another --data-dir."
            )
        if not allowed:
            raise UserError("the store is empty or from an earlier release. Start 'anchorwatch serve' to migrate it.")
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(files("anchorwatch.migrations")).replace("%", "%%"))
        with self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _url(settings: Settings, *, create: bool = True) -> URL:
    try:
        url = make_url(settings.database) if settings.database else None
    except (ArgumentError, ValueError):
        raise UserError("setting database is not a URL. Give one such as sqlite:///path/to/anchorwatch.db.") from None
    if url and url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        require("postgres")
        return url.set(drivername="postgresql+psycopg")
    url = url or URL.create("sqlite", database=str(DataDir(settings.data_dir).create().database))
    if url.get_backend_name() == "sqlite" and url.database and not os.path.exists(url.database):
        if not create:
            raise UserError(f"there is no store at {url.database}. Check --database.")
        try:
            # SQLite gives its WAL the mode of this file.
            os.close(os.open(url.database, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise UserError(f"cannot create the store {url.database}: {error.strerror}. Check --database.") from None
    return url


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We say when a transaction begins, or savepoints would not work.
    connection.execute("PRAGMA busy_timeout = 15000")
    if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        _switch_to_wal(connection)
    for pragma in ("synchronous = NORMAL", "secure_delete = FAST", f"journal_size_limit = {_WAL_LIMIT}"):
        connection.execute(f"PRAGMA {pragma}")


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout, and two processes may make it at the same moment."""
    for attempts_left in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.05)


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes its lock at once: upgrading a read lock later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def upsert(dialect: str, table: Table) -> sqlite.Insert:
    """An insert that can say what to do on a conflict. Both dialects spell that alike."""
    if dialect == "postgresql":
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)  # type: ignore[return-value]
    return sqlite.insert(table)


@cache
def _insert_new(dialect: str, table: Table) -> Prepared:
    return Prepared(upsert(dialect, table).on_conflict_do_nothing())


def insert_new(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows that are not there yet."""
    if rows:
        _insert_new(connection.dialect.name, table).send(connection, *rows)
