"""Finds the one record that a person means by an id, the start of an id, or a name."""

from sqlalchemy import Column, ColumnElement, Connection, func, select

from ...core.records.agent import agent_id_of
from ..errors import NotFoundError
from ..tables import agent_names, agents, assignments, findings, names, sessions


def session_id(connection: Connection, given: str) -> str:
    found = _ids(connection, sessions.c.id, _starts(sessions.c.id, given))
    if not found:
        named = select(names.c.session).where(names.c.name == given)
        found = _ids(connection, sessions.c.id, sessions.c.id.in_(named))
    return _only(found, "session", given)


def agent_id(connection: Connection, given: str) -> str:
    """The operator's own name for an agent goes before a name that was worked out."""
    named = agents.c.name == given
    renamed = select(agent_names.c.agent).where(agent_names.c.name == given)
    was_merged = assignments.c.agent.in_([given, agent_id_of("name", given)]), assignments.c.session == ""
    ways = (
        agents.c.id.in_(renamed),
        named & (agents.c.known_by == "name"),
        named,
        _starts(agents.c.id, given),
        agents.c.id.in_(select(assignments.c.target).where(*was_merged)),
        func.lower(agents.c.name) == given.lower(),
    )
    found = next(filter(None, (_ids(connection, agents.c.id, way) for way in ways)), [])
    return _only(found, "agent", given)


def finding_id(connection: Connection, given: str) -> str:
    return _only(_ids(connection, findings.c.id, _starts(findings.c.id, given)), "finding", given)


def _ids(connection: Connection, column: Column[str], condition: ColumnElement[bool]) -> list[str]:
    return list(connection.scalars(select(column).where(condition).limit(2)))


def _starts(column: Column[str], prefix: str) -> ColumnElement[bool]:
    """A range, since LIKE cannot use the index. Ids are lower-case hexadecimal."""
    prefix = prefix if prefix.isascii() and prefix.isalnum() else "none"
    return column.between(prefix, prefix + "g")


def _only(found: list[str], noun: str, given: str) -> str:
    if len(found) != 1:
        problem = "more than one" if found else "no"
        raise NotFoundError(f"there is {problem} {noun} {given!r}. 'anchorwatch {noun}s' lists them.")
    return found[0]
