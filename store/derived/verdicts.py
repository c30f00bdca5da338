"""The judge's queue and its verdicts, which are also its cache and the count of its budget."""

import time
from typing import Any

from sqlalchemy import Connection, Row, func, select, true

from ..engine.database import insert_new
from ..tables import verdicts

_verdict = verdicts.c


def enqueue(connection: Connection, turn: str) -> None:
    insert_new(connection, verdicts, [{"turn": turn, "status": "waiting", "time": time.time(), "asked": False}])


def unjudged(connection: Connection, turns: list[str]) -> list[str]:
    """Those with no verdict yet, whether they failed, were skipped or were never asked about."""
    judged = set(connection.scalars(select(_verdict.turn).where(_verdict.status == "judged")))
    return [turn for turn in turns if turn not in judged]


def next_waiting(connection: Connection) -> str | None:
    return connection.scalars(
        select(_verdict.turn).where(_verdict.status == "waiting").order_by(_verdict.time).limit(1)
    ).first()


def cached(connection: Connection, key: str) -> dict[str, Any] | None:
    return connection.scalars(
        select(_verdict.verdict).where(_verdict.key == key, _verdict.status == "judged").limit(1)
    ).first()


def calls_today(connection: Connection) -> int:
    """Since midnight UTC."""
    today = _verdict.asked == true(), _verdict.time >= time.time() // 86400 * 86400
    return connection.scalar(select(func.count()).where(*today)) or 0


def settle(connection: Connection, turn: str, status: str, **values: Any) -> None:
    enqueue(connection, turn)
    connection.execute(verdicts.update().where(_verdict.turn == turn).values(status=status, time=time.time(), **values))


def get(connection: Connection, turn: str) -> Row[Any] | None:
    return connection.execute(select(verdicts).where(_verdict.turn == turn)).first()
