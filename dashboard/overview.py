"""The first screen, which lists the agents, and the page of sessions and search."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..core.processes.datadir import DataDir
from ..core.processes.following import read_progress
from ..core.records.finding import SEVERITIES
from ..store.engine import nodes
from ..store.reading import agent_activity, agent_labels, agent_views, incidents, totals, views
from ..store.reading.filters import STATES, FindingFilter, SessionFilter
from ..store.reading.timeline import state_runs
from .backend import Reader, TheBackend
from .filters import Filters, Text
from .rendering import render

router = APIRouter(include_in_schema=False)

Skip = Annotated[int, Query(ge=0, lt=2**31)]

_AGENTS = 30
_SESSIONS = 40
_INCIDENTS = 20


@router.get("/")
def overview(
    request: Request,
    backend: TheBackend,
    connection: Reader,
    filters: Filters,
    cursor: str | None = None,
    older: Annotated[str | None, Query(alias="incidents")] = None,
    skip: Skip = 0,
) -> Response:
    """Links that filter or page the sessions and incidents here still get their lists."""
    if older:
        return incidents_page(request, connection, cursor=older)
    if cursor or filters != SessionFilter():
        return sessions_page(request, connection, filters, cursor)
    everyone = agent_views.list_agents(connection)
    shown = everyone[skip : skip + _AGENTS]
    return render(
        request,
        "overview.html",
        health=backend.health(),
        nodes=nodes.listed(connection) if backend.settings.database else [],
        open_count=incidents.count_open(connection),
        agents=shown,
        agent_count=len(everyone),
        skip=skip,
        causes=incidents.by_agent(connection, [agent["id"] for agent in shown]),
        days=agent_activity.last_days(connection, shown, time.time()),
        has_sessions=bool(views.list_sessions(connection, limit=1).items),
        settings=backend.settings,
        following=read_progress(DataDir(backend.settings.data_dir)),
        ca=str(DataDir(backend.settings.data_dir).ca_certificate),
    )


@router.get("/sessions")
def sessions_page(request: Request, connection: Reader, filters: Filters, cursor: str | None = None) -> Response:
    page = views.list_sessions(connection, filters, limit=_SESSIONS, cursor=cursor)
    return render(
        request,
        "sessions.html",
        page=page,
        runs=state_runs(connection, page.items),
        agent_names=agent_labels.labels(connection),
        filters=filters,
        filtered=bool(cursor) or filters != SessionFilter(),
        states=STATES,
        kinds=list(SEVERITIES),
        harnesses=totals.harnesses(connection),
    )


@router.get("/incidents")
def incidents_page(
    request: Request,
    connection: Reader,
    agent: Annotated[str, Text] = "",
    kind: Annotated[str, Text] = "",
    cursor: str | None = None,
) -> Response:
    chosen = FindingFilter(agent=agent, kind=kind, open=True)
    page = views.list_findings(connection, chosen, limit=_INCIDENTS, cursor=cursor)
    return render(
        request,
        "incidents.html",
        agent=agent_views.get_agent(connection, agent) if agent else None,
        count=views.count_findings(connection, chosen),
        page=page,
        states=views.session_states(connection, page.items),
    )
