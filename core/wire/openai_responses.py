"""OpenAI Responses, over HTTP or a WebSocket. A chained call inherits input items, but never `instructions`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ..bodies import rawjson, splice
from ..bodies.rawjson import Fields
from ..records.call import COMPACTION, PRIVILEGED, REFERENCE, Block, Call, Message, Reply, ToolChange, Usage
from ..records.exchange import ANSWERED_LATER
from .base import (
    Json,
    WireFormat,
    count,
    error_text,
    field,
    history,
    opaque,
    options,
    own_fields,
    plain_text,
    result_text,
    tool_call,
)
from .openai_chat import content_blocks, tool_names
from .tool_changes import mcp_name

_PURPOSES = {"compact": "summary", "input_tokens": "token count"}


class Responses(WireFormat):
    name = "openai-responses"
    priority = 40
    paths = re.compile(r"/responses(?:/compact|/input_tokens)?/?$")

    prompt_fields = ("instructions", "input")

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        fields = rawjson.fields(body)
        instructions = field(fields, "instructions", _instructions)
        if apart or "input" not in fields or not rawjson.is_array(fields["input"]):
            return None if instructions else splice.with_field(body, "instructions", text)
        # The items before it are those that hold the blocks before it.
        position, blocks = 0, int(bool(instructions))
        for item in history(fields, "input", _item):
            if item.role not in PRIVILEGED or (item.texts and blocks >= index):
                break
            position, blocks = position + 1, blocks + len(item.texts)
        new = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        return splice.with_item(body, "input", position, new)

    def fits(self, fields: Fields) -> bool:
        return "input" in fields and "messages" not in fields and "encoding_format" not in fields

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, "instructions", "input", "tools")
        if "input" in fields and rawjson.is_array(fields["input"]):
            messages = history(fields, "input", _item)
        else:
            messages = [field(fields, "input", _bare_input)]
        instructions = field(fields, "instructions", _instructions)
        return Call(
            api=self.name,
            model=str(rest.get("model") or ""),
            system=[instructions] if instructions else [],
            messages=messages,
            tools=field(fields, "tools", _tools),
            options=rest,
            previous_id=rest.get("previous_response_id"),
            purpose="warm-up" if _is_warm_up(rest) else _PURPOSES.get(path.rpartition("/")[2]),
            prompt_unknown=bool(rest.get("prompt")) or _opens_with_reference(messages),
            conversation=_conversation(rest.get("conversation")),
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply = Reply()
        items: dict[int, Json] = {}
        streamed: defaultdict[int, list[str]] = defaultdict(list)
        for event in events:
            kind, index = event.get("type", ""), event.get("output_index", len(items))
            if kind == "response.output_text.delta":
                streamed[index].append(event["delta"])
            elif kind == "response.output_item.done":
                items[index] = event["item"]
            elif kind == "error":
                reply.error = error_text(event.get("error") or event)
            elif response := event.get("response") or (None if kind else event):
                reply.id = str(response.get("id") or reply.id)
                reply.complete = (
                    kind in ("response.completed", "response.incomplete", "response.done") or "output" in event
                )
                reply.error = error_text(response["error"]) if response.get("error") else reply.error
                status = response.get("status")
                if status in ("queued", "in_progress") and not kind:
                    reply.error = ANSWERED_LATER
                reply.hit_limit = (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
                reply.usage = _usage(response.get("usage") or {})
                # Some servers end with an empty output, and then the items that were streamed stand.
                if response.get("output"):
                    items = dict(enumerate(response["output"]))
                    streamed.clear()
        cut = {index: {"role": "assistant", "content": "".join(text)} for index, text in streamed.items()}
        reply.blocks = [block for _, item in sorted((cut | items).items()) for block in _item(item).blocks]
        reply.item_ids = [str(item["id"]) for item in items.values() if item.get("id")]
        return reply


def _is_warm_up(rest: Json) -> bool:
    return rest.get("generate") is False or bool((rest.get("prompt_cache_options") or {}).get("prewarm"))


def _tools(tools: Any) -> tuple[str, ...]:
    return tuple(map(_tool, tools or ()))


def _tool(entry: Json) -> str:
    """The name in a definition or in a reference to one."""
    tool = entry.get("reference") or entry.get("definition") or entry
    if tool.get("type") == "mcp":
        return mcp_name(tool.get("server_label"), tool.get("name"))
    (name,) = tool_names([tool])
    return f"{tool['namespace']}__{name}" if tool.get("namespace") else name


def _tool_changes(update: Json) -> Iterator[ToolChange]:
    if update.get("replace") is not None:
        yield ToolChange("replace", _tools(update["replace"]))
    yield ToolChange("remove", _tools(update.get("remove")))
    yield ToolChange("add", _tools(update.get("add")))


def _instructions(value: Any) -> str:
    return plain_text([item.get("content") for item in value] if isinstance(value, list) else value)


def _conversation(given: Any) -> str:
    return str((given.get("id") if isinstance(given, dict) else given) or "")


def _opens_with_reference(messages: list[Message]) -> bool:
    """No reply comes first, so that item is a stored message, and may be the prompt."""
    return any(block.name == REFERENCE for message in messages[:1] for block in message.blocks)


def _bare_input(text: Any) -> Message:
    return Message("user", tuple(content_blocks(text)))


def _item(item: Json) -> Message:
    kind = item.get("type") or ("message" if "role" in item or "id" not in item else REFERENCE)
    if kind == REFERENCE:
        return Message("assistant", (Block("other", str(item["id"]), REFERENCE),))
    if kind == "message":
        return Message(str(item["role"]), tuple(content_blocks(item.get("content"))))
    if kind == "agent_message":
        return Message("user", tuple(content_blocks(item.get("content"))), str(item.get("author") or "agent"))
    if kind == "reasoning":
        return Message("assistant", (Block("thinking", plain_text(item.get("summary"))),))
    if kind == "additional_tools":
        added = ToolChange("add", _tools(item.get("tools")))
        return Message("developer", (Block("other", " ".join(added.names), kind),), tool_changes=(added,))
    if kind == "configuration_update":
        return Message("developer", (opaque(item, kind),), tool_changes=tuple(_tool_changes(item.get("tools") or {})))
    if kind == "program":
        # Its fingerprint is left out, so that the same code reads the same each time.
        return Message("assistant", (tool_call(kind, {"code": item.get("code")}),))
    if kind == "program_output":
        return Message("user", (Block("tool_result", result_text(item.get("result"))),))
    if kind.endswith("_output"):
        result = result_text(item.get("output")) or rawjson.canonical(own_fields(item))
        return Message("user", (Block("tool_result", "" if item.get("output") == "" else result),))
    if kind.endswith("_call"):
        given = next((item[name] for name in ("arguments", "input", "action") if item.get(name) is not None), None)
        return Message(
            "assistant", (tool_call(item.get("name") or kind, own_fields(item) if given is None else given),)
        )
    if kind == COMPACTION:
        return Message("developer", (Block("other", str(item.get("encrypted_content") or "")[-200:], kind),))
    return Message("developer", (opaque(item, kind),))


def _usage(usage: Json) -> Usage:
    cached = count((usage.get("input_tokens_details") or {}).get("cached_tokens"))
    return Usage(
        input=count(usage.get("input_tokens")) or None, output=count(usage.get("output_tokens")), cached=cached
    )
