"""Alerts waiting to be delivered. They are queued in the transaction that makes their finding."""

import time
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection, func, literal, select

from ..core.digest import short_id
from ..core.finding import REOPENED
from ..core.settings import Webhook
from . import mutes, views
from .database import insert_new
from .tables import attempts, findings, outbox

type EventType = Literal["finding.opened", "finding.resolved"]


_UNSENT = outbox.c.status == "pending", outbox.c.attempts == 0


def webhook_key(webhook: Webhook) -> str:
    """A webhook's URL is a secret, so the store knows it only by this."""
    return short_id(webhook.url)


def announce(connection: Connection, finding: str, webhooks: Sequence[Webhook], *, wait: float = 0) -> None:
    """`wait` holds the alert back for so many seconds, in which the finding may be withdrawn."""
    if not webhooks:
        return
    view = views.get_finding(connection, finding)
    subject = connection.scalar(select(findings.c.subject).where(findings.c.id == finding))
    cause = short_id(view["kind"], view["harness"], subject, view["mend"])
    causes = {webhook_key(hook): cause for hook in webhooks if wants(hook, view)}
    _enqueue(connection, view, "finding.opened", causes, wait)
    if view["resolved"]:
        _drop_if_muted(connection, finding)


def announce_resolved(connection: Connection, finding: str) -> None:
    """This goes to those who were told of the opening, whichever process resolves it."""
    _drop_if_muted(connection, finding)
    told = select(outbox.c.webhook, outbox.c.cause).where(outbox.c.finding == finding, outbox.c.status != "muted")
    if causes := {row.webhook: row.cause for row in connection.execute(told)}:
        _enqueue(connection, views.get_finding(connection, finding), "finding.resolved", causes)


def hasten(connection: Connection, turn: str, wait: float) -> None:
    """Cut the wait of the alerts about a turn's findings to so many seconds."""
    due = time.time() + wait
    of_turn = outbox.c.finding.in_(
        select(findings.c.id).where(findings.c.session.is_not(None), findings.c.turn == turn)
    )
    connection.execute(outbox.update().where(*_UNSENT, of_turn, outbox.c.due > due).values(due=due))


def withdraw(connection: Connection, finding: str) -> None:
    """A finding was wrong. An alert that still waits is dropped, and those who were told hear that it is over."""
    connection.execute(outbox.delete().where(*_UNSENT, outbox.c.finding == finding, outbox.c.event == "finding.opened"))
    announce_resolved(connection, finding)


def wants(webhook: Webhook, view: views.FindingView) -> bool:
    filters: list[tuple[Sequence[str], str]] = [
        (webhook.kind, view["kind"]),
        (webhook.severity, view["severity"]),
        (webhook.harness, view["harness"]),
        (webhook.persona, view["persona"] or ""),
    ]
    return all(not wanted or value.casefold() in map(str.casefold, wanted) for wanted, value in filters)


def _drop_if_muted(connection: Connection, finding: str) -> None:
    """What ends during a mute is never told."""
    untried = outbox.c.finding == finding, *_UNSENT
    connection.execute(outbox.update().where(*untried, mutes.holds_alert(time.time())).values(status="muted"))


def _enqueue(
    connection: Connection, view: views.FindingView, event: EventType, causes: dict[str, str], wait: float = 0
) -> None:
    """An alert's id follows from what it says and to whom, so queueing it twice changes nothing."""
    now, finding = time.time(), view["id"]
    payload = {"type": event, "timestamp": views.iso(now), "data": view}
    # A finding's alerts leave in the order of `created`, which must hold even if the clock has stepped back.
    waiting = outbox.c.finding == finding, outbox.c.status == "pending"
    created = max(now, (connection.scalar(select(func.max(outbox.c.created)).where(*waiting)) or 0) + 1e-6)
    row = {"finding": finding, "event": event, "payload": payload, "created": created, "due": now + wait, "attempts": 0}
    occasion = f"{finding}{view['evidence'].get(REOPENED, '')}"
    rows = [
        row | {"id": f"msg_{short_id(occasion, event, key)}", "webhook": key, "status": "pending", "cause": cause}
        for key, cause in causes.items()
    ]
    insert_new(connection, outbox, rows)


def record_attempt(connection: Connection, alert: str, status: str, answer: str, due: float) -> None:
    values = {"status": status, "answer": answer, "due": due, "attempts": outbox.c.attempts + 1}
    connection.execute(outbox.update().where(outbox.c.id == alert).values(values))
    # Selected from the outbox, so that an alert which was deleted while it was being sent leaves nothing behind.
    number = select(func.count() + 1).where(attempts.c.alert == alert).scalar_subquery()
    made = select(outbox.c.id, number, literal(time.time()), outbox.c.answer).where(outbox.c.id == alert)
    connection.execute(attempts.insert().from_select(["alert", "number", "time", "answer"], made))


def refresh(connection: Connection, finding: str) -> None:
    """Bring the alerts about a finding that have not been tried yet up to date."""
    untried = outbox.c.finding == finding, *_UNSENT
    for alert in connection.execute(select(outbox.c.id, outbox.c.payload).where(*untried)).all():
        payload = alert.payload | {"data": views.get_finding(connection, finding)}
        connection.execute(outbox.update().where(outbox.c.id == alert.id).values(payload=payload))
