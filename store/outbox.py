"""Alerts waiting to be delivered. They are queued in the transaction that makes their finding."""

import time
from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from ..core.digest import short_id
from ..core.settings import Webhook
from . import views
from .database import insert_new
from .tables import outbox

type EventType = Literal["finding.opened", "finding.resolved"]


def webhook_key(webhook: Webhook) -> str:
    """A webhook's URL is a secret, so the store knows it only by this."""
    return short_id(webhook.url)


def announce(connection: Connection, finding: str, webhooks: Sequence[Webhook]) -> None:
    _enqueue(connection, finding, "finding.opened", {webhook_key(webhook) for webhook in webhooks})


def announce_resolved(connection: Connection, finding: str) -> None:
    """This goes to those who were told of the opening, whichever process resolves it."""
    told = connection.scalars(select(outbox.c.webhook).where(outbox.c.finding == finding))
    _enqueue(connection, finding, "finding.resolved", set(told))


def _enqueue(connection: Connection, finding: str, event: EventType, keys: set[str]) -> None:
    """An alert's id follows from what it says and to whom, so queueing it twice changes nothing."""
    if not keys:
        return
    now = time.time()
    payload = {"type": event, "timestamp": views.iso(now), "data": views.get_finding(connection, finding)}
    row = {"finding": finding, "event": event, "payload": payload, "created": now, "due": now, "attempts": 0}
    rows = [row | {"id": f"msg_{short_id(finding, event, key)}", "webhook": key, "status": "pending"} for key in keys]
    insert_new(connection, outbox, rows)


def next_due(connection: Connection, webhook: Webhook, now: float) -> Row[Any] | None:
    """The oldest alert whose time has come, unless an earlier one about the same finding still waits."""
    earlier = outbox.alias()
    waits = select(earlier.c.id).where(
        earlier.c.finding == outbox.c.finding,
        earlier.c.webhook == outbox.c.webhook,
        earlier.c.status == "pending",
        earlier.c.created < outbox.c.created,
    )
    mine = outbox.c.status == "pending", outbox.c.due <= now, outbox.c.webhook == webhook_key(webhook), ~waits.exists()
    return connection.execute(select(outbox).where(*mine).order_by(outbox.c.created).limit(1)).first()


def record_attempt(connection: Connection, alert: str, status: str, answer: str, due: float) -> None:
    values = {"status": status, "answer": answer, "due": due, "attempts": outbox.c.attempts + 1}
    connection.execute(outbox.update().where(outbox.c.id == alert).values(values))


def refresh(connection: Connection, finding: str) -> None:
    """Bring the alerts about a finding that have not been tried yet up to date."""
    untried = outbox.c.finding == finding, outbox.c.status == "pending", outbox.c.attempts == 0
    for alert in connection.execute(select(outbox.c.id, outbox.c.payload).where(*untried)).all():
        payload = alert.payload | {"data": views.get_finding(connection, finding)}
        connection.execute(outbox.update().where(outbox.c.id == alert.id).values(payload=payload))
