"""Gemini's Interactions API. A chained call inherits the steps, but neither `system_instruction` nor `tools`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..bodies import rawjson, splice
from ..bodies.rawjson import Fields
from ..errors import DecodeError
from ..records.call import Block, Call, Message, Reply, ToolChange, Usage
from ..records.exchange import ANSWERED_LATER
from .base import (
    Json,
    WireFormat,
    count,
    decoded,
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
from .gemini import Gemini, cache_name
from .openai_chat import content_blocks
from .tool_changes import mcp_name

_SYSTEM = "system_instruction"
_CONTENT = ("text", "image", "audio", "video", "document")
_UNFINISHED = ("queued", "in_progress")
_AT_A_LIMIT = ("incomplete", "budget_exceeded", "requires_continuation")


class GeminiInteractions(WireFormat):
    name = "gemini-interactions"
    priority = 35
    paths = re.compile(r"/v1(?:(?:alpha|beta)\d?)?(?:/projects/[^/]+/locations/[^/]+)?/interactions/?$")

    prompt_fields = (_SYSTEM,)

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        fields = rawjson.fields(body)
        if field(fields, _SYSTEM, plain_text) or field(fields, "cached_content", cache_name):
            return None
        return splice.with_field(body, _SYSTEM, text)

    def error(self, message: str) -> Json:
        return Gemini().error(message)

    def fits(self, fields: Fields) -> bool:
        """Without one of its own fields, a body cannot be told from one for OpenAI's Responses."""
        return "input" in fields and bool(fields.keys() & {_SYSTEM, "previous_interaction_id", "generation_config"})

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, _SYSTEM, "input", "tools")
        if not rest.keys() & {"model", "agent", "previous_interaction_id"}:
            raise DecodeError("the body names no model")
        system = field(fields, _SYSTEM, plain_text)
        cache = cache_name(rest.get("cached_content"))
        # An agent that Google runs has instructions of its own there.
        is_stored_agent = bool(rest.get("agent")) and not system
        return Call(
            api=self.name,
            model=str(rest.get("model") or rest.get("agent") or "").removeprefix("models/"),
            system=[system] if system else [],
            messages=_input(fields),
            tools=field(fields, "tools", _tools),
            options=rest,
            previous_id=rest.get("previous_interaction_id"),
            cache=cache,
            prompt_unknown=bool(cache) or is_stored_agent,
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply = Reply()
        steps: dict[int, Json] = {}
        deltas: defaultdict[int, list[Json]] = defaultdict(list)
        for event in events:
            kind = event.get("event_type")
            if event.get("error"):
                reply.error = error_text(event["error"])
            elif kind == "step.start":
                steps[event["index"]] = event["step"]
            elif kind == "step.delta":
                steps.setdefault(event["index"], {"type": "model_output"})
                deltas[event["index"]].append(event["delta"])
            else:
                interaction = event.get("interaction", event)
                _note_progress(reply, interaction, is_streamed=kind is not None)
                if interaction.get("steps"):
                    steps = dict(enumerate(interaction["steps"]))
                    deltas.clear()
        messages = [_step(_with_deltas(step, deltas[index])) for index, step in steps.items()]
        # A reply may repeat the steps that it was given.
        reply.blocks = [block for message in messages if message.role == "assistant" for block in message.blocks]
        return reply


def _note_progress(reply: Reply, interaction: Json, *, is_streamed: bool) -> None:
    reply.id = str(interaction.get("id") or interaction.get("interaction_id") or reply.id)
    if usage := interaction.get("usage"):
        reply.usage = _usage(usage)
    status = interaction.get("status")
    if status in ("failed", "cancelled"):
        causes = "; ".join(map(error_text, interaction.get("errors") or ()))
        reply.error = reply.error or causes or f"the interaction's status is {status}"
    elif status in _UNFINISHED:
        if not is_streamed:
            reply.error = ANSWERED_LATER
    elif status:
        reply.complete = True
        reply.hit_limit = status in _AT_A_LIMIT


def _with_deltas(step: Json, deltas: list[Json]) -> Json:
    """A streamed step, as a reply that was not streamed would give it."""
    if not deltas:
        return step
    if step.get("type") == "model_output":
        text = plain_text(step.get("content")) + "".join(map(plain_text, deltas))
        media = [delta for delta in deltas if delta.get("type") in _CONTENT and "text" not in delta]
        return step | {"content": [part for part in (text, *media) if part]}
    whole, arguments, summary = dict(step), [], [plain_text(step.get("summary"))]
    for delta in deltas:
        if delta.get("type") == "arguments_delta":
            arguments.append(delta.get("arguments") or "")
        elif delta.get("type") == "thought_summary":
            summary.append(plain_text(delta.get("content")))
        else:
            whole |= {name: value for name, value in delta.items() if name != "type"}
    if any(arguments):
        whole["arguments"] = "".join(arguments)
    if any(summary):
        whole["summary"] = "".join(summary)
    return whole


def _input(fields: Fields) -> list[Message]:
    """A list of steps, or one message: a string, a piece of content, or a list of pieces."""
    if "input" not in fields:
        return []
    if rawjson.is_array(fields["input"]):
        first = next(iter(rawjson.items(fields["input"])), None)
        if first is None or not decoded(first, _is_content):
            return history(fields, "input", _step)
    return [field(fields, "input", _step)]


def _is_content(given: Any) -> bool:
    return not isinstance(given, dict) or given.get("type") in _CONTENT


def _step(step: Any) -> Message:
    if _is_content(step):
        return Message("user", tuple(content_blocks(step)))
    content = tuple(content_blocks(step.get("content")))
    match step["type"]:
        case "user_input":
            return Message("user", content)
        case "model_output":
            return Message("assistant", content)
        case "system_input":
            removed = ToolChange("remove", _tools(step.get("removed_tools")))
            added = ToolChange("add", _tools(step.get("added_tools")))
            return Message("system", content, tool_changes=(removed, added))
        case "thought":
            return Message("assistant", (thought(plain_text(step.get("summary")), step.get("signature")),))
        case "function_call":
            return Message("assistant", (tool_call(step.get("name"), step.get("arguments")),))
        case "function_result":
            return Message("user", (Block("tool_result", _result(step.get("result")), str(step.get("name") or "")),))
        case other:
            # The calls and results of tools that the server runs are part of its answer.
            return Message("assistant", (opaque(step, other),))


def _result(result: Any) -> str:
    return rawjson.canonical(result) if isinstance(result, dict) else result_text(result)


def _tools(tools: Any) -> tuple[str, ...]:
    return tuple(map(_tool, tools or ()))


def _tool(tool: Json) -> str:
    if tool.get("type") == "mcp_server":
        return mcp_name(tool.get("name"))
    return str(tool.get("name") or tool.get("type"))


def _usage(usage: Json) -> Usage:
    written = count(usage.get("total_output_tokens"))
    if thoughts := count(usage.get("total_thought_tokens")):
        written = count(thoughts + (written or 0))
    sent = count(usage.get("total_input_tokens"))
    return Usage(input=sent or None, output=written, cached=count(usage.get("total_cached_tokens")))
