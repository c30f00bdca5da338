"""Messages as pi's agent library records them, which OpenClaw's are too, put into the form of Anthropic's API."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..entry import Entry, as_bytes, as_status

URL = "/v1/messages"
_SUMMARY = "The conversation history before this point was compacted into the following summary:"
_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheWrite": "cache_creation_input_tokens",
}
_STOPS = {"toolUse": "tool_use", "length": "max_tokens"}

type Message = dict[str, Any]


def is_reply(message: Message) -> bool:
    return message.get("role") == "assistant"


def has_failed(message: Message) -> bool:
    return message.get("stopReason") in ("error", "aborted")


def encoded(messages: Iterable[Message]) -> list[bytes]:
    """Less those that are kept but never sent."""
    sent = (_sent(message) for message in messages if not has_failed(message))
    return [as_bytes(message) for message in sent if message["content"]]


def body(model: str, system: str, history: Iterable[bytes], tools: bytes = b"") -> bytes:
    """With no tools given the request names none, which says that they are not known."""
    fields = [as_bytes({"model": model, "system": system})[:-1], b'"messages":[%b]' % b",".join(history)]
    if tools:
        fields.append(b'"tools":' + tools)
    return b",".join(fields) + b"}"


def answered(entry: Entry, reply: Message) -> Entry:
    if has_failed(reply):
        why = str(reply.get("errorMessage") or "the call was aborted")
        error = {"type": "error", "error": {"type": "api_error", "message": why}}
        return replace(entry, status=as_status(reply.get("errorCode") or why), reply=as_bytes(error))
    usage = reply.get("usage")
    counts = usage if isinstance(usage, dict) else {}
    message = {
        "id": reply.get("responseId") or "",
        "type": "message",
        "role": "assistant",
        "content": _blocks(reply.get("content")),
        "stop_reason": _STOPS.get(reply.get("stopReason", ""), "end_turn"),
        "usage": {theirs: counts[ours] for ours, theirs in _USAGE.items() if isinstance(counts.get(ours), int)},
    }
    return replace(entry, status=200, reply=as_bytes(message))


def _sent(message: Message) -> Message:
    content = _blocks(message.get("content"))
    match message.get("role"):
        case "assistant":
            return {"role": "assistant", "content": content}
        case "toolResult":
            result = {"type": "tool_result", "tool_use_id": message.get("toolCallId"), "content": content}
            content = [result | {"is_error": message.get("isError") is True}]
        case "compactionSummary":
            content = _blocks(f"{_SUMMARY}\n\n<summary>\n{message.get('summary')}\n</summary>")
        case "branchSummary":
            content = _blocks(message.get("summary"))
        case "bashExecution" if not message.get("excludeFromContext"):
            content = _blocks(f"Ran `{message.get('command')}`\n```\n{message.get('output')}\n```")
    return {"role": "user", "content": content}


def _blocks(content: Any) -> list[Message]:
    if isinstance(content, list):
        return [block for recorded in content if (block := _block(recorded))]
    return [{"type": "text", "text": _text(content)}] if content else []


def _block(recorded: Any) -> Message | None:
    match recorded:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": _text(text)}
        case {"type": "thinking", "thinking": text}:
            return {"type": "thinking", "thinking": _text(text)}
        case {"type": "toolCall", "name": name}:
            return {"type": "tool_use", "id": recorded.get("id"), "name": name, "input": recorded.get("arguments", {})}
        case {"type": "image"}:
            return {"type": "image", "source": {}}
    return None


def _text(value: Any) -> str:
    """OpenClaw records a note of its length in place of a long text."""
    return value if isinstance(value, str) else "[not recorded]"
