"""The pages."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..core import wire
from ..core.call import Call, Reply
from ..core.datadir import DataDir
from ..core.errors import DecodeError
from ..core.exchange import Request as CapturedRequest
from ..core.exchange import Response as CapturedResponse
from ..core.finding import SEVERITIES
from ..export.figure import Unit, draw_timeline
from ..export.html import within_budget
from ..store import (
    agents,
    comparison,
    decisions,
    interventions,
    nodes,
    prompts,
    totals,
    turns,
    verdicts,
    views,
)
from ..store.conversation import conversation
from ..store.errors import NotFoundError
from ..store.filters import STATES, FindingFilter, SessionFilter
from ..store.timeline import state_runs, timeline
from .backend import Reader, TheBackend
from .downloads import find_exchange
from .filters import Filters
from .rendering import render

router = APIRouter(include_in_schema=False)

Number = Annotated[int | None, Query(ge=1, lt=2**31)]

_SESSIONS = 40
_INCIDENTS = 10
_TURNS = 80


@router.get("/")
def overview(
    request: Request,
    backend: TheBackend,
    connection: Reader,
    filters: Filters,
    cursor: str | None = None,
    incidents: str | None = None,
) -> Response:
    page = views.list_sessions(connection, filters, limit=_SESSIONS, cursor=cursor)
    is_open = FindingFilter(sessions=filters, open=True)
    unseen = views.list_findings(connection, replace(is_open, acknowledged=False), limit=_INCIDENTS, cursor=incidents)
    return render(
        request,
        "overview.html",
        health=backend.health(),
        nodes=[node for node in nodes.listed(connection) if backend.settings.database],
        incidents=unseen,
        open_count=views.count_findings(connection, is_open),
        acknowledged=views.list_findings(connection, replace(is_open, acknowledged=True), limit=_INCIDENTS).items,
        page=page,
        runs=state_runs(connection, page.items),
        filters=filters,
        filtered=bool(cursor) or filters != SessionFilter(),
        states=STATES,
        kinds=list(SEVERITIES),
        harnesses=totals.harnesses(connection),
        personas=totals.personas(connection, 200),
        settings=backend.settings,
        ca=str(DataDir(backend.settings.data_dir).ca_certificate),
    )


@router.get("/sessions/{id}")
def session_page(
    request: Request, connection: Reader, id: str, until: Number = None, unit: Unit = "characters"
) -> Response:
    session = views.get_session(connection, id)
    own = FindingFilter(session=session["id"])
    oldest = turns.nearest(connection, session["id"], 1, later=True) or 1
    last = turns.nearest(connection, session["id"], until or session["turns"]) or oldest
    first = turns.nearest(connection, session["id"], last - _TURNS + 1, later=True) or oldest
    following = turns.nearest(connection, session["id"], last + 1, later=True) or last
    drawn = timeline(connection, session, last)
    still_open = decisions.open_findings(connection, session["id"], _INCIDENTS)[::-1]
    return render(
        request,
        "session.html",
        session=session,
        agent=agents.get(connection, session["agent_id"] or ""),
        open=sorted(still_open, key=lambda finding: finding["severity"] != "critical"),
        past=views.list_findings(connection, replace(own, open=False, turns=range(last + 1)), limit=20).items,
        figure=draw_timeline(drawn, unit, links=True),
        earlier=drawn.earlier,
        unit=unit,
        runs=conversation(connection, session, first, last),
        first=first,
        last=last,
        oldest=oldest,
        later=min(following + _TURNS - 1, session["turns"]),
    )


@router.get("/sessions/{id}/diff")
def diff_page(
    request: Request,
    connection: Reader,
    id: str,
    before: Annotated[int | None, Query(alias="from", ge=1, lt=2**31)] = None,
    after: Annotated[int | None, Query(alias="to", ge=1, lt=2**31)] = None,
) -> Response:
    session = views.get_session(connection, id)
    found = comparison.compare_turns(connection, session, before, after)
    changes = [
        finding
        for finding in decisions.open_changes(connection, session["id"])
        if finding["session"] != session["id"] or finding["turn"] <= found.after.number
    ]
    return render(
        request, "diff.html", session=session, diff=found, sections=within_budget(found.sections), changes=changes[:3]
    )


@router.get("/turns/{id}")
def turn_page(request: Request, connection: Reader, id: str) -> Response:
    asked, answered = find_exchange(connection, id)
    turn = turns.get(connection, id)
    if turn is None:
        raise NotFoundError(f"exchange {id} was not understood as a turn. It is kept at /turns/{id}/raw.")
    call, reply = _decoded(asked, answered)
    session = views.get_session(connection, turn.session) if turn.session else None
    around = [turn.number - 1, turn.number + 1] if session and turn.role == "main" else []
    return render(
        request,
        "turn.html",
        turn=turn,
        session=session,
        parent=turns.get(connection, turn.parent) if turn.parent else None,
        around=[turns.numbered(connection, turn.session or "", number) for number in around],
        findings=views.list_findings(connection, FindingFilter(session=turn.session, exchange=turn.id)).items,
        guard=interventions.action(connection, turn.id),
        verdict=verdicts.get(connection, turn.id),
        parts=prompts.load(connection, turn.prompt),
        asked=asked,
        answered=answered,
        call=call,
        reply=reply,
    )


@router.get("/docs")
def api_page(request: Request) -> Response:
    return render(request, "api.html", spec=request.app.openapi())


def _decoded(request: CapturedRequest, response: CapturedResponse | None) -> tuple[Call, Reply | None]:
    try:
        call = wire.decode_call(request)
    except DecodeError:
        call = Call(api="unknown")
    return call, wire.decode_reply(call.api, response) if response else None
