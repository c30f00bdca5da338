"""How far each followed file has been read. A position is committed with the calls that it covers."""

from collections.abc import Collection, Iterable
from functools import cache

import msgspec
from sqlalchemy import Connection, select

from ...core.bodies.digest import short_id
from ...core.processes.following import Position
from ..engine.database import upsert
from ..engine.prepared import Prepared
from ..tables import positions

_MOST_ALIKE = 20
_position = positions.c


def _key(node: str, path: str) -> str:
    """Nodes that share a store may have files of one name."""
    return short_id(node, path)


def get(connection: Connection, node: str, path: str) -> Position | None:
    return some(connection, node, [path]).get(path)


def some(connection: Connection, node: str, paths: Collection[str]) -> dict[str, Position]:
    query = select(_position.state).where(_position.key.in_([_key(node, path) for path in paths]))
    return {position.path: position for position in _decoded(connection.scalars(query))}


def with_head(connection: Connection, head: str) -> list[Position]:
    return _decoded(connection.scalars(select(_position.state).where(_position.head == head).limit(_MOST_ALIKE)))


def _decoded(states: Iterable[str]) -> list[Position]:
    return [msgspec.json.decode(state, type=Position) for state in states]


@cache
def _put(dialect: str) -> Prepared:
    insert = upsert(dialect, positions)
    values = {"head": insert.excluded.head, "state": insert.excluded.state}
    return Prepared(insert.on_conflict_do_update(index_elements=["key"], set_=values))


def put(connection: Connection, node: str, position: Position) -> None:
    row = {"key": _key(node, position.path), "head": position.head, "state": msgspec.json.encode(position).decode()}
    _put(connection.dialect.name).send(connection, row)
