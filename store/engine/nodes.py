"""The `serve` processes that write to a store, and when each was last heard from."""

import time
from typing import TypedDict

from sqlalchemy import Connection, select

from ...core.processes.spool import Spool
from ..reading.views import iso
from ..tables import nodes
from .database import upsert

EVERY = 15
"""Seconds between a node's reports."""


class NodeView(TypedDict):
    name: str
    last_heard: str
    silent: bool
    pending: int
    dropped: int


def report(connection: Connection, name: str, spool: Spool) -> None:
    now = {"heard": time.time(), "pending": spool.pending(), "dropped": spool.dropped()}
    insert = upsert(connection.dialect.name, nodes).values(name=name, **now)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=now))


def listed(connection: Connection) -> list[NodeView]:
    """Those heard from in the last 30 days."""
    now = time.time()
    rows = connection.execute(select(nodes).where(nodes.c.heard > now - 30 * 86400).order_by(nodes.c.name))
    return [
        NodeView(
            name=row.name,
            last_heard=iso(row.heard),
            silent=now - row.heard > 4 * EVERY,
            pending=row.pending,
            dropped=row.dropped,
        )
        for row in rows
    ]
