"""Turns, the keys by which later turns find them, and the sessions that they add up to."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Insert, Select, bindparam, func, or_, select

from ..core.digest import digest
from ..core.turn import Role, State, TurnRecord
from .database import insert_new, upsert
from .tables import exchanges, links, sessions, turns, words

_CANDIDATES = 24

_INSERT = turns.insert()
_UPDATE = turns.update().where(turns.c.id == bindparam("turn"))
_BY_ID = select(turns).where(turns.c.id == bindparam("turn"))
_HEAD = select(turns).where(turns.c.thread == bindparam("thread")).order_by(turns.c.time.desc()).limit(1)
_BY_KEY = (
    select(turns)
    .join(links, links.c.turn == turns.c.id)
    .where(links.c.key == bindparam("key"), links.c.time <= bindparam("until"))
    .order_by(links.c.time.desc())
    .limit(bindparam("most"))
)
_WITH_ANY_KEY = (
    select(turns)
    .join(links, links.c.turn == turns.c.id)
    .where(links.c.key.in_(bindparam("keys", expanding=True)), links.c.time > bindparam("since"))
    .order_by(links.c.time)
    .limit(_CANDIDATES)
)
_SESSION = select(sessions.c.turns, sessions.c.updated).where(sessions.c.id == bindparam("session"))
_SESSION_FIELDS = ("state", "harness", "version", "model", "persona", "agent")


def records(connection: Connection, query: Select[Any], values: Mapping[str, Any] | None = None) -> list[TurnRecord]:
    """Run a query that selects whole turns."""
    result = connection.execute(query, values)
    names = list(result.keys())
    return [TurnRecord(**dict(zip(names, row, strict=True))) for row in result]


def get(connection: Connection, turn: str) -> TurnRecord | None:
    return next(iter(records(connection, _BY_ID, {"turn": turn})), None)


def head(connection: Connection, thread: str | None) -> TurnRecord | None:
    return next(iter(records(connection, _HEAD, {"thread": thread})), None)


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
    connection: Connection, session: str | None, *, state: State | None = None, thread: str | None = None
) -> TurnRecord | None:
    query = select(turns).where(turns.c.session == session, turns.c.role == "main")
    if state:
        query = query.where(turns.c.state == state)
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
    query = query.where(turns.c.time > after, exchanges.c.time > after, exchanges.c.source.is_(None))
    if harness:
        query = query.where(turns.c.harness == harness)
    if agent:
        query = query.where(or_(turns.c.agent == agent, turns.c.persona == agent))
    return dict(connection.execute(query.group_by(turns.c.model)).all())


def recent(connection: Connection, until: float, most: int) -> list[TurnRecord]:
    """The last turns of all sessions, newest first."""
    return records(connection, select(turns).where(turns.c.time <= until).order_by(turns.c.time.desc()).limit(most))


def _number(key: str) -> int:
    return int.from_bytes(digest(key.encode(errors="replace"))[:8], signed=True)


def by_key(connection: Connection, key: str, until: float, most: int = _CANDIDATES) -> list[TurnRecord]:
    """The last turns that published a key, newest first."""
    return records(connection, _BY_KEY, {"key": _number(key), "until": until, "most": most})


def with_any_key(connection: Connection, keys: Iterable[str], since: float) -> list[TurnRecord]:
    """Oldest first."""
    return records(connection, _WITH_ANY_KEY, {"keys": [_number(key) for key in keys], "since": since})


def publish(connection: Connection, record: TurnRecord, keys: Iterable[str]) -> None:
    insert_new(connection, links, [{"key": _number(key), "time": record.time, "turn": record.id} for key in keys])


def add(connection: Connection, record: TurnRecord) -> None:
    connection.execute(_INSERT, msgspec.structs.asdict(record))
    if record.role == "main":
        _update_session(connection, record)


def update(connection: Connection, turn: str, **values: Any) -> None:
    connection.execute(_UPDATE, {"turn": turn, **values})


def session_progress(connection: Connection, session: str | None) -> tuple[int, float] | None:
    """How many main turns a session has, and the time of the last. None if there is no such session."""
    row = connection.execute(_SESSION, {"session": session}).first()
    return row and (row.turns, row.updated)


@cache
def _upsert_session(dialect: str) -> Insert:
    insert = upsert(dialect, sessions)
    changing = ("updated", "turns", *_SESSION_FIELDS)
    return insert.on_conflict_do_update(index_elements=["id"], set_={name: insert.excluded[name] for name in changing})


def _update_session(connection: Connection, last: TurnRecord) -> None:
    row = {"id": last.session, "started": last.time, "updated": last.time, "turns": last.number}
    row |= {name: getattr(last, name) for name in _SESSION_FIELDS}
    connection.execute(_upsert_session(connection.dialect.name), row)


def rewind(connection: Connection, session: str, since: float) -> list[tuple[float, str]]:
    """Forget a session's turns from a time on, and return the time and id of each."""
    later = turns.c.session == session, turns.c.time >= since
    ids = select(turns.c.id).where(*later)
    removed = [(row.time, row.id) for row in connection.execute(select(turns.c.time, turns.c.id).where(*later))]
    connection.execute(exchanges.update().where(exchanges.c.id.in_(ids)).values(former_session=session))
    connection.execute(links.delete().where(links.c.turn.in_(ids)))
    connection.execute(turns.delete().where(*later))
    if last := last_main(connection, session):
        _update_session(connection, last)
    else:
        connection.execute(sessions.delete().where(sessions.c.id == session))
    return removed


def forget(connection: Connection, turn: str) -> None:
    """Forget one turn that is in no session."""
    connection.execute(links.delete().where(links.c.turn == turn))
    connection.execute(turns.delete().where(turns.c.id == turn))


def forget_all(connection: Connection, spared: Collection[str] = ()) -> None:
    """Forget the turns of all sessions but the spared."""
    session = select(turns.c.session).where(turns.c.id == exchanges.c.id).scalar_subquery()
    connection.execute(exchanges.update().values(former_session=session))
    for column in (turns.c.session, sessions.c.id, words.c.session):
        connection.execute(column.table.delete().where(func.coalesce(column, "").not_in(list(spared))))
    connection.execute(links.delete().where(~select(turns.c.id).where(turns.c.id == links.c.turn).exists()))
