"""Mutes, which hold back alerts for a time. An empty kind or session stands for any."""

import time
from typing import TypedDict

from sqlalchemy import ColumnElement, Connection, and_, or_, select

from ...core.records.agent import NOTICE
from ..engine.database import upsert
from ..reading.views import iso
from ..tables import findings, mutes, outbox, turns


class MuteView(TypedDict):
    kind: str | None
    session: str | None
    until: str


def add(connection: Connection, kind: str, session: str, until: float) -> None:
    connection.execute(mutes.delete().where(mutes.c.until <= time.time()))
    insert = upsert(connection.dialect.name, mutes).values(kind=kind, session=session, until=until)
    connection.execute(insert.on_conflict_do_update(index_elements=["kind", "session"], set_={"until": until}))


def remove(connection: Connection, kind: str, session: str) -> int:
    """End the mutes that name this kind and session, and return how many there were."""
    named = [column == value for column, value in ((mutes.c.kind, kind), (mutes.c.session, session)) if value]
    return connection.execute(mutes.delete().where(mutes.c.until > time.time(), *named)).rowcount


def active(connection: Connection) -> list[MuteView]:
    rows = connection.execute(select(mutes).where(mutes.c.until > time.time()).order_by(mutes.c.until))
    return [MuteView(kind=row.kind or None, session=row.session or None, until=iso(row.until)) for row in rows]


def holds_alert(now: float) -> ColumnElement[bool]:
    """A condition on the outbox. A resolution always passes, or the receiver would keep the incident open."""
    covers = and_(
        or_(mutes.c.kind == "", mutes.c.kind == findings.c.kind),
        or_(mutes.c.session == "", mutes.c.session == findings.c.session),
    )
    muted = select(mutes.c.until).join(findings, covers).where(findings.c.id == outbox.c.finding, mutes.c.until > now)
    return or_(and_(outbox.c.event == "finding.opened", muted.correlate(outbox).exists()), _holds_notice(now))


def _holds_notice(now: float) -> ColumnElement[bool]:
    """Notices go by the kind of finding that an ordinary edit is."""
    covers = and_(
        or_(mutes.c.kind == "", mutes.c.kind == "anchor_edited"),
        or_(mutes.c.session == "", mutes.c.session == turns.c.session),
    )
    muted = select(mutes.c.until).join(turns, covers).where(turns.c.id == outbox.c.finding, mutes.c.until > now)
    return and_(outbox.c.event == NOTICE, muted.correlate(outbox).exists())
