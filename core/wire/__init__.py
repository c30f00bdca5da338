"""Model APIs, a file each."""

from urllib.parse import urlsplit

from .. import rawjson
from ..call import Call, Reply
from ..errors import DecodeError
from ..exchange import Request, Response
from .anthropic import AnthropicMessages
from .base import WireFormat
from .bedrock import BedrockConverse, BedrockInvoke
from .gemini import Gemini
from .ollama import Ollama
from .openai_chat import ChatCompletions
from .openai_responses import Responses
from .streams import events
from .vertex import VertexAnthropic

FORMATS: list[WireFormat] = [
    BedrockConverse(),
    ChatCompletions(),
    AnthropicMessages(),
    Responses(),
    Gemini(),
    BedrockInvoke(),
    VertexAnthropic(),
    Ollama(),
]
"""For a body with no URL, the first that fits reads it."""

# Bodies are whatever a client sent, so a value of the wrong type is bad input, not a bug.
_WRONG_SHAPE = (AttributeError, KeyError, IndexError, TypeError, RecursionError)


def _for_path(path: str) -> WireFormat | None:
    return next((wire for wire in FORMATS if wire.paths.search(path)), None)


def is_inference(method: str, path: str) -> bool:
    return method.upper() in ("POST", "WEBSOCKET") and _for_path(path.partition("?")[0]) is not None


def decode_call(request: Request) -> Call:
    fields = rawjson.fields(request.body)
    path = urlsplit(request.url).path
    wire = _for_path(path) or next((wire for wire in FORMATS if wire.fits(fields)), None)
    if wire is None:
        raise DecodeError("the body is in no known API format")
    try:
        call = wire.call(path, fields)
    except _WRONG_SHAPE as error:
        raise DecodeError(f"the body is not a well-formed {wire.name} request") from error
    call.headers = {name.lower(): value for name, value in request.headers}
    return call


def decode_reply(api: str, response: Response) -> Reply:
    """Never raises: a reply that cannot be read says so in `error`."""
    own, *others = sorted(FORMATS, key=lambda wire: wire.name != api)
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
