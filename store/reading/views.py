"""Sessions and findings as commands, the JSON API and webhooks give them. Keys in captured text are masked here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from sqlalchemy import Column, Connection, Row, Select, func, select, tuple_

from ...core.errors import UserError
from ...core.private.redact import mask_keys
from ..tables import exchanges, findings, names, sessions
from . import lookup
from .filters import FindingFilter, SessionFilter, decided


class SessionView(TypedDict):
    id: str
    state: str
    harness: str
    persona: str | None
    turns: int
    name: str | None
    agent: str | None
    agent_id: str | None
    version: str | None
    model: str
    started: str
    updated: str


class FindingView(TypedDict):
    id: str
    kind: str
    severity: str
    session: str | None
    agent_id: str | None
    summary: str
    detail: str
    verdict: str
    mend: str
    persona: str | None
    harness: str
    turn: int
    exchange: str | None
    opened: str
    last_seen: str
    resolved: str | None
    acknowledged: bool
    accepted: bool
    source: str | None
    entry: int | None
    chars_before: int | None
    chars_after: int | None
    evidence: dict[str, Any]


@dataclass
class Page[T]:
    items: list[T]
    next: str | None


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: masked(child) for key, child in value.items()}
    if isinstance(value, list):
        return [masked(child) for child in value]
    return mask_keys(value) if isinstance(value, str) else value


_SESSIONS = select(sessions, names.c.name).outerjoin(names, names.c.session == sessions.c.id)
_FINDINGS = select(
    findings,
    exchanges.c.source,
    exchanges.c.entry,
    decided("acknowledge").label("acknowledged"),
    decided("accept").label("accepted"),
).outerjoin(exchanges, exchanges.c.id == findings.c.turn)


def list_sessions(
    connection: Connection, chosen: SessionFilter | None = None, *, limit: int | None = None, cursor: str | None = None
) -> Page[SessionView]:
    """The most recently active first."""
    query = _SESSIONS.where(*(chosen or SessionFilter()).conditions(connection))
    rows, following = paged(connection, query, sessions.c.updated, sessions.c.id, limit, cursor)
    return Page([_session(row) for row in rows], following)


def list_findings(
    connection: Connection, chosen: FindingFilter | None = None, *, limit: int | None = None, cursor: str | None = None
) -> Page[FindingView]:
    """The newest first."""
    query = _FINDINGS.where(*(chosen or FindingFilter()).conditions(connection))
    rows, following = paged(connection, query, findings.c.opened, findings.c.id, limit, cursor)
    return Page([_finding(row) for row in rows], following)


def count_findings(connection: Connection, chosen: FindingFilter) -> int:
    return connection.scalar(select(func.count()).select_from(findings).where(*chosen.conditions(connection))) or 0


def get_session(connection: Connection, given: str) -> SessionView:
    """By its id, the start of its id, or its name."""
    return _session(connection.execute(_SESSIONS.where(sessions.c.id == lookup.session_id(connection, given))).one())


def session_states(connection: Connection, of: list[FindingView]) -> dict[str, str]:
    """How the sessions of these findings stand today, by their ids."""
    query = select(sessions.c.id, sessions.c.state).where(sessions.c.id.in_({finding["session"] for finding in of}))
    return {row.id: row.state for row in connection.execute(query)}


def get_finding(connection: Connection, given: str) -> FindingView:
    """By its id, or the start of it."""
    return _finding(connection.execute(_FINDINGS.where(findings.c.id == lookup.finding_id(connection, given))).one())


def paged(
    connection: Connection,
    query: Select[Any],
    time: Column[Any],
    key: Column[str],
    limit: int | None,
    cursor: str | None,
) -> tuple[Sequence[Row[Any]], str | None]:
    if cursor:
        after, _, after_key = cursor.partition("_")
        try:
            query = query.where(tuple_(time, key) < (float(after), after_key))
        except ValueError:
            raise UserError(f"{cursor!r} is not a cursor. Pass the 'next' value of the page before.") from None
    rows = connection.execute(query.order_by(time.desc(), key.desc()).limit(limit and limit + 1)).all()
    if not limit or len(rows) <= limit:
        return rows, None
    last = rows[limit - 1]
    return rows[:limit], f"{getattr(last, time.name)!r}_{last.id}"


def _session(row: Row[Any]) -> SessionView:
    return SessionView(
        id=row.id,
        state=row.state,
        harness=row.harness,
        persona=masked(row.persona),
        turns=row.turns,
        name=row.name,
        agent=masked(row.agent) or None,
        agent_id=row.agent_id,
        version=row.version or None,
        model=mask_keys(row.model),
        started=iso(row.started),
        updated=iso(row.updated),
    )


def _finding(row: Row[Any]) -> FindingView:
    evidence = masked(row.evidence)
    return FindingView(
        id=row.id,
        kind=row.kind,
        severity=row.severity,
        session=row.session,
        agent_id=row.agent_id,
        summary=mask_keys(" ".join(filter(None, [row.verdict, row.mend, evidence.get("guard")]))),
        detail=mask_keys(row.detail),
        verdict=mask_keys(row.verdict),
        mend=mask_keys(row.mend),
        persona=masked(row.persona),
        harness=row.harness,
        turn=row.number,
        exchange=row.turn,
        opened=iso(row.opened),
        last_seen=iso(row.last_seen),
        resolved=iso(row.resolved) if row.resolved is not None else None,
        acknowledged=bool(row.acknowledged),
        accepted=bool(row.accepted),
        source=row.source,
        entry=row.entry,
        chars_before=evidence.pop("chars_before", None),
        chars_after=evidence.pop("chars_after", None),
        evidence=evidence,
    )
