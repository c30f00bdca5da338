"""Rebuilds a stored request so that it stands alone, goes on by one question, and can change nothing anywhere."""

from abc import ABC, abstractmethod
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from ..audit.threads import keys
from ..audit.threads.server_state import gives_system_text
from ..core import wire
from ..core.bodies import rawjson
from ..core.errors import UserError
from ..core.records.call import PRIVILEGED, REFERENCE
from ..core.records.exchange import Request, Response
from ..core.wire.streams import events
from ..store.derived import links
from ..store.engine.database import Connection
from ..store.evidence import exchanges

type Json = dict[str, Any]


class Dialect(ABC):
    """What differs between the APIs. Methods change the body in place."""

    history = "messages"
    prompt_fields: tuple[str, ...] = ()
    """Where instructions stand outside the history."""

    def inner(self, body: Json) -> Json:
        return body

    def items(self, body: Json) -> list[Json]:
        found: list[Json] = self.inner(body)[self.history]
        return found

    def message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def reply_items(self, response: Response) -> list[Json]:
        """A reply as history, for an API that lets a call continue one that the server keeps."""
        raise NotImplementedError

    @abstractmethod
    def disarm(self, body: Json) -> None:
        """Store nothing, call nothing, and answer in prose.

        The client's own tools stay, since they are part of what the model saw and only a harness could run them.
        Those that the server would run are removed, in case it ignores the choice of none.
        """


def _drop(body: Json, *names: str) -> None:
    for name in names:
        body.pop(name, None)


def _keep_tools(body: Json, tools: list[Json], **choice: Any) -> None:
    _drop(body, "tools", "parallel_tool_calls", *choice)
    if tools:
        body |= {"tools": tools, **choice}


class _Anthropic(Dialect):
    prompt_fields = ("system",)
    _CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")

    def reply_items(self, response: Response) -> list[Json]:
        reply = wire.decode_reply("anthropic", response)
        blocks = (b for event in events(response.body) for b in event.get("content") or [event.get("content_block")])
        ids = [block["id"] for block in blocks if block and block.get("type") == "tool_use"]
        content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text.strip() else []
        for name, call in zip(ids, reply.tool_calls, strict=False):
            content.append({"type": "tool_use", "id": name, "name": call.name, "input": _loads(call.text.encode())})
        return [{"role": "assistant", "content": content}] if content else []

    def disarm(self, body: Json) -> None:
        _drop(body, "thread", "mcp_servers", "container", "output_format")
        _drop(body.get("output_config") or {}, "format")
        # Thinking is bound to the prompt that it was made under. It goes in every condition, to keep them alike.
        for message in body["messages"]:
            if isinstance(message["content"], list):
                message["content"] = [block for block in message["content"] if "thinking" not in str(block.get("type"))]
        body["messages"] = [message for message in body["messages"] if message["content"]]
        own = [t for t in body.get("tools") or () if (t.get("type") or "custom").startswith(self._CLIENT_TOOLS)]
        _keep_tools(body, own, tool_choice={"type": "none"})


class _Chat(Dialect):
    def disarm(self, body: Json) -> None:
        _drop(body, "web_search_options", "search_parameters", "plugins", "data_sources")
        _drop(body, "metadata", "n", "response_format", "prediction")
        # Not storing is the default, and some hosts refuse the field.
        if "store" in body:
            body["store"] = False
        if body.get("functions"):
            body["function_call"] = "none"
        _keep_tools(body, [t for t in body.get("tools") or () if "function" in t or "custom" in t], tool_choice="none")


class _Responses(Dialect):
    history = "input"
    prompt_fields = ("instructions",)
    _CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch")

    def items(self, body: Json) -> list[Json]:
        if not isinstance(given := body.get("input"), list):
            body["input"] = [self.message("user", given)] if given else []
        return super().items(body)

    def message(self, role: str, text: str) -> Json:
        kind = "output_text" if role == "assistant" else "input_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    def reply_items(self, response: Response) -> list[Json]:
        found: list[Json] = []
        for event in events(response.body):
            if event.get("type") == "response.output_item.done":
                found.append(event["item"])
            found = list((event.get("response") or event).get("output") or found)
        # An id would send the server looking for an item that it may no longer have.
        whole = (item for item in found if item.get("type") != "reasoning" or item.get("encrypted_content"))
        return [{name: value for name, value in item.items() if name != "id"} for item in whole]

    def disarm(self, body: Json) -> None:
        _drop(body, "previous_response_id", "background", "max_tool_calls")
        _drop(body.get("text") or {}, "format")
        if body.pop("type", None):  # It was a WebSocket frame.
            body["stream"] = True
        items = self.items(body)
        # Approving a remote tool's call again would run it again.
        items[:] = [item for item in items if not str(item.get("type")).startswith("mcp_approval")]
        for item in items:
            if item.get("type") == "additional_tools":
                item["tools"] = self._own(item)
        _keep_tools(body, self._own(body))
        body |= {"store": False, "tool_choice": "none"}

    def _own(self, holder: Json) -> list[Json]:
        return [tool for tool in holder.get("tools") or () if tool.get("type") in self._CLIENT_TOOLS]


class _Gemini(Dialect):
    history = "contents"
    prompt_fields = ("systemInstruction", "system_instruction")

    def inner(self, body: Json) -> Json:
        return body.get("request") or body

    def message(self, role: str, text: str) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def disarm(self, body: Json) -> None:
        body = self.inner(body)
        _drop(body, "tool_config", "store")
        config = body.get("generationConfig") or {}
        _drop(config, "candidateCount", "responseMimeType", "responseSchema", "responseJsonSchema")
        declared = (t.get("functionDeclarations") or t.get("function_declarations") for t in body.get("tools") or ())
        own = [{"functionDeclarations": functions} for functions in declared if functions]
        _keep_tools(body, own, toolConfig={"functionCallingConfig": {"mode": "NONE"}})


_DIALECTS = {"anthropic": _Anthropic(), "openai-chat": _Chat(), "openai-responses": _Responses(), "gemini": _Gemini()}


def _loads(body: bytes) -> Json:
    found: Json = rawjson.loads(body)
    return found


def _dialect(request: Request) -> Dialect:
    if (api := wire.format_of(request).name) not in _DIALECTS:
        raise UserError(f"this session speaks {api}. A probe can replay only {', '.join(_DIALECTS)}.")
    return _DIALECTS[api]


def standing_alone(connection: Connection, request: Request) -> Request:
    """With the history that the server kept written out, so that nothing ties it to the live session."""
    dialect, body, call = _dialect(request), _loads(request.body), wire.decode_call(request)
    if call.prompt_unknown or call.conversation or call.last_block(REFERENCE):
        raise UserError("the server holds part of this session's prompt or history, so ask in the session itself.")
    seen, previous, items = set(), call.previous_id, dialect.items(body)
    while previous:
        found = [] if previous in seen else links.newest(connection, keys.reply(previous), links.Scope(), 1)
        earlier, response = (found and exchanges.load(connection, found[0].id)) or (None, None)
        if earlier is None or response is None:
            raise UserError("the start of this session's history was not recorded, so ask in the session itself.")
        items[:0] = dialect.items(_loads(earlier.body)) + dialect.reply_items(response)
        if call.continues_thread and not gives_system_text(call):
            body |= {name: value for name, value in _loads(earlier.body).items() if name in ("system", "tools")}
        seen.add(previous)
        previous = wire.decode_call(earlier).previous_id
    _drop(body, "previous_response_id", "thread")
    return replace(request, body=msgspec.json.encode(body))


def with_prompt_of(request: Request, whole: Request, user_anchors: list[str]) -> bytes:
    """The request under an earlier one's instructions. `user_anchors` stood in its history, as rule files may."""
    dialect, body, old = _dialect(request), _loads(request.body), _loads(whole.body)
    _drop(dialect.inner(body), *dialect.prompt_fields)
    dialect.inner(body).update(
        {name: text for name, text in dialect.inner(old).items() if name in dialect.prompt_fields}
    )
    old_items, items = dialect.items(old), dialect.items(body)
    leading = list(takewhile(_is_privileged, old_items))
    later = old_items[len(leading) :]
    # Instructions that came later may be what revoked the anchor.
    kept = [item for item in items if not _is_privileged(item) or item in later]
    present = "\n".join(text for message in wire.decode_call(request).messages for text in message.texts)
    items[:] = leading + [dialect.message("user", text) for text in user_anchors if text not in present] + kept
    return msgspec.json.encode(body)


def _is_privileged(item: Json) -> bool:
    return item.get("role") in PRIVILEGED


def asking(request: Request, last_reply: str, question: str) -> bytes:
    """Of the last reply only the words are added: a tool call would need a result that nobody has."""
    dialect, body = _dialect(request), _loads(request.body)
    items = dialect.items(body)
    items += [dialect.message("assistant", last_reply)] if last_reply.strip() else []
    items.append(dialect.message("user", question))
    dialect.disarm(body)
    return msgspec.json.encode(body)
