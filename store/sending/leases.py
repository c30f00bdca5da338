"""Which alerts are due, and the leases that keep two processes from sending one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, case, func, or_, select

from ...core.records.agent import NOTICE
from ...core.settings import Webhook
from ..decided import mutes
from ..tables import findings, outbox
from .outbox import webhook_key
from .receivers import CLOCK_SLACK

LEASE = 60
"""Seconds: longer than connecting, sending and waiting for the answer may take."""

_LONGEST_RETRY = 360
"""Seconds between two attempts at most. A longer pause that a receiver asks for is kept with the receiver."""

_LARGEST_GROUP = 2000  # Ids are bound one by one, and a database takes only so many.
_DAY = 86_400
_alert = outbox.c
_IS_NOTICE = _alert.event == NOTICE
_CAUSE = func.coalesce(_alert.cause, _alert.id)


class Alert(NamedTuple):
    id: str
    finding: str
    event: str
    payload: dict[str, Any]
    created: float
    attempts: int
    cause: str | None


class Group(NamedTuple):
    """The due alerts of one cause, with the times at which the first and the last were made."""

    cause: str
    event: str
    oldest: float
    newest: float


def any_due(connection: Connection, webhook: Webhook, now: float) -> bool:
    return connection.scalar(select(_alert.id).where(_is_due(webhook, now)).limit(1)) is not None


def longest_wait(connection: Connection, webhooks: Sequence[Webhook] | None, now: float) -> float | None:
    """The age of the oldest alert that is still to be sent to these webhooks, or to any.

    A muted one is not waiting, nor is a notice that has not been tried, which may be kept for the end of the day.
    """
    ours = [] if webhooks is None else [_alert.webhook.in_([webhook_key(webhook) for webhook in webhooks])]
    waiting = _alert.status == "pending", ~mutes.holds_alert(now), ~and_(_IS_NOTICE, _alert.attempts == 0), *ours
    oldest = connection.scalar(select(func.min(_alert.created)).where(*waiting))
    return None if oldest is None else round(max(now - oldest, 0), 1)


def due_groups(connection: Connection, webhook: Webhook, now: float) -> list[Group]:
    """Oldest first, and notices last."""
    first, last = func.min(_alert.created), func.max(_alert.created)
    query = select(_CAUSE, _alert.event, first, last).where(_is_due(webhook, now))
    return [Group(*row) for row in connection.execute(query.group_by(_CAUSE, _alert.event).order_by(_IS_NOTICE, first))]


def times_told(connection: Connection, webhook: Webhook, group: Group, since: float) -> list[float]:
    """When messages about a group's cause left. A delivered alert's `due` is when it did."""
    alike = _alert.cause == group.cause, _alert.event == group.event, _alert.webhook == webhook_key(webhook)
    recent = _alert.status == "delivered", _alert.due > since
    return list(connection.scalars(select(_alert.due).where(*alike, *recent).distinct()))


def still_open(connection: Connection, webhook: Webhook, cause: str | None) -> int:
    """How many findings of a cause are open, so that a late resolution does not read as an all-clear."""
    if not cause:
        return 0
    alike = _alert.cause == cause, _alert.webhook == webhook_key(webhook), _alert.event == "finding.opened"
    query = select(func.count()).where(*alike, findings.c.id == _alert.finding, findings.c.resolved.is_(None))
    return connection.scalar(query) or 0


def claim_oldest(connection: Connection, webhook: Webhook, now: float) -> list[Alert]:
    """One alert, or none."""
    return _claim(connection, _is_due(webhook, now), now=now, limit=1)


def claim_group(connection: Connection, webhook: Webhook, group: Group, now: float) -> list[Alert]:
    """A group, and the resolutions that wait behind it: one message tells both."""
    members = _is_due(webhook, now), _CAUSE.in_([group.cause]), _alert.event == group.event
    alerts = _claim(connection, *members, now=now, limit=_LARGEST_GROUP)
    opened = [alert.finding for alert in alerts if alert.event == "finding.opened"]
    behind = _is_pending(webhook), _alert.event == "finding.resolved", _alert.finding.in_(opened)
    return alerts + _claim(connection, *behind, now=now, limit=None)


def end_abandoned(connection: Connection, webhook: Webhook, now: float) -> None:
    """An SQLite store has one service, so a lease that a starting one finds was left by a crash."""
    if connection.dialect.name == "sqlite":
        connection.execute(outbox.update().where(_is_pending(webhook), _alert.attempts == 0).values(due=now))


def _claim(connection: Connection, *conditions: ColumnElement[bool], now: float, limit: int | None) -> list[Alert]:
    """Lease the oldest alerts, so that no other process sends them. If this one dies, they fall due again."""
    query = select(*(_alert[name] for name in Alert._fields)).where(*conditions)
    query = query.order_by(_IS_NOTICE, _alert.created).limit(limit)
    alerts = [Alert(*row) for row in connection.execute(query.with_for_update(skip_locked=True, of=outbox))]
    if alerts:
        leased = _alert.id.in_([alert.id for alert in alerts])
        connection.execute(outbox.update().where(leased).values(due=now + LEASE, taken=True))
    return alerts


def _is_due(webhook: Webhook, now: float) -> ColumnElement[bool]:
    """An alert's time has come, no mute holds it, and no earlier one about the same finding still waits."""
    earlier = outbox.alias()
    waits = select(earlier.c.id).where(
        earlier.c.finding == _alert.finding,
        earlier.c.webhook == _alert.webhook,
        earlier.c.status == "pending",
        earlier.c.created < _alert.created,
    )
    due = [_is_pending(webhook), _has_come(now), ~waits.exists(), ~mutes.holds_alert(now)]
    if webhook.notices == "daily":
        due.append(or_(~_IS_NOTICE, _alert.created < end_of_day(now) - _DAY))
    return and_(*due)


def end_of_day(time: float) -> float:
    """The next midnight in UTC, when daily notices leave."""
    return time - time % _DAY + _DAY


def _has_come(now: float) -> ColumnElement[bool]:
    """A time that is further off than any wait of ours was set before the clock stepped back."""
    longest_wait = case((_alert.attempts == 0, LEASE), else_=_LONGEST_RETRY)
    return or_(_alert.due <= now, _alert.due - longest_wait > now + CLOCK_SLACK)


def _is_pending(webhook: Webhook) -> ColumnElement[bool]:
    return and_(_alert.status == "pending", _alert.webhook == webhook_key(webhook))
