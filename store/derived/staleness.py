"""Which agents are stale: from some time on, their turns were judged without something that is now known."""

import math

from sqlalchemy import Connection, bindparam, func, select

from ..engine.prepared import Prepared
from ..tables import findings, recomputations

EVERYTHING = ""
"""In place of an agent: all that is stored, as after an upgrade."""
FOR_GOOD = 1e12

_NEARBY = 600
"""Seconds. Whether a session has gone quiet rests on its calls of so long before."""

_mark, _finding = recomputations.c, findings.c
_AGENTS = Prepared(select(_mark.agent).distinct().order_by(_mark.agent))
_SPAN = select(func.min(_mark.since), func.max(_mark.until)).where(_mark.agent == bindparam("agent"))


def just_after(time: float) -> float:
    return math.nextafter(time, math.inf)


def agents(connection: Connection) -> list[str]:
    return [agent for (agent,) in _AGENTS.rows(connection, {})]


def take(connection: Connection, agent: str) -> tuple[float, float] | None:
    """Remove an agent's mark, and return its times."""
    since, until = connection.execute(_SPAN, {"agent": agent}).one()
    if since is None:
        return None
    connection.execute(recomputations.delete().where(_mark.agent == agent))
    return since, until


def mark(connection: Connection, agent: str, since: float, until: float = FOR_GOOD) -> None:
    """Its turns are to be judged again from `since`, and past `until` for as long as its ledger differs."""
    earlier_since, earlier_until = take(connection, agent) or (since, until)
    row = {"agent": agent, "since": min(since, earlier_since), "until": max(until, earlier_until)}
    connection.execute(recomputations.insert().values(row))


def mark_calls(connection: Connection, agent: str, first: float, last: float) -> None:
    """Calls between two times have come or gone. The next finding may cite one as the last whole turn."""
    cites = connection.scalar(
        select(func.min(_finding.opened)).where(_finding.agent_id == agent, _finding.opened > last)
    )
    mark(connection, agent, first, max(last + _NEARBY, cites or 0))


def mark_decision(connection: Connection, agent: str, since: float) -> None:
    """The findings that lasted beyond that time are worked out from their start."""
    lasting = select(func.min(_finding.opened)).where(_finding.agent_id == agent, _finding.last_seen >= since)
    mark(connection, agent, min(since, connection.scalar(lasting) or since))
