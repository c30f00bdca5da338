"""The prompts that recorded calls carried, with how often and how lately each was sent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import msgspec
from sqlalchemy import ColumnElement, Connection, case, func, select

from ..derived.prompts import StoredPart
from ..evidence import pieces
from ..tables import turns

WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Prompt:
    harness: str
    is_main: bool
    parts: list[StoredPart]
    calls: int
    calls_last_week: int
    last_sent: float


def prompts_of(connection: Connection, sessions: Sequence[str], now: float) -> list[Prompt]:
    """Oldest first."""
    found = (p for batch in batched(sessions, 500) for p in _prompts(connection, now, turns.c.session.in_(batch)))
    return sorted(found, key=lambda prompt: prompt.last_sent)


def prompts_last_week(connection: Connection, now: float) -> Iterator[Prompt]:
    return _prompts(connection, now, turns.c.time > now - WEEK)


def texts_at(connection: Connection, addresses: Iterable[str]) -> dict[str, str]:
    return {key.hex(): data.decode() for key, data in pieces.load(connection, map(bytes.fromhex, addresses)).items()}


def _prompts(connection: Connection, now: float, condition: ColumnElement[bool]) -> Iterator[Prompt]:
    recent = case((turns.c.time.between(now - WEEK, now), 1), else_=0)
    grouping = turns.c.prompt, turns.c.harness, turns.c.role
    query = select(*grouping, func.count(), func.sum(recent), func.max(turns.c.time))
    for rows in batched(
        connection.execute(query.where(condition, turns.c.prompt != "").group_by(*grouping)).all(), 500
    ):
        listings = texts_at(connection, (row[0] for row in rows))
        for address, harness, role, calls, last_week, last_sent in rows:
            parts = msgspec.json.decode(listings[address], type=list[StoredPart])
            yield Prompt(harness, role == "main", parts, calls, int(last_week), last_sent)
