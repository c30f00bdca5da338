"""The whole of each list and text that the pages of a session cut short."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..core import wire
from ..core.errors import DecodeError
from ..core.private.redact import mask_keys
from ..core.records.call import Block, Call, Reply
from ..core.records.exchange import Request as CapturedRequest
from ..core.records.exchange import Response as CapturedResponse
from ..store.derived import prompts, turns
from ..store.errors import NotFoundError
from ..store.reading import views
from ..store.reading.conversation import nested_calls
from ..store.reading.filters import FindingFilter
from .backend import Reader
from .downloads import find_exchange
from .rendering import render

router = APIRouter(include_in_schema=False)

Skip = Annotated[int, Query(ge=0, lt=2**31)]

_FINDINGS = 40
_CALLS = 200
# Under a megabyte even if every character must be escaped.
_CHARS = 150_000


@router.get("/sessions/{id}/findings")
def findings_page(
    request: Request,
    connection: Reader,
    id: str,
    open: bool | None = None,
    turn: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    cursor: str | None = None,
) -> Response:
    session = views.get_session(connection, id)
    chosen = FindingFilter(held_in=session["id"], open=open)
    if turn is not None:
        chosen = FindingFilter(session=session["id"], open=open, turns=range(turn, turn + 1))
    return render(
        request,
        "session_findings.html",
        session=session,
        open=open,
        turn=turn,
        count=views.count_findings(connection, chosen),
        page=views.list_findings(connection, chosen, limit=_FINDINGS, cursor=cursor),
    )


@router.get("/sessions/{id}/calls")
def calls_page(
    request: Request, connection: Reader, id: str, turn: Annotated[int, Query(ge=0, lt=2**31)], skip: Skip = 0
) -> Response:
    session = views.get_session(connection, id)
    calls, count = nested_calls(connection, session["id"], turn, skip=skip, limit=_CALLS)
    return render(
        request, "session_calls.html", session=session, turn=turn, calls=calls, count=count, skip=skip, step=_CALLS
    )


@router.get("/turns/{id}/reply")
def reply_text(request: Request, connection: Reader, id: str, skip: Skip = 0) -> Response:
    _, reply = decoded(*find_exchange(connection, id))
    if reply is None:
        raise NotFoundError(f"no reply to exchange {id} has arrived.")
    return _text_page(request, "The reply", map(_block_text, reply.blocks), skip)


@router.get("/turns/{id}/messages/{number}")
def message_text(request: Request, connection: Reader, id: str, number: int, skip: Skip = 0) -> Response:
    asked, _ = find_exchange(connection, id)
    call, _ = decoded(asked, None)
    message = _numbered(call.messages, number, "message")
    return _text_page(request, f"Message {number:,}", map(_block_text, message.blocks), skip)


@router.get("/turns/{id}/prompt/{number}")
def part_text(request: Request, connection: Reader, id: str, number: int, skip: Skip = 0) -> Response:
    asked, _ = find_exchange(connection, id)
    turn = turns.get(connection, asked.id)
    parts = prompts.load(connection, turn.prompt) if turn else []
    part, text = _numbered(parts, number, "prompt part")
    return _text_page(request, part.name, [text], skip)


@router.get("/turns/{id}/tools")
def tools_text(request: Request, connection: Reader, id: str, skip: Skip = 0) -> Response:
    asked, _ = find_exchange(connection, id)
    call, _ = decoded(asked, None)
    return _text_page(request, "Tools", call.tools, skip, "\n")


@router.get("/turns/{id}/headers")
def headers_text(request: Request, connection: Reader, id: str, skip: Skip = 0) -> Response:
    asked, _ = find_exchange(connection, id)
    lines = [f"{asked.method} {asked.url}", *(f"{name}: {value}" for name, value in asked.headers)]
    return _text_page(request, "Request headers", lines, skip, "\n")


def decoded(request: CapturedRequest, response: CapturedResponse | None) -> tuple[Call, Reply | None]:
    try:
        call = wire.decode_call(request)
    except DecodeError:
        call = Call(api="unknown")
    return call, wire.decode_reply(call.api, response) if response else None


def _numbered[T](items: Sequence[T], number: int, noun: str) -> T:
    if not 1 <= number <= len(items):
        raise NotFoundError(f"this call has no {noun} {number}. It has {len(items):,}.")
    return items[number - 1]


def _block_text(block: Block) -> str:
    if block.kind == "text":
        return block.text
    label = f"{block.kind.replace('_', ' ')} {block.name}".strip()
    return f"[{label}]\n{block.text}"


def _text_page(request: Request, title: str, texts: Iterable[str], skip: int, separator: str = "\n\n") -> Response:
    """Keys are masked before the text is divided, since half of one could not be recognised."""
    whole = separator.join(map(mask_keys, texts))
    return render(
        request,
        "turn_text.html",
        turn=request.path_params["id"],
        title=title,
        text=whole[skip : skip + _CHARS],
        length=len(whole),
        skip=skip,
        step=_CHARS,
    )
