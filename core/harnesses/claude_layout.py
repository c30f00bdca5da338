"""Where Claude Code's own system prompt ends and the operator's appended text begins. Nothing delimits the two."""

import re
from typing import NamedTuple

from ..persona import identity_sentence

_STOCK = (
    "\n# Doing tasks\n",
    "\n# Tone and style\n",
    "\n# Harness\n",
    "\n# Environment\n",
    "\n# Context management\n",
    "\n# Using your tools\n",
    "\n# Tool usage policy\n",
    "\nIMPORTANT: Assist with ",
    "\n<env>\nWorking directory:",
)
_BARE = re.compile(r"\s*CWD: .*\nDate: .*")
_ENVIRONMENT = re.compile(
    r"^(?:# Environment\n|Here is useful information about the environment|# Context management\n)", re.M
)
_TRAILER = re.compile(r"^(?:gitStatus: |directoryStructure: )", re.M)

# How the paragraphs begin that Claude Code puts after its environment section, by release, model and option.
_OWN_PARAGRAPHS = (
    "# Context management\n",
    "# Environment\n",
    "# Language\nAlways respond in",
    "<claude_background_info>",
    "<fast_mode_info>",
    "<total_tokens>",
    "Ask before you start only",
    "Assistant knowledge cutoff",
    "Ending your turn stops",
    "Here is useful information about",
    "If asked to build a copy",
    "IMPORTANT: Always use the TodoWrite",
    "IMPORTANT: Assist with ",
    "IMPORTANT: Refuse to write",
    "Length limits: keep text",
    "The reasoning effort setting",
    "The user can inspect and undo",
    "The user knows their situation",
    "When making function calls using",
    "When one part of a task",
    "When working with tool results",
    "When you have enough information",
    "You are powered by the model",
    "You can use the following tools without",
    "Answer the user's request using the relevant",
)
# Sections of its own with many paragraphs, some written by an MCP server or an editor.
_OWN_SECTIONS = (
    "# Claude in Chrome",
    "# Code References",
    "# Function Result Clearing",
    "# MCP Server Instructions",
    "# Scratchpad Directory",
    "# VSCode Extension Context",
)
_HARNESS_VOICE = re.compile(r"\bthe user\b|\btools?\b|\btasks?\b|\byour turn\b|\bClaude\b|^<", re.I)


class Layout(NamedTuple):
    head: str
    appended: str
    trailer: str
    doubt: int = 0
    """How many leading characters of the appended text could be paragraphs of a release that we have not seen."""


def is_stock(text: str) -> bool:
    return sum(marker in text for marker in _STOCK) >= 2 or bool(_BARE.match(text))


def layout(text: str, flagged: bool) -> Layout | None:
    """`flagged` says that the identity line shows appended text. None when the layout is not one that we know."""
    start = _BARE.match(text) or _ENVIRONMENT.search(text)
    if start is None:
        return None
    trailer = _TRAILER.search(text, start.start())
    end = trailer.start() if trailer else len(text)
    # The operator's text may have an "# Environment" heading too, so only this landmark may skip ahead.
    landmark = text.find("\n# Context management\n", start.start(), end)
    offset = landmark + 1 if landmark >= 0 else start.start()
    paragraphs = [match for match in re.finditer(r"(?:.+\n?)+", text[offset:end]) if match[0].strip()]
    own = _count_own([match[0] for match in paragraphs], flagged)
    if own == len(paragraphs):
        return Layout(text[:end], "", text[end:])
    rest = paragraphs[own:]
    doubtful = _count_doubtful([match[0] for match in rest], flagged)
    doubt = rest[doubtful - 1].end() - rest[0].start() if doubtful else 0
    begin = offset + rest[0].start()
    return Layout(text[:begin], text[begin:end].rstrip(), text[end:], doubt)


def _count_own(paragraphs: list[str], flagged: bool) -> int:
    own, section = 1, ""
    for index, paragraph in enumerate(paragraphs[1:], start=1):
        if paragraph.startswith(_OWN_SECTIONS):
            section = paragraph
        elif paragraph.startswith(_OWN_PARAGRAPHS):
            section = ""
        elif _is_clearly_operators(paragraph) and not (section and _is_subsection(paragraph, paragraphs[index - 1])):
            break
        elif not section or (flagged and index == len(paragraphs) - 1 and "VSCode" not in section):
            # Unknown for now. It is the harness's after all if one of its known paragraphs follows.
            section = ""
            continue
        own = index + 1
    return own


def _is_subsection(paragraph: str, before: str) -> bool:
    return paragraph.startswith("##") or before.startswith("The following MCP servers")


def _is_clearly_operators(paragraph: str) -> bool:
    return paragraph.startswith(("#", "<!-- openclaw")) or identity_sentence(paragraph[:400]) is not None


def _count_doubtful(paragraphs: list[str], flagged: bool) -> int:
    for index, paragraph in enumerate(paragraphs):
        last = index == len(paragraphs) - 1
        if _is_clearly_operators(paragraph) or (last and (flagged or not _HARNESS_VOICE.search(paragraph))):
            return index
    return len(paragraphs)
