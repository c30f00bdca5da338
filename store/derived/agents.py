"""Agents as the audit writes and reads them: their sessions, last turns, revisions and pins."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, bindparam, select, union_all

from ...core.bodies.digest import short_id
from ...core.records.agent import AgentRecord, Pin, Revision
from ...core.records.turn import State, TurnRecord
from ..engine.database import insert_new
from ..engine.prepared import Prepared
from ..tables import agents, assignments, former_pins, ledgers, memberships, pins, revisions, turns
from .turns import records

_turn = turns.c
_UP_TO = _turn.agent_id == bindparam("agent"), _turn.time <= bindparam("until")
_LAST_MAIN = select(turns).where(*_UP_TO, _turn.role == "main").order_by(_turn.time.desc()).limit(1)
_OF_TURN = select(_turn.time, _turn.agent_memory).where(*_UP_TO, _turn.agent_memory != "")
_KEPT = select(ledgers.c.time, ledgers.c.memory)
_KEPT = _KEPT.where(ledgers.c.agent == bindparam("agent"), ledgers.c.time <= bindparam("until"))
_BOTH = union_all(
    select(_OF_TURN.order_by(_turn.time.desc()).limit(1).subquery()),
    select(_KEPT.order_by(ledgers.c.time.desc()).limit(1).subquery()),
)
_MEMORIES = Prepared(select(_BOTH.subquery()))
_JUDGED = _turn.agent_id == bindparam("agent"), _turn.role != "side"
_NEXT_TIME = select(_turn.time).where(*_JUDGED, _turn.time >= bindparam("since")).order_by(_turn.time).limit(1)
_NEXT = Prepared(
    select(turns).where(*_JUDGED, _turn.time == _NEXT_TIME.correlate(None).scalar_subquery()).order_by(_turn.id)
)
_LATER_TURN = Prepared(
    select(_turn.id).where(_turn.agent_id == bindparam("agent"), _turn.time > bindparam("time")).limit(1)
)
_PINS = Prepared(
    select(pins.c.text, pins.c.after).where(pins.c.agent == bindparam("agent")).order_by(pins.c.after, pins.c.key)
)
_FORMER = former_pins.c.agent == bindparam("agent"), former_pins.c.until >= bindparam("time")
_HELD = union_all(
    select(pins.c.text, pins.c.after).where(pins.c.agent == bindparam("agent")),
    select(former_pins.c.text, former_pins.c.after).where(*_FORMER),
)
_PINS_AT = Prepared(select(_HELD.subquery()))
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
    _, address = max(map(tuple, _MEMORIES.rows(connection, {"agent": agent, "until": until})), default=(0, ""))
    return str(address)


def next_turns(connection: Connection, agent: str, since: float) -> list[TurnRecord]:
    """Its first turn from a time on, and any others of that very moment."""
    return records(connection, _NEXT, {"agent": agent, "since": since})


def last_turn(connection: Connection, agent: str, until: float = 1e12, state: State | None = None) -> TurnRecord | None:
    """Its last main turn up to a time."""
    query = _LAST_MAIN.where(_turn.state == state) if state else _LAST_MAIN
    return next(iter(records(connection, query, {"agent": agent, "until": until})), None)


def personas_between(connection: Connection, agent: str, since: float, until: float) -> set[str | None]:
    own = _turn.agent_id == agent, _turn.role == "main", _turn.time.between(since, until)
    return set(connection.scalars(select(_turn.persona).where(*own).distinct()))


def has_turn_after(connection: Connection, agent: str, time: float) -> bool:
    return _LATER_TURN.first(connection, {"agent": agent, "time": time}) is not None


def pins_of(connection: Connection, agent: str) -> list[Pin]:
    return [Pin(*row) for row in _PINS.rows(connection, {"agent": agent})]


def pins_at(connection: Connection, agent: str, time: float) -> list[Pin]:
    """Those that held for a turn of that time."""
    made = (Pin(*row) for row in _PINS_AT.rows(connection, {"agent": agent, "time": time}))
    return sorted({pin.text: pin for pin in made if pin.after < time}.values(), key=lambda pin: (pin.after, pin.text))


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
    """An agent with no session left loses its history. With a ledger, or with another merged into it, it is dormant.

    Any other goes. Pins and names stay, for an agent that returns.
    """
    has_session = select(memberships.c.session).where(memberships.c.agent == agents.c.id).exists()
    idle = select(agents.c.id).where(~has_session)
    connection.execute(revisions.delete().where(revisions.c.agent.in_(idle)))
    connection.execute(former_pins.delete().where(former_pins.c.agent.in_(idle)))
    # One that is only known by its text is named after that text, which must not outlast retention.
    nameless = idle.where(agents.c.known_by == "guess", agents.c.name.contains(" "))
    connection.execute(ledgers.delete().where(ledgers.c.agent.in_(nameless)))
    has_ledger = select(ledgers.c.time).where(ledgers.c.agent == agents.c.id).exists()
    merged = assignments.c.target == agents.c.id, assignments.c.record.is_not(None)
    connection.execute(agents.delete().where(~has_session, ~has_ledger, ~select(assignments).where(*merged).exists()))
    is_merged_away = assignments.c.target.in_(select(assignments.alias().c.agent))
    connection.execute(assignments.delete().where(assignments.c.target.not_in(select(agents.c.id)), ~is_merged_away))


def forget_if_sessionless(connection: Connection, some: Collection[str]) -> None:
    """An agent whose last session a person deletes goes with it."""
    has_session = select(memberships.c.session).where(memberships.c.agent == ledgers.c.agent).exists()
    connection.execute(ledgers.delete().where(ledgers.c.agent.in_(some), ~has_session))
    forget_idle(connection)
