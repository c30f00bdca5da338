"""How the capture is doing."""

import time
from typing import TypedDict

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from ...core.processes import workers
from ...core.processes.datadir import DataDir
from ...core.processes.spool import Spool
from ...core.settings import Settings
from .. import tables
from ..engine.database import Database
from ..evidence import exchanges, interventions
from ..sending import deliveries, leases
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
    oldest_alert_seconds: float | None
    workers: list[workers.Worker]
    settings_problem: str | None


def health(database: Database | None, settings: Settings, store_error: str | None = None) -> Health:
    """The spool is counted first, so that an exchange on its way to the store is never missed by both counts."""
    data = DataDir(settings.data_dir)
    spool, report = Spool(data), workers.read_report(data)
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
        oldest_alert_seconds=None,
        workers=report.workers,
        settings_problem=report.settings_problem,
    )
    if database is None:
        return found
    try:
        with database.read() as connection:
            counts = exchanges.counts(connection)
            last = connection.scalar(select(func.max(tables.turns.c.time)))
            found["failed_alerts"] = deliveries.count(connection, deliveries.FAILING)
            # A node that runs only the dashboard need not know the webhooks of the others.
            webhooks = None if settings.only == "dashboard" else settings.webhook
            found["oldest_alert_seconds"] = leases.longest_wait(connection, webhooks, time.time())
    except DBAPIError as error:
        found["store_error"] = f"the store cannot be read: {error.orig}"
        return found
    found["recorded"], found["unparsed"], found["other"] = counts["recorded"], counts["unparsed"], counts["other"]
    found["guard"] = {name: counts.get(f"guard_{name}", 0) for name in interventions.COUNTERS}
    found["last_call"] = iso(last) if last else None
    return found


def faults(found: Health) -> list[str]:
    """Why calls are not being audited or alerts cannot leave. With none, `serve` is ready."""
    needed = [worker for worker in found["workers"] if worker["name"] not in (workers.PING, workers.RETENTION)]
    reasons = [workers.describe(worker) for worker in workers.failing(needed)]
    return [found["store_error"], *reasons] if found["store_error"] else reasons
