"""OpenAI Chat Completions, and the many hosts that copy it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from ..bodies import rawjson, splice
from ..bodies.rawjson import Fields
from ..records.call import PRIVILEGED, Block, Call, Message, Reply, Usage
from .base import (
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
    tool_call,
)

_ONLY_ANTHROPIC = re.compile(rb'"type": ?"(?:tool_use|tool_result|thinking)"|"input_schema"')


class ChatCompletions(WireFormat):
    name = "openai-chat"
    priority = 20
    paths = re.compile(r"/chat/completions/?$")

    prompt_fields = ("messages",)

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        leading = takewhile(lambda item: item.role in PRIVILEGED, history(rawjson.fields(body), "messages", message))
        return splice.with_item(body, "messages", min(index, len(list(leading))), {"role": role, "content": text})

    def fits(self, fields: Fields) -> bool:
        """A body that could be either this or Anthropic's reads the same as both."""
        if "messages" not in fields or fields.keys() & {"system", "thread", "anthropic_version"}:
            return False
        return not any(_ONLY_ANTHROPIC.search(fields[name]) for name in ("tools", "messages") if name in fields)

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, "messages", "tools", "functions")
        deployment = re.search(r"/deployments/([^/]+)/", path)
        return Call(
            api=self.name,
            model=str(rest.get("model") or (deployment[1] if deployment else "")),
            messages=history(fields, "messages", message),
            tools=field(fields, "tools", tool_names) + field(fields, "functions", tool_names),
            options=rest,
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply = Reply()
        text: list[str] = []
        thinking: list[str] = []
        calls: defaultdict[int, list[str]] = defaultdict(lambda: ["", ""])
        for event in events:
            reply.id = str(event.get("id") or reply.id)
            if event.get("error"):
                reply.error = error_text(event["error"])
            if usage := event.get("usage"):
                cached = count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
                reply.usage = Usage(
                    input=count(usage.get("prompt_tokens")) or None,
                    output=count(usage.get("completion_tokens")),
                    cached=cached,
                )
            for choice in (choice for choice in event.get("choices") or () if not choice.get("index")):
                delta = choice.get("delta") or choice.get("message") or {}
                reply.complete |= bool(choice.get("finish_reason")) or "message" in choice
                reply.hit_limit |= choice.get("finish_reason") == "length"
                text.append(plain_text(delta.get("content") or delta.get("refusal")))
                thinking.append(plain_text(delta.get("reasoning_content") or delta.get("reasoning")))
                for position, call in enumerate(_tool_calls(delta)):
                    function, parts = _function(call), calls[call.get("index", position)]
                    parts[0] = function.get("name") or parts[0]
                    arguments = function.get("arguments") or ""
                    parts[1] += arguments if isinstance(arguments, str) else tool_call("", arguments).text
        reply.blocks = [
            block for block in (Block("thinking", "".join(thinking)), Block("text", "".join(text))) if block.text
        ]
        reply.blocks += [tool_call(*parts) for parts in calls.values()]
        return reply


def tool_names(tools: Any) -> tuple[str, ...]:
    return tuple(
        str((tool.get("function") or tool.get("custom") or tool).get("name") or tool.get("type"))
        for tool in tools or ()
    )


def content_blocks(content: Any) -> list[Block]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [
        Block("text", plain_text(part)) if isinstance(part, str) or "text" in part else opaque(part, part.get("type"))
        for part in parts
    ]


def message(item: Json) -> Message:
    if item["role"] in ("tool", "function"):
        return Message("user", (Block("tool_result", result_text(item.get("content"))),))
    functions = map(_function, _tool_calls(item))
    calls = [tool_call(function.get("name"), function.get("arguments")) for function in functions]
    return Message(str(item["role"]), (*content_blocks(item.get("content")), *calls), str(item.get("name") or ""))


def _tool_calls(item: Json) -> list[Json]:
    return item.get("tool_calls") or ([{"function": item["function_call"]}] if item.get("function_call") else [])


def _function(call: Json) -> Json:
    """A custom tool takes free text in place of arguments."""
    if custom := call.get("custom"):
        return {"name": custom.get("name"), "arguments": custom.get("input")}
    return call.get("function") or {}
