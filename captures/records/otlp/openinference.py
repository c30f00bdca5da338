"""OpenInference's spans: the provider's own request where they have it, or else an attribute for each message."""

from typing import Any

from ....core.records.call import PRIVILEGED
from ..shapes import Json, is_chat, parsed, tool_call
from .content import CUT, DROPPED, Content
from .items import Item
from .numbered import numbered

_HIDDEN = "OpenInference hid the messages. Unset OPENINFERENCE_HIDE_INPUTS and the like."


def is_call(item: Item) -> bool:
    return item.attributes.get("openinference.span.kind") == "LLM"


def content(item: Item) -> Content:
    messages = [_message(fields) for fields in numbered(item.attributes, "llm.input_messages")]
    answers = [_message(fields) for fields in numbered(item.attributes, "llm.output_messages")]
    request, reply = parsed(item.get("input.value")), parsed(item.get("output.value"))
    found = Content(request={}, answer=answers[0] if answers else None)
    if _is_providers_reply(reply):
        found.reply = reply
    if _is_providers_request(request, messages):
        found.request, found.url = request, ""
        return found
    tools = [parsed(fields.get("tool.json_schema")) for fields in numbered(item.attributes, "llm.tools")]
    found.request = {"messages": messages, "tools": [tool for tool in tools if isinstance(tool, dict)] or None}
    found.unseen = _unseen(item, is_request_whole=request is not None)
    return found


def _is_providers_request(request: Any, messages: list[Json]) -> bool:
    """Frameworks put their own objects there, and some leave out a prompt that the messages show."""
    if not isinstance(request, dict) or "model" not in request:
        return False
    if "input" in request:
        return True
    if not is_chat(request.get("messages")):
        return False
    return bool(request.get("system")) or _has_prompt(request["messages"]) or not _has_prompt(messages)


def _has_prompt(messages: list[Json]) -> bool:
    return any(message["role"] in PRIVILEGED for message in messages)


def _is_providers_reply(reply: Any) -> bool:
    if not isinstance(reply, dict):
        return False
    return "choices" in reply or reply.get("type") == "message" or reply.get("object") == "response"


def _unseen(item: Item, *, is_request_whole: bool) -> str:
    values = [value for name, value in item.attributes.items() if name.startswith("llm.input_messages.")]
    if item.has_dropped:
        return DROPPED
    if not values or "__REDACTED__" in values:
        return _HIDDEN
    # Plain text shows no cut. The broken JSON beside it tells the length at which the SDK cuts.
    limit = len(item.get("input.value") or "")
    if not is_request_whole and any(isinstance(value, str) and len(value) == limit > 0 for value in values):
        return CUT
    return ""


def _message(fields: Json) -> Json:
    texts = [fields.get("message.content")]
    texts += [part.get("message_content.text") for part in numbered(fields, "message.contents")]
    role = fields.get("message.role") or "user"
    message: Json = {
        "role": "assistant" if role == "model" else role,
        "content": [{"type": "text", "text": text} for text in texts if text],
    }
    if calls := numbered(fields, "message.tool_calls"):
        names = ("tool_call.id", "tool_call.function.name", "tool_call.function.arguments")
        message["tool_calls"] = [tool_call(*map(call.get, names)) for call in calls]
    return message
