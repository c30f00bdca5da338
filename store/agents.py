"""Agents as the audit writes and reads them: their sessions, last turns, revisions and pins."""

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from ..core.agent import AgentRecord, Pin, Revision
from ..core.digest import short_id
from ..core.turn import State, TurnRecord
from .database import insert_new
from .prepared import Prepared
from .tables import agents, assignments, findings, memberships, pins, revisions, turns
from .turns import records

_turn = turns.c
_UP_TO = _turn.agent_id == bindparam("agent"), _turn.time <= bindparam("until")
_LAST_MAIN = select(turns).where(*_UP_TO, _turn.role == "main").order_by(_turn.time.desc()).limit(1)
_MEMORY = Prepared(
    select(_turn.agent_memory).where(*_UP_TO, _turn.agent_memory != "").order_by(_turn.time.desc()).limit(1)
)
_LATER_TURN = Prepared(
    select(_turn.id).where(_turn.agent_id == bindparam("agent"), _turn.time > bindparam("time")).limit(1)
)
_PINS = Prepared(
    select(pins.c.text, pins.c.after).where(pins.c.agent == bindparam("agent")).order_by(pins.c.after, pins.c.key)
)
_BY_ID = Prepared(select(agents).where(agents.c.id == bindparam("agent")))


def get(connection: Connection, agent: str) -> AgentRecord | None:
    row = _BY_ID.first(connection, {"agent": agent})
    return AgentRecord(**dict(zip(agents.c.keys(), row, strict=True))) if row else None


def enrol(connection: Connection, agent: AgentRecord, turn: TurnRecord) -> None:
    """Note that an agent speaks in a turn's session from that turn on."""
    insert_new(connection, agents, [msgspec.structs.asdict(agent)])
    # An agent from an earlier release has no place yet.
    unplaced = agents.c.id == agent.id, agents.c.host == "", agents.c.folder == ""
    connection.execute(agents.update().where(*unplaced).values(host=agent.host, folder=agent.folder))
    insert_new(connection, memberships, [{"agent": agent.id, "session": turn.session, "since": turn.time}])


def memory(connection: Connection, agent: str, until: float) -> str:
    """The address of what the detectors knew of an agent at a time."""
    return _MEMORY.scalar(connection, {"agent": agent, "until": until}) or ""


def last_turn(connection: Connection, agent: str, until: float = 1e12, state: State | None = None) -> TurnRecord | None:
    """Its last main turn up to a time."""
    query = _LAST_MAIN.where(_turn.state == state) if state else _LAST_MAIN
    return next(iter(records(connection, query, {"agent": agent, "until": until})), None)


def personas_between(connection: Connection, agent: str, since: float, until: float) -> set[str | None]:
    own = _turn.agent_id == agent, _turn.role == "main", _turn.time.between(since, until)
    return set(connection.scalars(select(_turn.persona).where(*own).distinct()))


def has_turn_after(connection: Connection, agent: str, time: float) -> bool:
    return _LATER_TURN.first(connection, {"agent": agent, "time": time}) is not None


def has_finding_after(connection: Connection, agent: str, time: float) -> bool:
    later = select(findings.c.id).where(findings.c.agent_id == agent, findings.c.opened > time)
    return connection.scalar(later.limit(1)) is not None


def pins_of(connection: Connection, agent: str) -> list[Pin]:
    return [Pin(*row) for row in _PINS.rows(connection, {"agent": agent})]


def add_revision(connection: Connection, turn: TurnRecord, revision: Revision) -> str:
    known_by = [turn.id] if revision.kind == "anchors" else [turn.id, revision.kind]
    row = msgspec.to_builtins(revision) | {
        "id": short_id("revision", turn.agent_id, *known_by)[:12],
        "agent": turn.agent_id,
        "first_seen": turn.time,
        "turn": turn.id,
        "session": turn.session,
        "version": turn.version,
        "prompt": turn.prompt,
    }
    insert_new(connection, revisions, [row])
    return str(row["id"])


def forget_idle(connection: Connection) -> None:
    """Delete the agents that have no session left, with their revisions. Pins and names stay, for an agent that
    returns.
    """
    has_session = select(func.count()).where(memberships.c.agent == agents.c.id).scalar_subquery() > 0
    connection.execute(revisions.delete().where(revisions.c.agent.in_(select(agents.c.id).where(~has_session))))
    connection.execute(agents.delete().where(~has_session))
    connection.execute(assignments.delete().where(assignments.c.target.not_in(select(agents.c.id))))
