"""Puts what tracing libraries and gateways logged of a call back into a wire format."""

from contextlib import suppress
from typing import Any

from ...core.bodies import rawjson
from ...core.errors import DecodeError
from ...core.records.exchange import SERVICE, Headers
from ..entry import as_bytes, as_text

type Json = dict[str, Any]

CHAT = "/v1/chat/completions"
_NOT_IN_THE_BODY = ("extra_headers", "extra_query", "headers", "api_key")
"""Arguments of a client's call that are logged beside the body's fields, and may hold credentials."""


def parsed(value: Any) -> Any:
    """Content may come as JSON text or as a structure. None for text that is no JSON, as when it was cut."""
    if not isinstance(value, str):
        return value
    with suppress(DecodeError):
        return rawjson.loads(as_bytes(value))
    return None


def label(value: Any) -> str:
    """A name or an id, short enough to repeat on every call."""
    return as_text(value)[:200]


def from_service(name: Any) -> Headers:
    return [(SERVICE, label(name))] if name else []


def request_body(arguments: Json) -> bytes:
    kept = {name: value for name, value in arguments.items() if name not in _NOT_IN_THE_BODY}
    return as_bytes({name: value for name, value in kept.items() if value is not None})


def is_chat(messages: Any) -> bool:
    """Whether it is a history in the form of Chat Completions, or of Anthropic's Messages."""
    if not isinstance(messages, list) or not messages:
        return False
    return all(isinstance(message, dict) and "role" in message and "parts" not in message for message in messages)


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}


def chat_reply(message: Json | None, *, reply_id: Any = None, usage: Json | None = None, finish: Any = None) -> bytes:
    """With no message, the reply still has the id by which another record of the call is known."""
    choices = [{"message": message, "finish_reason": finish}] if message else []
    reply = {"id": reply_id, "choices": choices, "usage": usage}
    kept = {name: value for name, value in reply.items() if value}
    return as_bytes(kept) if kept else b""
