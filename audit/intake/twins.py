"""One call that comes by two ways, such as the proxy and a transcript, is one turn."""

from collections.abc import Callable

from ...core.records.exchange import CAPTURE, PROXY, Request
from ...core.records.turn import TurnRecord
from ...store.derived import links, turns
from ...store.engine.database import Connection
from ..threads import keys
from ..threads.clues import Clues

_APART = 30
"""Seconds by which two sources may differ on when a call began."""
_CLOSE = 10
"""The same, where only the session and the last message show that it is one call."""
_UNIQUE_ID = 16
"""Some servers give replies the same id, or one of three digits. A shorter one proves nothing."""


def twin_of(connection: Connection, request: Request, read: Callable[[], Clues]) -> TurnRecord | None:
    """The stored turn that is this same call. The proxy has a call before any record of it is written."""
    if request.via == PROXY:
        return None
    # An export of the store is a capture, and holds the proxy's calls under their own ids.
    same_ways = [CAPTURE, PROXY] if request.via == CAPTURE else [request.via]
    scope = links.Scope(request.time - _APART, request.time + _APART, request.agent)
    if not turns.any_by_another_way(connection, same_ways, scope.since, scope.until):
        return None
    found = []
    if len(request.reply_id) >= _UNIQUE_ID:
        found = links.newest(connection, keys.reply(request.reply_id), scope)
    if all(turn.via in same_ways for turn in found):
        clues = read()
        found = [turn for turn in links.newest(connection, clues.history_key(), scope) if _is_alike(clues, turn)]
        if all(turn.via in same_ways for turn in found):
            found = _in_same_session(connection, clues, scope)
    others = [turn for turn in found if turn.via not in same_ways]
    return min(others, key=lambda turn: abs(turn.time - request.time), default=None)


def _in_same_session(connection: Connection, clues: Clues, scope: links.Scope) -> list[TurnRecord]:
    """A record may have cut a long history, and the reply's id with it."""
    session, purpose = clues.reading.session_key, clues.reading.purpose
    if not session or not (clues.replies or purpose):
        return []
    key = keys.side_call(session, purpose) if purpose else keys.session_id(session)
    scope = scope._replace(since=clues.request.time - _CLOSE, until=clues.request.time + _CLOSE)
    in_session = links.newest(connection, key, scope)
    of_model = [turn for turn in in_session if turn.model == clues.call.model]
    # What pushed the prompt out of a record may have cut off the last message too.
    return [turn for turn in of_model if turn.sketch.endswith(clues.last_key) or clues.request.unseen or turn.unseen]


def _is_alike(clues: Clues, turn: TurnRecord) -> bool:
    """Of two calls with one history."""
    if clues.reading.session_key and clues.reading.session_key == turn.session_key:
        return True
    if clues.reading.session_key and turn.session_key:
        return False
    if clues.request.unseen or turn.unseen:
        return clues.call.model == turn.model
    return clues.opening == turn.opening
