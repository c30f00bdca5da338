"""The pages of one session: its story, its diff and its turns."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BeforeValidator

from ..core.records.finding import ANCHOR_AWAY
from ..core.records.turn import TurnRecord
from ..export.diff_parts import within_budget
from ..export.figure import Unit, draw_for_page, hidden_lanes
from ..store.decided import decisions
from ..store.derived import prompts, turns, verdicts
from ..store.engine.database import Connection
from ..store.errors import NotFoundError
from ..store.evidence import interventions
from ..store.reading import agent_labels, comparison, matches, views
from ..store.reading.conversation import conversation
from ..store.reading.filters import FindingFilter
from ..store.reading.timeline import Column, timeline
from ..store.reading.views import FindingView
from . import uncut
from .backend import Reader
from .downloads import find_exchange
from .rendering import render

router = APIRouter(include_in_schema=False)

Number = Annotated[int | None, Query(ge=1, lt=2**31)]
_MAY_BE_BLANK = BeforeValidator(lambda given: given or None)

_INCIDENTS = 10
_PAST = 20
_CHANGES = 3
_TURNS = 80
# An open page keeps its first turn and grows to this many, so that nothing slides away under the reader.
_LIVE_TURNS = 120
# Rows for paper repeat the timeline's markup, so a page carries only so many.
_PRINTED_ROWS = 4


@router.get("/sessions/{id}")
def session_page(
    request: Request,
    connection: Reader,
    id: str,
    until: Number = None,
    start: Number = None,
    unit: Unit = "characters",
    lanes: Literal["all"] | None = None,
) -> Response:
    """`start` is the first turn that an open page already shows."""
    session = views.get_session(connection, id)
    oldest = turns.nearest(connection, session["id"], 1, later=True) or 1
    newest = turns.nearest(connection, session["id"], until or session["turns"]) or oldest
    first, last = _stretch(connection, session["id"], start, newest)
    following = turns.nearest(connection, session["id"], last + 1, later=True) or last
    drawn = timeline(connection, session, newest)
    still_open = decisions.open_findings(connection, session["id"], _INCIDENTS)[::-1]
    own_shown = sum(finding["session"] == session["id"] for finding in still_open)
    resolved = FindingFilter(held_in=session["id"], open=False)
    if newest < session["turns"]:
        resolved = FindingFilter(session=session["id"], open=False, turns=range(newest + 1))
    link = partial(_column_address, request)
    return render(
        request,
        "session.html",
        session=session,
        agent_name=agent_labels.labels(connection).get(session["agent_id"] or ""),
        open=sorted(still_open, key=lambda finding: finding["severity"] != "critical"),
        more_open=views.count_findings(connection, FindingFilter(session=session["id"], open=True)) - own_shown,
        past=views.list_findings(connection, resolved, limit=_PAST),
        past_loss=_last_loss(connection, resolved),
        unseen=turns.unseen(connection, session["id"]),
        figure=draw_for_page(drawn, unit, link=link, every_lane=bool(lanes), printed_rows=_PRINTED_ROWS),
        hidden_lanes=0 if lanes else hidden_lanes(drawn),
        earlier=drawn.earlier,
        flagged=drawn.last_alert,
        unit=unit,
        runs=conversation(connection, session, first, last),
        first=first,
        last=last,
        oldest=oldest,
        later=min(following + _TURNS - 1, session["turns"]),
    )


def _stretch(connection: Connection, session: str, start: int | None, newest: int) -> tuple[int, int]:
    """The first and the last turn of the conversation that the page shows."""
    wanted = min(start or newest - _TURNS + 1, newest)
    first = turns.nearest(connection, session, wanted, later=True) or newest
    last = turns.nearest(connection, session, min(first + _LIVE_TURNS - 1, newest)) or first
    return first, last


def _column_address(request: Request, column: Column) -> str:
    """A fold leads to the first of the turns that it stands for."""
    if not column.folded:
        return f"/turns/{column.turn.id}"
    first = column.turn.number + 1
    kept = {name: value for name, value in request.query_params.items() if name in ("unit", "lanes")}
    return f"?{urlencode({**kept, 'until': first + _TURNS - 1})}#turn-{first}"


def _last_loss(connection: Connection, among: FindingFilter) -> FindingView | None:
    losses = []
    for kind in ANCHOR_AWAY:
        losses += views.list_findings(connection, replace(among, kind=kind), limit=1).items
    alerts = [loss for loss in losses if loss["severity"] != "info"]
    return max(alerts, key=lambda loss: loss["opened"], default=None)


@router.get("/sessions/{id}/match")
def match(connection: Reader, id: str, q: Annotated[str, Query(max_length=200)] = "") -> RedirectResponse:
    """Where a hit of a search leads. One that matched only by its title or agent has no turn."""
    session = views.get_session(connection, id)
    page = f"/sessions/{session['id']}"
    number = matches.best_turn(connection, session["id"], q)
    if number is None:
        return RedirectResponse(page, 303)
    if number <= session["turns"] - _TURNS:
        page += f"?until={number + _TURNS // 2}"
    return RedirectResponse(f"{page}#turn-{number}", 303)


@router.get("/sessions/{id}/diff")
def diff_page(
    request: Request,
    connection: Reader,
    id: str,
    before: Annotated[int | None, Query(alias="from", ge=1, lt=2**31), _MAY_BE_BLANK] = None,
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
        request,
        "diff.html",
        session=session,
        diff=found,
        sections=within_budget(found.sections, request.query_params),
        changes=changes[:_CHANGES],
        more_changes=len(changes[_CHANGES:]),
    )


@router.get("/turns/{id}")
def turn_page(
    request: Request, connection: Reader, id: str, messages: Number = None, parts: uncut.Skip = 0
) -> Response:
    """`messages` is the number of the last message to show, and `parts` how many parts of the prompt to pass over."""
    asked, answered = find_exchange(connection, id)
    turn = turns.get(connection, id)
    if turn is None:
        raise NotFoundError(f"exchange {id} was not understood as a turn. It is kept at /turns/{id}/raw.")
    call, reply = uncut.decoded(asked, answered)
    session = views.get_session(connection, turn.session) if turn.session else None
    around = [turn.number - 1, turn.number + 1] if session and turn.role == "main" else []
    return render(
        request,
        "turn.html",
        turn=turn,
        session=session,
        parent=turns.get(connection, turn.parent) if turn.parent else None,
        around=[turns.numbered(connection, turn.session or "", number) for number in around],
        findings=_findings_of(connection, turn),
        guard=interventions.action(connection, turn.id),
        verdict=verdicts.get(connection, turn.id),
        parts=prompts.load(connection, turn.prompt),
        asked=asked,
        answered=answered,
        call=call,
        reply=reply,
        last_message=min(messages or len(call.messages), len(call.messages)),
        skipped_parts=parts,
    )


def _findings_of(connection: Connection, turn: TurnRecord) -> list[FindingView]:
    """Those that opened on it, and those of other sessions that hold on it."""
    opened = views.list_findings(connection, FindingFilter(session=turn.session, exchange=turn.id)).items
    holding = views.list_findings(connection, FindingFilter(ids=turn.incidents)).items
    return opened + [finding for finding in holding if finding["session"] != turn.session]


@router.get("/docs")
def api_page(request: Request) -> Response:
    return render(request, "api.html", spec=request.app.openapi())
