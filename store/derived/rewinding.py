"""Undoes the threading of some turns, so that the audit can place them again."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from ...core.records.turn import TurnRecord
from .. import tables
from ..engine import claims
from ..tables import exchanges, links, memberships, revisions, sessions, words
from ..tables import turns as turns_table
from ..upkeep import retention
from . import findings, turns

_turn = turns_table.c


class Undone(NamedTuple):
    time: float
    id: str
    parent: str | None
    link: str
    agent_id: str | None
    session: str | None


def rewind(connection: Connection, since: float, of: Collection[TurnRecord]) -> list[Undone]:
    """From a time on, forget the turns of the sessions `of` some turns. Oldest first."""
    claims.claim_all(connection)
    undone = [_forget_loose(connection, turn) for turn in {turn.id: turn for turn in of if not turn.session}.values()]
    chosen = {turn.session for turn in of if turn.session}
    horizons = retention.horizons(connection, chosen)
    for session in sorted(chosen):
        undone += _rewind_session(connection, session, max(since, horizons.get(session, since)))
    return sorted(undone, key=lambda turn: turn[:2])


def _rewind_session(connection: Connection, session: str, since: float) -> list[Undone]:
    later = _turn.session == session, _turn.time >= since
    ids = select(_turn.id).where(*later)
    undone = [Undone(*row) for row in connection.execute(select(*(_turn[f] for f in Undone._fields)).where(*later))]
    findings.unjudge_where(connection, *later)
    connection.execute(exchanges.update().where(exchanges.c.id.in_(ids)).values(former_session=session))
    connection.execute(links.delete().where(links.c.turn.in_(ids)))
    connection.execute(revisions.delete().where(revisions.c.turn.in_(ids)))
    connection.execute(memberships.delete().where(memberships.c.session == session, memberships.c.since >= since))
    connection.execute(turns_table.delete().where(*later))
    if last := turns.last_main(connection, session):
        turns.update_session(connection, last)
    else:
        connection.execute(sessions.delete().where(sessions.c.id == session))
        connection.execute(words.delete().where(words.c.session == session))
    return undone


def _forget_loose(connection: Connection, turn: TurnRecord) -> Undone:
    """Forget one turn that is in no session."""
    findings.unjudge(connection, [turn])
    connection.execute(links.delete().where(links.c.turn == turn.id))
    connection.execute(turns_table.delete().where(_turn.id == turn.id))
    return Undone(turn.time, turn.id, turn.parent, turn.link, turn.agent_id, None)


def rewind_all(connection: Connection, horizons: Mapping[str, float]) -> None:
    """Forget every turn, but those before a session's horizon."""
    spared = list(horizons)
    findings.unjudge_where(connection, func.coalesce(_turn.session, "").not_in(spared))
    session = select(_turn.session).where(_turn.id == exchanges.c.id).scalar_subquery()
    connection.execute(exchanges.update().values(former_session=session))
    # A revision whose turn retention has taken cannot be found again, so it stays.
    turn_is_stored = select(_turn.id).where(_turn.id == revisions.c.turn).exists()
    connection.execute(revisions.delete().where(turn_is_stored, revisions.c.session.not_in(spared)))
    for column in (_turn.session, sessions.c.id, words.c.session, memberships.c.session):
        connection.execute(column.table.delete().where(func.coalesce(column, "").not_in(spared)))
    connection.execute(links.delete().where(~select(_turn.id).where(_turn.id == links.c.turn).exists()))
    for spared_session, horizon in horizons.items():
        _rewind_session(connection, spared_session, horizon)


def stored_since(connection: Connection, some: Iterable[str | None]) -> dict[str, float]:
    """When each of these sessions entered the store."""
    query = select(sessions.c.id, sessions.c.stored).where(sessions.c.id.in_(list(some)))
    return {row.id: row.stored for row in connection.execute(query)}


def set_stored_since(connection: Connection, session: str, time: float) -> None:
    connection.execute(sessions.update().where(sessions.c.id == session).values(stored=time))


def rename_session(connection: Connection, session: str, new_id: str) -> None:
    for column in (
        *(table.c.session for table in (turns_table, tables.findings, memberships, revisions, words)),
        sessions.c.id,
        exchanges.c.former_session,
    ):
        connection.execute(column.table.update().where(column == session).values({column: new_id}))


def hand_on_decisions(connection: Connection, gone: str, survivor: str) -> None:
    """A session that has become part of another leaves it its name, its mutes and its agent, where it has none."""
    for table in (tables.names, tables.mutes, tables.assignments):
        if connection.scalar(select(table.c.session).where(table.c.session == survivor).limit(1)) is None:
            connection.execute(table.update().where(table.c.session == gone).values(session=survivor))
