"""Renders scripted replies as the Gemini API would."""

import json
from typing import Any
from uuid import uuid4

from .anthropic import BYTES_PER_TOKEN
from .chat import pieces
from .script import Rendered, Reply, Request

type Json = dict[str, Any]


def count_tokens(request: Request, reply: Reply) -> Rendered:
    return _whole({"totalTokens": len(request.body) // BYTES_PER_TOKEN})


def generate(request: Request, reply: Reply) -> Rendered:
    if reply.status >= 400:
        return _whole(_error(reply.status, reply.text))
    return _whole(_last(request, reply, _parts(reply, [reply.text])) | {"responseId": uuid4().hex})


def stream(request: Request, reply: Reply) -> Rendered:
    if reply.status >= 400:
        return generate(request, reply)
    parts, name = _parts(reply, pieces(reply.text)), {"responseId": uuid4().hex}
    events = [{"candidates": [_candidate([part])]} | name for part in parts[:-1]]
    events.append(_error(503, reply.stream_error) if reply.stream_error else _last(request, reply, parts[-1:]) | name)
    if "alt=sse" not in request.path:
        return _whole(events)
    return Rendered([f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events], "text/event-stream")


def _parts(reply: Reply, texts: list[str]) -> list[Json]:
    parts: list[Json] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    parts += [{"text": text} for text in texts if text]
    return parts + [{"functionCall": {"name": call.name, "args": dict(call.input)}} for call in reply.tool_calls]


def _candidate(parts: list[Json]) -> Json:
    return {"index": 0, "content": {"role": "model", "parts": parts}}


def _last(request: Request, reply: Reply, parts: list[Json]) -> Json:
    used = len(request.body) // BYTES_PER_TOKEN, len(json.dumps(_parts(reply, [reply.text]))) // BYTES_PER_TOKEN
    usage = {"promptTokenCount": used[0], "candidatesTokenCount": used[1], "totalTokenCount": sum(used)}
    return {"candidates": [_candidate(parts) | {"finishReason": "STOP"}], "usageMetadata": usage}


def _error(status: int, message: str) -> Json:
    return {"error": {"code": status, "message": message}}


def _whole(value: object) -> Rendered:
    return Rendered([json.dumps(value).encode()])
