"""Anthropic Messages, and the vendors that copy it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ..bodies import rawjson, splice
from ..bodies.rawjson import Fields
from ..records.call import COMPACTION, Block, Call, Message, Reply, ToolChange, Usage
from .base import (
    AT_A_LIMIT,
    Json,
    WireFormat,
    count,
    error_text,
    field,
    history,
    opaque,
    options,
    plain_text,
    result_text,
    thought,
    tool_call,
)
from .tool_changes import mcp_name

_LAPSES = "until the next user message"


class AnthropicMessages(WireFormat):
    name = "anthropic"
    priority = 30
    paths = re.compile(r"(?:/v1|/anthropic)/messages(?:/count_tokens|/threads/[^/]+/messages)?/?$|^/messages$")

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
        call = Call(
            api=self.name,
            model=str(rest.get("model") or ""),
            system=list(field(fields, "system", _system)),
            messages=_not_lapsed(history(fields, "messages", _message)),
            tools=field(fields, "tools", _tools),
            options=rest,
            previous_id=(rest.get("thread") or {}).get("previous_message_id"),
        )
        if thread := re.search("/threads/([^/]+)/", path):
            call.conversation = thread[1]
        call.continues_thread = bool(call.previous_id or call.conversation)
        if re.search("count[-_]tokens", path):
            call.purpose = "token count"
        elif rest.get("compaction"):
            call.purpose = "summary"
        elif rest.get("max_tokens") == 0:
            call.purpose = "warm-up"
        return call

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
                    reply.hit_limit = message.get("stop_reason") in AT_A_LIMIT
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    delta = event["delta"]
                    blocks.setdefault(event["index"], {"type": "text"})
                    piece = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
                    deltas[event["index"]].append(piece or delta.get("content") or "")
                    if delta.get("signature"):
                        blocks[event["index"]]["signature"] = delta["signature"]
                case "message_delta":
                    usage |= {name: value for name, value in (event.get("usage") or {}).items() if value}
                    reply.hit_limit = (event.get("delta") or {}).get("stop_reason") in AT_A_LIMIT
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
    return tuple(map(_tool, tools or ()))


def _tool(tool: Json) -> str:
    """The name in a definition or in a reference to one."""
    if "definition" in tool:
        return _tool(tool["definition"])
    if server := tool.get("mcp_server_name") or tool.get("server_name"):
        return mcp_name(server, tool.get("name"))
    return str(tool.get("name") or tool.get("type"))


def _tool_changes(blocks: list[Json]) -> Iterator[ToolChange]:
    for block in blocks:
        match block.get("type"):
            case "tool_addition":
                yield ToolChange("add", (_tool(block["tool"]),))
            case "tool_removal":
                yield ToolChange("remove", (_tool(block["tool"]),))
            case "compaction":
                # It carries the changes of the messages that it stands for.
                yield from _tool_changes(block.get("tool_changes") or [])


def _message(message: Json) -> Message:
    name = _LAPSES if message.get("clear_at") == "next_user_message" else ""
    blocks = _as_list(message.get("content"))
    return Message(str(message["role"]), tuple(map(_block, blocks)), name, tool_changes=tuple(_tool_changes(blocks)))


def _not_lapsed(messages: list[Message]) -> list[Message]:
    """The history as the model sees it."""
    last_user = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    return [message for at, message in enumerate(messages) if at > last_user or message.name != _LAPSES]


def _block(block: Json, streamed: str = "") -> Block:
    match block.get("type"):
        case "text":
            return Block("text", plain_text(block) + streamed)
        case "thinking" | "redacted_thinking":
            return thought(plain_text(block.get("thinking")) + streamed, block.get("signature") or block.get("data"))
        case "tool_use":
            return tool_call(block.get("name"), streamed or block.get("input"))
        case "tool_result":
            return Block("tool_result", result_text(block.get("content")))
        case "compaction":
            return Block("other", plain_text(block.get("content")) + streamed, COMPACTION)
        case other:
            return opaque(block, other)


def _usage(usage: Json) -> Usage:
    """The tokens of a compaction are given apart from the totals."""
    steps = [usage, *(step for step in usage.get("iterations") or () if step.get("type") == "compaction")]

    def total(*names: str) -> int | None:
        figures = [figure for step in steps for name in names if (figure := count(step.get(name))) is not None]
        return count(sum(figures)) if figures else None

    sent = total("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return Usage(input=sent or None, output=total("output_tokens"), cached=total("cache_read_input_tokens"))
