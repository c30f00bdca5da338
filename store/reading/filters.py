"""Which sessions, findings or alerts a list holds. Commands, the API and the pages all choose through these."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from sqlalchemy import ColumnElement, Connection, false, select

from ...core.errors import UserError
from ...core.records.turn import State
from ..derived import joins, search
from ..tables import decisions, findings, memberships, outbox, sessions
from . import lookup

type Conditions = list[ColumnElement[bool]]

STATES: tuple[str, ...] = get_args(State.__value__)
_SECONDS = {"m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, kw_only=True)
class SessionFilter:
    """An empty field chooses any."""

    state: str = ""
    harness: str = ""
    persona: str = ""
    agent: str = ""
    """Its name, its id or the start of that."""
    since: str = ""
    """Active since this ISO 8601 time, or for a span such as 24h."""
    until: str = ""
    """Begun by this time."""
    words: str = ""

    def conditions(self, connection: Connection) -> Conditions:
        if self.state and self.state not in STATES:
            raise UserError(f"there is no state {self.state!r}. Choose from {', '.join(STATES)}.")
        equal = {"state": self.state, "harness": self.harness, "persona": self.persona}
        found = [sessions.c[name] == value for name, value in equal.items() if value]
        if self.agent:
            own = memberships.c.agent == lookup.agent_id(connection, self.agent)
            found.append(sessions.c.id.in_(select(memberships.c.session).where(own)))
        if self.since:
            found.append(sessions.c.updated >= moment(self.since))
        if self.until:
            found.append(sessions.c.started <= moment(self.until))
        if self.words.strip():
            found += search.matching(connection, self.words)
        return found


@dataclass(frozen=True, kw_only=True)
class FindingFilter:
    """An empty field chooses any."""

    session: str | None = None
    """The one in which it opened: its id, the start of it, or its name."""
    held_in: str | None = None
    """A session that it opened in, or that joined it."""
    agent: str | None = None
    sessions: SessionFilter | None = None
    ids: Collection[str] | None = None
    kind: str = ""
    severity: str | None = None
    open: bool | None = None
    acknowledged: bool | None = None
    accepted: bool = False
    """Only those that a person has accepted."""
    exchange: str = ""
    """The one on which it opened."""
    turns: range | None = None
    """The numbers of the turns on which it may have opened."""

    def conditions(self, connection: Connection) -> Conditions:
        equal = {"kind": self.kind, "severity": self.severity, "turn": self.exchange}
        found = [findings.c[name] == value for name, value in equal.items() if value]
        if self.session:
            found.append(findings.c.session == lookup.session_id(connection, self.session))
        if self.held_in:
            session = lookup.session_id(connection, self.held_in)
            found.append((findings.c.session == session) | findings.c.id.in_(joins.joined_on(connection, session)))
        if self.agent:
            found.append(findings.c.agent_id == lookup.agent_id(connection, self.agent))
        if self.ids is not None:
            found.append(findings.c.id.in_(self.ids))
        if self.sessions:
            found += _in_sessions(connection, self.sessions.conditions(connection))
        if self.open is not None:
            is_open = findings.c.resolved.is_(None)
            found.append(is_open if self.open else ~is_open)
        if self.acknowledged is not None:
            seen = decided("acknowledge")
            found.append(seen if self.acknowledged else ~seen)
        if self.accepted:
            found.append(decided("accept"))
        if self.turns is not None:
            found.append(findings.c.number.between(self.turns.start, self.turns.stop - 1))
        return found


@dataclass(frozen=True, kw_only=True)
class AlertFilter:
    id: str = ""
    undelivered: bool = False
    failing: bool = False
    """Tried, and not delivered."""
    arrived: bool | None = None
    """False chooses the muted ones too, which `undelivered` leaves out because nothing will send them."""

    def conditions(self) -> Conditions:
        found = [outbox.c.id == self.id] if self.id else []
        if self.undelivered or self.failing:
            found.append(outbox.c.status.in_(["pending", "failed"]))
        if self.failing:
            found.append(outbox.c.attempts > 0)
        if self.arrived is not None:
            delivered = outbox.c.status == "delivered"
            found.append(delivered if self.arrived else ~delivered)
        return found


def decided(action: str) -> ColumnElement[bool]:
    """A condition on findings: a person did this to it."""
    made = select(decisions.c.time).where(decisions.c.finding == findings.c.id, decisions.c.action == action)
    return made.exists()


def _in_sessions(connection: Connection, chosen: Conditions) -> Conditions:
    if not chosen:
        return []
    matching = select(sessions.c.id).where(*chosen)
    # When no session matches, no finding can, and the search need not run again for each.
    if connection.scalar(matching.limit(1)) is None:
        return [false()]
    return [matching.where(sessions.c.id == findings.c.session).exists()]


def moment(text: str) -> float:
    if span := re.fullmatch(r"(\d{1,6})([mhd])", text):
        return time.time() - int(span[1]) * _SECONDS[span[2]]
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{text[:40]!r} is not a time. Give a span such as 24h or 7d, or a date such as 2026-12-01."
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
