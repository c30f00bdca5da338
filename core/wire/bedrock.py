"""Amazon Bedrock: invoke, which carries a model's own format, and Converse."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from ..bodies import rawjson
from ..bodies.rawjson import Fields
from ..records.call import Block, Call, Message, Reply, ToolChange, Usage
from .anthropic import AnthropicMessages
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
    tool_call,
)
from .tool_changes import mcp_name


def _model(path: str) -> str:
    return unquote(path.partition("/model/")[2].rpartition("/")[0])


class BedrockInvoke(AnthropicMessages):
    name = "bedrock-invoke"
    priority = 60
    paths = re.compile(r"/model/(?![^/]*(?:embed|rerank)).{0,500}/(?:invoke|invoke-with-response-stream)$")

    def error(self, message: str) -> Json:
        return {"__type": "ValidationException", "message": message}

    def fits(self, fields: Fields) -> bool:
        return False  # With no URL it is plain Messages.

    def call(self, path: str, fields: Fields) -> Call:
        # Amazon's own models take Converse's format here.
        is_converse = "anthropic_version" not in fields and BedrockConverse().fits(fields)
        call = BedrockConverse().call(path, fields) if is_converse else super().call(path, fields)
        call.api = self.name
        call.model = _model(path)
        return call

    def reply(self, events: Iterable[Json]) -> Reply:
        inner = list(map(_unwrapped, events))
        is_converse = any(event.keys() & {"messageStart", "output"} for event in inner[:1])
        return BedrockConverse().reply(inner) if is_converse else super().reply(inner)


def _unwrapped(event: Json) -> Json:
    if "chunk" in event:
        inner: Json = rawjson.loads(base64.b64decode(event["chunk"]["bytes"]))
        return inner
    failure = _failure(event)
    return {"type": "error", "error": failure} if failure else event


def _failure(event: Json) -> str | None:
    name = next((name for name in event if name.endswith("Exception")), None)
    if name:
        return f"{name}: {error_text(event[name])}"
    return event["message"] if isinstance(event.get("message"), str) else None


class BedrockConverse(WireFormat):
    name = "bedrock-converse"
    priority = 10
    paths = re.compile(r"/model/.{0,500}/converse(?:-stream)?$")

    def error(self, message: str) -> Json:
        return {"__type": "ValidationException", "message": message}

    def fits(self, fields: Fields) -> bool:
        """Its content blocks have no `type`."""
        untyped = rb'"content":\s*\[\s*\{\s*"text":\s*"(?:[^"\\]++|\\.)*+"\s*\}'
        return "messages" in fields and "max_tokens" not in fields and bool(re.search(untyped, fields["messages"]))

    def call(self, path: str, fields: Fields) -> Call:
        rest, model = options(fields, "system", "messages", "toolConfig"), _model(path)
        return Call(
            api=self.name,
            model=model or str(rest.get("modelId") or ""),
            system=list(field(fields, "system", _system)),
            messages=history(fields, "messages", _message) if "messages" in fields else [],
            tools=field(fields, "toolConfig", _tools),
            options=rest,
            prompt_unknown=":prompt/" in model,
        )

    def reply(self, events: Iterable[Json]) -> Reply:
        reply = Reply()
        tools: dict[int, str] = {}
        deltas: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for event in events:
            reply.error = _failure(event) or reply.error
            reply.complete |= "messageStop" in event or "stopReason" in event
            reply.hit_limit |= event.get("messageStop", event).get("stopReason") in AT_A_LIMIT
            if "output" in event:
                reply.blocks = list(_message(event["output"]["message"]).blocks)
            if start := event.get("contentBlockStart"):
                tools[start["contentBlockIndex"]] = (start["start"].get("toolUse") or {}).get("name", "")
                if "toolUse" in start["start"]:
                    deltas[start["contentBlockIndex"], "toolUse"] = []
            if step := event.get("contentBlockDelta"):
                for kind, delta in step["delta"].items():
                    deltas[step.get("contentBlockIndex", 0), kind].append(_piece(kind, delta))
            if usage := event.get("metadata", event).get("usage"):
                cached = count(usage.get("cacheReadInputTokens"))
                sent = sum(count(usage.get(name)) or 0 for name in ("inputTokens", "cacheWriteInputTokens")) + (
                    cached or 0
                )
                reply.usage = Usage(input=count(sent) or None, output=count(usage.get("outputTokens")), cached=cached)
        reply.blocks += [_streamed(kind, "".join(pieces), tools.get(at)) for (at, kind), pieces in deltas.items()]
        return reply


def _piece(kind: str, delta: Any) -> str:
    if isinstance(delta, str):
        return delta
    if kind in ("toolUse", "reasoningContent"):
        return str(delta.get("input") or delta.get("text") or "")
    return result_text(delta)


def _streamed(kind: str, text: str, tool: str | None) -> Block:
    match kind:
        case "text":
            return Block("text", text)
        case "toolUse":
            return tool_call(tool, text)
        case "toolResult":
            return Block("tool_result", text)
        case "reasoningContent":
            return Block("thinking", text)
    return opaque(text, kind)


def _system(blocks: Any) -> tuple[str, ...]:
    return tuple(text for block in blocks or () if (text := plain_text(block.get("guardContent") or block)))


def _tools(config: Any) -> tuple[str, ...]:
    return tuple(str(tool["toolSpec"].get("name")) for tool in (config or {}).get("tools", ()) if "toolSpec" in tool)


def _message(message: Json) -> Message:
    blocks = tuple(_block(block) for block in message["content"] if "cachePoint" not in block)
    return Message(str(message["role"]), blocks, tool_changes=tuple(_tool_changes(message["content"])))


def _tool_changes(blocks: list[Json]) -> Iterator[ToolChange]:
    for block in blocks:
        if "toolAddition" in block:
            yield ToolChange("add", (_referred_to(block["toolAddition"]["tool"]),))
        elif "toolRemoval" in block:
            yield ToolChange("remove", (_referred_to(block["toolRemoval"]["tool"]),))


def _referred_to(tool: Json) -> str:
    if server := tool.get("serverName"):
        return mcp_name(server, tool.get("name"))
    return str(tool.get("name"))


def _block(block: Json) -> Block:
    if "toolUse" in block:
        return tool_call(block["toolUse"].get("name"), block["toolUse"].get("input"))
    if "toolResult" in block:
        content = block["toolResult"].get("content")
        return Block("tool_result", result_text(content))
    if "text" in block or "guardContent" in block:
        return Block("text", plain_text(block.get("guardContent") or block))
    if "citationsContent" in block:
        return Block("text", plain_text(block["citationsContent"].get("content")))
    return Block("thinking") if "reasoningContent" in block else opaque(block, next(iter(block), ""))
