"""Claude Code's output style: the operator's text amid its own, in the system prompt or in a later message."""

import re

from ..records.turn import Part
from .claude_layout import own_text_start

STYLE_SLOT = "style"

_HEADING = re.compile(r"^# Output Style: ([^\n]{1,100})\n", re.M)
_RESET = re.compile(r"^The output style was reset", re.M)
NEXT_NOTICE = re.compile(
    r"\n\n(?:The following (?:deferred tools|skills|MCP)|Available agent types|Today's date is"
    r"|[^\n]{1,100} output style is active)"
)
_MEND = "Set the same outputStyle on every resume."


def split_style(text: str) -> list[Part]:
    """The harness's text, with the operator's style as a part of its own if there is one."""
    heading = _HEADING.search(text)
    if heading is None or _is_built_in(heading[1], text):
        return [Part(name="Claude Code", text=text)]
    start = heading.end()
    end = own_text_start(text, start)
    if notice := NEXT_NOTICE.search(text, start, end):
        end = notice.start()
    # The role is always "system": which role carries the style depends on the model, and is no demotion.
    style = Part(
        name="output style",
        text=text[start:end].strip(),
        owner="operator",
        slot=STYLE_SLOT,
        mend=_MEND,
        switchable=True,
    )
    parts = Part(name="Claude Code", text=text[:start]), style, Part(name="Claude Code", text=text[end:])
    return [part for part in parts if part.text.strip()]


def without_style(text: str) -> str:
    return "".join(part.text for part in split_style(text) if part.owner == "harness")


def style_changes(notice: str) -> list[tuple[str, Part | None]]:
    """The style that a notice in the conversation sets. None when it returns to one of the harness's own."""
    if not _HEADING.search(notice) and not _RESET.search(notice):
        return []
    return [(STYLE_SLOT, next((part for part in split_style(notice) if part.owner == "operator"), None))]


def _is_built_in(name: str, text: str) -> bool:
    return name in ("Explanatory", "Learning") or f"# {name} Style Active" in text
