"""The incidents that a session has joined. Each opened in another session, and this one's turns name it."""

import json

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, select, true

from ..tables import findings, turns

_turn = turns.c
# PostgreSQL cannot compare or group JSON.
_INCIDENTS = cast(_turn.incidents, Text)
# A turn on which a session enters an incident is notable, and those have an index.
_IN_AN_INCIDENT = _turn.notable == true(), _INCIDENTS != "[]"


def joined_on(connection: Connection, session: str) -> dict[str, int]:
    """By the finding's id, the number of the session's first turn on which it held."""
    first = func.min(_turn.number)
    query = select(_INCIDENTS, first).where(_turn.session == session, *_IN_AN_INCIDENT).group_by(_INCIDENTS)
    numbers: dict[str, int] = {}
    for incidents, number in connection.execute(query.order_by(first)):
        for finding in json.loads(incidents):
            numbers.setdefault(finding, number)
    if not numbers:
        return {}
    of_others = findings.c.id.in_(numbers), findings.c.session.is_distinct_from(session)
    return {finding: numbers[finding] for finding in connection.scalars(select(findings.c.id).where(*of_others))}


def held_on(connection: Connection, *chosen_turns: ColumnElement[bool]) -> set[str]:
    """The ids of the incidents that the sessions of these turns were in."""
    query = select(_INCIDENTS).where(*chosen_turns, *_IN_AN_INCIDENT).distinct()
    return {finding for incidents in connection.scalars(query) for finding in json.loads(incidents)}


def sessions_in(connection: Connection, chosen_findings: ColumnElement[bool]) -> Select[str | None]:
    """The sessions that were in one of these incidents."""
    wanted = set(connection.scalars(select(findings.c.id).where(chosen_findings)))
    every = connection.scalars(select(_INCIDENTS).where(*_IN_AN_INCIDENT).distinct())
    matching = [incidents for incidents in every if not wanted.isdisjoint(json.loads(incidents))]
    return select(_turn.session).where(*_IN_AN_INCIDENT, _INCIDENTS.in_(matching)).correlate(None)
