"""What people decide about who is who: an agent's name, two agents that are one, and a session that is another's.

Each takes effect in the tables at once, and has the audit judge the turns again. A reanalysis keeps them.
"""

from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, func, select

from ..core.agent import AgentRecord, agent_id_of
from ..core.errors import UserError
from . import agents, rewinding, tables
from .database import insert_new
from .decisions import NAME_LENGTH
from .errors import NotFoundError
from .tables import agent_names, assignments, memberships

_ALL_SESSIONS = ""

_rule, _member = assignments.c, memberships.c
_TARGET = select(_rule.target).where(_rule.agent == bindparam("agent"), _rule.session == bindparam("session"))


class Merge(NamedTuple):
    agent: str
    since: float


def merged_into(connection: Connection, agent: str) -> str | None:
    return connection.scalar(_TARGET, {"agent": agent, "session": _ALL_SESSIONS})  # type: ignore[no-any-return]


def moved_to(connection: Connection, agent: str, session: str) -> str | None:
    return connection.scalar(_TARGET, {"agent": agent, "session": session})  # type: ignore[no-any-return]


def merges_of(connection: Connection, target: str) -> list[Merge]:
    query = select(_rule.agent, _rule.since).where(_rule.target == target, _rule.session == _ALL_SESSIONS)
    return [Merge(*row) for row in connection.execute(query.order_by(_rule.since))]


def given_name(connection: Connection, agent: str) -> str | None:
    return connection.scalar(select(agent_names.c.name).where(agent_names.c.agent == agent))  # type: ignore[no-any-return]


def rename(connection: Connection, agent: str, name: str) -> None:
    """An empty name brings back the one that was worked out. `--agent` and declared anchors still know the old one."""
    name = _checked(name)
    if name and _named(connection, name) not in (None, agent):
        raise UserError(f"another agent is called {name!r}. If the two are one, merge them.")
    connection.execute(agent_names.delete().where(agent_names.c.agent == agent))
    if name:
        connection.execute(agent_names.insert().values(agent=agent, name=name))


def merge(connection: Connection, agent: str, target: str) -> None:
    """From now on the target has the agent's sessions, past and future, and its pins."""
    if agent == target:
        raise UserError("an agent cannot be merged with itself. Choose another.")
    since = connection.scalar(select(func.min(_member.since)).where(_member.agent == agent)) or 0
    connection.execute(assignments.update().where(_rule.target == agent).values(target=target))
    connection.execute(assignments.delete().where(_rule.agent == _rule.target))
    connection.execute(assignments.insert().values(agent=agent, session=_ALL_SESSIONS, target=target, since=since))
    pins = connection.execute(select(tables.pins).where(tables.pins.c.agent == agent)).mappings().all()
    insert_new(connection, tables.pins, [{**pin, "agent": target} for pin in pins])
    _hand_over(connection, agent, target)
    rewinding.ask_for(connection, target, since)
    agents.forget_idle(connection)


def split(connection: Connection, target: str, agent: str) -> None:
    """Undo a merge."""
    merged = next((merged for merged in merges_of(connection, target) if merged.agent == agent), None)
    if merged is None:
        raise NotFoundError(f"no agent {agent[:40]!r} was merged into this one.")
    connection.execute(assignments.delete().where(_rule.agent == agent, _rule.session == _ALL_SESSIONS))
    rewinding.ask_for(connection, target, merged.since)


def move(connection: Connection, agent: str, session: str, name: str) -> str:
    """Give one session to the agent of this name, which is made if there is none. Returns that agent's id."""
    since = connection.scalar(select(_member.since).where(_member.agent == agent, _member.session == session))
    if since is None:
        raise NotFoundError(f"session {session} is not this agent's.")
    target = _named_or_new(connection, _checked(name), like=agent)
    if target == agent:
        raise UserError("the session is this agent's already. Name another agent, or a new one.")
    moved_before = assignments.update().where(_rule.session == session, _rule.target == agent).values(target=target)
    if not connection.execute(moved_before).rowcount:
        connection.execute(assignments.insert().values(agent=agent, session=session, target=target, since=since))
    connection.execute(assignments.delete().where(_rule.agent == _rule.target))
    _hand_over(connection, agent, target, session)
    for changed in (agent, target):
        rewinding.ask_for(connection, changed, since)
    return target


def _checked(name: str) -> str:
    name = " ".join(name.split())
    if len(name) > NAME_LENGTH or not name.isprintable():
        raise UserError(f"a name must be at most {NAME_LENGTH} printable characters.")
    return name


def _named(connection: Connection, name: str) -> str | None:
    shown = func.coalesce(agent_names.c.name, tables.agents.c.name)
    query = select(tables.agents.c.id).outerjoin(agent_names, agent_names.c.agent == tables.agents.c.id)
    return connection.scalars(query.where((shown == name) | (tables.agents.c.id == name))).first()


def _named_or_new(connection: Connection, name: str, like: str) -> str:
    """A new one gets the id that `--agent` with this name would give."""
    if not name:
        raise UserError("name the agent that the session belongs to. A new name makes a new agent.")
    new_id = agent_id_of("name", name)
    if known := _named(connection, name) or merged_into(connection, new_id):
        return known
    former = agents.get(connection, like)
    new = AgentRecord(id=new_id, name=name, known_by="name", harness=former.harness if former else "")
    insert_new(connection, tables.agents, [asdict(new)])
    return new_id


def _hand_over(connection: Connection, agent: str, target: str, session: str | None = None) -> None:
    """This also reaches the turns that retention has left and the audit cannot do again."""
    own = [_member.agent == agent, *([_member.session == session] if session else [])]
    members = connection.execute(select(memberships).where(*own)).mappings().all()
    insert_new(connection, memberships, [{**member, "agent": target} for member in members])
    connection.execute(memberships.delete().where(*own))
    for owner, of_session in (
        (tables.turns.c.agent_id, tables.turns.c.session),
        (tables.findings.c.agent_id, tables.findings.c.session),
        (tables.revisions.c.agent, tables.revisions.c.session),
        (tables.sessions.c.agent_id, tables.sessions.c.id),
    ):
        rows = [owner == agent, *([of_session == session] if session else [])]
        connection.execute(owner.table.update().where(*rows).values({owner: target}))
