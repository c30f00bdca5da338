"""Puts back the history that the server keeps, for calls that send only what is new."""

from cachetools import LRUCache

from ...core import wire
from ...core.call import Call, Message, Reply
from ...core.errors import DecodeError
from ...store import exchanges, links
from ...store.database import Connection
from . import keys

_CHAINS = 64


class ServerState:
    def __init__(self) -> None:
        self._after: LRUCache[tuple[str, str], tuple[list[Message], bool]] = LRUCache(_CHAINS)

    def complete(self, connection: Connection, call: Call, named: str = "") -> None:
        """`named` is the operator's name for the agent: two scripted or local servers may give out the same ids."""
        if call.previous_id:
            inherited, unknown = self._history(connection, call.previous_id, named)
            call.messages = inherited + call.messages
            call.prompt_unknown |= unknown

    def remember(self, call: Call, reply: Reply, named: str = "") -> None:
        if reply.id and call.previous_id:
            self._after[named, reply.id] = [*call.messages, reply.as_message()], call.prompt_unknown
            self._after.pop((named, call.previous_id), None)

    def _history(self, connection: Connection, reply_id: str | None, named: str) -> tuple[list[Message], bool]:
        """The messages up to and with a reply, and whether the chain begins where we cannot see."""
        steps: list[list[Message]] = []
        seen: set[str] = set()
        unknown = False
        while reply_id and not unknown:
            if (named, reply_id) in self._after:
                messages, unknown = self._after[named, reply_id]
                steps.append(messages)
                break
            step = None if reply_id in seen else _stored(connection, reply_id, named)
            seen.add(reply_id)
            if step is None:
                unknown = True
                break
            call, reply = step
            steps.append([*call.messages, reply.as_message()])
            reply_id, unknown = call.previous_id, call.prompt_unknown
        return [message for step in reversed(steps) for message in step], unknown


def _stored(connection: Connection, reply_id: str, named: str) -> tuple[Call, Reply] | None:
    found = links.newest(connection, keys.reply(reply_id), links.Scope(named=named), 1)
    request, response = (found and exchanges.load(connection, found[0].id)) or (None, None)
    if request is None or response is None:
        return None
    try:
        call = wire.decode_call(request)
    except DecodeError:
        return None
    return call, wire.decode_reply(call.api, response)
