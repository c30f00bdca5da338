"""An agent's pages: how it stands, the history of its prompt, and what accepting a change would mean."""

import time
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..core.records.agent import CAUSES
from ..export.diff_parts import within_budget
from ..store.decided import assignments, decisions
from ..store.derived import agents, staleness
from ..store.evidence import meant
from ..store.reading import (
    agent_activity,
    agent_labels,
    agent_views,
    comparison,
    incidents,
    pin_views,
    revisions,
    views,
)
from ..store.reading.filters import FindingFilter, SessionFilter
from .api import Search
from .backend import Reader
from .overview import Skip
from .rendering import render

router = APIRouter(include_in_schema=False)

_REVISIONS = 10
_SESSIONS = 10
_ACCEPTED = 100
_SHOWN = {"CAUSES_SHOWN": 5, "SENTENCES": 8, "SENTENCE_LENGTH": 600, "ANCHOR_LENGTH": 20_000}


@router.get("/agents/{id}")
def agent_page(request: Request, connection: Reader, id: str, skip: Skip = 0, search: Search = "") -> Response:
    agent = agent_views.get_agent(connection, id)
    id = agent["id"]
    history = revisions.entries(connection, id)
    shown = revisions.list_revisions(connection, id, limit=_REVISIONS, skip=skip, search=search)
    own = FindingFilter(agent=id)
    changes = [
        finding
        for revision in shown.items
        for finding in views.list_findings(connection, replace(own, exchange=revision["exchange"])).items
        if finding["kind"] in decisions.ACCEPTABLE
    ]
    last_turn = agents.last_turn(connection, id)
    return render(
        request,
        "agent.html",
        agent=agent,
        days=agent_activity.last_days(connection, [agent], time.time())[id],
        causes=incidents.by_agent(connection, [id]).get(id, []),
        is_being_judged=id in staleness.agents(connection),
        anchors=agent_activity.anchor_costs(connection, id),
        meant=meant.of_agent(connection, id),
        last_turn=last_turn and last_turn.id,
        cache=agent_activity.cache_use(connection, id, history),
        history=history,
        revisions=shown,
        skip=skip,
        search=search.strip(),
        pins=pin_views.list_pins(connection, id),
        CAUSES=CAUSES,
        changes=changes,
        accepted=views.list_findings(connection, replace(own, accepted=True), limit=_ACCEPTED),
        sessions=views.list_sessions(connection, SessionFilter(agent=id), limit=_SESSIONS),
        other_agents={other: label for other, label in agent_labels.labels(connection).items() if other != id},
        merges=assignments.merges_of(connection, id),
        **_SHOWN,
    )


@router.get("/agents/{id}/compare")
def compare_page(
    request: Request,
    connection: Reader,
    id: str,
    before: Annotated[str, Query(alias="from")] = "",
    after: Annotated[str, Query(alias="to")] = "",
) -> Response:
    agent = agent_views.get_agent(connection, id)
    history = revisions.entries(connection, agent["id"])
    old, new, sections = revisions.compare(connection, history, before, after)
    return render(
        request,
        "compare.html",
        agent=agent,
        history=history,
        CAUSES=CAUSES,
        before=old,
        after=new,
        sections=within_budget(sections, request.query_params),
    )


@router.get("/findings/{id}/accept")
def accept_page(request: Request, connection: Reader, id: str) -> Response:
    finding = views.get_finding(connection, id)
    resolves = decisions.accepted_with(connection, finding)
    return render(
        request,
        "accept.html",
        finding=finding,
        agent=agent_views.get_agent(connection, finding["agent_id"]) if finding["agent_id"] else None,
        resolves=len(resolves),
        sections=within_budget(comparison.shown_by(connection, finding), request.query_params),
    )
