"""Model APIs, a file each."""

import re
from functools import cache, partial
from urllib.parse import urlsplit

from .. import plugins
from ..bodies import rawjson
from ..errors import DecodeError
from ..records.call import Call, Reply
from ..records.exchange import Request, Response
from .base import WireFormat
from .streams import events
from .tool_changes import tools_in_effect

# Bodies are whatever a client sent, so a value of the wrong type is bad input, not a bug.
_WRONG_SHAPE = (AttributeError, KeyError, IndexError, TypeError, RecursionError)


@cache
def formats() -> list[WireFormat]:
    """The first whose path matches reads a call; for a body with no URL, the first that fits."""
    return plugins.load("anchorwatch.wire_formats", WireFormat, _check)


def _check(wire: WireFormat, _: list[WireFormat]) -> None:
    # The proxy searches `paths` on every call, where nothing may raise.
    if not (isinstance(wire.name, str) and isinstance(wire.paths, re.Pattern) and isinstance(wire.paths.pattern, str)):
        raise TypeError("it needs a name, and a compiled text pattern as its paths")


def _fits(wire: WireFormat, fields: rawjson.Fields) -> bool:
    if plugins.is_built_in(wire):
        return wire.fits(fields)
    return plugins.attempt(f"wire format {wire.name}", partial(wire.fits, fields), False)


def _for_path(path: str) -> WireFormat | None:
    return next((wire for wire in formats() if wire.paths.search(path)), None)


def is_inference(method: str, path: str) -> bool:
    return method.upper() in ("POST", "WEBSOCKET") and _for_path(path.partition("?")[0]) is not None


def format_of(request: Request) -> WireFormat:
    fields = rawjson.fields(request.body)
    wire = _for_path(urlsplit(request.url).path) or next((wire for wire in formats() if _fits(wire, fields)), None)
    if wire is None:
        raise DecodeError("the body is in no known API format")
    return wire


def decode_call(request: Request) -> Call:
    wire, path, fields = format_of(request), urlsplit(request.url).path, rawjson.fields(request.body)
    try:
        call = wire.call(path, fields)
    except _WRONG_SHAPE as error:
        raise DecodeError(f"the body is not a well-formed {wire.name} request") from error
    call.headers = {name.lower(): value for name, value in request.headers}
    call.host = urlsplit(request.url).netloc.rpartition("@")[2].partition(":")[0]
    call.declared_tools = call.tools
    call.tools = tools_in_effect(call.tools, call.messages)
    call.prompt_unknown |= bool(request.unseen)
    call.tools_size = len(fields.get("tools", b""))
    return call


def decode_reply(api: str, response: Response) -> Reply:
    """Never raises: a reply that cannot be read says so in `error`."""
    own, *others = sorted(formats(), key=lambda wire: wire.name != api)
    reply = _fold(own, response)
    if not (reply.blocks or reply.complete or reply.error):
        # Some capture tools rewrite every reply into one format.
        reply = next((found for wire in others if (found := _fold(wire, response)).blocks), reply)
    if response.status and response.status >= 400:
        reply.error = ": ".join(filter(None, [f"HTTP {response.status}", reply.error]))
    elif not reply.complete and not reply.error:
        reply.error = response.problem or "the reply ended early"
    return reply


def _fold(wire: WireFormat, response: Response) -> Reply:
    try:
        return wire.reply(events(response.body))
    except DecodeError as error:
        return Reply(error=str(error))
    except _WRONG_SHAPE:
        return Reply(error=f"the reply is not well-formed {wire.name}")
    except Exception as error:
        if plugins.is_built_in(wire):
            raise
        plugins.name_failure(f"wire format {wire.name}", error)
        return Reply(error=f"the wire format {wire.name} failed on the reply")
