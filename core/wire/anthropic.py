"""Anthropic Messages, and the vendors that copy it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .. import rawjson, splice
from ..call import Block, Call, Message, Reply, Usage
from ..rawjson import Fields
from .base import Json, WireFormat, count, error_text, field, history, options, plain_text, tool_call


class AnthropicMessages(WireFormat):
    name = "anthropic"
    priority = 30
    paths = re.compile(r"(?:/v1|/anthropic)/messages(?:/count_tokens)?/?$|^/messages$")

    prompt_fields = ("system",)

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        block, present = {"type": "text", "text": text}, rawjson.loads(rawjson.fields(body).get("system", b"null"))
        if not present:
            return splice.with_field(body, "system", [block])
        return splice.with_item(body, "system", index, block) if isinstance(present, list) else None

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def fits(self, fields: Fields) -> bool:
        return "messages" in fields

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, "system", "messages", "tools")
        return Call(
            api=self.name,
            model=str(rest.get("model") or ""),
            system=list(field(fields, "system", _system)),
            messages=history(fields, "messages", _message),
            tools=field(fields, "tools", _tools),
            options=rest,
            previous_id=(rest.get("thread") or {}).get("previous_message_id"),
            purpose="token count" if re.search("count[-_]tokens", path) else None,
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply, usage = Reply(), {}
        blocks: dict[int, Json] = {}
        deltas: defaultdict[int, list[str]] = defaultdict(list)
        for event in events:
            match event.get("type") or ("message" if "content" in event else None):
                case "message" | "message_start":
                    message = event.get("message", event)
                    reply.id, reply.complete = str(message.get("id", "")), message is event
                    blocks = dict(enumerate(_as_list(message.get("content"))))
                    usage = dict(message.get("usage") or {})
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    delta = event["delta"]
                    blocks.setdefault(event["index"], {"type": "text"})
                    piece = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
                    deltas[event["index"]].append(piece)
                case "message_delta":
                    usage |= {name: value for name, value in (event.get("usage") or {}).items() if value}
                    reply.complete = True
                case "message_stop":
                    reply.complete = True
                case "error":
                    reply.error = error_text(event.get("error"))
        reply.blocks = [_block(block, "".join(deltas[index])) for index, block in blocks.items()]
        reply.usage = _usage(usage)
        return reply


def _as_list(content: Any) -> list[Json]:
    blocks = content if isinstance(content, list) else [content] if content else []
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]


def _system(system: Any) -> tuple[str, ...]:
    return tuple(map(plain_text, _as_list(system)))


def _tools(tools: Any) -> tuple[str, ...]:
    return tuple(str(tool.get("name") or tool.get("type")) for tool in tools or ())


def _message(message: Json) -> Message:
    return Message(str(message["role"]), tuple(map(_block, _as_list(message.get("content")))))


def _block(block: Json, streamed: str = "") -> Block:
    match block.get("type"):
        case "text":
            return Block("text", plain_text(block) + streamed)
        case "thinking":
            return Block("thinking", plain_text(block.get("thinking")) + streamed)
        case "tool_use":
            return tool_call(block.get("name"), streamed or block.get("input"))
        case "tool_result":
            return Block("tool_result", plain_text(block.get("content")))
        case other:
            return Block("other", name=str(other))


def _usage(usage: Json) -> Usage:
    cached = count(usage.get("cache_read_input_tokens"))
    inputs = count(usage.get("input_tokens")), count(usage.get("cache_creation_input_tokens")), cached
    return Usage(
        input=count(sum(filter(None, inputs))) or None, output=count(usage.get("output_tokens")), cached=cached
    )
