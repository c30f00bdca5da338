"""Renders scripted replies as the Chat Completions API would."""

import json
import time
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from .anthropic import BYTES_PER_TOKEN
from .script import Rendered, Reply, Request

type Json = dict[str, Any]

# Shorter than a control token, so that readers must join deltas to see one.
DELTA = 10


def completions(request: Request, reply: Reply) -> Rendered:
    if reply.status >= 400:
        return Rendered([json.dumps(_error(reply.text)).encode()])
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": request.json.get("model", "")}
    message, finish = _message(reply), "tool_calls" if reply.tool_calls else "stop"
    used = len(request.body) // BYTES_PER_TOKEN, len(json.dumps(message)) // BYTES_PER_TOKEN
    usage = {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)}
    if not request.json.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return Rendered(
            [json.dumps({**head, "object": "chat.completion", "choices": choices, "usage": usage}).encode()]
        )

    def chunk(delta: Json, finish: str | None = None) -> Json:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return {**head, "object": "chat.completion.chunk", "choices": choices}

    events = [chunk(delta) for delta in _deltas(message)]
    events.append(_error(reply.stream_error) if reply.stream_error else chunk({}, finish))
    if not reply.stream_error and (request.json.get("stream_options") or {}).get("include_usage"):
        events.append(chunk({}) | {"choices": [], "usage": usage})
    lines = [*map(json.dumps, events), *([] if reply.stream_error else ["[DONE]"])]
    return Rendered([f"data: {line}\n\n".encode() for line in lines], "text/event-stream")


def pieces(text: str) -> list[str]:
    return [text[start : start + DELTA] for start in range(0, len(text), DELTA)]


def _message(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    for call in reply.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(dict(call.input))}
        used = {"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(used)
    return message


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    for field in ("reasoning_content", "content"):
        yield from ({field: piece} for piece in pieces(message.get(field) or ""))
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _error(message: str) -> Json:
    return {"error": {"message": message, "type": "api_error", "param": None, "code": None}}
