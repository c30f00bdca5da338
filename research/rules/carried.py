"""What recorded calls carried: their prompts' parts, with how often and how lately each prompt was sent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import msgspec
from sqlalchemy import ColumnElement, Connection, case, func, select

from ...store import pieces
from ...store.prompts import StoredPart
from ...store.tables import turns

WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Prompt:
    harness: str
    is_main: bool
    parts: list[StoredPart]
    calls: int
    calls_last_week: int
    last_sent: float


@dataclass
class SentFile:
    """A rule file as the wire alone tells of it."""

    path: str
    """As the harness gave it. Codex and OpenClaw give only a name, so their workspaces add up."""
    harness: str
    calls: int = 0
    tokens: int = 0
    last_sent: float = 0
    cut_calls: int = 0


def prompts_of(connection: Connection, sessions: Sequence[str], now: float) -> list[Prompt]:
    """Oldest first."""
    found = (p for batch in batched(sessions, 500) for p in _prompts(connection, now, turns.c.session.in_(batch)))
    return sorted(found, key=lambda prompt: prompt.last_sent)


def sent_last_week(connection: Connection, now: float) -> list[SentFile]:
    """Of all sessions, the costliest first."""
    files: dict[tuple[str, str], SentFile] = {}
    for prompt in _prompts(connection, now, turns.c.time > now - WEEK):
        for part in (part for part in prompt.parts if named_path(part)):
            key = named_path(part), prompt.harness
            file = files.setdefault(key, SentFile(*key))
            file.calls += prompt.calls_last_week
            file.tokens += prompt.calls_last_week * part.tokens
            file.cut_calls += prompt.calls_last_week * part.cut
            file.last_sent = max(file.last_sent, prompt.last_sent)
    return sorted((file for file in files.values() if file.calls), key=lambda file: -file.tokens)


def named_path(part: StoredPart) -> str:
    """Empty unless the part is an operator's file. A harness's note that a file is missing is not."""
    return part.slot.removeprefix("file:") if part.owner == "operator" and part.slot.startswith("file:") else ""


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
