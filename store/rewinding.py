"""Undoes what the audit derived from some turns, so that it can derive it again."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from ..core.turn import TurnRecord
from . import claims, findings, retention, turns
from .database import insert_new
from .prepared import Prepared
from .tables import exchanges, links, memberships, recomputations, revisions, sessions, words
from .tables import turns as turns_table

EVERYTHING = ""
"""In place of an agent: all that is stored, as after an upgrade."""

_turn = turns_table.c


class Undone(NamedTuple):
    time: float
    id: str
    parent: str | None
    link: str


def rewind(connection: Connection, since: float, *, agents: Iterable[str], of: Iterable[TurnRecord]) -> list[Undone]:
    """From a time on, forget the turns of some agents, and of the sessions `of` some turns. Oldest first.

    What an agent has learnt rests on all its sessions, so none of them can be undone alone.
    """
    claims.claim_all(connection)
    undone = [_forget_loose(connection, turn) for turn in {turn.id: turn for turn in of if not turn.session}.values()]
    agents, chosen = _closure(connection, since, set(agents), {turn.session for turn in of if turn.session})
    horizons = retention.horizons(connection, chosen)
    for agent in agents:
        findings.reopen_since(connection, agent, since)
    for session in sorted(chosen):
        undone += rewind_session(connection, session, max(since, horizons.get(session, since)))
    return sorted(undone)


def _closure(connection: Connection, since: float, agents: set[str], chosen: set[str]) -> tuple[set[str], set[str]]:
    later = select(_turn.session, _turn.agent_id).where(_turn.time >= since, _turn.session.is_not(None)).distinct()
    waiting = [(_turn.agent_id, agent) for agent in agents] + [(_turn.session, session) for session in chosen]
    while waiting:
        column, value = waiting.pop()
        for session, agent in connection.execute(later.where(column == value)):
            if session not in chosen:
                chosen.add(session)
                waiting.append((_turn.session, session))
            if agent and agent not in agents:
                agents.add(agent)
                waiting.append((_turn.agent_id, agent))
    return agents, chosen


def rewind_session(connection: Connection, session: str, since: float) -> list[Undone]:
    later = _turn.session == session, _turn.time >= since
    ids = select(_turn.id).where(*later)
    undone = [Undone(*row) for row in connection.execute(select(*(_turn[f] for f in Undone._fields)).where(*later))]
    findings.rewind(connection, session, since)
    connection.execute(exchanges.update().where(exchanges.c.id.in_(ids)).values(former_session=session))
    connection.execute(links.delete().where(links.c.turn.in_(ids)))
    connection.execute(revisions.delete().where(revisions.c.session == session, revisions.c.first_seen >= since))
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
    findings.rewind_turn(connection, turn.id)
    connection.execute(links.delete().where(links.c.turn == turn.id))
    connection.execute(turns_table.delete().where(_turn.id == turn.id))
    return Undone(turn.time, turn.id, turn.parent, turn.link)


def rewind_all(connection: Connection, horizons: Mapping[str, float]) -> None:
    """Forget every turn, but those before a session's horizon."""
    findings.rewind(connection, spared=horizons)
    _forget_sessions(connection, spared=horizons)
    for session, horizon in horizons.items():
        rewind_session(connection, session, horizon)


def _forget_sessions(connection: Connection, spared: Collection[str]) -> None:
    session = select(_turn.session).where(_turn.id == exchanges.c.id).scalar_subquery()
    connection.execute(exchanges.update().values(former_session=session))
    # A revision whose turn retention has taken cannot be found again, so it stays.
    turn_is_stored = select(_turn.id).where(_turn.id == revisions.c.turn).exists()
    connection.execute(revisions.delete().where(turn_is_stored, revisions.c.session.not_in(list(spared))))
    for column in (_turn.session, sessions.c.id, words.c.session, memberships.c.session):
        connection.execute(column.table.delete().where(func.coalesce(column, "").not_in(list(spared))))
    connection.execute(links.delete().where(~select(_turn.id).where(_turn.id == links.c.turn).exists()))


def ask_for(connection: Connection, agent: str, since: float) -> None:
    """Have the audit work an agent's turns out again, as soon as any process audits."""
    insert_new(connection, recomputations, [{"agent": agent, "since": since}])


_ASKED = Prepared(select(recomputations).order_by(recomputations.c.agent))


def asked_for(connection: Connection) -> list[tuple[str, float]]:
    return [(agent, since) for agent, since in _ASKED.rows(connection, {})]


def forget_requests(connection: Connection) -> None:
    connection.execute(recomputations.delete())
