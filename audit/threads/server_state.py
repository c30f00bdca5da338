"""Puts back what the server keeps, for calls that send only what is new."""

from dataclasses import dataclass

from cachetools import LRUCache

from ...core import harnesses, wire
from ...core.errors import DecodeError
from ...core.records.call import Call, Message, Reply
from ...core.records.exchange import Request
from ...core.wire.tool_changes import tools_in_effect
from ...store.derived import links
from ...store.engine import claims
from ...store.engine.database import Connection
from ...store.evidence import exchanges
from . import keys
from .earlier import CLOCK_STEP

_CHAINS = 64
_CACHES = 8
_JUST_BEFORE = 1e-7


@dataclass
class _Kept:
    """What the server holds after a turn."""

    messages: list[Message]
    system: list[str]
    declared_tools: tuple[str, ...]
    prompt_unknown: bool


class ServerState:
    def __init__(self) -> None:
        self._after: LRUCache[str, _Kept] = LRUCache(_CHAINS)
        self._caches: LRUCache[str, Call] = LRUCache(_CACHES)

    def complete(self, connection: Connection, call: Call, request: Request) -> None:
        self._add_cached(connection, call, request)
        if key := keys.kept_by_server(call):
            claims.claim(connection, key)
            _inherit(call, self._kept_for(connection, call, request))

    def remember(self, turn: str, call: Call, reply: Reply) -> None:
        if keys.kept_by_server(call):
            self._after[turn] = _after(call, reply)

    def _add_cached(self, connection: Connection, call: Call, request: Request) -> None:
        """The prompt stays unknown if the call that made the cache was never seen."""
        cached = self._cached(connection, call.cache, request) if call.cache else None
        if cached is None:
            return
        call.prompt_unknown = False
        call.system = cached.system + call.system
        if not call.previous_id:  # A chain has them from its first call.
            call.messages = cached.messages + call.messages
        call.declared_tools = cached.tools + call.declared_tools
        call.tools = tools_in_effect(call.declared_tools, call.messages)

    def _cached(self, connection: Connection, name: str, request: Request) -> Call | None:
        """The call that made a cache."""
        claims.claim(connection, keys.reply(name))
        found = links.newest(connection, keys.reply(name), links.Scope(0, request.time + CLOCK_STEP, request.agent), 1)
        if not found:
            return None
        turn = found[0].id
        if turn not in self._caches and (stored := _stored(connection, turn)):
            self._caches[turn] = stored[1]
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
            self._add_cached(connection, call, request)
            chain[turn] = call, reply
        for call, reply in reversed(chain.values()):
            if keys.kept_by_server(call):
                _inherit(call, kept)
            kept = _after(call, reply)
        return kept


def _after(call: Call, reply: Reply) -> _Kept:
    return _Kept([*call.messages, reply.as_message()], call.system, call.declared_tools, call.prompt_unknown)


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
        call.declared_tools = call.declared_tools or kept.declared_tools
    call.tools = tools_in_effect(call.declared_tools, call.messages)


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
