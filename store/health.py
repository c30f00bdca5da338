"""How the capture is doing."""

from typing import TypedDict

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from ..core.spool import Spool
from . import deliveries, exchanges, interventions, tables
from .database import Database
from .views import iso


class Health(TypedDict):
    recorded: int
    pending: int
    dropped: int
    unparsed: int
    other: int
    last_call: str | None
    failed_alerts: int
    guard: dict[str, int]
    store_error: str | None


def health(database: Database | None, spool: Spool, store_error: str | None = None) -> Health:
    """The spool is counted first, so that an exchange on its way to the store is never missed by both counts."""
    found = Health(
        recorded=0,
        pending=spool.pending(),
        dropped=spool.dropped(),
        unparsed=0,
        other=0,
        last_call=None,
        failed_alerts=0,
        guard={},
        store_error=store_error or spool.store_error.read() or None,
    )
    if database is None:
        return found
    try:
        with database.read() as connection:
            counts = exchanges.counts(connection)
            last = connection.scalar(select(func.max(tables.turns.c.time)))
            found["failed_alerts"] = deliveries.count(connection, deliveries.FAILING)
    except DBAPIError as error:
        found["store_error"] = f"the store cannot be read: {error.orig}"
        return found
    found["recorded"], found["unparsed"], found["other"] = counts["recorded"], counts["unparsed"], counts["other"]
    found["guard"] = {name: counts.get(f"guard_{name}", 0) for name in interventions.COUNTERS}
    found["last_call"] = iso(last) if last else None
    return found
