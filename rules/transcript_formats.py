"""What one record of each harness's transcript adds to a session. A record of the wrong shape may raise."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from .sessions import Event, Session, looks_failed, person_events, rule_texts, texts_of
from .shell import as_script


@dataclass
class Draft:
    id: str
    source: str
    started: float = 0.0
    directory: str = ""
    remote: str = ""
    is_subagent: bool = False
    size: int = 0
    events: list[Event] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    """The tool's name by the id of its call."""
    usage: dict[str, int] = field(default_factory=dict)
    """Tokens by reply, since one reply may be written as several records."""
    rules: list[str] = field(default_factory=list)
    """The rule files that were sent, where the transcript keeps every one."""
    latest_call: int | None = None
    """Its place among the events."""
    command_failed: bool = False
    """Whether a command has failed that the next result answers for."""

    def begin(self, name: Any, directory: Any, time: str) -> None:
        if not self.directory and isinstance(directory, str):
            self.id, self.directory = str(name or self.id), directory
            self.started = datetime.fromisoformat(time).timestamp()

    def say(self, role: str, content: Any) -> None:
        texts = [_encodable(text) for text in texts_of(content)]
        if role == "user":
            self.events += person_events(texts)
        elif role == "assistant":
            self.events += [Event("agent", text.strip()) for text in texts if text.strip()]

    def call(self, key: Any, tool: Any, arguments: Any) -> None:
        self.tools[str(key)] = str(tool)
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        self.latest_call = len(self.events)
        self.events.append(Event("tool_call", _encodable(text), str(tool)))

    def ran(self, command: Any, failed: bool) -> None:
        """A command that the latest call started from its own code."""
        if self.latest_call is not None:
            call = self.events[self.latest_call]
            self.events[self.latest_call] = replace(call, ran=(*call.ran, _encodable(as_script(command))))
            self.command_failed |= failed

    def result(self, key: Any, content: Any, flagged: Any = False) -> None:
        text = _encodable("\n".join(texts_of(content)))
        failed = bool(flagged) or self.command_failed or looks_failed(text)
        self.events.append(Event("tool_result", text, self.tools.get(str(key), ""), failed))
        self.command_failed = False

    def count(self, key: Any, usage: Any, *names: str) -> None:
        self.usage[str(key)] = sum(int((usage or {}).get(name) or 0) for name in names)

    def session(self) -> Session:
        tokens = sum(self.usage.values())
        return Session(self.id, self.source, self.started, self.events, self.size, self.rules or None, tokens)


def _encodable(text: str) -> str:
    """Harnesses cut long output in the middle of an emoji, and half of one cannot be written as UTF-8."""
    return text.encode(errors="replace").decode()


def _blocks(content: Any) -> list[dict[str, Any]]:
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def claude_code(draft: Draft, line: Any) -> None:
    if line["type"] == "attachment" and line["attachment"].get("type") == "queued_command":
        # What a person types while the agent is at work. A background task's notice is queued the same way.
        if line["attachment"].get("commandMode", "prompt") != "prompt" or line["attachment"].get("isMeta"):
            return
        line = line | {"type": "user", "message": {"content": line["attachment"]["prompt"]}}
    if line["type"] not in ("user", "assistant") or line.get("isSidechain"):
        return
    draft.begin(line.get("sessionId"), line.get("cwd"), line.get("timestamp"))
    if line.get("isMeta") or line.get("isCompactSummary"):
        return
    message = line["message"]
    draft.say(line["type"], message["content"])
    for block in _blocks(message["content"]):
        if block.get("type") == "tool_use":
            draft.call(block.get("id"), block["name"], block.get("input"))
        elif block.get("type") == "tool_result":
            draft.result(block.get("tool_use_id"), block.get("content"), block.get("is_error"))
    names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
    draft.count(message.get("id") or line.get("uuid"), message.get("usage"), *names)


def codex(draft: Draft, line: Any) -> None:
    item = line["payload"]
    match line["type"], item.get("type"):
        case "session_meta", _ if "subagent" in (item.get("source") or ""):
            draft.is_subagent = True
        case "session_meta", _:
            draft.remote = str((item.get("git") or {}).get("repository_url") or "")
            draft.begin(item.get("id"), item.get("cwd"), line.get("timestamp"))
        case "response_item", "message":
            draft.say(item["role"], item["content"])
            if item["role"] == "user":
                draft.rules += rule_texts(texts_of(item["content"]))
        case "response_item", "function_call" | "custom_tool_call":
            draft.call(item.get("call_id"), item["name"], item.get("arguments", item.get("input")))
        case "response_item", "function_call_output" | "custom_tool_call_output":
            draft.result(item.get("call_id"), item["output"])
        case "response_item", "local_shell_call":
            draft.call(item.get("call_id"), "shell", item["action"])
        case "event_msg", "item_completed" if item["item"]["type"] == "CommandExecution":
            _codex_command(draft, item["item"])
        case "event_msg", "token_count" if item.get("info"):
            draft.count("total", item["info"]["total_token_usage"], "input_tokens", "output_tokens")


def _codex_command(draft: Draft, command: Any) -> None:
    """Newer models start commands from JavaScript, which may build them and may hide their exit status."""
    is_a_call_itself = command.get("id") in draft.tools
    is_the_persons = command.get("source") == "user_shell"
    if not is_a_call_itself and not is_the_persons:
        draft.ran(command["command"], bool(command.get("exit_code")))


def pi(draft: Draft, line: Any) -> None:
    if line["type"] == "session":
        draft.begin(line.get("id"), line.get("cwd"), line.get("timestamp"))
    if line["type"] != "message":
        return
    message = line["message"]
    if message["role"] == "toolResult":
        draft.result(message.get("toolCallId"), message["content"], message.get("isError"))
        return
    draft.say(message["role"], message["content"])
    for block in _blocks(message["content"]):
        if block.get("type") == "toolCall":
            draft.call(block.get("id"), block["name"], block.get("arguments"))
    draft.count(line.get("id"), message.get("usage"), "input", "output", "cacheRead", "cacheWrite")


def opencode(draft: Draft, message: Any, part: Any) -> None:
    if part["type"] == "text" and not part.get("synthetic") and message.get("summary") is not True:
        draft.say(message["role"], part["text"])
    elif part["type"] == "tool":
        state = part["state"]
        draft.call(part.get("callID"), part["tool"], state.get("input"))
        if state["status"] in ("completed", "error"):
            failed = state["status"] == "error" or (state.get("metadata") or {}).get("exit")
            draft.result(part.get("callID"), state.get("output") or state.get("error"), failed)
    elif part["type"] == "step-finish":
        draft.count(len(draft.usage), part["tokens"], "input", "output", "reasoning")
        draft.count(len(draft.usage), part["tokens"].get("cache"), "read", "write")
