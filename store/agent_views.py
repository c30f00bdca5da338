"""Agents and the history of their anchors, as commands, the JSON API and the pages give them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypedDict

from sqlalchemy import Connection, Row, func, select

from ..core.finding import ANCHOR_AWAY
from ..core.redact import mask_keys
from ..core.text import sentences
from ..core.volatile import timeless
from . import agents, lookup, tables
from .prompt_use import texts_at
from .views import Page, iso, masked

_agent, _finding, _revision = tables.agents.c, tables.findings.c, tables.revisions.c
_member = tables.memberships.c
_TROUBLED_FIRST = ("lost", "degraded", "guarded")


class AgentView(TypedDict):
    id: str
    name: str
    harness: str
    state: str
    sessions: int
    known_by: str
    persona: str | None
    model: str | None
    last_call: str | None
    open_findings: int
    pins: list[str]


class RevisionView(TypedDict):
    id: str
    first_seen: str
    cause: str
    added: list[str]
    removed: list[str]
    anchors: list[str]
    """The names of those that differ from the revision before."""
    session: str
    exchange: str


@dataclass
class AnchorText:
    name: str
    text: str


def list_agents(connection: Connection) -> list[AgentView]:
    """The troubled first, then the most recently active."""
    found = [_view(connection, row) for row in connection.execute(select(tables.agents).order_by(_agent.id)).all()]
    found.sort(key=lambda view: view["last_call"] or "", reverse=True)
    return sorted(found, key=lambda view: (*_TROUBLED_FIRST, view["state"]).index(view["state"]))


def get_agent(connection: Connection, given: str) -> AgentView:
    """By its name, its id or the start of that."""
    own = _agent.id == lookup.agent_id(connection, given)
    return _view(connection, connection.execute(select(tables.agents).where(own)).one())


def _view(connection: Connection, row: Row[Any]) -> AgentView:
    last = agents.last_turn(connection, row.id)
    still_open = select(_finding.kind, _finding.severity).where(
        _finding.agent_id == row.id, _finding.resolved.is_(None)
    )
    open_findings = connection.execute(still_open).all()
    severities = {finding.severity for finding in open_findings if finding.kind in ANCHOR_AWAY}
    last_state = last and connection.scalar(select(tables.sessions.c.state).where(tables.sessions.c.id == last.session))
    return AgentView(
        id=row.id,
        name=mask_keys(row.name),
        harness=last.harness if last else row.harness,
        state=_state(severities, last_state or "plain"),
        sessions=connection.scalar(select(func.count()).where(_member.agent == row.id)) or 0,
        known_by=row.known_by,
        persona=masked(last.persona) if last else None,
        model=masked(last.model) if last else None,
        last_call=iso(last.time) if last else None,
        open_findings=len(open_findings),
        pins=[mask_keys(pin.text) for pin in agents.pins_of(connection, row.id)],
    )


def _state(open_severities: set[str], last_session: str) -> str:
    """An incident in any session is the agent's, however well its last session is."""
    if last_session == "guarded":
        return "guarded"
    if "critical" in open_severities:
        return "lost"
    return "degraded" if open_severities else last_session


def list_revisions(
    connection: Connection, agent: str, *, limit: int | None = None, skip: int = 0
) -> Page[RevisionView]:
    """The newest first. `next` is the `skip` of the following page."""
    query = select(tables.revisions).where(_revision.agent == agent).order_by(_revision.first_seen.desc())
    rows = connection.execute(query.offset(skip).limit(limit and limit + 1)).all()
    has_more = limit is not None and len(rows) > limit
    pairs = pairwise(rows if has_more else [*rows, None])
    items = [_revision_view(connection, row, before) for row, before in pairs if row]
    return Page(items, str(skip + len(items)) if has_more else None)


def _revision_view(connection: Connection, row: Row[Any], before: Row[Any] | None) -> RevisionView:
    old = [tuple(sent) for sent in before.anchors] if before else []
    new = [tuple(sent) for sent in row.anchors]
    went, came = [sent for sent in old if sent not in new], [sent for sent in new if sent not in old]
    texts = texts_at(connection, [address for _, address in went + came])
    was, now = (_sentences([texts.get(address, "") for _, address in side]) for side in (went, came))
    return RevisionView(
        id=row.id,
        first_seen=iso(row.first_seen),
        cause=row.cause,
        added=[sentence for key, sentence in now.items() if key not in was],
        removed=[sentence for key, sentence in was.items() if key not in now],
        anchors=list(dict.fromkeys(mask_keys(name) for name, _ in came + went)),
        session=row.session,
        exchange=row.turn,
    )


def _sentences(texts: list[str]) -> dict[str, str]:
    """Each under a key that leaves out dates and ids, which change by themselves."""
    return {timeless(sentence): sentence for text in texts for sentence in sentences(mask_keys(text))}


def current_anchors(connection: Connection, agent: str) -> list[AnchorText]:
    query = select(_revision.anchors).where(_revision.agent == agent).order_by(_revision.first_seen.desc())
    anchors = connection.scalar(query.limit(1)) or []
    texts = texts_at(connection, [address for _, address in anchors])
    return [AnchorText(name, texts[address]) for name, address in anchors if address in texts]
