"""Turns scripted conversations into calls in OpenAI chat completions, Responses or Anthropic Messages."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from anchorwatch.core.records.exchange import Request, Response

Json = dict[str, Any]
CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"
MODELS = {CHAT: "gpt-4o", RESPONSES: "gpt-4.1", MESSAGES: "claude-sonnet-4-5"}


@dataclass(frozen=True)
class Bot:
    wire: str
    system: str
    script: str = ""  # A question and its answer to a line, with " | " between them.
    tools: tuple[str, ...] = ()  # Each is a name and its one parameter.


@dataclass
class Chat:
    traffic: "Traffic"
    bot: Bot
    system: str
    line: int = 0
    role: str = "system"
    history: list[Json] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    stored: bool = False  # The provider keeps the history, and each call names the previous response.

    def add(self, text: str, role: str = "user") -> "Chat":
        self.history.append({"role": role, "content": text})
        return self

    def answer(self, text: str) -> "Chat":
        said: Json = {"role": "assistant", "content": text}
        if self.bot.wire == RESPONSES:
            said |= {"type": "message", "content": [{"type": "output_text", "text": text}]}
        if self.bot.wire == MESSAGES:
            said["content"] = [{"type": "text", "text": text}]
        self._send(said, used_tool=False)
        return self

    def talk(self, turns: int = 1, prefix: str = "") -> "Chat":
        """A person asks the next questions of the script."""
        lines = self.bot.script.splitlines()
        for _ in range(turns):
            question, answer = lines[self.line % len(lines)].split(" | ")
            self.line += 1
            self.traffic.wait(self.traffic.random.uniform(15, 70))
            self.add(prefix + question).answer(answer)
        return self

    def use(self, name: str, value: str, result: str) -> "Chat":
        """The model calls a tool, and the result joins the history."""
        call = f"call_{self.traffic.random.getrandbits(64):016x}"
        arguments = {dict(map(str.split, self.bot.tools))[name]: value}
        function = {"name": name, "arguments": json.dumps(arguments)}
        said: Json
        got: Json
        if self.bot.wire == CHAT:
            calls = [{"id": call, "type": "function", "function": function}]
            said = {"role": "assistant", "content": None, "tool_calls": calls}
            got = {"role": "tool", "tool_call_id": call, "content": result}
        elif self.bot.wire == RESPONSES:
            said = {"type": "function_call", "call_id": call, **function}
            got = {"type": "function_call_output", "call_id": call, "output": result}
        else:
            blocks = [{"type": "tool_use", "id": call, "name": name, "input": arguments}]
            said = {"role": "assistant", "content": blocks}
            got = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result}]}
        self._send(said, used_tool=True)
        self.history.append(got)
        return self

    def request(self) -> Json:
        wire = self.bot.wire
        body: Json = {"model": MODELS[wire], "input" if wire == RESPONSES else "messages": self.history}
        if wire == MESSAGES:
            body["max_tokens"] = 2048
        if self.system and wire == CHAT:
            body["messages"] = [{"role": self.role, "content": self.system}, *self.history]
        elif self.system:
            body["system" if wire == MESSAGES else "instructions"] = self.system
        if self.bot.tools:
            body["tools"] = [_tool(wire, *tool.split()) for tool in self.bot.tools]
        return body | self.extra

    def _send(self, said: Json, used_tool: bool) -> None:
        body = self.request()
        name = f"resp_{self.traffic.random.getrandbits(64):016x}"
        read, written = len(json.dumps(body)) // 4, len(json.dumps(said)) // 4
        reply: Json = {"id": name, "model": body["model"], "usage": {"input_tokens": read, "output_tokens": written}}
        if self.bot.wire == CHAT:
            choice = {"index": 0, "message": said, "finish_reason": "tool_calls" if used_tool else "stop"}
            usage = {"prompt_tokens": read, "completion_tokens": written}
            reply |= {"object": "chat.completion", "choices": [choice], "usage": usage}
        elif self.bot.wire == RESPONSES:
            reply |= {"object": "response", "status": "completed", "output": [said]}
        else:
            reply |= {"type": "message", **said, "stop_reason": "tool_use" if used_tool else "end_turn"}
        self.traffic.record(self.bot.wire, body, reply)
        self.history.append(said)
        if self.stored:
            self.history, self.extra["previous_response_id"] = [], name


def _tool(wire: str, name: str, parameter: str) -> Json:
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    tool = {"name": name, "description": f"{name.replace('_', ' ').capitalize()}, given the {parameter}."}
    if wire == MESSAGES:
        return {**tool, "input_schema": schema}
    if wire == RESPONSES:
        return {"type": "function", **tool, "parameters": schema}
    return {"type": "function", "function": {**tool, "parameters": schema}}


class Traffic:
    """The calls of one case, on one clock."""

    def __init__(self) -> None:
        self.calls: list[tuple[Request, Response]] = []
        self.random = Random(1)
        self.now = 1_780_000_000.0

    def wait(self, seconds: float) -> None:
        self.now += seconds

    def record(self, wire: str, body: Json, reply: Json, status: int = 200) -> None:
        host = "api.anthropic.com" if wire == MESSAGES else "api.openai.com"
        name, start = f"{len(self.calls):016x}", self.now
        self.wait(self.random.uniform(0.7, 1.6))
        request = Request(id=name, time=start, url=f"https://{host}/v1/{wire}", body=json.dumps(body).encode())
        self.calls.append((request, Response(id=name, time=self.now, status=status, body=json.dumps(reply).encode())))
        self.wait(0.1)

    def chat(self, bot: Bot, **options: Any) -> Chat:
        return Chat(self, bot, **{"system": bot.system, **options})

    def turns(self, bot: Bot, systems: list[str], **options: Any) -> None:
        """One conversation, with a turn for each system prompt."""
        chat = self.chat(bot, **options)
        for chat.system in systems:
            chat.talk()

    def sessions(self, bot: Bot, systems: list[str], turns: int = 2) -> None:
        """A conversation for each system prompt, some minutes apart, each with another opening question."""
        for number, system in enumerate(systems):
            self.chat(bot, system=system, line=3 * number).talk(turns)
            self.wait(self.random.uniform(120, 900))


Case = Callable[[Traffic], None]
