"""Turns, and the sessions that they add up to."""

import math
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, bindparam, func, or_, select

from ...core.records.turn import Role, State, TurnRecord
from ..engine.database import upsert
from ..engine.prepared import Prepared, Values
from ..evidence.exchanges import IS_LIVE
from ..tables import exchanges, revisions, sessions, turns

_FIELDS = [sys.intern(str(column.name)) for column in turns.c]
"""Interned, since a record's constructor would otherwise compare each name with every field's."""
_THIS = turns.c.id == bindparam("turn")
_INSERT = Prepared(turns.insert())
_UPDATE = Prepared(turns.update().where(_THIS))
_BY_ID = Prepared(select(turns).where(_THIS))
_UP_TO = turns.c.time <= bindparam("until")
_HEAD = Prepared(
    select(turns).where(turns.c.thread == bindparam("thread"), _UP_TO).order_by(turns.c.time.desc()).limit(1)
)
_ANY_LATER = Prepared(select(turns.c.id).where(turns.c.time > bindparam("time")).limit(1))
_LAST_ARRIVAL = Prepared(
    select(func.max(turns.c.time))
    .join(exchanges, exchanges.c.id == turns.c.id)
    .where(turns.c.time >= bindparam("since"), _UP_TO, exchanges.c.node == bindparam("node"))
)
_BY_ANOTHER_WAY = Prepared(
    select(turns.c.id)
    .where(turns.c.time.between(bindparam("since"), bindparam("until")))
    .where(turns.c.via != bindparam("one"), turns.c.via != bindparam("other"))
    .limit(1)
)
_FEW = 4
_JUST_BEFORE = Prepared(
    select(turns)
    .where(turns.c.origin == bindparam("origin"), turns.c.role != "side")
    .where(turns.c.time >= bindparam("since"), turns.c.time < bindparam("before"))
    .order_by(turns.c.time.desc())
    .limit(_FEW)
)
_IS_LOOSE = or_(turns.c.thread == turns.c.id, turns.c.role == "side", turns.c.link == "same agent")
_LOOSE = Prepared(
    select(turns).where(turns.c.origin == bindparam("origin"), turns.c.time > bindparam("since"), _UP_TO, _IS_LOOSE)
)
_SESSION = Prepared(select(sessions.c.turns, sessions.c.updated).where(sessions.c.id == bindparam("session")))
_SESSION_FIELDS = ("state", "harness", "version", "model", "persona", "agent")


def records(connection: Connection, query: Select[Any] | Prepared, values: Values | None = None) -> list[TurnRecord]:
    """Run a query that selects whole turns."""
    rows = query.rows(connection, values or {}) if isinstance(query, Prepared) else connection.execute(query, values)
    return [TurnRecord(**dict(zip(_FIELDS, row, strict=True))) for row in rows]


def get(connection: Connection, turn: str) -> TurnRecord | None:
    return next(iter(records(connection, _BY_ID, {"turn": turn})), None)


def prompts_of(connection: Connection, some: Iterable[str]) -> dict[str, str]:
    """The address of each turn's prompt, for those that are stored."""
    queries = (select(turns.c.id, turns.c.prompt).where(turns.c.id.in_(batch)) for batch in batched(some, 500))
    return {turn: prompt for query in queries for turn, prompt in connection.execute(query)}


def head(connection: Connection, thread: str | None, until: float = math.inf) -> TurnRecord | None:
    """A thread's last turn, or its last up to a time."""
    return next(iter(records(connection, _HEAD, {"thread": thread, "until": until})), None)


def any_later(connection: Connection, time: float) -> bool:
    return _ANY_LATER.first(connection, {"time": time}) is not None


def any_by_another_way(connection: Connection, ways: Sequence[str], since: float, until: float) -> bool:
    """Whether a turn between two times came by neither the first nor the last of these ways."""
    values = {"one": ways[0], "other": ways[-1], "since": since, "until": until}
    return _BY_ANOTHER_WAY.first(connection, values) is not None


def last_arrival(connection: Connection, node: str, since: float, until: float) -> float | None:
    """The time of the last turn between two times that came through a node's proxy."""
    last: float | None = _LAST_ARRIVAL.scalar(connection, {"node": node, "since": since, "until": until})
    return last


def loosely_placed(connection: Connection, origin: str, since: float, until: float) -> list[TurnRecord]:
    """Turns of an origin that began a thread or stand beside one, and so may have missed what they quote."""
    return records(connection, _LOOSE, {"origin": origin, "since": since, "until": until})


def numbers_after_gaps(connection: Connection) -> dict[str, int]:
    """The number of each main turn whose predecessor has been pruned."""
    own, other = turns.c, turns.alias().c
    before = select(other.id).where(other.session == own.session, other.role == "main", other.number == own.number - 1)
    after_gap = select(own.id, own.number).where(own.role == "main", own.number > 1, ~before.exists())
    return {row.id: row.number for row in connection.execute(after_gap)}


def numbered(connection: Connection, session: str, number: int) -> TurnRecord | None:
    query = select(turns).where(turns.c.session == session, turns.c.role == "main", turns.c.number == number)
    return next(iter(records(connection, query)), None)


def nearest(connection: Connection, session: str, number: int, *, later: bool = False) -> int | None:
    """The number of this main turn or, if retention took it, of the closest that is left before it, or after it."""
    column = turns.c.number
    query = select(func.min(column) if later else func.max(column)).where(
        turns.c.session == session, turns.c.role == "main", column >= number if later else column <= number
    )
    return connection.scalar(query)  # type: ignore[no-any-return]


def last_main(
    connection: Connection,
    session: str | None,
    *,
    state: State | None = None,
    thread: str | None = None,
    until: float | None = None,
) -> TurnRecord | None:
    query = select(turns).where(turns.c.session == session, turns.c.role == "main")
    if state:
        query = query.where(turns.c.state == state)
    if until is not None:
        query = query.where(turns.c.time <= until)
    if thread:
        query = query.where(turns.c.thread == thread)
    return next(iter(records(connection, query.order_by(turns.c.number.desc()).limit(1))), None)


def of_session(connection: Connection, session: str) -> list[TurnRecord]:
    """Of every role, oldest first."""
    return records(connection, select(turns).where(turns.c.session == session).order_by(turns.c.time))


def since(connection: Connection, time: float) -> list[TurnRecord]:
    """Of all sessions, oldest first."""
    return records(connection, select(turns).where(turns.c.time >= time).order_by(turns.c.time))


def ids(connection: Connection, role: Role | None = None) -> list[str]:
    query = select(turns.c.id)
    return list(connection.scalars(query.where(turns.c.role == role) if role else query))


def replies_to_people(connection: Connection, chosen_sessions: Collection[str]) -> list[str]:
    """The main turns whose reply has words and may answer a person, oldest first. No sessions means all."""
    query = select(turns.c.id).where(turns.c.role == "main", turns.c.kind.in_(["human", "tool_result"]))
    if chosen_sessions:
        query = query.where(turns.c.session.in_(chosen_sessions))
    return list(connection.scalars(query.where(turns.c.reply != "").order_by(turns.c.time)))


def first_of_sessions(connection: Connection, most: int) -> dict[str, str]:
    """The most recently active sessions, each with its first main turn that is still stored."""
    own = select(turns.c.id).where(turns.c.session == sessions.c.id, turns.c.role == "main")
    first = own.order_by(turns.c.number).limit(1).scalar_subquery()
    query = select(sessions.c.id, first).order_by(sessions.c.updated.desc()).limit(most)
    return {session: turn for session, turn in connection.execute(query) if turn}


def last_live_by_model(
    connection: Connection, after: float, *, harness: str | None, agent: str | None
) -> dict[str, float]:
    """The time of each model's last call through the proxy."""
    query = select(turns.c.model, func.max(turns.c.time)).join(exchanges, exchanges.c.id == turns.c.id)
    query = query.where(turns.c.time > after, exchanges.c.time > after, IS_LIVE)
    if harness:
        query = query.where(turns.c.harness == harness)
    if agent:
        query = query.where(or_(turns.c.named == agent, turns.c.agent == agent, turns.c.persona == agent))
    return dict(connection.execute(query.group_by(turns.c.model)).all())


def just_before(connection: Connection, origin: str, since: float, before: float) -> list[TurnRecord]:
    """An origin's last few turns that are no side calls, newest first."""
    return records(connection, _JUST_BEFORE, {"origin": origin, "since": since, "before": before})


def just_after(connection: Connection, after: float, until: float) -> list[TurnRecord]:
    """The next turns that begin with a message, whatever their origin."""
    query = select(turns).where(turns.c.time > after, turns.c.time <= until, turns.c.role != "side")
    return records(connection, query.where(turns.c.kind != "tool_result").order_by(turns.c.time).limit(4 * _FEW))


def recent(connection: Connection, until: float, most: int) -> list[TurnRecord]:
    """The last turns of all sessions, newest first."""
    return records(connection, select(turns).where(turns.c.time <= until).order_by(turns.c.time.desc()).limit(most))


def of_threads(connection: Connection, threads: Collection[str], before: float, most: int) -> list[TurnRecord]:
    """Their last turns, newest first."""
    query = select(turns).where(turns.c.thread.in_(threads), turns.c.time < before)
    return records(connection, query.order_by(turns.c.time.desc()).limit(most))


def add(connection: Connection, record: TurnRecord) -> None:
    _INSERT.send(connection, msgspec.structs.asdict(record))
    if record.role == "main":
        update_session(connection, record)


def update(connection: Connection, turn: str, **values: Any) -> None:
    _UPDATE.send(connection, {"turn": turn, **values})


def unjudge(connection: Connection, some: Collection[TurnRecord]) -> None:
    """Take back the revisions of turns that are to be judged again, and what they taught their agent."""
    for turn in some:
        update(connection, turn.id, agent_memory="")
        if turn.revision:
            connection.execute(
                revisions.delete().where(revisions.c.session == turn.session, revisions.c.turn == turn.id)
            )


def session_progress(connection: Connection, session: str | None) -> tuple[int, float] | None:
    """How many main turns a session has, and the time of the last. None if there is no such session."""
    row = _SESSION.first(connection, {"session": session})
    return (row[0], row[1]) if row else None


@cache
def _upsert_session(dialect: str) -> Prepared:
    insert = upsert(dialect, sessions)
    changing = ("updated", "turns", "agent_id", *_SESSION_FIELDS)
    latest = {name: insert.excluded[name] for name in changing}
    return Prepared(insert.on_conflict_do_update(index_elements=["id"], set_=latest))


def update_session(connection: Connection, last: TurnRecord) -> None:
    row = {"id": last.session, "started": last.time, "updated": last.time, "turns": last.number}
    row |= {"agent_id": last.agent_id, "stored": time.time()}
    row |= {name: getattr(last, name) for name in _SESSION_FIELDS}
    _upsert_session(connection.dialect.name).send(connection, row)


def unseen(connection: Connection, session: str | None = None) -> dict[str, int]:
    """Each reason why a record does not show a main turn's prompt, with the number of such turns."""
    query = select(turns.c.unseen, func.count()).where(turns.c.unseen != "", turns.c.role == "main")
    if session:
        query = query.where(turns.c.session == session)
    return {row[0]: row[1] for row in connection.execute(query.group_by(turns.c.unseen))}
