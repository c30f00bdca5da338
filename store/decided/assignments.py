"""What people decide about who is who: an agent's name, two agents that are one, and a session that is another's.

Each is a stored fact about the agent that the wire shows, which every turn keeps as its `own_agent`. So a decision
takes effect in the tables at once, can be undone, and is the same after a reanalysis. The turns are then judged again.
"""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from ...core.errors import UserError
from ...core.records.agent import AgentRecord, agent_id_of
from .. import tables
from ..derived import agents, staleness
from ..engine.database import insert_new
from ..engine.prepared import Prepared
from ..errors import NotFoundError
from ..tables import agent_names, assignments, memberships
from .decisions import NAME_LENGTH

_ALL_SESSIONS = ""
_ONLY_A_NAME = -1.0
"""The `since` of a rule which only says that launches under a name are this agent's."""

_rule, _member, _turn = assignments.c, memberships.c, tables.turns.c
_PINS = tables.pins, tables.former_pins
_TARGET = Prepared(select(_rule.target).where(_rule.agent == bindparam("agent"), _rule.session == bindparam("session")))


class Merge(NamedTuple):
    agent: str
    since: float
    name: str


def _target(connection: Connection, agent: str, session: str = _ALL_SESSIONS) -> str | None:
    return _TARGET.scalar(connection, {"agent": agent, "session": session})  # type: ignore[no-any-return]


def _merged_into(connection: Connection, agent: str) -> list[str]:
    """The agent, the one that it was merged into, and so on."""
    chain = [agent]
    while (target := _target(connection, chain[-1])) and target not in chain:
        chain.append(target)
    return chain


def _assigned(connection: Connection, own: str, session: str) -> str:
    chain = _merged_into(connection, own)
    moved = next(filter(None, (_target(connection, agent, session) for agent in chain)), None) if session else None
    return _merged_into(connection, moved)[-1] if moved else chain[-1]


def as_assigned(connection: Connection, own: AgentRecord, session: str) -> AgentRecord:
    """What people have merged or moved goes before what the wire shows."""
    assigned = _assigned(connection, own.id, session)
    if assigned == own.id:
        return own
    # Undoing a merge needs the agent's row, which an earlier release did not keep.
    unknown = _rule.agent == own.id, _rule.record.is_(None)
    connection.execute(assignments.update().where(*unknown).values(record=msgspec.to_builtins(own)))
    return agents.get(connection, assigned) or own


def own_record(connection: Connection, agent: str) -> AgentRecord | None:
    """Also of one that was merged away."""
    if record := agents.get(connection, agent):
        return record
    kept = connection.scalar(select(_rule.record).where(_rule.agent == agent, _rule.record.is_not(None)).limit(1))
    return msgspec.convert(kept, AgentRecord) if kept else None


def with_merged(connection: Connection, agent: str) -> list[str]:
    """The agent, and all that were merged into it."""
    found = [agent]
    for target in found:
        found += [merged.agent for merged in merges_of(connection, target) if merged.agent not in found]
    return found


def merges_of(connection: Connection, target: str) -> list[Merge]:
    merged = _rule.target == target, _rule.session == _ALL_SESSIONS, _rule.since != _ONLY_A_NAME
    rules = connection.execute(select(assignments).where(*merged).order_by(_rule.since)).all()
    return [Merge(rule.agent, rule.since, _name_of(connection, rule.agent)) for rule in rules]


def _name_of(connection: Connection, agent: str) -> str:
    record = own_record(connection, agent)
    return given_name(connection, agent) or (record.name if record else agent)


def given_name(connection: Connection, agent: str) -> str | None:
    return connection.scalar(select(agent_names.c.name).where(agent_names.c.agent == agent))  # type: ignore[no-any-return]


def rename(connection: Connection, agent: str, name: str) -> None:
    """An empty name brings back the one that was worked out. `--agent` knows every name that the agent has had."""
    name = _checked(name)
    if name and _named(connection, name) not in (None, agent):
        raise UserError(f"another agent is called {name!r}. If the two are one, merge them.")
    if name:
        _answer_to(connection, agent, name)
    connection.execute(agent_names.delete().where(agent_names.c.agent == agent))
    if name:
        connection.execute(agent_names.insert().values(agent=agent, name=name))


def _answer_to(connection: Connection, agent: str, name: str) -> None:
    by_name = agent_id_of("name", name)
    if _merged_into(connection, by_name)[-1] == agent:
        return
    if own_record(connection, by_name):
        raise UserError(f"another agent is launched as {name!r}. If the two are one, merge them.")
    _set_rule(connection, by_name, _ALL_SESSIONS, agent, _ONLY_A_NAME)


def merge(connection: Connection, agent: str, target: str) -> None:
    """From now on the target has the agent's sessions, past and future, and its pins."""
    if agent == target:
        raise UserError("an agent cannot be merged with itself. Choose another.")
    since = connection.scalar(select(func.min(_member.since)).where(_member.agent == agent)) or 0
    _set_rule(connection, agent, _ALL_SESSIONS, target, since)
    for table in _PINS:
        pins = connection.execute(select(table).where(table.c.agent == agent)).mappings().all()
        insert_new(connection, table, [{**pin, "agent": target} for pin in pins])
    # Revisions whose turns have been pruned follow no turn.
    connection.execute(tables.revisions.update().where(tables.revisions.c.agent == agent).values(agent=target))
    _apply(connection, [agent, target], since)
    connection.execute(tables.agents.delete().where(tables.agents.c.id == agent))


def split(connection: Connection, target: str, agent: str) -> None:
    """Undo a merge. The agent takes back its pins, and whatever had been merged into it."""
    merged = next((merged for merged in merges_of(connection, target) if merged.agent == agent), None)
    if merged is None:
        raise NotFoundError(f"no agent {agent[:40]!r} was merged into this one.")
    if record := own_record(connection, agent):
        insert_new(connection, tables.agents, [msgspec.structs.asdict(record)])
    connection.execute(assignments.delete().where(_rule.agent == agent, _rule.session == _ALL_SESSIONS))
    for table in _PINS:
        pin, own = table.c, table.alias().c
        came_with_it = select(own.key).where(own.agent == agent, own.key == pin.key, own.after == pin.after).exists()
        connection.execute(table.delete().where(pin.agent == target, came_with_it))
    _apply(connection, [agent, target], merged.since)


def move(connection: Connection, agent: str, session: str, name: str) -> str:
    """Give one session to the agent of this name, which is made if there is none. Returns that agent's id."""
    since = connection.scalar(select(_member.since).where(_member.agent == agent, _member.session == session))
    if since is None:
        raise NotFoundError(f"session {session} is not this agent's.")
    target = _named_or_new(connection, _checked(name), like=agent)
    if target == agent:
        raise UserError("the session is this agent's already. Name another agent, or a new one.")
    owners = select(_turn.own_agent).where(_turn.session == session, _turn.agent_id == agent).distinct()
    for own in connection.scalars(owners).all():
        _set_rule(connection, own, session, target, since)
    _apply(connection, [agent, target], since)
    return target


def apply_to_session(connection: Connection, session: str) -> None:
    """For a session that has taken over another's decisions."""
    targets = connection.scalars(select(_rule.target).where(_rule.session == session)).all()
    members = connection.execute(select(_member.agent, _member.since).where(_member.session == session)).all()
    if targets and members:
        involved = [*(_merged_into(connection, target)[-1] for target in targets), *(agent for agent, _ in members)]
        _apply(connection, involved, min(since for _, since in members))


def _set_rule(connection: Connection, agent: str, session: str, target: str, since: float) -> None:
    record = own_record(connection, agent)
    connection.execute(assignments.delete().where(_rule.agent == agent, _rule.session == session))
    row = {"agent": agent, "session": session, "target": target, "since": since, "record": msgspec.to_builtins(record)}
    connection.execute(assignments.insert().values(row))


def _apply(connection: Connection, involved: Collection[str], since: float) -> None:
    """Give these agents' turns to whom the rules now say, and with them their sessions, findings and revisions."""
    theirs = _turn.agent_id.in_(involved)
    since = min(since, _first_to_change(connection, involved))
    for own in connection.scalars(select(_turn.own_agent).where(theirs).distinct()).all():
        chosen = tables.turns.update().where(theirs, _turn.own_agent == own)
        connection.execute(chosen.values(agent_id=_assigned(connection, own, _ALL_SESSIONS)))
    moves = select(_turn.own_agent, _turn.session).where(theirs, _turn.session.in_(select(_rule.session))).distinct()
    for own, session in connection.execute(moves).all():
        chosen = tables.turns.update().where(_turn.session == session, _turn.own_agent == own)
        connection.execute(chosen.values(agent_id=_assigned(connection, own, session)))
    _follow_turns(connection, involved)
    for agent in set(involved):
        staleness.mark_decision(connection, agent, since)


def _first_to_change(connection: Connection, involved: Collection[str]) -> float:
    """Calls that are older than a merge may have been imported since."""
    foreign = _turn.agent_id.in_(involved), _turn.own_agent != _turn.agent_id
    return connection.scalar(select(func.min(_turn.time)).where(*foreign)) or staleness.FOR_GOOD


def _follow_turns(connection: Connection, involved: Collection[str]) -> None:
    finding, revision, session = tables.findings.c, tables.revisions.c, tables.sessions.c
    is_last = (_turn.session == session.id) & (_turn.role == "main") & (_turn.number == session.turns)
    for owner, is_its_turn in (
        (finding.agent_id, _turn.id == finding.turn),
        (revision.agent, _turn.id == revision.turn),
        (session.agent_id, is_last),
    ):
        of_turn = select(_turn.agent_id).where(is_its_turn).limit(1).scalar_subquery()
        connection.execute(
            owner.table.update().where(owner.in_(involved)).values({owner: func.coalesce(of_turn, owner)})
        )
    sessions = select(_member.session).where(_member.agent.in_(involved))
    members = select(_turn.agent_id.label("agent"), _turn.session, func.min(_turn.time).label("since"))
    members = members.where(_turn.session.in_(sessions), _turn.role == "main").group_by(_turn.agent_id, _turn.session)
    rows = [dict(row) for row in connection.execute(members).mappings()]
    connection.execute(memberships.delete().where(_member.agent.in_(involved)))
    insert_new(connection, memberships, rows)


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
    if known := _named(connection, name):
        return known
    target = _merged_into(connection, agent_id_of("name", name))[-1]
    former = agents.get(connection, like)
    new = AgentRecord(id=target, name=name, known_by="name", harness=former.harness if former else "")
    insert_new(connection, tables.agents, [msgspec.structs.asdict(new)])
    return target
