"""The pages of one session: its story, its diff and its turns."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..core import wire
from ..core.call import Call, Reply
from ..core.errors import DecodeError
from ..core.exchange import Request as CapturedRequest
from ..core.exchange import Response as CapturedResponse
from ..export.figure import Unit, draw_timeline
from ..export.html import within_budget
from ..store import (
    agent_views,
    comparison,
    decisions,
    interventions,
    prompts,
    turns,
    verdicts,
    views,
)
from ..store.conversation import conversation
from ..store.errors import NotFoundError
from ..store.filters import FindingFilter
from ..store.timeline import timeline
from .backend import Reader
from .downloads import find_exchange
from .rendering import render

router = APIRouter(include_in_schema=False)

Number = Annotated[int | None, Query(ge=1, lt=2**31)]

_INCIDENTS = 10
_TURNS = 80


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
        agent_name=agent_views.name_of(connection, session["agent_id"]),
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
