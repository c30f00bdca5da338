"""opencode: an agent's prompt in place of the default, the environment, then files with no end marker."""

import re

from ..records.call import Call
from ..records.turn import Part, Reading, Traits
from .base import Profile, file_name, first_texts
from .general import general_parts, session_key
from .loading import Loading
from .skill_lists import with_skills

NAME = "opencode"

_VERSION = re.compile(r"opencode/(\d+\.\d+\.\d+)")
# Each family of models has a default of its own. A persona that only mentions opencode is not one of them.
_STOCK = re.compile(r"\s*You are (?:(?:an|a|the) [^\n]{0,30})?(?:opencode|OpenCode)\b")
_UNNAMED_STOCK = "You are an AI coding agent. Help the user"
_ENVIRONMENT = re.compile(
    r"^(?:You are powered by the model named |Here is some useful information about the env)", re.M
)
_FILE = re.compile(r"^Instructions from: (\S[^\n]{0,500})\n", re.M)
_AFTER_FILES = re.compile(r"^(?:Skills provide specialized instructions|<available_skills>|<mcp_instructions>)", re.M)
_SIDE = re.compile(r"(title)|[Ss]ummar")
_SUMMARY = "What did we do so far?"


class Opencode(Profile):
    name = NAME
    traits = Traits(title="opencode")
    loading = Loading(always=(("AGENTS.md",),))
    priority = 10

    def read(self, call: Call) -> Reading | None:
        headers, leading = call.headers, call.leading()
        prompt = "\n".join(text for text in leading if not text.startswith("You are Claude Code, Anthropic's"))
        version = _VERSION.search(headers.get("user-agent", ""))
        laid_out = (
            "\nHere is some useful information about the environment you are running in:\n<env>\n  Working" in prompt
        )
        if not (version or laid_out or _STOCK.match(prompt) or "x-opencode-session-id" in headers):
            return None
        key = (
            headers.get("x-opencode-session-id") or session_key(call) or str(call.options.get("prompt_cache_key") or "")
        )
        reading = Reading(harness=NAME, version=version[1] if version else "", session_key=key)
        reading.can_rewind = True
        environment = _ENVIRONMENT.search(prompt)
        if parent := headers.get("x-parent-session-id") or headers.get("x-opencode-parent-session-id"):
            reading.role, reading.session_key, reading.agent = "subagent", parent, key
        if not call.tools and not environment:
            side = _SIDE.search(prompt[:300])
            reading.role, reading.purpose = "side", "helper" if side is None else side[1] or "summary"
            reading.parts = [Part(name=NAME, text=prompt)]
        elif environment:
            reading.parts = _parts(prompt, environment.start(), call.privileged()[0][0])
        else:
            reading.parts = general_parts(call.privileged())
        if _SUMMARY in first_texts(call):
            reading.summary = next((text for m in call.messages[:4] if m.role == "assistant" for text in m.texts), "")
        return reading


def _parts(prompt: str, environment: int, role: str) -> list[Part]:
    head = prompt[:environment].strip()
    agent = Part(
        name="agent prompt",
        text=head,
        owner="operator",
        role=role,
        slot="agent",
        mend="Pass --agent on every resume.",
        replaces_stock=True,
    )
    trailer = _AFTER_FILES.search(prompt, environment)
    end = trailer.start() if trailer else len(prompt)
    own, *files = _FILE.split(prompt[environment:end])
    parts = [
        Part(name=NAME, text=head, role=role) if _STOCK.match(head) or head.startswith(_UNNAMED_STOCK) else agent,
        Part(name=NAME, text=own, role=role),
    ]
    mend = "Put {name} back, and keep it among opencode's instructions."
    for path, text in zip(files[::2], files[1::2], strict=True):
        parts.append(
            Part(
                name=file_name(path),
                text=text.strip(),
                owner="operator",
                role=role,
                slot=f"file:{path}",
                mend=mend,
                about="rules",
            )
        )
    parts.append(Part(name=NAME, text=prompt[end:], role=role))
    parts = with_skills(parts, lambda location: location != "<built-in>", ".opencode/skills")
    return [part for part in parts if part.text.strip()]
