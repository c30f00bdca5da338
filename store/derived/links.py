"""The keys that turns publish, by which later turns find them."""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, or_, select

from ...core.bodies.digest import digest
from ...core.records.turn import TurnRecord
from ..engine.database import insert_new
from ..engine.prepared import Prepared
from ..tables import links, turns
from .turns import records

FEW = 8
"""How many turns a lookup gives. Where more share a key, `likeliest` has the database choose among them all."""

_NAMED = bindparam("named", type_=Text)
_IN_TIME = select(turns).join(links, links.c.turn == turns.c.id)
_IN_TIME = _IN_TIME.where(links.c.time.between(bindparam("since"), bindparam("until")))
# What the operator has named differently is never one conversation.
_IN_TIME = _IN_TIME.where(or_(_NAMED == "", turns.c.named == "", turns.c.named == _NAMED))
_WITH_KEY = _IN_TIME.where(links.c.key == bindparam("key"))
_NEWEST = Prepared(_WITH_KEY.order_by(links.c.time.desc()).limit(bindparam("most")))
_AMONG = _IN_TIME.where(links.c.key.in_(bindparam("keys", expanding=True))).order_by(links.c.time.desc())
_WITH_ANY = Prepared(_AMONG, listed="keys")
_NEWEST_WITH_ANY = Prepared(_AMONG.limit(bindparam("most")), listed="keys")

_later = turns.alias().c
_WENT_ON = select(_later.id).where(
    _later.thread == turns.c.thread, _later.time > turns.c.time, _later.time <= bindparam("until")
)
_LIKELIEST = _WITH_KEY.order_by(
    turns.c.session_key != bindparam("session_key"),
    turns.c.opening != bindparam("opening"),
    _WENT_ON.exists(),
    links.c.time.desc(),
).limit(FEW)


class Scope(NamedTuple):
    """Where to look: between two times, and for an agent of this name or of none."""

    since: float = 0
    until: float = 1e12
    named: str = ""


def _number(key: str) -> int:
    return int.from_bytes(digest(key.encode(errors="replace"))[:8], signed=True)


def publish(connection: Connection, record: TurnRecord, keys: Iterable[str]) -> None:
    rows = [{"key": _number(key), "time": record.time, "turn": record.id} for key in dict.fromkeys(keys)]
    insert_new(connection, links, rows)


def newest(connection: Connection, key: str, scope: Scope, most: int = FEW) -> list[TurnRecord]:
    return records(connection, _NEWEST, {"key": _number(key), "most": most, **scope._asdict()})


def likeliest(connection: Connection, key: str, scope: Scope, *, session_key: str, opening: str) -> list[TurnRecord]:
    """First those with this session id, then those with this prompt, then those whose thread has not gone on."""
    values = {"key": _number(key), "session_key": session_key, "opening": opening, **scope._asdict()}
    return records(connection, _LIKELIEST, values)


def with_any(connection: Connection, keys: Iterable[str], scope: Scope) -> list[TurnRecord]:
    """The turns that published any of some keys, the newest first."""
    found: dict[str, TurnRecord] = {}
    for batch in batched(map(_number, keys), 500):
        found |= {record.id: record for record in records(connection, _WITH_ANY, {"keys": batch, **scope._asdict()})}
    return sorted(found.values(), key=lambda record: -record.time)


def newest_with_any(connection: Connection, keys: Iterable[str], scope: Scope) -> list[TurnRecord]:
    """A few for each of some keys would be too many, so this gives a few for all of them together."""
    values = {"keys": [_number(key) for key in keys], "most": 4 * FEW, **scope._asdict()}
    return records(connection, _NEWEST_WITH_ANY, values) if values["keys"] else []
