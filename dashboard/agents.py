"""An agent's page."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..store import agent_views, views
from ..store.filters import FindingFilter, SessionFilter
from .backend import Reader
from .rendering import render

router = APIRouter(include_in_schema=False)

_REVISIONS = 20
_SESSIONS = 10
_INCIDENTS = 10


@router.get("/agents/{id}")
def agent_page(
    request: Request, connection: Reader, id: str, skip: Annotated[int, Query(ge=0, lt=2**31)] = 0
) -> Response:
    agent = agent_views.get_agent(connection, id)
    return render(
        request,
        "agent.html",
        agent=agent,
        open=views.list_findings(connection, FindingFilter(agent=agent["id"], open=True), limit=_INCIDENTS).items,
        revisions=agent_views.list_revisions(connection, agent["id"], limit=_REVISIONS, skip=skip),
        sessions=views.list_sessions(connection, SessionFilter(agent=agent["id"]), limit=_SESSIONS).items,
    )
