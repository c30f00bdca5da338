"""The spans of Langfuse's SDK, whose input and output are whatever the integration logged."""

from typing import Any

from ..shapes import Json, chat_reply, is_chat, parsed
from .content import Content, nothing
from .items import Item

_NO_MESSAGES = "The Langfuse generation's input is masked, cut or no list of messages. Log the whole request there."


def is_call(item: Item) -> bool:
    return item.attributes.get("langfuse.observation.type") == "generation"


def content(item: Item) -> Content:
    request = _request(parsed(item.get("langfuse.observation.input")))
    if request is None:
        return nothing(_NO_MESSAGES)
    usage = parsed(item.get("langfuse.observation.usage_details"))
    reply = chat_reply(_answer(item.get("langfuse.observation.output")), usage=usage)
    return Content(request=request, url="", reply=reply)


def _request(logged: Any) -> Json | None:
    if not isinstance(logged, dict):
        logged = {"messages": logged}
    history = logged.get("messages") or logged.get("input")
    if "messages" in logged and is_chat(history):
        return dict(logged)
    if isinstance(history, list) and history and all(map(_is_item_of_responses, history)):
        return {name: value for name, value in logged.items() if name != "messages"} | {"input": history}
    return dict(logged) if "instructions" in logged and history else None


def _is_item_of_responses(one: Any) -> bool:
    if not isinstance(one, dict):
        return False
    return ("role" in one and "content" in one) or "call_id" in one or one.get("type") == "reasoning"


def _answer(logged: Any) -> Json | None:
    value = parsed(logged)
    if isinstance(value, dict) and "role" in value:
        return value
    if isinstance(value, list):
        return None
    return {"role": "assistant", "content": value if isinstance(value, str) else logged} if logged else None
