"""What agents are called where people must tell them apart."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from ...core.private.redact import mask_keys
from ..tables import agent_names, agents


class _Agent(NamedTuple):
    id: str
    name: str
    host: str
    folder: str


def labels(connection: Connection) -> dict[str, str]:
    """By id, in alphabetical order. A name that several agents share is followed by what differs between them."""
    name = func.coalesce(agent_names.c.name, agents.c.name).label("name")
    query = select(agents.c.id, name, agents.c.harness, agents.c.host, agents.c.folder)
    by_name = defaultdict(list)
    for row in connection.execute(query.outerjoin(agent_names, agent_names.c.agent == agents.c.id)):
        shown = never_blank(row.name, row.harness)
        by_name[shown.casefold()].append(_Agent(row.id, shown, row.host, row.folder))
    found: dict[str, str] = {}
    for namesakes in by_name.values():
        found |= _told_apart(namesakes)
    in_order = sorted(found, key=lambda agent: found[agent].casefold())
    return {agent: mask_keys(found[agent]) for agent in in_order}


def never_blank(name: str, harness: str) -> str:
    return name.strip() or f"Unnamed {harness} agent"


def _told_apart(namesakes: list[_Agent]) -> dict[str, str]:
    hosts_differ = len({agent.host for agent in namesakes}) > 1
    folders_differ = len({agent.folder for agent in namesakes}) > 1
    details: dict[str, list[str]] = {agent.id: [] for agent in namesakes}
    for agent in namesakes:
        if hosts_differ and agent.host:
            details[agent.id].append(agent.host)
        if folders_differ and agent.folder:
            details[agent.id].append(agent.folder)
    uses = Counter(map(tuple, details.values()))
    for agent in namesakes:
        if uses[tuple(details[agent.id])] > 1:
            details[agent.id].append(agent.id[:6])
    return {agent.id: _label(agent.name, details[agent.id]) for agent in namesakes}


def _label(name: str, details: list[str]) -> str:
    if not details:
        return name
    return f"{name} ({', '.join(details)})"
