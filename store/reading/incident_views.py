"""Open incidents as `status`, `doctor` and the JSON API give them."""

from typing import TypedDict

from sqlalchemy import Connection

from ...core.texts.commands import completed
from . import agent_labels, incidents


class IncidentView(TypedDict):
    """The open findings of one agent that share a cause. The oldest speaks for them."""

    agent: str | None
    agent_id: str | None
    kind: str
    severity: str
    count: int
    since: str
    finding: str
    verdict: str
    mend: str


def list_incidents(connection: Connection) -> list[IncidentView]:
    """An agent's stand together, and the agents with a critical one come first."""
    names = agent_labels.labels(connection)
    return [
        _view(one, names.get(agent or ""))
        for agent, causes in incidents.by_agent(connection).items()
        for cause in causes
        for one in (cause, *cause.effects)
    ]


def _view(cause: incidents.Cause, name: str | None) -> IncidentView:
    first = cause.first
    return IncidentView(
        agent=name,
        agent_id=first["agent_id"],
        kind=first["kind"],
        severity=first["severity"],
        count=cause.count,
        since=first["opened"],
        finding=first["id"],
        verdict=first["verdict"],
        mend=completed(first, {})["mend"],
    )
