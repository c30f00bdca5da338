"""Renders scripted replies as the Anthropic Messages API would."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any
from uuid import uuid4

from .script import Rendered, Reply, Request

type Json = dict[str, Any]

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
BYTES_PER_TOKEN = 4
SIGNED = "scripted-under-"


def last_user_text(request: Request) -> str:
    """The last text block of the last user message: harnesses put their reminders before it."""
    contents = [message["content"] for message in request.json.get("messages", []) if message["role"] == "user"]
    content = contents[-1] if contents else ""
    if isinstance(content, str):
        return content
    return next((block["text"] for block in reversed(content) if block["type"] == "text"), "")


def system_text(request: Request) -> str:
    system = request.json.get("system", "")
    return system if isinstance(system, str) else "".join(block["text"] for block in system)


def count_tokens(request: Request, reply: Reply) -> Rendered:
    return Rendered([_encode({"input_tokens": len(request.body) // BYTES_PER_TOKEN})])


def messages(request: Request, reply: Reply) -> Rendered:
    if reply.status >= 400:
        return Rendered([_encode(_error(ERROR_TYPES.get(reply.status, "api_error"), reply.text))])
    message = _message(request, reply)
    if not request.json.get("stream"):
        return Rendered([_encode(message)])
    events = _events(message, reply.stream_error)
    return Rendered(
        [b"event: %s\ndata: %s\n\n" % (e["type"].encode(), _encode(e)) for e in events], "text/event-stream"
    )


def _message(request: Request, reply: Reply) -> Json:
    content: list[Json] = []
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": _signature(request)})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call in reply.tool_calls:
        content.append({"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": dict(call.input)})
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.json.get("model", "scripted"),
        "content": content,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": len(request.body) // BYTES_PER_TOKEN,
            "output_tokens": len(_encode(content)) // BYTES_PER_TOKEN,
        },
    }


def _signature(request: Request) -> str:
    return f"{SIGNED}{_digest(request.kept_system or lasting_system(request))}.{uuid4().hex[:8]}"


def _digest(system: str) -> str:
    return sha256(system.encode()).hexdigest()[:16]


def lasting_system(request: Request) -> str:
    """The API leaves Claude Code's billing line out of what it compares."""
    system = request.json.get("system") or []
    texts = [system] if isinstance(system, str) else [block.get("text", "") for block in system]
    return "".join(text for text in texts if not text.startswith("x-anthropic-billing-header:"))


class Rules:
    """What the API refuses: another system text in a thread, or under thinking that was made with the old one."""

    def __init__(self) -> None:
        self._threads: dict[str, str] = {}
        """The system text of each reply's thread."""

    def refusal(self, request: Request) -> Reply | None:
        system = lasting_system(request)
        if previous := (request.json.get("thread") or {}).get("previous_message_id"):
            request.kept_system = self._threads.get(previous, system)
            if system and system != request.kept_system:
                return Reply("system: it cannot be changed when a thread is continued", status=400)
        own = f"{SIGNED}{_digest(request.kept_system or system)}"
        if any(signed != own for signed in re.findall(rf"{SIGNED}\w+", request.body.decode(errors="replace"))):
            return Reply("a thinking block was made under another system prompt", status=400)
        return None

    def note(self, request: Request, rendered: Rendered) -> None:
        if request.json.get("thread") and (reply_id := re.search(rb"msg_\w+", b"".join(rendered.chunks[:1]))):
            self._threads[reply_id[0].decode()] = request.kept_system or lasting_system(request)


def _events(message: Json, error: str) -> Iterator[Json]:
    usage = message["usage"]
    opening: Json = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if error:
        yield _error("overloaded_error", error)
        return
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block's empty form, and the deltas that fill it."""
    if block["type"] == "text":
        return {**block, "text": ""}, [{"type": "text_delta", "text": part} for part in _parts(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": part} for part in _parts(block["thinking"])]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
    arguments = _parts(json.dumps(block["input"]))
    return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in arguments]


def _parts(text: str) -> list[str]:
    # Shorter than a control token, so that readers must join deltas to see one.
    return re.findall(r".{1,10}", text, re.DOTALL)


def _error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
