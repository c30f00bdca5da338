"""Counts and lists of distinct values, for metrics and for the choices of a form."""

from sqlalchemy import Connection, func, select

from ..tables import findings, sessions


def sessions_by_state(connection: Connection) -> dict[str, int]:
    query = select(sessions.c.state, func.count()).group_by(sessions.c.state)
    return dict(connection.execute(query).all())


def open_findings(connection: Connection) -> dict[tuple[str, str], int]:
    """By kind and severity."""
    groups = findings.c.kind, findings.c.severity
    query = select(*groups, func.count()).where(findings.c.resolved.is_(None)).group_by(*groups)
    return {(kind, severity): count for kind, severity, count in connection.execute(query)}


def harnesses(connection: Connection) -> list[str]:
    return sorted(connection.scalars(select(sessions.c.harness).distinct()))
