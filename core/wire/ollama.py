"""Ollama's own API: /api/chat and /api/generate."""

import re
from collections.abc import Iterable

from ..bodies.rawjson import Fields
from ..errors import DecodeError
from ..records.call import Block, Call, Message, Reply, Usage
from .base import Json, WireFormat, count, error_text, field, history, options, plain_text
from .openai_chat import message, tool_names


class Ollama(WireFormat):
    name = "ollama"
    priority = 80
    paths = re.compile(r"/api/(?:chat|generate)$")

    def error(self, message: str) -> Json:
        return {"error": message}

    def fits(self, fields: Fields) -> bool:
        return False  # With no URL, a chat body reads as Chat Completions.

    def call(self, path: str, fields: Fields) -> Call:
        rest = options(fields, "messages", "tools", "context", "images")
        call = Call(
            api=self.name, model=str(rest.get("model") or ""), tools=field(fields, "tools", tool_names), options=rest
        )
        if "messages" in fields:
            call.messages = history(fields, "messages", message)
        elif "model" not in fields:
            raise DecodeError("the body names no model")
        elif prompt := plain_text(rest.pop("prompt", "")):
            call.messages = [Message("user", (Block("text", prompt),))]
            call.system = [system] if (system := plain_text(rest.pop("system", ""))) else []
            call.prompt_unknown = "context" in fields  # Tokens of earlier turns, which we cannot read.
        call.purpose = None if call.messages else "warm-up"
        return call

    def reply(self, events: Iterable[Json]) -> Reply:
        reply, text, calls = Reply(), [], []
        for event in events:
            if event.get("error"):
                reply.error = error_text(event["error"])
            said = message({"role": "assistant"} | (event.get("message") or {"content": event.get("response")}))
            text += said.texts
            calls += [block for block in said.blocks if block.kind == "tool_call"]
            if event.get("done"):
                reply.complete = True
                reply.hit_limit = event.get("done_reason") == "length"
                reply.usage = Usage(
                    input=count(event.get("prompt_eval_count")) or None, output=count(event.get("eval_count"))
                )
        reply.blocks = [*([Block("text", "".join(text))] if text else []), *calls]
        return reply
