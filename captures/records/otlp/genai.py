"""OpenTelemetry's conventions for generative AI: messages as lists of parts."""

from typing import Any

from ...entry import as_text
from ..shapes import Json, parsed, tool_call
from .content import CUT, DROPPED, NOT_CAPTURED, Content
from .items import Item

_SYSTEM, _MESSAGES = "gen_ai.system_instructions", "gen_ai.input.messages"
_ELSEWHERE = "The instrumentation stored the messages elsewhere, and sent only their address. Turn off its upload hook."
_EMPTIED = "LiteLLM's spans leave out a system prompt that is sent as a list of blocks. Use the proxy."


def is_call(item: Item) -> bool:
    """Spans of agents and tools may repeat the prompt, but are no calls."""
    return item.get("gen_ai.operation.name") in ("chat", "generate_content", "text_completion")


def content(item: Item) -> Content:
    system, history = instructions(item), _listed(item.get(_MESSAGES))
    messages = [{"role": "system", "parts": system}] if system else []
    messages += history
    answers = _listed(item.get("gen_ai.output.messages"))
    answer = _as_chat(answers[0] | {"role": "assistant"}) if answers else []
    tools = [{"type": "function", "function": tool.get("function", tool)} for tool in _tools(item)]
    return Content(
        request={"messages": [one for message in messages for one in _as_chat(message)], "tools": tools or None},
        answer=answer[-1] if answer else None,
        unseen=_unseen(item, messages),
    )


def instructions(item: Item) -> list[Json]:
    """As parts. Some libraries give the text alone, as it is or as a JSON string."""
    given = item.get(_SYSTEM)
    if not given or _is_broken(given):
        return []
    value = parsed(given)
    if not isinstance(value, list):
        value = [value if isinstance(value, str | dict) else given]
    return [part if isinstance(part, dict) else {"type": "text", "content": part} for part in value]


def _tools(item: Item) -> list[Json]:
    return _listed(item.get("gen_ai.tool.definitions"))


def _listed(given: Any) -> list[Json]:
    value = parsed(given)
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _is_broken(given: Any) -> bool:
    return isinstance(given, str) and given.startswith(("[", '"')) and parsed(given) is None


def _unseen(item: Item, messages: list[Json]) -> str:
    if any(item.get(f"{name}_ref") and not item.get(name) for name in (_SYSTEM, _MESSAGES)):
        return _ELSEWHERE
    if item.get("anthropic.content.truncated") or any(_is_broken(item.get(name)) for name in (_SYSTEM, _MESSAGES)):
        return CUT
    if item.has_dropped and not (item.get(_SYSTEM) and item.get(_MESSAGES)):
        return DROPPED
    texts = [part for message in messages for part in message.get("parts") or () if part.get("type") == "text"]
    # With capture off, some libraries still give the messages' outline.
    if not _listed(item.get(_MESSAGES)) or any(_text(part) is None for part in texts):
        return NOT_CAPTURED
    if item.scope == "litellm" and any(not _text(part) for part in instructions(item)):
        return _EMPTIED
    return ""


def _text(part: Json) -> Any:
    return part.get("content", part.get("text"))


def _as_chat(message: Json) -> list[Json]:
    """Each result of a tool is a message of its own there."""
    if "parts" not in message:
        return [{"role": "user"} | message]
    results, blocks, calls = [], [], []
    for part in message["parts"] or ():
        match part.get("type"):
            case "text":
                blocks.append({"type": "text", "text": as_text(_text(part))})
            case "tool_call":
                calls.append(tool_call(part.get("id"), part.get("name"), part.get("arguments")))
            case "tool_call_response":
                result = as_text(part.get("response", part.get("result")))
                results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
            case "reasoning" | "thinking":
                pass  # A history does not always repeat it.
            case _:
                blocks.append(part)
    if not blocks and not calls:
        return results
    rest = {"role": message.get("role") or "user", "content": blocks}
    return [*results, rest | {"tool_calls": calls} if calls else rest]
