"""Opens a store, brings its schema up to date, and hands out transactions."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, Table, create_engine, event, make_url
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from ...core.errors import UserError
from ...core.extras import require
from ...core.processes.datadir import DataDir
from ...core.settings import Settings
from ..errors import MAKE_ROOM, may_be_full_disk
from ..tables import metadata
from . import migrating
from .claims import Claims, holding
from .pipelining import settle
from .prepared import Prepared

__all__ = ["Connection", "Database", "NewerStoreError", "insert_new", "store_url", "upsert"]

# psycopg's prepared statements fail behind a pooler that gives each transaction another connection.
_CONNECT = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "prepare_threshold": None}
_POSTGRESQL = {"pool_pre_ping": True, "connect_args": _CONNECT}
_JSON = json.JSONDecoder()
_WAL_LIMIT = 4 * 1024 * 1024


class NewerStoreError(UserError):
    """The store was written by a later release."""


class Database:
    def __init__(self, url: URL, **options: Any) -> None:
        # Parameters stay out of error messages, because they hold captured text.
        if url.get_backend_name() == "sqlite":
            options["json_deserializer"] = _from_json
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
    def open(cls, settings: Settings) -> "Database":
        """Makes the store if there is none, and migrates one from an earlier release."""
        return cls._connect(settings, make=True, migrate=True)

    @classmethod
    def existing(cls, settings: Settings) -> "Database":
        """For a command that records no call. To make a store at a mistyped address would pass for having no news."""
        return cls._connect(settings, make=not settings.database, migrate=True)

    @classmethod
    def as_it_is(cls, settings: Settings) -> "Database":
        """Neither makes nor migrates it, so the caller must look at its `revision`."""
        return cls._connect(settings, make=False, migrate=False)

    @classmethod
    def _connect(cls, settings: Settings, *, make: bool, migrate: bool) -> "Database":
        url = store_url(settings)
        shown = url.set(query={}).render_as_string()
        _require_file(settings, url, make=make)
        try:
            database = cls(url, **_POSTGRESQL if url.get_backend_name() == "postgresql" else {})
        except (ArgumentError, ImportError):
            raise UserError(f"cannot use a {url.drivername} database. Use sqlite:/// or postgresql://.") from None
        try:
            found = database.revision()
            if found is None and not make:
                raise UserError(f"there is no store in {shown}. Check --database.")
            if migrate and found != migrating.REVISION:
                database._migrate(found)
        except DBAPIError as error:
            database.close()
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

    @classmethod
    def scratch(cls) -> "Database":
        """Like one in memory, but what outgrows SQLite's cache goes to a file that has no name and ends with us."""
        database = cls(make_url("sqlite://"), poolclass=StaticPool, creator=lambda: sqlite3.connect(""))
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

    def let_others_write(self) -> None:
        """Call it between transactions of long work. SQLite's waiting writers look only every tenth of a second."""
        if self.file:
            time.sleep(0.05)

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def revision(self) -> str | None:
        """The store's format. None where there is no store yet."""
        with self.read() as connection:
            return migrating.revision(connection)

    def _migrate(self, found: str | None) -> None:
        if found and found > migrating.REVISION:
            raise NewerStoreError(
                f"the store is from a newer release (format {found}; this one reads up to {migrating.REVISION}). "
                "Upgrade anchorwatch, or choose another --data-dir."
            )
        if found and self._is_being_served():
            raise UserError(
                "an earlier release is still recording in the store, which cannot be migrated under it. "
                "Run 'anchorwatch stop' wherever it serves, and start it again."
            )
        with self.write() as connection:
            migrating.bring_up_to_date(connection)

    def _is_being_served(self) -> bool:
        """A `serve` that has just stopped has reported too, and a database's browser is connected too."""
        with self.read() as connection:
            if not migrating.has_fresh_report(connection):
                return False
            if self.is_shared:
                return migrating.has_other_clients(connection)
        self.close()  # Or our own connection would count.
        return self.file is not None and migrating.is_open_elsewhere(self.file)


def store_url(settings: Settings) -> URL:
    if not settings.database:
        return URL.create("sqlite", database=str(DataDir(settings.data_dir).database))
    try:
        url = make_url(settings.database)
    except (ArgumentError, ValueError):
        raise UserError("setting database is not a URL. Give one such as sqlite:///path/to/anchorwatch.db.") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        require("postgres")
        return url.set(drivername="postgresql+psycopg")
    return url


def _require_file(settings: Settings, url: URL, *, make: bool) -> None:
    if make and not settings.database:
        DataDir(settings.data_dir).create()
    if url.get_backend_name() != "sqlite" or not url.database or os.path.exists(url.database):
        return
    if not make:
        flag = "--database" if settings.database else "--data-dir"
        raise UserError(f"there is no store at {url.database}. Check {flag}.")
    try:
        # SQLite gives its WAL the mode of this file.
        os.close(os.open(url.database, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError as error:
        raise UserError(f"cannot create the store {url.database}: {error.strerror}. Check --database.") from None


def _from_json(text: str) -> Any:
    """Most values are a few characters, so `json.loads` would spend its time on looking for spaces around them."""
    return _JSON.raw_decode(text)[0]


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
