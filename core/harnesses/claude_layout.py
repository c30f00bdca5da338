"""Where Claude Code's own system prompt ends and the operator's appended text begins. Nothing delimits the two."""

import re
from typing import NamedTuple

from ..texts.persona import identity_sentence, persona_name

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

_MCP = "# MCP Server Instructions"
_EDITOR = "# VSCode Extension Context"

# How the paragraphs begin that Claude Code puts after its environment section, by release, model and option.
_OWN_PARAGRAPHS = (
    "# Context management\n",
    "# Code References\n",
    "# Corrections\nAvoid unnecessary",
    "# Delivering work\nDo ordinary",
    "# Environment\nYou have been invoked",
    "# Writing for the user\nThe user may not",
    "# Language\nAlways respond in",
    "<claude_background_info>",
    "<example>\nuser: Where are errors",
    "<fast_mode_info>",
    "<total_tokens>",
    "A follow-up question about your",
    "Ask before you start only",
    "Assistant knowledge cutoff",
    "Before ending your turn, check your",
    "Before running a command that changes",
    "Do build original games",
    "Do not call the AgentTool",
    "Do not use the Agent tool, workflows",
    "Ending your turn stops",
    "Exception: when the user is describing",
    "Here is useful information about",
    "If asked to build a copy",
    "If you find an uncertainty",
    "If you raise a concern about",
    "IMPORTANT: Always use the TodoWrite",
    "IMPORTANT: Assist with ",
    "IMPORTANT: Refuse to write",
    "Length limits: keep text",
    "Rules for that message:",
    "The reasoning effort setting",
    "The user can inspect and undo",
    "The user knows their situation",
    "When making function calls using",
    "When one part of a task",
    "When referencing specific functions",
    "When working with tool results",
    "When you have enough information",
    "You are operating autonomously. The user",
    "You are powered by the model",
    "You can use the following tools without",
    "Answer the user's request using the relevant",
)
# Sections of its own with many paragraphs, some written by an MCP server or an editor.
_OWN_SECTIONS = (
    "# Claude in Chrome",
    "# Function Result Clearing",
    _MCP,
    "# Scratchpad Directory",
    _EDITOR,
    "# Output Style: Explanatory",
    "# Output Style: Learning",
    "# Explanatory Style Active",
    "# Learning Style Active",
)
# Whatever stands before one of these is the harness's, known or not.
_LANDMARKS = ("\n# Context management\n", "\n\n<total_tokens>", "\n\nWhen working with tool results, write")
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
    # The editor's extension appends a section of its own, which sets the flag.
    flagged = flagged and _EDITOR not in text
    offset = _last_landmark(text, start.start(), end, flagged)
    paragraphs = [match for match in re.finditer(r"(?:.+\n?)+", text[offset:end]) if match[0].strip()]
    own, section = _count_own([match[0] for match in paragraphs], flagged)
    if own == len(paragraphs):
        return Layout(text[:end], "", text[end:])
    rest = paragraphs[own:]
    texts = [match[0] for match in rest]
    doubtful = _count_unnamed(texts, flagged) if section.startswith(_MCP) else _count_doubtful(texts, flagged)
    doubt = rest[doubtful - 1].end() - rest[0].start() if doubtful else 0
    begin = offset + rest[0].start()
    return Layout(text[:begin], text[begin:end].rstrip(), text[end:], doubt)


def own_text_start(text: str, start: int) -> int:
    """Where the harness next speaks, from `start` on."""
    openings = (*_OWN_PARAGRAPHS, *_OWN_SECTIONS, "# Doing tasks\n", "# Environment\n")
    breaks = (start + match.end() for match in re.finditer(r"\n\n+", text[start:]))
    return next((at for at in breaks if text.startswith(openings, at)), len(text))


def _last_landmark(text: str, start: int, end: int, flagged: bool) -> int:
    found = [at + 1 for landmark in _LANDMARKS if (at := text.find(landmark, start, end)) >= 0]
    # With the flag set something must follow, so a landmark at the very end has moved behind the appended text.
    return max((at for at in found if not flagged or "\n\n" in text[at:end].strip()), default=start)


def _count_own(paragraphs: list[str], flagged: bool) -> tuple[int, str]:
    """How many leading paragraphs are the harness's, and the section of its own that was still open after them."""
    own, section = 1, ""
    for index, paragraph in enumerate(paragraphs[1:], start=1):
        if paragraph.startswith(_OWN_SECTIONS):
            section = paragraph
        elif paragraph.startswith(_OWN_PARAGRAPHS):
            section = ""
        elif _is_clearly_operators(paragraph) and not (section and _is_subsection(paragraph, paragraphs[index - 1])):
            break
        elif not section or (flagged and index == len(paragraphs) - 1):
            # Unknown for now. It is the harness's after all if one of its known paragraphs follows.
            section = ""
            continue
        elif paragraph.startswith("## User Selection Context"):
            section = ""
        own = index + 1
    return own, section


def _is_subsection(paragraph: str, before: str) -> bool:
    return paragraph.startswith("##") or before.startswith(("The following MCP servers", _EDITOR))


def _is_clearly_operators(paragraph: str) -> bool:
    return paragraph.startswith(("#", "<!-- openclaw")) or identity_sentence(paragraph[:400]) is not None


def _count_unnamed(paragraphs: list[str], flagged: bool) -> int:
    """A server's instructions may have headings and say "you are", so only a name or a flagged end is certain."""
    named = (index for index, text in enumerate(paragraphs) if persona_name(text))
    return next(named, len(paragraphs) - flagged)


def _count_doubtful(paragraphs: list[str], flagged: bool) -> int:
    for index, paragraph in enumerate(paragraphs):
        last = index == len(paragraphs) - 1
        if _is_clearly_operators(paragraph) or (last and (flagged or not _HARNESS_VOICE.search(paragraph))):
            return index
    return len(paragraphs)
