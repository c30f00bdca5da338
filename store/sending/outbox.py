"""Alerts waiting to be delivered. They are queued in the transaction that makes their finding."""

import time
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection, false, func, literal, or_, select

from ...core.bodies.digest import short_id
from ...core.records.exchange import OLD
from ...core.settings import Webhook
from ..decided import mutes
from ..engine.database import insert_new
from ..reading import views
from ..tables import attempts, exchanges, findings, outbox

type EventType = Literal["finding.opened", "finding.resolved"]


_OPENS = outbox.c.event == "finding.opened"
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


def was_opened_silently(connection: Connection, finding: str) -> bool:
    """Whether it began in what a followed file held at the first start, and nobody has heard of it since."""
    told = select(outbox.c.id).where(outbox.c.finding == finding).exists()
    opening = select(findings.c.id).join(exchanges, exchanges.c.id == findings.c.turn)
    return connection.scalar(opening.where(findings.c.id == finding, exchanges.c.followed == OLD, ~told)) is not None


def announce_resolved(connection: Connection, finding: str) -> None:
    """This goes to those who were told of the opening, whichever process resolves it."""
    _drop_if_muted(connection, finding)
    _tell_again(connection, finding, "finding.resolved")


def announce_reopened(connection: Connection, finding: str) -> None:
    _tell_again(connection, finding, "finding.opened")


def _tell_again(connection: Connection, finding: str, event: EventType) -> None:
    told = select(outbox.c.webhook, outbox.c.cause).where(outbox.c.finding == finding, outbox.c.status != "muted")
    if causes := {row.webhook: row.cause for row in connection.execute(told)}:
        _enqueue(connection, views.get_finding(connection, finding), event, causes)


def tell_differences(connection: Connection, *, of_openings: bool = True) -> None:
    """After the past was judged again, tell receivers of each finding that is not as they last heard."""
    later = outbox.alias().c
    followed = select(later.id).where(
        later.finding == outbox.c.finding, later.webhook == outbox.c.webhook, later.created > outbox.c.created
    )
    last = select(outbox.c.finding, outbox.c.event).join(findings, findings.c.id == outbox.c.finding)
    last = last.where(outbox.c.status != "muted", findings.c.stale == false(), ~followed.exists())
    is_open, heard_open = findings.c.resolved.is_(None), _OPENS
    differs = or_(heard_open & ~is_open & (findings.c.resolved > findings.c.opened), ~heard_open & is_open)
    for finding, event in connection.execute(last.where(differs).distinct()).all():
        if event == "finding.opened":
            announce_resolved(connection, finding)
        elif of_openings:
            announce_reopened(connection, finding)


def hasten(connection: Connection, turn: str, wait: float) -> None:
    """Cut the wait of the alerts about a turn's findings to so many seconds."""
    due = time.time() + wait
    of_turn = outbox.c.finding.in_(
        select(findings.c.id).where(findings.c.session.is_not(None), findings.c.turn == turn)
    )
    connection.execute(outbox.update().where(*_UNSENT, of_turn, outbox.c.due > due).values(due=due))


def withdraw(connection: Connection, finding: str) -> None:
    """A finding was wrong. An alert that still waits is dropped, and those who were told hear that it is over."""
    # One that a sender has taken may have arrived, though no attempt is recorded yet.
    connection.execute(outbox.delete().where(*_UNSENT, outbox.c.finding == finding, outbox.c.taken == false(), _OPENS))
    announce_resolved(connection, finding)


def wants(webhook: Webhook, view: views.FindingView) -> bool:
    filters: list[tuple[Sequence[str], str]] = [
        (webhook.kind, view["kind"]),
        (webhook.severity, view["severity"]),
        (webhook.harness, view["harness"]),
        (webhook.persona, view["persona"] or ""),
    ]
    return all(matches(wanted, value) for wanted, value in filters)


def matches(wanted: Sequence[str], value: str) -> bool:
    return not wanted or value.casefold() in map(str.casefold, wanted)


def _drop_if_muted(connection: Connection, finding: str) -> None:
    """What ends during a mute is never told."""
    untried = outbox.c.finding == finding, *_UNSENT
    connection.execute(outbox.update().where(*untried, mutes.holds_alert(time.time())).values(status="muted"))


def _enqueue(
    connection: Connection, view: views.FindingView, event: EventType, causes: dict[str, str], wait: float = 0
) -> None:
    """A receiver is not told the same thing twice in a row."""
    now, finding = time.time(), view["id"]
    query = select(outbox.c.webhook, outbox.c.event, outbox.c.status, outbox.c.created)
    earlier = connection.execute(query.where(outbox.c.finding == finding).order_by(outbox.c.created)).all()
    # A finding's alerts leave in the order of `created`, which must hold even if the clock has stepped back.
    created = max(now, earlier[-1].created + 1e-6) if earlier else now
    payload = {"type": event, "timestamp": views.iso(now), "data": view}
    row = {"finding": finding, "event": event, "payload": payload, "created": created, "due": now + wait, "attempts": 0}
    for key, cause in causes.items():
        own = [alert for alert in earlier if alert.webhook == key]
        if [alert.event for alert in own if alert.status != "muted"][-1:] == [event]:
            continue
        repeats = sum(alert.event == event for alert in own) or ""
        name = f"msg_{short_id(f'{finding}{repeats}', event, key)}"
        insert_new(connection, outbox, [row | {"id": name, "webhook": key, "status": "pending", "cause": cause}])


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
