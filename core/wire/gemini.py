"""Gemini's generateContent: the Gemini API, Vertex AI, and Code Assist, which wraps it in one more object."""

import re
from collections.abc import Iterable
from typing import Any

from ..bodies import rawjson, splice
from ..bodies.rawjson import Fields
from ..records.call import Block, Call, Message, Reply, Usage
from .base import Json, WireFormat, count, decoded, error_text, field, history, opaque, options, plain_text, tool_call

_SYSTEM = ("systemInstruction", "system_instruction")
_CACHE = ("cachedContent", "cached_content")


class Gemini(WireFormat):
    name = "gemini"
    priority = 50
    paths = re.compile(r"(?::|%3A)(?:generateContent|streamGenerateContent|countTokens)$|/cachedContents$")

    prompt_fields = (*_SYSTEM, "request")

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        fields = rawjson.fields(body)
        name = next((name for name in _SYSTEM if name in fields), _SYSTEM[0])
        if "contents" not in fields or any(field(fields, name, _content).texts):
            return None
        if any(field(fields, name, cache_name) for name in _CACHE):
            return None  # The API refuses instructions beside a cache.
        return splice.with_field(body, name, {"parts": [{"text": text}]})

    def error(self, message: str) -> Json:
        return {"error": {"code": 400, "message": message, "status": "FAILED_PRECONDITION"}}

    def fits(self, fields: Fields) -> bool:
        return "contents" in _unwrapped(fields)

    def call(self, path: str, fields: Fields) -> Call:
        inner = _unwrapped(fields)
        rest = options(fields if inner is not fields else {}, "request", "generateContentRequest")
        rest |= options(inner, "contents", "tools", *_SYSTEM)
        model = re.search(r"/models/([^/:]+)", path)
        system = next((decoded(inner[name], _content).texts for name in _SYSTEM if name in inner), [])
        cache = cache_name(rest.get("cachedContent") or rest.get("cached_content"))
        call = Call(
            api=self.name,
            model=model[1] if model else str(rest.get("model") or ""),
            system=system,
            tools=field(inner, "tools", _tools),
            options=rest,
            purpose="token count" if path.endswith("countTokens") else None,
            cache=cache,
            prompt_unknown=bool(cache),
        )
        makes_cache = path.endswith("/cachedContents")
        if makes_cache:
            call.model, call.purpose = call.model.rpartition("/")[2], "warm-up"
        if "contents" in inner or not makes_cache:
            call.messages = _contents(inner)
        return call

    def reply(self, events: Iterable[Json]) -> Reply:
        reply, pieces = Reply(), list[tuple[Block, list[str]]]()
        for event in (event.get("response", event) for event in events):
            reply.id = str(event.get("responseId") or reply.id)
            if problem := event.get("error") or (event.get("promptFeedback") or {}).get("blockReason"):
                reply.error = error_text(problem)
            if usage := event.get("usageMetadata"):
                figures = ("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount")
                sent, written, cached = (count(usage.get(name)) for name in figures)
                if thoughts := count(usage.get("thoughtsTokenCount")):
                    written = count(thoughts + (written or 0))
                reply.usage = Usage(input=sent or None, output=written, cached=cached)
            reply.complete |= "totalTokens" in event
            if made := cache_name(event.get("name")):
                reply.id, reply.complete = made, True
            for candidate in (event.get("candidates") or [])[:1]:
                reply.complete |= bool(candidate.get("finishReason"))
                reply.hit_limit |= candidate.get("finishReason") == "MAX_TOKENS"
                for block in _content(candidate.get("content")).blocks:
                    if not (pieces and block.kind == pieces[-1][0].kind and block.kind in ("text", "thinking")):
                        pieces.append((block, []))
                    pieces[-1][1].append(block.text)
        reply.blocks = [Block(block.kind, "".join(texts), block.name) for block, texts in pieces]
        return reply


def cache_name(given: Any) -> str:
    """Without the project that Vertex AI puts first, since that may be given by name or by number."""
    return f"cachedContents/{str(given).rpartition('/')[2]}" if given else ""


def _unwrapped(fields: Fields) -> Fields:
    wrapper = next((fields[name] for name in ("request", "generateContentRequest") if name in fields), None)
    return rawjson.fields(bytes(wrapper)) if wrapper is not None and bytes(wrapper).startswith(b"{") else fields


def _contents(fields: Fields) -> list[Message]:
    """One content may stand in place of the list."""
    if "contents" in fields and bytes(fields["contents"])[:1] in (b"{", b'"'):
        return [field(fields, "contents", _content)]
    return history(fields, "contents", _content)


def _tools(tools: Any) -> tuple[str, ...]:
    declared = (
        tool.get("functionDeclarations") or tool.get("function_declarations") or [{"name": name} for name in tool]
        for tool in tools or ()
    )
    return tuple(str(function.get("name")) for functions in declared for function in functions)


def _content(content: Any) -> Message:
    content = content if isinstance(content, dict) else {"parts": [{"text": content}] if content else []}
    parts = content.get("parts") or []
    role = {"model": "assistant", "system": "system"}.get(content.get("role", ""), "user")
    return Message(role, tuple(map(_part, [parts] if isinstance(parts, dict) else parts)))


def _part(part: Json) -> Block:
    if call := part.get("functionCall") or part.get("function_call"):
        return tool_call(call.get("name"), call.get("args"))
    if result := part.get("functionResponse") or part.get("function_response"):
        return Block("tool_result", rawjson.canonical(result.get("response")), str(result.get("name") or ""))
    if "text" in part:
        return Block("thinking" if part.get("thought") else "text", plain_text(part))
    return opaque(part, next(iter(part), ""))
