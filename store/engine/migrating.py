"""Brings a store's format up to date, unless an earlier release is still writing to it."""

import sqlite3
import time
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, func, inspect, select, text

from ..tables import metadata, nodes

REVISION = "0003"
"""The newest revision in `migrations/`. Knowing it spares each start the import of Alembic."""

_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32)),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)

_SILENT_AFTER = 60
"""A running auditor reports several times in so many seconds."""

_OTHER_CLIENTS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


def revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def has_fresh_report(connection: Connection) -> bool:
    heard = connection.scalar(select(func.max(nodes.c.heard)))
    return heard is not None and abs(time.time() - heard) < _SILENT_AFTER


def has_other_clients(connection: Connection) -> bool:
    return bool(connection.scalar(_OTHER_CLIENTS))


def is_open_elsewhere(file: Path) -> bool:
    """Each connection to a store with a write-ahead log holds a shared lock for as long as it is open."""
    with closing(sqlite3.connect(file, timeout=0.5, isolation_level=None)) as probe:
        try:
            probe.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK;")
        except sqlite3.OperationalError:
            return True
    return False


def bring_up_to_date(connection: Connection) -> None:
    """A new store is made as it is today. Alembic would stay in the auditor's memory, a fifth of it."""
    if revision(connection) is not None:
        upgrade(connection)
        return
    metadata.create_all(connection, checkfirst=False)
    _VERSION.create(connection, checkfirst=True)
    connection.execute(_VERSION.insert().values(version_num=REVISION))


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(files("anchorwatch.migrations")).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
