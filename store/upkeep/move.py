"""Copies a whole store into another database."""

from collections.abc import Iterator

from sqlalchemy import Connection, Table, func, select

from ...core.errors import UserError
from ..engine.database import Database
from ..tables import exchanges, metadata

_BATCH = 500


def copy_store(source: Database, target: Database) -> Iterator[tuple[str, int]]:
    """Yields each table's name and row count. All of it is committed together, and only if every count agrees."""
    with source.read() as reader, target.write() as writer:
        if not _count(reader, exchanges):
            raise UserError("the store holds no call, so there is nothing to move. Check --database and --data-dir.")
        if used := [table.name for table in metadata.sorted_tables if table.name != "nodes" and _count(writer, table)]:
            raise UserError(f"the target already holds data (in {used[0]}). Give --to an empty database.")
        for table in metadata.sorted_tables:
            writer.execute(table.delete())
            for rows in reader.execute(select(table)).mappings().partitions(_BATCH):
                writer.execute(table.insert(), [dict(row) for row in rows])
            sent, arrived = _count(reader, table), _count(writer, table)
            if sent != arrived:
                raise UserError(f"{arrived} of {sent} rows of {table.name} arrived, so nothing was moved. Try again.")
            yield table.name, sent


def _count(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0
