"""Exchanges as they crossed the wire, and how many there are of each kind."""

from collections import Counter
from functools import cache
from typing import Literal, TypedDict, cast

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from ...core.records.exchange import ADDED, Headers, Request, Response
from ..engine import claims
from ..engine.database import upsert
from ..engine.prepared import Prepared
from ..tables import counters, exchanges, turns
from . import pieces

type Kind = Literal["recorded", "unparsed", "other"]

_THIS = exchanges.c.id == bindparam("exchange")
_STATUS = Prepared(select(exchanges.c.ended).where(_THIS))
_REDACTED = Prepared(select(exchanges.c.redacted).where(_THIS))
_INSERT = Prepared(exchanges.insert())
_UPDATE = Prepared(exchanges.update().where(_THIS))
_ON_NODE = "@"
IS_LIVE = exchanges.c.source.is_(None) | (exchanges.c.followed == ADDED)


class ExchangeContext(TypedDict):
    """Where an exchange stands, and what was done to it. The first four are None for one that is no turn."""

    session: str | None
    turn: int | None
    role: str | None
    state: str | None
    redacted: bool
    guard: str | None


def progress(connection: Connection, exchange: str) -> Literal["new", "asked", "answered"]:
    row = _STATUS.first(connection, {"exchange": exchange})
    return "new" if row is None else "asked" if row == [None] else "answered"


def add_request(connection: Connection, request: Request, *, redacted: bool) -> None:
    kind = "recorded" if request.inference else "other"
    row = {
        "id": request.id,
        "time": request.time,
        "kind": kind,
        "method": request.method,
        "url": request.url,
        "request_headers": _pack_headers(request.headers),
        "request_body": pieces.put_body(connection, request.body),
        "request_size": request.size or len(request.body),
        "request_problem": request.problem,
        "redacted": redacted,
        "source": request.source,
        "entry": request.entry,
        "node": request.node,
        "agent": request.agent,
        "client": request.client,
        "credential": request.credential,
        "followed": request.followed,
    }
    _INSERT.send(connection, row)
    count(connection, kind)


def add_response(connection: Connection, response: Response) -> None:
    row = {
        "exchange": response.id,
        "ended": response.time,
        "status": response.status,
        "response_headers": _pack_headers(response.headers),
        "response_body": pieces.put_whole(connection, response.body),
        "response_size": response.size or len(response.body),
        "response_problem": response.problem,
    }
    _UPDATE.send(connection, row)


def rewrite(connection: Connection, request: Request, response: Response | None) -> None:
    """Store an exchange anew, after more credentials were taken out of it."""
    row = {
        "exchange": request.id,
        "url": request.url,
        "request_headers": _pack_headers(request.headers),
        "request_body": pieces.put_body(connection, request.body),
        "redacted": True,
    }
    if response:
        row["response_headers"] = _pack_headers(response.headers)
        row["response_body"] = pieces.put_whole(connection, response.body)
    _UPDATE.send(connection, row)


def is_redacted(connection: Connection, exchange: str) -> bool:
    return bool(_REDACTED.scalar(connection, {"exchange": exchange}))


def mark_redacted(connection: Connection, exchange: str) -> None:
    _UPDATE.send(connection, {"exchange": exchange, "redacted": True})


def all_ids(connection: Connection) -> list[str]:
    return list(connection.scalars(select(exchanges.c.id).order_by(exchanges.c.time)))


def set_unparsed(connection: Connection, exchange: str, reason: str | None) -> None:
    """Set an inference call aside, or with no reason take it back."""
    old, new = ("recorded", "unparsed") if reason else ("unparsed", "recorded")
    change = exchanges.update().where(exchanges.c.id == exchange, exchanges.c.kind == old)
    if connection.execute(change.values(kind=new, unparsed=reason)).rowcount:
        count(connection, old, -1)
        count(connection, new)


def last_unparsed(connection: Connection, most: int) -> list[tuple[float, str]]:
    """The time and the reason of each, newest first."""
    found = select(exchanges.c.time, exchanges.c.unparsed).where(exchanges.c.kind == "unparsed")
    return [(row.time, row.unparsed) for row in connection.execute(found.order_by(exchanges.c.time.desc()).limit(most))]


def unparsed_reasons(connection: Connection, ids: list[str]) -> dict[str, str]:
    """Why each of these exchanges was set aside, for those that were."""
    found = select(exchanges.c.id, exchanges.c.unparsed).where(exchanges.c.kind == "unparsed")
    wanted = set(ids)
    return {row.id: row.unparsed for row in connection.execute(found) if row.id in wanted}


def load(
    connection: Connection, exchange: str, recent: pieces.Recent | None = None
) -> tuple[Request, Response | None] | None:
    row = connection.execute(select(exchanges).where(exchanges.c.id == exchange)).first()
    if row is None:
        return None
    request = Request(
        id=row.id,
        time=row.time,
        method=row.method,
        url=row.url,
        headers=_unpack_headers(row.request_headers),
        body=pieces.get_body(connection, row.request_body, recent),
        size=row.request_size,
        inference=row.kind != "other",
        problem=row.request_problem,
        source=row.source,
        entry=row.entry,
        node=row.node,
        agent=row.agent,
        client=row.client,
        credential=row.credential,
        followed=row.followed,
    )
    if row.ended is None:
        return request, None
    return request, Response(
        id=row.id,
        time=row.ended,
        status=row.status,
        headers=_unpack_headers(row.response_headers),
        body=pieces.get_body(connection, row.response_body),
        size=row.response_size,
        problem=row.response_problem,
    )


def context_of(connection: Connection, exchange: str) -> ExchangeContext:
    of_turn = turns.c.session, turns.c.number.label("turn"), turns.c.role, turns.c.state
    joined = exchanges.outerjoin(turns, turns.c.id == exchanges.c.id)
    query = select(*of_turn, exchanges.c.redacted, exchanges.c.guard).select_from(joined)
    return cast(ExchangeContext, connection.execute(query.where(exchanges.c.id == exchange)).one()._asdict())


def last_live_call(connection: Connection, after: float) -> float | None:
    """The time of the last model call that came through the proxy or a followed file, understood or not."""
    live = exchanges.c.kind.in_(["recorded", "unparsed"]), IS_LIVE, exchanges.c.time > after
    return connection.scalars(select(func.max(exchanges.c.time)).where(*live)).one()  # type: ignore[no-any-return]


def model_calls(connection: Connection) -> list[tuple[float, str]]:
    """The position and id of each, in the order of turns."""
    position = func.coalesce(exchanges.c.position, exchanges.c.time)
    query = select(position, exchanges.c.id).where(exchanges.c.kind != "other").order_by(position, exchanges.c.id)
    return [(row[0], row[1]) for row in connection.execute(query)]


def set_position(connection: Connection, exchange: str, position: float) -> None:
    _UPDATE.send(connection, {"exchange": exchange, "position": position})


def agent_name(connection: Connection, exchange: str) -> str | None:
    """The operator's name for the agent that sent it. None if it is not stored."""
    return connection.scalars(select(exchanges.c.agent).where(exchanges.c.id == exchange)).first()


def name_agent(connection: Connection, exchange: str, name: str) -> None:
    _UPDATE.send(connection, {"exchange": exchange, "agent": name})


def former_session(connection: Connection, exchange: str) -> str | None:
    return connection.scalar(select(exchanges.c.former_session).where(exchanges.c.id == exchange))  # type: ignore[no-any-return]


@cache
def _increment(dialect: str) -> Prepared:
    insert = upsert(dialect, counters)
    total = {"value": counters.c.value + insert.excluded.value}
    return Prepared(insert.on_conflict_do_update(index_elements=["name"], set_=total))


def count(connection: Connection, name: str, by: int = 1) -> None:
    """Totals are kept as they change, because counting rows gets slower as the store grows.

    Nodes that write side by side have a row each, or they would wait for one another here.
    """
    if own := claims.current(connection):
        name += _ON_NODE + own.node
    _increment(connection.dialect.name).send(connection, {"name": name, "value": by})


def counts(connection: Connection) -> dict[str, int]:
    totals = Counter({"recorded": 0, "unparsed": 0, "other": 0})
    for name, value in connection.execute(select(counters)):
        totals[name.partition(_ON_NODE)[0]] += value
    return dict(totals)


def _pack_headers(headers: Headers) -> bytes:
    return pieces.pack(msgspec.msgpack.encode(headers))


def _unpack_headers(data: bytes) -> Headers:
    return msgspec.msgpack.decode(pieces.unpack(data), type=list[tuple[str, str]])
