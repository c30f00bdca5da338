"""Agents as commands, the JSON API and the pages give them."""

from collections import defaultdict
from typing import Any, TypedDict

from sqlalchemy import ColumnElement, Connection, Row, Select, func, select, true

from ...core.private.redact import mask_keys
from ...core.records.finding import ANCHOR_AWAY
from .. import tables
from . import lookup, pin_views
from .agent_labels import labels, never_blank
from .views import iso, masked

_agent, _finding, _turn = tables.agents.c, tables.findings.c, tables.turns.c
_NAMED = tables.agents.outerjoin(tables.agent_names, tables.agent_names.c.agent == _agent.id)
_SHOWN_NAME = func.coalesce(tables.agent_names.c.name, _agent.name)
_TROUBLED_FIRST = ("lost", "degraded", "guarded")


class AgentView(TypedDict):
    id: str
    name: str
    label: str
    host: str | None
    folder: str | None
    harness: str
    state: str
    sessions: int
    known_by: str
    persona: str | None
    model: str | None
    version: str | None
    """Of its harness, on its last turn."""
    last_call: str | None
    open_findings: int
    pins: list[str]


def list_agents(connection: Connection) -> list[AgentView]:
    """The troubled first, then those with any other incident, then the most recently active."""
    found = _views(connection, true())
    found.sort(key=lambda view: view["last_call"] or "", reverse=True)
    found.sort(key=lambda view: not view["open_findings"])
    return sorted(found, key=_rank)


def _rank(view: AgentView) -> int:
    if view["state"] in _TROUBLED_FIRST:
        return _TROUBLED_FIRST.index(view["state"])
    return len(_TROUBLED_FIRST)


def get_agent(connection: Connection, given: str) -> AgentView:
    """By its name, its id or the start of that."""
    return _views(connection, _agent.id == lookup.agent_id(connection, given))[0]


def names(connection: Connection) -> dict[str, str]:
    """By id, in the order of the names."""
    query = select(_agent.id, _SHOWN_NAME).select_from(_NAMED).order_by(_SHOWN_NAME)
    return {agent: mask_keys(name) for agent, name in connection.execute(query)}


def name_of(connection: Connection, agent: str | None) -> str | None:
    query = select(_SHOWN_NAME).select_from(_NAMED).where(_agent.id == agent)
    return masked(connection.scalar(query))  # type: ignore[no-any-return]


def whereabouts(connection: Connection, agent: str | None) -> dict[str, str | None]:
    """The fields by which an alert or a notice tells which agent it is about."""
    query = select(_SHOWN_NAME.label("name"), _agent.harness, _agent.host, _agent.folder).select_from(_NAMED)
    row = connection.execute(query.where(_agent.id == agent)).first()
    if row is None:
        return {}
    name = never_blank(row.name, row.harness)
    return {"agent_name": masked(name), "host": masked(row.host) or None, "folder": masked(row.folder) or None}


def _with_last_turn() -> Select[Any]:
    own = tables.turns.alias().c
    main = select(own.id).where(own.agent_id == _agent.id, own.role == "main")
    last = main.order_by(own.time.desc()).limit(1).correlate(tables.agents).scalar_subquery()
    sessions = select(func.count()).where(tables.memberships.c.agent == _agent.id).scalar_subquery()
    joined = _NAMED.outerjoin(tables.turns, _turn.id == last)
    return select(
        _agent.id,
        _agent.known_by,
        _agent.host,
        _agent.folder,
        _SHOWN_NAME.label("name"),
        func.coalesce(_turn.harness, _agent.harness).label("harness"),
        _turn.persona,
        _turn.model,
        _turn.version,
        _turn.time,
        tables.sessions.c.state,
        sessions.label("sessions"),
    ).select_from(joined.outerjoin(tables.sessions, tables.sessions.c.id == _turn.session))


def _views(connection: Connection, chosen: ColumnElement[bool]) -> list[AgentView]:
    """A few queries for any number of agents."""
    ids = select(_agent.id).where(chosen)
    by_kind = _finding.agent_id, _finding.kind, _finding.severity
    still_open = select(*by_kind, func.count().label("findings")).where(_finding.resolved.is_(None))
    open_findings, pins = defaultdict(list), defaultdict(list)
    for group in connection.execute(still_open.where(_finding.agent_id.in_(ids)).group_by(*by_kind)):
        open_findings[group.agent_id].append(group)
    for agent in connection.scalars(select(tables.pins.c.agent).where(tables.pins.c.agent.in_(ids)).distinct()).all():
        pins[agent] = [pin["text"] for pin in pin_views.list_pins(connection, agent) if pin["state"] != "waived"]
    rows = connection.execute(_with_last_turn().where(chosen).order_by(_agent.id))
    labelled = labels(connection)
    return [_view(row, labelled[row.id], open_findings[row.id], pins[row.id]) for row in rows]


def _view(row: Row[Any], label: str, open_findings: list[Row[Any, Any, Any, int]], pins: list[str]) -> AgentView:
    severities = {group.severity for group in open_findings if group.kind in ANCHOR_AWAY}
    return AgentView(
        id=row.id,
        name=mask_keys(never_blank(row.name, row.harness)),
        label=label,
        host=mask_keys(row.host) or None,
        folder=mask_keys(row.folder) or None,
        harness=row.harness,
        state=_state(severities, row.state or "plain"),
        sessions=row.sessions,
        known_by=row.known_by,
        persona=masked(row.persona),
        model=masked(row.model),
        version=masked(row.version) or None,
        last_call=None if row.time is None else iso(row.time),
        open_findings=sum(group.findings for group in open_findings),
        pins=pins,
    )


def _state(open_severities: set[str], last_session: str) -> str:
    """An incident in any session is the agent's, however well its last session is."""
    if last_session == "guarded":
        return "guarded"
    if "critical" in open_severities:
        return "lost"
    if open_severities:
        return "degraded"
    # Its incident was closed by a later session, which has since been deleted.
    return "anchored" if last_session in ("lost", "degraded") else last_session
