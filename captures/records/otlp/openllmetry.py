"""The spans of OpenLLMetry's older releases, with an attribute for each message. Newer ones follow `genai`."""

from typing import Any

from ..shapes import Json, parsed, tool_call
from .content import DROPPED, Content
from .items import Item
from .numbered import numbered

_HIDDEN = "OpenLLMetry left out the messages. Unset TRACELOOP_TRACE_CONTENT."


def is_call(item: Item) -> bool:
    if item.get("gen_ai.input.messages"):
        return False
    return item.get("llm.request.type") == "chat" or bool(item.get("gen_ai.prompt.0.role"))


def content(item: Item) -> Content:
    messages = [_message(fields, "user") for fields in numbered(item.attributes, "gen_ai.prompt")]
    answers = [_message(fields, "assistant") for fields in numbered(item.attributes, "gen_ai.completion")]
    functions = numbered(item.attributes, "llm.request.functions")
    tools = [{"type": "function", "function": {"name": function.get("name")}} for function in functions]
    found = Content(request={"messages": messages, "tools": tools or None}, answer=answers[0] if answers else None)
    if item.has_dropped:
        found.unseen = DROPPED
    elif not any(message["content"] for message in messages):
        found.unseen = _HIDDEN
    return found


def _message(fields: Json, role: str) -> Json:
    message = {"role": fields.get("role") or role, "content": _blocks(fields.get("content"))}
    if calls := numbered(fields, "tool_calls"):
        message["tool_calls"] = [tool_call(call.get("id"), call.get("name"), call.get("arguments")) for call in calls]
    return message


def _blocks(text: Any) -> Any:
    """Content that was a list of blocks is given as JSON."""
    blocks = parsed(text)
    if isinstance(blocks, list) and blocks and all(isinstance(block, dict) and "type" in block for block in blocks):
        return blocks
    return text
