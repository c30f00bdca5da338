"""The JSON API."""

import difflib
import logging
from importlib.metadata import entry_points
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ..core.errors import UserError
from ..core.processes.datadir import DataDir
from ..core.processes.spool import STILL_WAITING, Spool
from ..core.records.finding import SEVERITIES, Severity
from ..core.settings.checks import finding_kind
from ..export.output import remove_unfinished
from ..store.decided import decisions
from ..store.engine import nodes
from ..store.engine.database import Connection
from ..store.errors import NotFoundError
from ..store.evidence import exchanges
from ..store.reading import agent_views, incident_views, lookup, revisions, views
from ..store.reading.agent_views import AgentView
from ..store.reading.filters import FindingFilter
from ..store.reading.health import Health
from ..store.reading.incident_views import IncidentView
from ..store.reading.revisions import RevisionView
from ..store.reading.views import FindingView, Page, SessionView
from ..store.upkeep import deletion
from .backend import Reader, TheBackend, Writer
from .filters import Filters, Text

router = APIRouter(prefix="/api/v1")

Search = Annotated[str, Query(max_length=2000, description="Only when a sentence with these words came and left.")]
Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[str | None, Query(description="The `next` value of the page before.")]


class Naming(BaseModel):
    name: str | None = Field(max_length=decisions.NAME_LENGTH)


@router.get("/health")
def health(backend: TheBackend) -> Health:
    """Counts of exchanges, and whether the store and the webhooks are well."""
    return backend.health()


@router.get("/unparsed")
def list_unparsed(connection: Reader) -> list[dict[str, str]]:
    """When and why the last 20 calls that were not understood failed, newest first."""
    found = exchanges.last_unparsed(connection, 20)
    return [{"time": views.iso(time), "reason": views.masked(reason or "")} for time, reason in found]


@router.get("/agents")
def list_agents(connection: Reader) -> Page[AgentView]:
    """All agents, the troubled ones first."""
    return Page(agent_views.list_agents(connection), None)


@router.get("/agents/{id}")
def get_agent(connection: Reader, id: str) -> AgentView:
    """One agent, by its id or its name."""
    return agent_views.get_agent(connection, id)


@router.get("/agents/{id}/revisions")
def list_revisions(
    connection: Reader,
    id: str,
    limit: Limit = 100,
    cursor: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    search: Search = "",
) -> Page[RevisionView]:
    """Each change of the agent's prompt, the newest first."""
    agent = lookup.agent_id(connection, id)
    return revisions.list_revisions(connection, agent, limit=limit, skip=cursor, search=search)


@router.get("/sessions")
def list_sessions(connection: Reader, filters: Filters, limit: Limit = 100, cursor: Cursor = None) -> Page[SessionView]:
    """Sessions, the most recently active first."""
    return views.list_sessions(connection, filters, limit=limit, cursor=cursor)


@router.get("/sessions/{id}")
def get_session(connection: Reader, id: str) -> SessionView:
    """One session."""
    return views.get_session(connection, id)


@router.patch("/sessions/{id}")
def name_session(connection: Writer, id: str, body: Naming) -> SessionView:
    """Name a session. Null or an empty name removes the name."""
    session = views.get_session(connection, id)["id"]
    decisions.name_session(connection, session, body.name or "")
    return views.get_session(connection, session)


@router.delete("/sessions/{id}", status_code=204)
def delete_session(backend: TheBackend, id: str) -> None:
    """Delete a session with its exchanges and findings. Takes only a whole id."""
    spool = Spool(DataDir(backend.settings.data_dir))
    spool.sweep()
    if not spool.wait_until_past(10):
        raise UserError(STILL_WAITING)
    with backend.database.write() as connection:
        if views.get_session(connection, id)["id"] != id:
            raise NotFoundError(f"there is no session {id!r}. Deleting takes the whole id.")
        deletion.delete_session(connection, id)
    remove_unfinished(backend.settings.data_dir)
    if problem := deletion.compact(backend.database):
        logging.getLogger(__name__).warning("%s", problem)


@router.get("/findings")
def list_findings(
    connection: Reader,
    session: Annotated[str, Text] = "",
    agent: Annotated[str, Text] = "",
    kind: Annotated[str, Text] = "",
    severity: Severity | None = None,
    open: bool | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[FindingView]:
    """Findings, the newest first. `session` is an id, the start of one, or a name, and has those it joined too."""
    _check_kind(connection, kind)
    chosen = FindingFilter(held_in=session, agent=agent, kind=kind, severity=severity, open=open)
    return views.list_findings(connection, chosen, limit=limit, cursor=cursor)


def _check_kind(connection: Connection, kind: str) -> None:
    """An empty list for a misspelt kind would read as "all is well"."""
    if not kind or kind in SEVERITIES:
        return
    if views.list_findings(connection, FindingFilter(kind=kind), limit=1).items or _may_be_of_a_plugin(kind):
        return
    choices = difflib.get_close_matches(kind.lower(), SEVERITIES, n=1) or list(SEVERITIES)
    raise UserError(f"there is no kind of finding {kind!r}. Try {', '.join(choices)}.")


def _may_be_of_a_plugin(kind: str) -> bool:
    """A plug-in does not declare its kinds, and may not have found anything yet."""
    try:
        finding_kind(kind)
    except ValueError:
        return False
    return any(not point.module.startswith("anchorwatch.") for point in entry_points(group="anchorwatch.detectors"))


@router.get("/incidents")
def list_incidents(connection: Reader) -> Page[IncidentView]:
    """All open incidents, one for each agent and cause. The agents with a critical one come first."""
    return Page(incident_views.list_incidents(connection), None)


@router.get("/findings/{id}")
def get_finding(connection: Reader, id: str) -> FindingView:
    """One finding."""
    return views.get_finding(connection, id)


@router.post("/findings/{id}/acknowledge")
def acknowledge(connection: Writer, id: str) -> FindingView:
    """Mark a finding as seen. It stays open while its condition lasts."""
    decisions.acknowledge(connection, views.get_finding(connection, id))
    return views.get_finding(connection, id)


@router.post("/findings/{id}/accept")
def accept(connection: Writer, id: str) -> FindingView:
    """Accept what the finding shows as its agent's new baseline, which resolves the finding."""
    decisions.accept(connection, views.get_finding(connection, id))
    return views.get_finding(connection, id)


@router.delete("/findings/{id}/accept")
def undo_accept(connection: Writer, id: str) -> FindingView:
    """Take an acceptance back. The auditor then judges the agent's later turns again."""
    decisions.undo_accept(connection, views.get_finding(connection, id))
    return views.get_finding(connection, id)


@router.post("/findings/{id}/release")
def release(connection: Writer, id: str) -> FindingView:
    """Let the agents of a loop that the guard has stopped go on."""
    decisions.release(connection, views.get_finding(connection, id))
    return views.get_finding(connection, id)


@router.get("/nodes")
def list_nodes(connection: Reader) -> list[nodes.NodeView]:
    """The proxies that write to this store, and when each was last heard from."""
    return nodes.listed(connection)
