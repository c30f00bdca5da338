"""Gemini CLI: GEMINI.md files between markers, in the system text or the first message. It sends no session id."""

import re

from ..records.call import Call
from ..records.exchange import STATED_ROLE
from ..records.turn import Part, Reading, Traits
from ..texts.text import without
from .base import Profile, file_name, first_texts
from .loading import Loading
from .skill_lists import with_skills

NAME = "gemini-cli"

_VERSION = re.compile(r"GeminiCLI[\w-]{0,30}/v?(\d+\.\d+\.\d+)")
_STOCK = re.compile(r"\s*You are (?:Gemini CLI|an? (?:non-)?interactive CLI agent)")
_SETUP = "This is the Gemini CLI. We are setting up"
_FILE = re.compile(r"^--- Context from: ([^\n]{1,500}) ---\n", re.M)
_BEFORE_FILES = re.compile(
    r"^(?:# Contextual Instructions|<loaded_context>|---\n\n--- Context from: |--- Context from: )", re.M
)
_SUMMARY = "<state_snapshot>"


class GeminiCli(Profile):
    name = NAME
    traits = Traits(title="Gemini CLI")
    loading = Loading(always=(("GEMINI.md",),))
    priority = 30

    def read(self, call: Call) -> Reading | None:
        system, client = "\n".join(call.system), call.headers.get("user-agent", "")
        setup = next((text for text in first_texts(call) if _SETUP in text[:100]), "")
        if call.api != "gemini" or not (setup or client.startswith("GeminiCLI") or _STOCK.match(system)):
            return None
        version = _VERSION.search(client)
        reading = Reading(harness=NAME, version=version[1] if version else "")
        reading.session_key = str(call.options.get("session_id") or "")
        # Its telemetry leaves out the tools, and says what the call is for.
        if (stated := call.headers.get(STATED_ROLE)) in ("main", "subagent"):
            reading.role = "main" if stated == "main" else "subagent"
        elif not call.tools and not _STOCK.match(system):
            reading.role, reading.purpose = "side", "summary" if _SUMMARY in system else "helper"
        elif "complete_task" in call.tools:
            reading.role = "subagent"
        if reading.role != "main":
            reading.parts = [Part(name="Gemini CLI", text=system)] if system else []
            return reading
        files = _BEFORE_FILES.search(system)
        head = system[: files.start()] if files else system
        mend = "Set GEMINI_SYSTEM_MD on every resume."
        custom = Part(
            name="custom system prompt",
            text=head.strip(),
            owner="operator",
            slot="system prompt",
            mend=mend,
            replaces_stock=True,
        )
        parts = [Part(name="Gemini CLI", text=head) if _STOCK.match(head) else custom]
        parts += _files(system[len(head) :], "system") + [part for part in _files(setup, "user") if part.slot]
        parts = with_skills(parts, lambda location: "/builtin/" not in location, ".gemini/skills")
        reading.parts = [part for part in parts if part.text.strip()]
        reading.summary = next((text for text in first_texts(call) if _SUMMARY in text[:2000]), "")
        return reading

    def unwrap(self, text: str) -> str:
        if text.startswith(_SETUP):
            return ""
        for tag in ("session_context", "hook_context"):
            text = without(text, f"<{tag}>", f"</{tag}>")
        return text


def _files(text: str, role: str) -> list[Part]:
    parts, position = [], 0
    while start := _FILE.search(text, position):
        end = text.find(f"--- End of Context from: {start[1]} ---", start.end())
        if end < 0:
            break
        name, body = file_name(start[1]), text[start.end() : end].strip()
        parts.append(Part(name="Gemini CLI", text=text[position : start.end()], role=role))
        mend = "Put {name} back."
        operator = Part(
            name=name, text=body, owner="operator", role=role, slot=f"file:{start[1]}", mend=mend, about="rules"
        )
        parts.append(Part(name=name, text=body, owner="agent", role=role) if name == "MEMORY.md" else operator)
        position = end
    return [*parts, Part(name="Gemini CLI", text=text[position:], role=role)]
