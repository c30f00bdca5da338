"""Renders scripted replies as the OpenAI Responses API would, over HTTP or as the events of a WebSocket."""

import json
import re
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from .script import Rendered, Reply, Request

type Json = dict[str, Any]

BYTES_PER_TOKEN = 4


def responses(request: Request, reply: Reply) -> Rendered:
    if reply.status >= 400:
        return Rendered([_encode({"error": _error(reply.text)})])
    if not request.json.get("stream"):
        return Rendered([_encode(_response(request, reply))])
    chunks = [b"event: %s\ndata: %s\n\n" % (e["type"].encode(), _encode(e)) for e in events(request, reply)]
    return Rendered(chunks, "text/event-stream")


def events(request: Request, reply: Reply) -> list[Json]:
    if reply.status >= 400:
        return [{"type": "error", "status": reply.status, "error": _error(reply.text)}]
    stream = _stream(_response(request, reply), reply.stream_error)
    return [event | {"sequence_number": number} for number, event in enumerate(stream)]


def _response(request: Request, reply: Reply) -> Json:
    # A warm-up only opens the chain.
    output = [] if request.json.get("generate") is False else list(_output(reply))
    if output and b'"compaction_trigger"' in request.body:
        output = [{"type": "compaction", "id": _new_id("cmp"), "encrypted_content": uuid4().hex}]
    read, written = len(request.body) // BYTES_PER_TOKEN, len(_encode(output)) // BYTES_PER_TOKEN
    # A real server also counts the input that a call inherits. Carrying the sum in the id saves keeping state.
    inherited = str(request.json.get("previous_response_id")).rpartition("_")[2]
    read += int(inherited) if inherited.isdecimal() else 0
    return {
        "id": f"{_new_id('resp')}_{read + written}",
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "model": request.json.get("model", "scripted"),
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


def _output(reply: Reply) -> Iterator[Json]:
    if reply.thinking:
        yield {"type": "reasoning", "id": _new_id("rs"), "summary": [{"type": "summary_text", "text": reply.thinking}]}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "completed", "content": content}
    for call in reply.tool_calls:
        ids = {"id": _new_id("fc"), "call_id": _new_id("call"), "status": "completed"}
        if call.namespace:
            ids["namespace"] = call.namespace
        if call.code:
            yield {"type": "custom_tool_call", **ids, "name": call.name, "input": call.code}
        else:
            yield {"type": "function_call", **ids, "name": call.name, "arguments": json.dumps(dict(call.input))}


def _stream(response: Json, error: str) -> Iterator[Json]:
    opening: Json = {**response, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(response["output"]):
        yield from ({**event, "output_index": index} for event in _item_events(item))
    if error:
        yield {"type": "response.failed", "response": {**opening, "status": "failed", "error": _error(error)}}
    else:
        yield {"type": "response.completed", "response": response}


def _item_events(item: Json) -> Iterator[Json]:
    empty = {name: type(item[name])() for name in ("content", "arguments") if name in item}
    yield {"type": "response.output_item.added", "item": item | empty}
    for index, part in enumerate(item.get("content", [])):
        place = {"item_id": item["id"], "content_index": index}
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        for delta in _parts(part["text"]):
            yield {"type": "response.output_text.delta", **place, "delta": delta, "logprobs": []}
        yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
    for delta in _parts(item.get("arguments", "")):
        yield {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": delta}
    yield {"type": "response.output_item.done", "item": item}


def _parts(text: str) -> list[str]:
    # Shorter than a control token, so that readers must join deltas to see one.
    return re.findall(r".{1,10}", text, re.DOTALL)


def _error(message: str) -> Json:
    return {"type": "server_error", "code": "server_error", "message": message}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
