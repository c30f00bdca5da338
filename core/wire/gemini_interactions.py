"""Gemini's Interactions API. A chained call inherits the history, but neither `system_instruction` nor the tools."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .. import rawjson
from ..call import Block, Call, Message, Reply, Usage
from ..exchange import ANSWERED_LATER
from ..rawjson import Fields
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
from .gemini import Gemini, cache_name
from .openai_chat import content_blocks
from .tool_changes import tool_name


class GeminiInteractions(WireFormat):
    name = "gemini-interactions"
    priority = 35
    paths = re.compile(r"/v1\w*/(?:projects/[^/]+/locations/[^/]+/)?interactions/?$")

    def error(self, message: str) -> Json:
        return Gemini().error(message)

    def fits(self, fields: Fields) -> bool:
        return "input" in fields and ("system_instruction" in fields or "previous_interaction_id" in fields)

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, "system_instruction", "input", "tools")
        system = field(fields, "system_instruction", plain_text)
        cache = cache_name(rest.get("cached_content"))
        # A hosted agent has instructions of its own.
        is_on_server = bool(cache or rest.get("agent"))
        return Call(
            api=self.name,
            model=str(rest.get("model") or rest.get("agent") or ""),
            system=[system] if system else [],
            messages=_input(fields),
            tools=field(fields, "tools", _tools),
            options=rest,
            previous_id=rest.get("previous_interaction_id"),
            prompt_unknown=is_on_server and not system,
            cache=cache,
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply = Reply()
        steps: dict[int, Json] = {}
        deltas: defaultdict[int, list[str]] = defaultdict(list)
        for event in events:
            kind = event.get("event_type", "")
            if problem := event.get("error"):
                reply.error = error_text(problem)
            elif kind == "step.start":
                steps[event["index"]] = event["step"]
            elif kind == "step.delta":
                steps.setdefault(event["index"], {"type": "model_output"})
                deltas[event["index"]].append(event["delta"].get("text") or event["delta"].get("arguments") or "")
            elif interaction := event.get("interaction") or (None if kind else event):
                _note_status(reply, interaction, is_last=kind in ("", "interaction.completed"))
                if whole := interaction.get("steps") or interaction.get("outputs"):
                    steps = dict(enumerate(whole))
                    deltas.clear()
        messages = (_step(step, "".join(deltas[index]), "assistant") for index, step in steps.items())
        reply.blocks = [block for message in messages if message.role == "assistant" for block in message.blocks]
        return reply


def _note_status(reply: Reply, interaction: Json, *, is_last: bool) -> None:
    status = interaction.get("status")
    reply.id = str(interaction.get("id") or reply.id)
    if not is_last or not status:
        return
    reply.complete, reply.hit_limit = True, status == "incomplete"
    reply.usage = _usage(interaction.get("usage") or {})
    if status in ("queued", "in_progress"):
        reply.error = ANSWERED_LATER
    elif status in ("failed", "cancelled"):
        reply.error = f"the interaction's status is {status}"


def _tools(tools: Any) -> tuple[str, ...]:
    return tuple(
        tool_name({"server_name": tool.get("name")} if tool.get("type") == "mcp_server" else tool)
        for tool in tools or ()
    )


def _input(fields: Fields) -> list[Message]:
    if "input" in fields and rawjson.is_array(fields["input"]):
        return history(fields, "input", _step)
    return [field(fields, "input", _step)]


def _step(step: Any, streamed: str = "", speaker: str = "user") -> Message:
    """A step, a turn with a role, or bare content, which is the `speaker`'s."""
    if not isinstance(step, dict):
        return Message(speaker, tuple(content_blocks(step)))
    kind = step.get("type") or ""
    if kind == "thought":
        return Message("assistant", (Block("thinking", plain_text(step.get("summary"))),))
    if kind.endswith("_call"):
        return Message("assistant", (tool_call(step.get("name") or kind, streamed or step.get("arguments")),))
    if kind.endswith("_result"):
        result = step.get("result")
        text = rawjson.canonical(own_fields(step)) if isinstance(result, dict) else result_text(result)
        return Message("user", (Block("tool_result", text),))
    if kind == "text":
        return Message(speaker, (Block("text", plain_text(step)),))
    if kind not in ("user_input", "model_output", ""):
        return Message(speaker, (opaque(step, kind),))
    content = step.get("content") or []
    blocks = [block for one in (content if isinstance(content, list) else [content]) for block in _step(one).blocks]
    if streamed:
        blocks = [Block("text", plain_text(content) + streamed)]
    is_models = kind == "model_output" or step.get("role") == "model"
    return Message("assistant" if is_models else "user", tuple(blocks))


def _usage(usage: Json) -> Usage:
    written = count(usage.get("total_output_tokens"))
    if thoughts := count(usage.get("total_thought_tokens")):
        written = count(thoughts + (written or 0))
    sent, cached = count(usage.get("total_input_tokens")), count(usage.get("total_cached_tokens"))
    return Usage(input=sent or None, output=written, cached=cached)
