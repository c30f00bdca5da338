"""The delivery log: each alert with the answers that it got, and sending one again."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, get_args
from urllib.parse import urlsplit

from sqlalchemy import ColumnElement, Connection, Row, and_, case, func, select

from ...core.errors import UserError
from ...core.records.agent import NOTICE
from ...core.settings import Webhook
from .. import tables
from ..decided import mutes
from ..errors import NotFoundError
from ..reading import views
from ..reading.filters import AlertFilter, Conditions
from ..tables import attempts, outbox
from . import leases, receivers
from .outbox import webhook_key

_LAST_ATTEMPTS = 20
"""A receiver that is away for three days is tried some 900 times."""

_LONGEST_PACE = 1
"""Seconds between two chat messages. A receiver that is not ready for longer has asked for a pause."""

type State = Literal["failed", "retrying", "paused", "queued", "muted", "dropped", "delivered"]
"""Tells apart what `status` calls pending. An alert is dropped when its finding ends during a mute."""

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
    state: State
    can_redeliver: bool
    answer: str | None
    created: str
    next_attempt: str | None
    attempt_count: int
    attempts: list[AttemptView]


def masked_name(webhook: Webhook) -> str:
    """Enough to tell webhooks apart. Some services put the secret in the host's first label, so only its end shows."""
    if webhook.scheme not in ("http", "https"):
        return f"{webhook.scheme} #{webhook_key(webhook)[:6]}"  # In an Apprise URL, the host may be a token.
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
    query = select(outbox, _state().label("state"), _ready().label("ready")).where(*conditions)
    rows, following = views.paged(connection, query, outbox.c.created, outbox.c.id, limit, cursor)
    names = {webhook_key(webhook): masked_name(webhook) for webhook in webhooks}
    daily = {webhook_key(webhook) for webhook in webhooks if webhook.notices == "daily"}
    tried, counts = _attempts(connection, [row.id for row in rows])
    items = [
        AlertView(
            id=row.id,
            type=row.event,
            finding=row.payload["data"]["id"],
            kind=row.payload["data"]["notice" if row.event == NOTICE else "kind"],
            session=row.payload["data"]["session"],
            persona=row.payload["data"]["persona"],
            webhook=names.get(row.webhook, f"webhook #{row.webhook[:6]}"),
            status=row.status,
            state=row.state,
            can_redeliver=row.webhook in names and row.state in ("delivered", "failed", "retrying"),
            answer=views.masked(row.answer),
            created=views.iso(row.created),
            next_attempt=_next_attempt(row, is_daily=row.webhook in daily),
            attempt_count=counts.get(row.id, 0),
            attempts=tried[row.id],
        )
        for row in rows
    ]
    return views.Page(items, following)


def _next_attempt(row: Row[Any], *, is_daily: bool) -> str | None:
    if row.status != "pending":
        return None
    times = [row.due, row.ready or 0]
    if is_daily and row.event == NOTICE:
        times.append(leases.end_of_day(row.created))
    return views.iso(max(times))


def _ready() -> ColumnElement[float]:
    """The time before which an alert's webhook takes nothing."""
    receiver = tables.receivers.c
    return select(receiver.ready).where(receiver.webhook == outbox.c.webhook).correlate(outbox).scalar_subquery()


def _state() -> ColumnElement[str]:
    now = time.time()
    return case(
        (outbox.c.status == "muted", "dropped"),
        (outbox.c.status != "pending", outbox.c.status),
        (mutes.holds_alert(now), "muted"),
        (_ready() > now + _LONGEST_PACE, "paused"),
        (outbox.c.attempts > 0, "retrying"),
        else_="queued",
    )


def count_by_state(connection: Connection) -> dict[str, int]:
    """The gravest first, without the states that no alert is in."""
    states = select(_state().label("state")).select_from(outbox).subquery()
    query = select(states.c.state, func.count().label("alerts")).group_by(states.c.state)
    counts = {row.state: row.alerts for row in connection.execute(query)}
    return {state: counts[state] for state in get_args(State.__value__) if state in counts}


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


def redeliver(
    connection: Connection, webhooks: Sequence[Webhook], chosen: AlertFilter, *, attempts_seen: int | None = None
) -> int:
    """Make alerts due now, with the quick retries of a new one, even to a webhook that was gone. Returns how many.

    Asking twice sends once. An alert that is already queued is left alone, since a sender may hold its lease. So is one
    that was redelivered after the person saw it with `attempts_seen` attempts.
    """
    by_key = {webhook_key(webhook): webhook for webhook in webhooks}
    sendable = outbox.c.webhook.in_(list(by_key))
    for key in connection.scalars(select(outbox.c.webhook).where(*chosen.conditions(), sendable).distinct()).all():
        receivers.update(connection, by_key[key], gone=None)
    queued = _count(connection, *chosen.conditions(), sendable)
    to_queue = [sendable, ~and_(outbox.c.status == "pending", outbox.c.attempts == 0)]
    if attempts_seen:
        # The outbox counts attempts from the last redelivery, and the log counts them all.
        logged = select(func.count()).where(attempts.c.alert == outbox.c.id).scalar_subquery()
        to_queue.append(logged - outbox.c.attempts < attempts_seen)
    values = {"status": "pending", "due": time.time(), "attempts": 0}
    connection.execute(outbox.update().where(*chosen.conditions(), *to_queue).values(values))
    if not queued and count(connection, chosen):
        raise UserError(
            "the alert's webhook is not in the settings, and the store keeps no URL. Give it with --webhook."
        )
    return queued
