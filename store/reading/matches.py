"""Finds the turn of a session at which a search matched. The index knows only the session."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from ...core import wire
from ...core.errors import DecodeError
from ..derived import prompts, search
from ..evidence import exchanges
from ..tables import turns

_turn = turns.c
_SURELY_WHOLE = 450
"""In characters. A turn keeps only an excerpt of a long message or reply."""
_OPENED = 200
"""So many long turns, and as many prompts, are read whole. It bounds the time that a click takes."""


def best_turn(connection: Connection, session: str, query: str) -> int | None:
    """The number of the first turn that holds the most of the query's words. None if no turn holds any."""
    wanted = search.sought(query)
    best, most = None, 0
    for number, text in _texts(connection, session):
        count = sum(search.holds(text, start) for start in wanted)
        if count == len(wanted):
            return number
        if count > most:
            best, most = number, count
    return best


def _texts(connection: Connection, session: str) -> Iterator[tuple[int, str]]:
    """What is cheap to read comes first."""
    main = _turn.session == session, _turn.role == "main"
    excerpts = select(_turn.id, _turn.number, _turn.said, _turn.reply).where(*main).order_by(_turn.number)
    shortened = []
    for turn in connection.execute(excerpts).all():
        yield turn.number, f"{turn.said}\n{turn.reply or ''}"
        if max(len(turn.said), len(turn.reply or "")) > _SURELY_WHOLE:
            shortened.append(turn)
    for turn in shortened[:_OPENED]:
        yield turn.number, _whole(connection, turn.id)
    first = func.min(_turn.number)
    sent = select(_turn.prompt, first).where(*main).group_by(_turn.prompt).order_by(first).limit(_OPENED)
    for prompt, number in connection.execute(sent).all():
        yield number, "\n".join(text for part, text in prompts.load(connection, prompt) if part.owner == "operator")


def _whole(connection: Connection, turn: str) -> str:
    """A turn's new messages and its reply."""
    found = exchanges.load(connection, turn)
    if found is None:
        return ""
    request, response = found
    try:
        call = wire.decode_call(request)
    except DecodeError:
        return ""
    texts: list[str] = []
    for message in reversed(call.messages):
        if message.role == "assistant":
            break
        texts += message.texts
    if response:
        texts.append(wire.decode_reply(call.api, response).text)
    return "\n".join(texts)
