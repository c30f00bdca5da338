"""nanobot: its workspace files stand between two rulers, after its own opening section."""

import re
from functools import lru_cache

from ..records.call import Call
from ..records.turn import Kind, Part, Reading, Subject, Traits
from ..texts.text import without
from .base import Profile, last_texts
from .templates import begun_as_template, is_from_template

NAME = "nanobot"

_OWN = re.compile(r"^- Long-term memory: (?P<workspace>.*?)memory/MEMORY\.md", re.M)
_FILES: dict[str, Subject] = {"AGENTS.md": "rules", "SOUL.md": "character", "USER.md": "notes"}
_FILE = re.compile(rf"\n\n## ({'|'.join(map(re.escape, [*_FILES, 'TOOLS.md']))})\n\n")
_NEXT_SECTION = re.compile(
    r"\n\n---\n\n(?:# (?:Tool Usage Notes|Current Project|Memory|Active Skills|Skills|Recent History)\n|\[Archived )"
)
_SUMMARY = "[Archived Context Summary]\n"
_SCHEDULED = ("You are running Dream.", "The scheduled time has arrived. Execute")


class Nanobot(Profile):
    """Its `x-session-affinity` is new in each process, and so names no conversation."""

    name = NAME
    traits = Traits(title=NAME)
    priority = 46

    def read(self, call: Call) -> Reading | None:
        prompt = "\n\n".join(call.leading())
        if prompt.startswith("You are a notification gate for a background"):
            return Reading(harness=NAME, role="side", purpose="notification check")
        if prompt.startswith("# Subagent\n") and "spawned by the main agent" in prompt[:300]:
            return Reading(harness=NAME, role="subagent", parts=[Part(name=NAME, text=prompt)])
        own = _OWN.search(prompt[:3000])
        if own is None or "## Runtime\n" not in prompt[: own.start()]:
            return None
        if any(text.startswith("Create a compact replacement checkpoint") for text in last_texts(call)):
            return Reading(harness=NAME, role="side", purpose="summary")
        reading = Reading(harness=NAME, parts=list(_parts(prompt)), summary=prompt.partition(_SUMMARY)[2])
        if own["workspace"]:
            reading.agent, reading.home = NAME, own["workspace"]
        if any(part.name == "SOUL.md" and part.owner != "operator" for part in reading.parts):
            reading.emptied["file:SOUL.md"] = "nanobot's stock SOUL.md stands in its place, as after a deletion"
        return reading

    def unwrap(self, text: str) -> str:
        return without(text, "[Runtime Context — metadata", "[/Runtime Context]")

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        if unwrapped.startswith("[Your response will be delivered directly to the user's"):
            return "heartbeat"
        return "scheduled" if unwrapped.startswith(_SCHEDULED) else None


@lru_cache(maxsize=16)
def _parts(prompt: str) -> tuple[Part, ...]:
    following = _NEXT_SECTION.search(prompt)
    end = following.start() if following else len(prompt)
    opening, *files = _FILE.split(prompt[:end])
    parts = [_file(name, text.strip()) for name, text in zip(files[::2], files[1::2], strict=True)]
    return Part(name=NAME, text=opening), *parts, Part(name=NAME, text=prompt[end:])


def _file(name: str, text: str) -> Part:
    if name not in _FILES:
        return Part(name=name, text=text)
    mend = "Put {name} back in nanobot's workspace."
    file = Part(name=name, text=text, owner="operator", slot=f"file:{name}", mend=mend, about=_FILES[name])
    if is_from_template(text, NAME):
        file = begun_as_template(file, NAME)
    return Part(name=name, text=text) if file.is_template else file
