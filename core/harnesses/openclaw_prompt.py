"""Cuts OpenClaw's prompt into its own text and the workspace files, which it pastes in with no end markers."""

import re
from functools import lru_cache

from ..records.turn import Part
from ..texts import lazy
from .base import file_name
from .folder import folder_in
from .openclaw_workspace import ANCHOR_FILES
from .skill_lists import with_skills
from .templates import begun_as_template

OWN = "OpenClaw"
INTERNAL_CONTEXT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
"""Around the status that it adds to a message, also through a hook of Claude Code's."""
RUNTIME = lazy.pattern(r"^Runtime: (?:name=[^\n]{0,200}? \| )?agent=.*", re.M)

# In the order of the releases that head a file with its bare name.
_STEMS = ("AGENTS", "SOUL", "TOOLS", "IDENTITY", "USER", "HEARTBEAT", "BOOTSTRAP", "BOOT", "MEMORY", "memory")
_FILES = [f"{stem}.md" for stem in _STEMS]

_PROMPT_START = lazy.pattern(
    r"^(?:<!-- openclaw:|You are [^\n]{0,60}running inside (?:OpenClaw|Clawdbot|Moltbot))", re.M
)
_CONTEXT_START = lazy.pattern(r"^# (?:Dynamic )?Project Context[ \t]*$", re.M)
_FILE = lazy.pattern(r"^## ((?:[/~]|[A-Za-z]:[\\/]|\\\\)[^\n]{0,400}\.md|[\w./-]{1,200}\.md)[ \t]*$", re.M)
_BOUNDARY = lazy.pattern(r"^(?:<!-- /?(?:openclaw:|OPENCLAW_)|# Dynamic Project Context)", re.M)
_FIRST_SECTIONS = ("Silent Replies", "Temporal Context")
_SECTION = lazy.pattern(
    r"^## (Silent Replies|Temporal Context|Heartbeats|Messaging|Control UI Embed|Assistant Output Directives"
    r"|(?:Group Chat|Subagent|Conversation) Context|Inbound Context.*|Runtime)[ \t]*$",
    re.M,
)
_CUT = lazy.pattern(
    r"^\[\.\.\.truncated, read |^…\(truncated |\[…truncated \d+\+\d+/\d+\]|^\[Policy digest from ", re.M
)
_TEMPLATE = lazy.pattern(r"# (?:SOUL\.md - Who You Are|IDENTITY\.md - Who Am I|AGENTS\.md - Your Workspace)")

type Heading = re.Match[str]


def prompt_start(text: str) -> int | None:
    """Where OpenClaw's prompt begins. A plug-in may change its first line, so its layout counts too."""
    if "OpenClaw" not in text and "\nRuntime: " not in text:
        return None
    if match := _PROMPT_START.search(text):
        return match.start()
    return 0 if RUNTIME.search(text) and "\n## Workspace" in text else None


@lru_cache(maxsize=32)
def prompt_parts(prompt: str, mend: str = "") -> tuple[Part, ...]:
    context = _CONTEXT_START.search(prompt)
    headings = _file_headings(prompt, context.end()) if context else []
    # Hooks and personal profiles add files of the same name from other folders. The workspace's own is the anchor.
    nearest = {file_name(heading[1]): heading for heading in sorted(headings, key=lambda h: -len(h[1]))}
    parts, position = [], 0
    for index, heading in enumerate(headings):
        following = headings[index + 1].start() if index + 1 < len(headings) else len(prompt)
        end = _file_end(prompt, heading.end(), following)
        name = file_name(heading[1])
        own = nearest[name] is heading and not re.search(r"[\\/]users[\\/][^\\/]+[\\/]USER\.md$", heading[1])
        parts.append(Part(name=OWN, text=prompt[position : heading.end()], holds_files=True))
        parts.append(_file_part(name if own else heading[1], prompt[heading.end() : end].strip(), mend))
        position = end
    parts.append(Part(name=OWN, text=prompt[position:], holds_files=True))
    workspace = _folder(headings[0]) if headings else ""
    places = _operators_skills(workspace or folder_in(parts[0].text))
    parts = with_skills(parts, places.search, "the workspace's skills folder")
    return tuple(part for part in parts if part.text.strip())


def _operators_skills(workspace: str) -> re.Pattern[str]:
    """Where the operator keeps them. OpenClaw's own lie wherever it is installed, and a home folder shows as `~`."""
    name = re.escape(file_name(workspace) or "workspace")
    return re.compile(rf"^(?!.*/node_modules/).*/(?:{name}|\.openclaw[\w-]*|\.agents)/skills/")


def _file_headings(prompt: str, start: int) -> list[Heading]:
    """A file's own `## NOTES.md` looks like OpenClaw's headings. The first is surely OpenClaw's and shows the style."""
    found = list(_FILE.finditer(prompt, start))
    if not found or not _folder(found[0]):
        return _in_order([heading for heading in found if heading[1] in _FILES])
    workspace = _folder(found[0])
    return [
        heading
        for heading in found
        if _folder(heading) == workspace or (_folder(heading).startswith(workspace) and file_name(heading[1]) in _FILES)
    ]


def _folder(heading: Heading) -> str:
    return heading[1].removesuffix(file_name(heading[1]))


def _in_order(found: list[Heading]) -> list[Heading]:
    """The longest run in OpenClaw's order. In a tie the later wins: it is AGENTS.md that describes the other files."""

    def merit(run: list[Heading]) -> tuple[int, int, int]:
        spaced = sum(heading.string.startswith("\n\n", heading.end()) for heading in run)
        return len(run), spaced, sum(heading.start() for heading in run)

    if not found:
        return []
    first = _FILES.index(found[0][1])
    best = {first: found[:1]}
    for heading in found[1:]:
        if (rank := _FILES.index(heading[1])) > first:
            run = [*max((run for end, run in best.items() if end < rank), key=merit), heading]
            best[rank] = max(run, best.get(rank, []), key=merit)
    return max(best.values(), key=merit)


def _file_end(prompt: str, start: int, following: int) -> int:
    """A file may use one of OpenClaw's headings itself. OpenClaw's comes later, and only after the last file."""
    boundary = _BOUNDARY.search(prompt, start, following)
    if not boundary and following < len(prompt):
        return following
    end = boundary.start() if boundary else following
    last = {match[1]: match.start() for match in _SECTION.finditer(prompt, start, end)}
    if first := [last[name] for name in _FIRST_SECTIONS if name in last]:
        return min(first)
    return end if boundary else min(last.values(), default=end)


def _file_part(name: str, text: str, mend: str) -> Part:
    if text.startswith(("[MISSING] Expected at:", "[UNREADABLE: ")):
        return Part(name=name, text=text, slot=f"file:{name}")
    if name not in ANCHOR_FILES:
        return Part(name=name, text=text, owner="agent")
    file = Part(
        name=name,
        text=text,
        owner="operator",
        slot=f"file:{name}",
        mend=mend or "Put {name} back in the agent's workspace.",
        about=ANCHOR_FILES[name],
        cut=bool(_CUT.search(text)),
    )
    return begun_as_template(file, "openclaw") if _TEMPLATE.search(text[:400]) else file
