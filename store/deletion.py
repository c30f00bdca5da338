"""Deletes a session and all that was derived from it."""

from sqlalchemy import Connection, func, select

from . import exchanges, tables


def delete_session(connection: Connection, session: str) -> int:
    """Returns how many exchanges went."""
    turns = select(tables.turns.c.id).where(tables.turns.c.session == session)
    findings = select(tables.findings.c.id).where(tables.findings.c.session == session)
    stored = tables.exchanges.c.id.in_(turns)
    kinds = connection.execute(
        select(tables.exchanges.c.kind, func.count()).where(stored).group_by(tables.exchanges.c.kind)
    ).all()
    for kind, count in kinds:
        exchanges.count(connection, kind, -count)
    connection.execute(tables.exchanges.delete().where(stored))
    connection.execute(tables.links.delete().where(tables.links.c.turn.in_(turns)))
    for table in (tables.decisions, tables.outbox):
        connection.execute(table.delete().where(table.c.finding.in_(findings)))
    for table in (tables.findings, tables.turns, tables.words, tables.names):
        connection.execute(table.delete().where(table.c.session == session))
    connection.execute(tables.sessions.delete().where(tables.sessions.c.id == session))
    return sum(count for _, count in kinds)
