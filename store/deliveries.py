"""The delivery log: each alert with the answers that it got, and sending one again."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TypedDict
from urllib.parse import urlsplit

from sqlalchemy import ColumnElement, Connection, func, select

from ..core.errors import UserError
from ..core.settings import Webhook
from . import receivers, views
from .errors import NotFoundError
from .filters import AlertFilter, Conditions
from .outbox import webhook_key
from .tables import attempts, outbox

_LAST_ATTEMPTS = 20
"""A receiver that is away for three days is tried some 900 times."""

ALL = AlertFilter()
FAILING = AlertFilter(failing=True)


class AttemptView(TypedDict):
    time: str
    answer: str


class AlertView(TypedDict):
    id: str
    type: str
    finding: str
    kind: str
    session: str | None
    persona: str | None
    webhook: str
    status: str
    answer: str | None
    created: str
    next_attempt: str | None
    attempt_count: int
    attempts: list[AttemptView]


def masked_name(webhook: Webhook) -> str:
    """Enough to tell webhooks apart. Some services put the secret in the host's first label, so only its end shows."""
    host = urlsplit(webhook.url).hostname or ""
    domain = host if re.fullmatch(r"[\d.]+|.*:.*", host) else ".".join(host.split(".")[-2:])
    return f"{domain} #{webhook_key(webhook)[:6]}"


def list_alerts(
    connection: Connection,
    webhooks: Sequence[Webhook],
    chosen: AlertFilter = ALL,
    *,
    limit: int | None = None,
    cursor: str | None = None,
) -> views.Page[AlertView]:
    """The newest first."""
    return _page(connection, webhooks, chosen.conditions(), limit, cursor)


def _page(
    connection: Connection, webhooks: Sequence[Webhook], conditions: Conditions, limit: int | None, cursor: str | None
) -> views.Page[AlertView]:
    query = select(outbox).where(*conditions)
    rows, following = views.paged(connection, query, outbox.c.created, outbox.c.id, limit, cursor)
    names = {webhook_key(webhook): masked_name(webhook) for webhook in webhooks}
    tried, counts = _attempts(connection, [row.id for row in rows])
    items = [
        AlertView(
            id=row.id,
            type=row.event,
            finding=row.finding,
            kind=row.payload["data"]["kind"],
            session=row.payload["data"]["session"],
            persona=row.payload["data"]["persona"],
            webhook=names.get(row.webhook, f"webhook #{row.webhook[:6]}"),
            status=row.status,
            answer=views.masked(row.answer),
            created=views.iso(row.created),
            next_attempt=views.iso(row.due) if row.status == "pending" else None,
            attempt_count=counts.get(row.id, 0),
            attempts=tried[row.id],
        )
        for row in rows
    ]
    return views.Page(items, following)


def _attempts(connection: Connection, alerts: list[str]) -> tuple[dict[str, list[AttemptView]], dict[str, int]]:
    """The last attempts of each alert, oldest first, and how many it has had in all."""
    tried: dict[str, list[AttemptView]] = defaultdict(list)
    counts = {}
    for row in connection.execute(select(attempts).where(attempts.c.alert.in_(alerts)).order_by(attempts.c.number)):
        tried[row.alert].append(AttemptView(time=views.iso(row.time), answer=views.masked(row.answer)))
        del tried[row.alert][:-_LAST_ATTEMPTS]
        counts[row.alert] = row.number
    return tried, counts


def get_alert(connection: Connection, webhooks: Sequence[Webhook], prefix: str) -> AlertView:
    """By its id or the start of it, with or without `msg_`."""
    digits = prefix.removeprefix("msg_")
    starts = outbox.c.id.startswith(f"msg_{digits}", autoescape=True)
    found = _page(connection, webhooks, [starts], 2, None).items if digits.isascii() and digits.isalnum() else []
    if len(found) != 1:
        problem = "more than one" if found else "no"
        raise NotFoundError(f"there is {problem} alert {prefix!r}. 'anchorwatch alerts log' lists them.")
    return found[0]


def count(connection: Connection, chosen: AlertFilter) -> int:
    return _count(connection, *chosen.conditions())


def _count(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    return connection.scalar(select(func.count()).select_from(outbox).where(*conditions)) or 0


def has_failed_since(connection: Connection, webhook: Webhook, since: float) -> bool:
    tried = select(attempts.c.time).where(attempts.c.alert == outbox.c.id, attempts.c.time >= since)
    return _count(connection, *FAILING.conditions(), outbox.c.webhook == webhook_key(webhook), tried.exists()) > 0


def redeliver(connection: Connection, webhooks: Sequence[Webhook], chosen: AlertFilter) -> int:
    """Make alerts due now, with the quick retries of a new one, even to a webhook that was gone. Returns how many."""
    by_key = {webhook_key(webhook): webhook for webhook in webhooks}
    sendable = outbox.c.webhook.in_(list(by_key))
    for key in connection.scalars(select(outbox.c.webhook).where(*chosen.conditions(), sendable).distinct()).all():
        receivers.update(connection, by_key[key], gone=None)
    values = {"status": "pending", "due": time.time(), "attempts": 0}
    queued = connection.execute(outbox.update().where(*chosen.conditions(), sendable).values(values)).rowcount
    if not queued and count(connection, chosen):
        raise UserError(
            "the alert's webhook is not in the settings, and the store keeps no URL. Give it with --webhook."
        )
    return queued
