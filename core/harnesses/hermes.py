"""Hermes Agent: SOUL.md opens the prompt, and a project's rule file stands under "# Project Context"."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ..records.call import Call
from ..records.turn import ControlToken, Kind, Part, Reading, Traits
from .base import Profile, last_texts
from .general import session_key
from .templates import begun_as_template, is_from_template

NAME = "hermes"
TITLE = "Hermes Agent"

_OWN_START = re.compile(r"^You run on Hermes Agent \(by Nous", re.M)
_CONTEXT = re.compile(r"^# Project Context\n\nThe following project context files", re.M)
_RULE_FILES = (".hermes.md", "HERMES.md", "AGENTS.md", "agents.md", "CLAUDE.md", "claude.md", ".cursorrules")
_FILE = re.compile(rf"^## ((?:\S*/)?(?:{'|'.join(map(re.escape, _RULE_FILES))}|[\w.-]+\.mdc))\n", re.M)
_NOTES = re.compile(r"^═{20,}\n|^Conversation started: ", re.M)
_CUT = "\n[...truncated "
_PROFILE = re.compile(r"^Active Hermes profile: ([\w-]+)", re.M)
_HOST = re.compile(r"^(?:Host|User home directory): .*", re.M)
_SIDE_CALLS = {
    "Generate a short, descriptive title (": "title",
    "You are a summarization agent creating a context": "summary",
    "Review the conversation above and ": "memory",
}
_SOUL_MEND = "Put {name} back in Hermes' home, and start a new session: a resumed one replays its old prompt."
_RULES_MEND = "Put {name} back, and start a new session in its folder: a resumed one replays its old prompt."


class Hermes(Profile):
    name = NAME
    traits = Traits(title=TITLE)
    priority = 45

    def read(self, call: Call) -> Reading | None:
        prompt = "\n\n".join(call.leading())
        is_own = TITLE in prompt and bool(_OWN_START.search(prompt))  # The pattern alone is slow on a long prompt.
        for marker, purpose in _SIDE_CALLS.items():
            asked = any(text.startswith(marker) for text in (prompt, *last_texts(call)[-1:]))
            if asked and (is_own or (purpose != "memory" and not call.tools)):
                return Reading(harness=NAME, role="side", purpose=purpose)
        if not is_own:
            return None
        reading = Reading(harness=NAME, parts=list(_parts(prompt)), session_key=session_key(call), can_rewind=True)
        if profile := _PROFILE.search(prompt):
            reading.agent = profile[1]
            reading.home = f"{profile[1]} {_HOST.findall(prompt)[1:]}"
        if "\nYou are a focused subagent working on" in prompt:
            reading.role = "subagent"
        if not any(part.slot == "file:SOUL.md" for part in reading.parts):
            reading.emptied["file:SOUL.md"] = "SOUL.md is empty or gone, and the stock identity stands in its place"
        texts = (text for message in call.messages[:8] for text in message.texts)
        reading.summary = next((text for text in texts if text.startswith("[CONTEXT COMPACTION")), "")
        return reading

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        return "scheduled" if "You are running as a scheduled cron job." in unwrapped[:100] else None

    def refine(self, reading: Reading, message: str) -> None:
        reading.control_tokens += (ControlToken("[SILENT]", TITLE, "silence"),)
        # A job has no project folder unless it is given one.
        if reading.harness == NAME and reading.trigger == "scheduled":
            reading.omitted |= {f"file:{name}" for name in _RULE_FILES}


@lru_cache(maxsize=16)
def _parts(prompt: str) -> tuple[Part, ...]:
    own_start = [match.start() for match in _OWN_START.finditer(prompt)][-1]
    context = _CONTEXT.search(prompt, own_start)
    notes = _NOTES.search(prompt, context.end() if context else own_start)
    end = notes.start() if notes else len(prompt)
    files = list(_FILE.finditer(prompt, context.end(), end)) if context else []
    starts = [*(file.start() for file in files), end]
    parts = [_soul(prompt[:own_start].strip()), Part(name=TITLE, text=prompt[own_start : starts[0]])]
    for file, following in zip(files, starts[1:], strict=True):
        text = prompt[file.end() : following].strip()
        rules = Part(name=file[1], text=text, owner="operator", slot=f"file:{file[1]}", mend=_RULES_MEND, about="rules")
        parts.append(replace(rules, cut=_CUT in text))
    parts.append(Part(name="memory and session", text=prompt[end:], owner="agent"))
    return tuple(part for part in parts if part.text.strip())


def _soul(text: str) -> Part:
    soul = Part(name="SOUL.md", text=text, owner="operator", slot="file:SOUL.md", mend=_SOUL_MEND, about="character")
    if is_from_template(text, NAME):
        soul = begun_as_template(soul, NAME)
    if soul.is_template:
        return Part(name=TITLE, text=text)
    return replace(soul, cut=_CUT in text)
