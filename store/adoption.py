"""The queries with which turns from a release without agents are given theirs."""

from sqlalchemy import Connection, func, select

from .tables import findings, sessions, turns

_turn = turns.c


def telling_turns(connection: Connection) -> list[str]:
    """The main turns that begin or end a thread, stand out, or come just before one that does. Oldest first."""
    in_thread = {"partition_by": _turn.thread, "order_by": _turn.time}
    rows = select(
        _turn.id,
        _turn.notable,
        func.row_number().over(**in_thread).label("place"),  # type: ignore[arg-type]
        func.lead(_turn.notable).over(**in_thread).label("next_notable"),  # type: ignore[arg-type]
    )
    rows = rows.where(_turn.role == "main", _turn.agent_id.is_(None)).order_by(_turn.time)
    # A second turn shows what stays the same, and a thread's last has no next one.
    return [
        row.id for row in connection.execute(rows) if row.place <= 2 or row.notable or row.next_notable in (None, True)
    ]


def spread_agents(connection: Connection) -> None:
    """From the turns that have an agent to the rest of their threads, to their sessions and to their findings."""
    other = turns.alias().c
    known = select(other.agent_id).where(other.agent_id.is_not(None)).limit(1)
    of_thread = known.where(other.thread == _turn.thread).order_by(other.time).scalar_subquery()
    connection.execute(turns.update().where(_turn.agent_id.is_(None), _turn.role == "main").values(agent_id=of_thread))
    last_main = known.where(other.session == sessions.c.id, other.role == "main").order_by(other.number.desc())
    connection.execute(sessions.update().values(agent_id=last_main.scalar_subquery()))
    of_session = select(sessions.c.agent_id).where(sessions.c.id == _turn.session).scalar_subquery()
    connection.execute(turns.update().where(_turn.agent_id.is_(None)).values(agent_id=of_session))
    of_turn = select(_turn.agent_id).where(_turn.id == findings.c.turn).scalar_subquery()
    connection.execute(findings.update().values(agent_id=of_turn))
