"""pi: a preamble and tagged sections, which later system messages update or remove."""

import re

from ..records.call import Call
from ..records.turn import Part, Reading, Traits
from .base import Profile, file_name, first_texts
from .general import general_parts, session_key
from .loading import Loading

NAME = "pi"

_VERSION = re.compile(r"pi/(\d+\.\d+\.\d+)")
_STOCK = re.compile(r"\s*You are an? [^\n]{0,60} inside pi, ")
_OPENING_TAG = re.compile(r"^<(tools|rules|docs|addendum|project_context|skills|model|cwd)>\n", re.M)
_CHANGE = re.compile(r'^(Updated|Removed) system prompt section "([\w-]{1,60})"[:.]', re.M)
_FILE = re.compile(r'^<project_instructions path="([^"\n]{1,500})">\n', re.M)
_SUMMARISER = re.compile(r"\s*You are a context summari[sz]ation ")
_SUMMARY = "The conversation history before this point was compacted"

_OPERATORS = {
    "preamble": ("custom system prompt", "Pass --system-prompt on every resume, or keep it in SYSTEM.md."),
    "addendum": ("appended prompt", "Pass --append-system-prompt on every resume, or keep it in APPEND_SYSTEM.md."),
}


class Pi(Profile):
    name = NAME
    traits = Traits(title="pi")
    loading = Loading(always=(("AGENTS.override.md", "AGENTS.md", "CLAUDE.md"),))
    priority = 40

    def read(self, call: Call) -> Reading | None:
        leading, version = call.leading(), _VERSION.match(call.headers.get("user-agent", ""))
        is_named = version or call.headers.get("user-agent") == NAME
        prompt = "\n\n".join(text for text in leading if not text.startswith("You are Claude Code, Anthropic's"))
        if (
            not (is_named or _STOCK.match(prompt) or ("\n</model>\n" in prompt and "\n<cwd>\n" in prompt))
            or "inside OpenClaw" in prompt[:200]
        ):
            return None
        privileged = call.privileged()
        reading = Reading(harness=NAME, version=version[1] if version else "", session_key=session_key(call))
        reading.can_rewind = True
        reading.summary = next((text for text in first_texts(call) if text.startswith(_SUMMARY)), "")
        sections = _sections(prompt)
        if not call.tools and _SUMMARISER.match(prompt):
            reading.role, reading.purpose = "side", "summary"
            reading.parts = [Part(name=NAME, text=prompt)]
            return reading
        if len(sections) == 1:
            reading.parts = general_parts(privileged)
            return reading
        for _, text in privileged[len(leading) :]:
            _apply(text, sections)
        role = privileged[0][0]
        reading.parts = [part for name, text in sections.items() for part in _parts(name, text, role) if part.text]
        return reading


def _sections(prompt: str) -> dict[str, str]:
    first = _OPENING_TAG.search(prompt)
    sections = {"preamble": prompt[: first.start() if first else None].strip()}
    position = 0
    while (start := _OPENING_TAG.search(prompt, position)) and (
        end := prompt.find(f"\n</{start[1]}>", start.end() - 1)
    ) > 0:
        sections[start[1]], position = prompt[start.end() : end].strip(), end
    return sections


def _apply(message: str, sections: dict[str, str]) -> None:
    _, *changes = _CHANGE.split(message)
    for verb, name, text in zip(changes[::3], changes[1::3], changes[2::3], strict=True):
        sections[name] = (
            text.strip().removeprefix(f"<{name}>").removesuffix(f"</{name}>").strip() if verb == "Updated" else ""
        )


def _parts(section: str, text: str, role: str) -> list[Part]:
    if section in _OPERATORS and not (section == "preamble" and _STOCK.match(text)):
        name, mend = _OPERATORS[section]
        return [
            Part(
                name=name,
                text=text,
                owner="operator",
                role=role,
                slot=section,
                mend=mend,
                replaces_stock=section == "preamble",
            )
        ]
    if section != "project_context":
        return [Part(name=f"pi: {section}", text=text, role=role)]
    _, *files = _FILE.split(text)
    bodies = (body.rpartition("</project_instructions>")[0].strip() for body in files[1::2])
    return [
        Part(
            name=file_name(path),
            text=body,
            owner="operator",
            role=role,
            slot=f"file:{path}",
            mend="Put {name} back.",
            about="rules",
        )
        for path, body in zip(files[::2], bodies, strict=True)
    ]
