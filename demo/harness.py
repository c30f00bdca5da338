"""A scripted harness whose requests have the shape of Claude Code's."""

import json
from collections.abc import Iterable
from typing import Any

import httpx

from .prompts import VERSION, system_blocks

type Json = dict[str, Any]

MODEL = "scripted-model"
TOOLS = [
    {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": keys},
    }
    for name, description, keys in (
        ("Bash", "Run a shell command and return its output.", ["command"]),
        ("Read", "Return the text of a file.", ["file_path"]),
        ("Write", "Replace the text of a file.", ["file_path", "content"]),
        ("Grep", "List the lines that match a pattern.", ["pattern"]),
    )
]


class ScriptedHarness:
    """One session. It keeps the history, but the persona must be passed on every call: that is the trap."""

    def __init__(self, client: httpx.Client, session: str) -> None:
        self.client = client
        self._session = session
        self._history: list[Json] = []

    def send(self, text: str, persona: str | None) -> None:
        """Send `text` as the user's message, or as the result of the tool that the last reply called."""
        last = self._history[-1]["content"][-1] if self._history else {}
        block = {"type": "text", "text": text}
        if last.get("type") == "tool_use":
            block = {"type": "tool_result", "tool_use_id": last["id"], "content": text}
        self._history.append({"role": "user", "content": [block]})
        headers = {
            "user-agent": f"claude-cli/{VERSION} (external, sdk-cli)",
            "x-claude-code-session-id": self._session,
            "anthropic-version": "2023-06-01",
            "x-api-key": "not-a-real-key",
        }
        with self.client.stream("POST", "/v1/messages?beta=true", json=self._body(persona), headers=headers) as reply:
            content = _read_content(reply.raise_for_status().iter_lines())
        self._history.append({"role": "assistant", "content": content})

    def _body(self, persona: str | None) -> Json:
        return {
            "model": MODEL,
            "messages": self._history,
            "system": [{"type": "text", "text": text} for text in system_blocks(persona)],
            "tools": TOOLS,
            "metadata": {"user_id": json.dumps({"session_id": self._session})},
            "max_tokens": 4096,
            "stream": True,
        }


def _read_content(lines: Iterable[str]) -> list[Json]:
    blocks: list[Json] = []
    filling = ""
    for event in (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")):
        match event:
            case {"type": "content_block_start", "content_block": block}:
                blocks.append(block)
                filling = ""
            case {"delta": {"text": part} | {"partial_json": part}}:
                filling += part
            case {"type": "content_block_stop"}:
                blocks[-1] |= {"input": json.loads(filling)} if "input" in blocks[-1] else {"text": filling}
    return blocks
