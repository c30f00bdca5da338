"""Which records an export holds. They are read a few at a time, so memory does not grow with the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Row, Select, and_, func, or_, select, true

from ...core.errors import UserError
from ...core.records.exchange import Request, Response
from ...core.records.finding import SEVERITIES
from ...core.records.turn import TurnRecord
from .. import tables
from ..derived import joins
from ..errors import NotFoundError
from ..evidence import exchanges, pieces
from . import lookup, totals, views
from .filters import Conditions, SessionFilter

_BATCH = 200
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_session, _turn, _exchange, _finding = tables.sessions.c, tables.turns.c, tables.exchanges.c, tables.findings.c


@dataclass(frozen=True, kw_only=True)
class Selection:
    """All filters must hold. `since` and `until` choose turns; the others choose whole sessions."""

    sessions: Sequence[str] = ()
    """Ids, starts of ids, or names."""
    since: float | None = None
    until: float | None = None
    """Exclusive."""
    harness: str | None = None
    agent: str | None = None
    """Its name, its id or the start of that."""
    finding: str | None = None
    """A kind of finding, or the id of one."""

    def iter_sessions(self, connection: Connection) -> Iterator[views.SessionView]:
        """Those with a chosen turn, oldest first."""
        query = select(_session.id).where(self._has_turn(connection)).order_by(_session.started, _session.id)
        for row in _stream(connection, query):
            yield views.get_session(connection, row.id)

    def iter_turns(self, connection: Connection) -> Iterator[TurnRecord]:
        query = select(tables.turns).where(*self._where(connection, _turn.time)).order_by(_turn.time, _turn.id)
        for row in _stream(connection, query):
            yield TurnRecord(**row._asdict())

    def iter_exchanges(self, connection: Connection) -> Iterator[tuple[Request, Response | None]]:
        """Calls that belong to no session, such as unparsed ones, are left out by any filter but time."""
        query = self._exchange_ids(connection).order_by(_exchange.time, _exchange.entry, _exchange.id)
        recent = pieces.Recent()
        for row in _stream(connection, query):
            if found := exchanges.load(connection, row.id, recent):
                yield found

    def iter_pieces(self, connection: Connection, *, whole_sessions: bool = False) -> Iterator[bytes]:
        """Each distinct piece of the chosen requests and replies once, or of all those of their sessions too."""
        is_wanted = and_(true(), *self._where(connection, _exchange.time))
        if whole_sessions:
            sessions = select(_turn.session).where(*self._where(connection, _turn.time)).correlate(None)
            is_wanted |= _turn.session.in_(sessions)
        bodies = select(_exchange.request_body, _exchange.response_body).select_from(tables.exchanges)
        chosen = bodies.outerjoin(tables.turns, _turn.id == _exchange.id).where(is_wanted)
        manifests = (bytes(manifest) for row in _stream(connection, chosen) for manifest in row if manifest)
        return pieces.distinct(connection, manifests)

    def iter_findings(self, connection: Connection) -> Iterator[views.FindingView]:
        """Those that the chosen sessions opened or joined, if open at some point of the chosen time. Oldest first."""
        conditions: Conditions = []
        if own := self._in_sessions(connection, _finding.session):
            joined = joins.held_on(connection, *self._in_sessions(connection, _turn.session))
            conditions.append(and_(*own) | _finding.id.in_(joined))
        if self.since is not None:
            conditions.append(or_(_finding.resolved.is_(None), _finding.resolved >= self.since))
        if self.until is not None:
            conditions.append(_finding.opened < self.until)
        for row in _stream(connection, select(_finding.id).where(*conditions).order_by(_finding.opened, _finding.id)):
            yield views.get_finding(connection, row.id)

    def holds(self, connection: Connection, turn: str) -> bool:
        return bool(_count(connection, select(_turn.id).where(_turn.id == turn, *self._where(connection, _turn.time))))

    def spans(self, finding: views.FindingView) -> bool:
        """Whether all the turns on which a finding held are in the chosen time."""
        opened, last_seen = (datetime.fromisoformat(time) for time in (finding["opened"], finding["last_seen"]))
        if self.since is not None and opened.timestamp() < self.since:
            return False
        return self.until is None or last_seen.timestamp() < self.until

    def turn_numbers(self, connection: Connection, session: str) -> range:
        """From the first to the last main turn of a session in the chosen time."""
        query = select(func.min(_turn.number), func.max(_turn.number))
        query = query.where(_turn.session == session, _turn.role == "main", *self._in_time(_turn.time))
        first, last = connection.execute(query).one()
        return range(0) if first is None else range(first, last + 1)

    def count_sessions(self, connection: Connection) -> int:
        return _count(connection, select(_session.id).where(self._has_turn(connection)))

    def count_turns(self, connection: Connection) -> int:
        return _count(connection, select(_turn.id).where(*self._where(connection, _turn.time)))

    def count_exchanges(self, connection: Connection) -> int:
        return _count(connection, self._exchange_ids(connection))

    def _exchange_ids(self, connection: Connection) -> Select[Any]:
        joined = select(_exchange.id).outerjoin(tables.turns, _turn.id == _exchange.id)
        return joined.where(*self._where(connection, _exchange.time))

    def _has_turn(self, connection: Connection) -> ColumnElement[bool]:
        return _session.id.in_(select(_turn.session).where(*self._where(connection, _turn.time)))

    def _where(self, connection: Connection, time: Column[Any]) -> Conditions:
        return self._in_sessions(connection, _turn.session) + self._in_time(time)

    def _in_time(self, time: Column[Any]) -> Conditions:
        conditions = []
        if self.since is not None:
            conditions.append(time >= self.since)
        if self.until is not None:
            conditions.append(time < self.until)
        return conditions

    def _in_sessions(self, connection: Connection, session: Column[str]) -> Conditions:
        conditions: Conditions = []
        if self.sessions:
            conditions.append(session.in_([lookup.session_id(connection, given) for given in self.sessions]))
        if self.harness:
            conditions.append(session.in_(_run_by(connection, self.harness)))
        if self.agent:
            own = SessionFilter(agent=self.agent).conditions(connection)
            conditions.append(session.in_(select(_session.id).where(*own).correlate(None)))
        if self.finding:
            conditions.append(_having(connection, session, self.finding))
        return conditions


def _run_by(connection: Connection, harness: str) -> Select[Any]:
    known = totals.harnesses(connection)
    if harness not in known:
        raise NotFoundError(f"no session has the harness {harness!r}. The store has: {', '.join(known) or 'none'}.")
    return select(_session.id).where(_session.harness == harness).correlate(None)


def _having(connection: Connection, session: Column[str], finding: str) -> ColumnElement[bool]:
    match = _finding.kind == finding
    if finding not in SEVERITIES and not connection.scalar(select(_finding.id).where(match).limit(1)):
        match = _finding.id == lookup.finding_id(connection, finding)
    opened = select(_finding.session).where(match).correlate(None)
    return session.in_(opened) | session.in_(joins.sessions_in(connection, match))


def _stream(connection: Connection, query: Select[Any]) -> Iterator[Row[Any]]:
    with connection.execute(query.execution_options(yield_per=_BATCH)) as result:
        yield from result


def _count(connection: Connection, query: Select[Any]) -> int:
    return connection.scalar(select(func.count()).select_from(query.subquery())) or 0


def parse_time(given: str | None, *, end: bool = False) -> float | None:
    """ISO 8601, local unless it names a zone, or an age such as `36h`. As an end, a bare date takes in its day."""
    if not given:
        return None
    try:
        if given[-1] in _UNITS:
            return (datetime.now(UTC) - timedelta(**{_UNITS[given[-1]]: float(given[:-1])})).timestamp()
        return (datetime.fromisoformat(given) + timedelta(days=end and len(given) <= len("2026-01-31"))).timestamp()
    except (ValueError, OverflowError):
        raise UserError(f"{given!r} is not a time. Write 2026-01-31, 2026-01-31T09:30Z or an age such as 7d.") from None
