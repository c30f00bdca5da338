"""Decides which alerts make one chat message, and when it leaves."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, func, select

from ..core.settings import Webhook
from ..store import outbox, tables

_QUIET, _LONGEST_GATHERING = 2, 30
_FIRST_HOLD, _LONGEST_HOLD, _MEMORY = 60, 30 * 60, 2 * 3600
_MOST = 2000  # Ids are bound one by one, and a database takes only so many.

_alert = tables.outbox.c
_CAUSE = func.coalesce(_alert.cause, _alert.id)


def next_group(connection: Connection, webhook: Webhook, now: float, *, hurry: bool) -> ColumnElement[bool] | None:
    """The oldest group whose cause has stopped spreading and was not told just now."""
    first, last = func.min(_alert.created), func.max(_alert.created)
    query = select(_CAUSE, _alert.event, first, last).where(outbox.is_due(webhook, now))
    for cause, event, oldest, newest in connection.execute(query.group_by(_CAUSE, _alert.event).order_by(first)).all():
        gathered = min(newest + _QUIET, oldest + _LONGEST_GATHERING)
        if hurry or now >= max(gathered, _held_until(connection, webhook, cause, event, now)):
            return and_(cause == _CAUSE, _alert.event == event)
    return None


def _held_until(connection: Connection, webhook: Webhook, cause: str, event: str, now: float) -> float:
    """Each message about a cause doubles the wait for the next. A delivered alert's `due` is when it left."""
    alike = _alert.cause == cause, _alert.event == event, _alert.webhook == outbox.webhook_key(webhook)
    recent = _alert.status == "delivered", _alert.due > now - _MEMORY
    sent: list[float] = list(connection.scalars(select(_alert.due).where(*alike, *recent).distinct()))
    return max(sent) + min(_FIRST_HOLD << (len(sent) - 1), _LONGEST_HOLD) if sent else 0


def claim(connection: Connection, webhook: Webhook, group: ColumnElement[bool], now: float) -> list[Row[Any]]:
    """A group, and the resolutions that wait behind it: one message tells both."""
    alerts = outbox.claim(connection, outbox.is_due(webhook, now), group, now=now, limit=_MOST)
    opened = [alert.finding for alert in alerts if alert.event == "finding.opened"]
    behind = outbox.is_pending(webhook), _alert.event == "finding.resolved", _alert.finding.in_(opened)
    return alerts + outbox.claim(connection, *behind, now=now, limit=None)


def still_open(connection: Connection, webhook: Webhook, cause: str | None) -> int:
    """How many findings of a cause are open, so that a late resolution does not read as an all-clear."""
    finding = tables.findings.c
    alike = _alert.cause == cause, _alert.webhook == outbox.webhook_key(webhook), _alert.event == "finding.opened"
    query = select(func.count()).where(*alike, finding.id == _alert.finding, finding.resolved.is_(None))
    return (connection.scalar(query) or 0) if cause else 0
