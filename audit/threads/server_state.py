"""Puts back what the server keeps, for calls that send only what is new."""

from dataclasses import dataclass

from cachetools import LRUCache

from ...core import harnesses, wire
from ...core.call import Call, Message, Reply
from ...core.errors import DecodeError
from ...core.exchange import Request
from ...core.wire.tool_changes import tools_in_effect
from ...store import claims, exchanges, links
from ...store.database import Connection
from . import keys
from .earlier import CLOCK_STEP

_CHAINS = 64
_JUST_BEFORE = 1e-7


@dataclass
class _Kept:
    """What the server holds after a turn."""

    messages: list[Message]
    system: list[str]
    tools: tuple[str, ...]
    prompt_unknown: bool


class ServerState:
    def __init__(self) -> None:
        self._after: LRUCache[str, _Kept] = LRUCache(_CHAINS)
        self._caches: LRUCache[str, Call] = LRUCache(_CHAINS)

    def complete(self, connection: Connection, call: Call, request: Request) -> None:
        if call.cache and (made := self._call_that_cached(connection, call, request)):
            call.system, call.tools = made.system + call.system, made.tools + call.tools
            # Cached contents stay out of the history, which must match whichever cache a call names.
            call.prompt_unknown = False
        if key := keys.kept_by_server(call):
            claims.claim(connection, key)
            _inherit(call, self._kept_for(connection, call, request))

    def remember(self, turn: str, call: Call, reply: Reply) -> None:
        if keys.kept_by_server(call):
            self._after[turn] = _after(call, reply)

    def _call_that_cached(self, connection: Connection, call: Call, request: Request) -> Call | None:
        """None if the cache was made out of sight."""
        found = links.newest(connection, keys.reply(call.cache), links.Scope(0, request.time, request.agent), 1)
        if not found:
            return None
        turn = found[0].id
        if turn not in self._caches and (stored := _stored(connection, turn)):
            self._caches[turn] = Call(api=call.api, system=stored[1].system, tools=stored[1].tools)
        return self._caches.get(turn)

    def _kept_for(self, connection: Connection, call: Call, request: Request) -> _Kept | None:
        """None if the turn before was never seen."""
        chain: dict[str, tuple[Call, Reply]] = {}
        kept = None
        while (turn := _turn_before(connection, call, request)) and turn not in chain:
            if kept := self._after.pop(turn, None):
                break
            if (stored := _stored(connection, turn)) is None:
                break
            request, call, reply = stored
            chain[turn] = call, reply
        for call, reply in reversed(chain.values()):
            if keys.kept_by_server(call):
                _inherit(call, kept)
            kept = _after(call, reply)
        return kept


def _after(call: Call, reply: Reply) -> _Kept:
    return _Kept([*call.messages, reply.as_message()], call.system, call.tools, call.prompt_unknown)


def _inherit(call: Call, kept: _Kept | None) -> None:
    has_own_prompt = gives_system_text(call) if call.continues_thread else bool(call.leading())
    if kept is None or kept.prompt_unknown:
        # A new conversation starts empty, unless items were added out of sight. A chain of replies never does.
        call.prompt_unknown |= bool(call.previous_id) or not has_own_prompt
    if kept is None:
        return
    call.messages = kept.messages + call.messages
    if call.continues_thread and not has_own_prompt:
        call.system = kept.system
    if call.continues_thread:
        call.tools = call.tools or kept.tools
    call.tools = tools_in_effect(call)


def gives_system_text(call: Call) -> bool:
    """Beyond a line that its harness adds to every call."""
    return bool(call.system) and bool(harnesses.read(call).lasting(call.system))


def _turn_before(connection: Connection, call: Call, request: Request) -> str | None:
    key = keys.kept_by_server(call)
    if key is None:
        return None
    found = links.newest(connection, key, links.Scope(0, request.time - _JUST_BEFORE, request.agent), 1)
    if not found and call.previous_id:
        found = links.newest(connection, key, links.Scope(0, request.time + CLOCK_STEP, request.agent), 1)
    return found[0].id if found else None


def _stored(connection: Connection, turn: str) -> tuple[Request, Call, Reply] | None:
    request, response = exchanges.load(connection, turn) or (None, None)
    if request is None or response is None:
        return None
    try:
        call = wire.decode_call(request)
    except DecodeError:
        return None
    return request, call, wire.decode_reply(call.api, response)
