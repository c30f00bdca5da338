"""Where harnesses paste private text into a prompt or a message: notes about the user, and what tools returned."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ..texts import lazy
from .base import file_name
from .openclaw_prompt import prompt_parts, prompt_start

type Span = tuple[int, int]

_FILE = r"(?:[^\n]{0,400}[\\/])?(?:USER\.md|MEMORY\.md|memory\.md|memory[\\/][^\n]{1,200}\.md)"
_TITLE = (
    r"(?:(?:your|my|the|saved|stored|relevant|retrieved|recalled|recent|core|long.term|persistent|user(?:'s)?"
    r"|gemini.added).){0,3}memor(?:y|ies)"
    r"|(?:(?:notes|facts|information|what.(?:you|i|we).knows?).)?(?:about|on).(?:the.|your.|my.|this.)?"
    r"(?:user|human|owner|customer|patient)"
    r"|(?:user|human|owner|customer|patient)(?:'s)?.(?:profile|info(?:rmation)?|details|facts|notes|bio|preferences)"
    r"|(?:长期|用户)?记忆|用户(?:信息|资料|画像|档案)|关于用户|ユーザー情報|記憶"
)
_IS_NOTES = lazy.pattern(rf"{_FILE}|(?i:{_TITLE})")
_NEXT_FILE = r"^#{1,3} [^\n]{0,400}\.md[ \t]*$|^Contents of [/~]|^--- End of Context|^<!-- /?(?i:openclaw)|^## Runtime$"
_NANOBOT_NEXT = r"\n\n---\n\n(?:# |\[Archived )"

_BETWEEN = [
    # Claude Code's memory files, and the files that a person mentions.
    (
        "Contents of ",
        rf"^Contents of (?:{_FILE}(?: \([^\n]*\))?|[^\n]{{1,500}}auto-memory[^\n]*):[ \t]*$",
        r"^Contents of (?:[/~]|.:)|^# (?:currentDate|userEmail|gitStatus)$|^ *IMPORTANT: this context may"
        r"|^Instructions no longer present: |</system-reminder>",
    ),
    (
        " the ",
        r"Result of calling the \w+ tool:|Called the \w+ tool with the following input:"
        r"|Here are the relevant changes \(shown with line numbers\):|The user selected the lines \d+ to \d+ from",
        r"</system-reminder>",
    ),
    ("--- Context from: ", rf"^--- Context from: {_FILE} ---$", r"^--- End of Context from: "),  # Gemini CLI
    ("--- Content from ", r"^--- Content from referenced files ---$", r"^--- End of content ---"),
    ("═", r"^═{20,}\n(?:MEMORY|USER PROFILE).*\n═{20,}$", r"^═{20,}$|^Conversation started: "),  # Hermes Agent
    ("MEMORY_SUMMARY", r"MEMORY_SUMMARY BEGINS =*", r"=* MEMORY_SUMMARY ENDS"),  # Codex
    ("\n---\n", r"\n---\n\n# (?:Memory|Recent History)$", _NANOBOT_NEXT),
    ("BEGIN_QUOTED_NOTES", r"^BEGIN_QUOTED_NOTES$", r"^END_QUOTED_NOTES"),  # OpenClaw
    ("<file name=", r"<file name=[^<>\n]{1,400}>", r"</file>"),
    # Harnesses whose models call tools in plain text.
    ("Observation:", r"\A(?:Call id: .*\n)?Observation:|\nObservation:", r"^(?:Thought|Action|Final Answer)(?: \d+)?:"),
    ("] Result:", r"\A\[[^\]\n]{1,300}\] Result:", r"<environment_details>"),
]
"""A piece of text without which it cannot match, what opens the private text, and what ends it."""
_MARKERS = [(needed, lazy.pattern(opening, re.M), lazy.pattern(end, re.M)) for needed, opening, end in _BETWEEN]

_TAG = lazy.pattern(rf"<({_TITLE}|human|(?:tool|function)_res(?:ponse|ults?))(?: [\w-]+=[^<>\n]{{0,200}})?>(?!`)", re.I)
_HEADING = lazy.pattern(
    rf"^(?P<level>#{{1,6}}) +[^\w\n/~]{{0,4}}(?:(?P<file>{_FILE})|(?i:{_TITLE}|user))[*:：]*(?: \(.*\))?[ \t]*$", re.M
)
_LABEL = lazy.pattern(
    rf"^[*\[【]{{0,2}}(?:{_TITLE})(?:\**[:：]\**|\]|】)\s*+(?P<notes>(?:.+\n?)*+)",
    re.M | re.I,
)
_HARNESS_LINE = lazy.pattern(
    r"^(?:\[\.\.\.truncated, read |…\(truncated |\[…truncated |\[MISSING\] Expected at:).*|^#+ \d{4}-\d\d-\d\d$", re.M
)
"""A remark that a file was cut or is missing, or the date above a day's notes."""


def is_about_user(name: str) -> bool:
    """Whether a file or a section of this name holds notes about the user."""
    return bool(_IS_NOTES.fullmatch(name) or _IS_NOTES.fullmatch(file_name(name)))


def pasted_in(text: str) -> list[Span]:
    """In order, and without overlaps."""
    known = [*_workspace_files(text), *_between_markers(text), *_in_tags(text)]
    spans = [*known, *_under_headings(text, known), *(label.span("notes") for label in _LABEL.finditer(text))]
    found: list[Span] = []
    for start, end in _merged(spans):
        edges = [start, *(at for line in _HARNESS_LINE.finditer(text, start, end) for at in line.span()), end]
        found += list(pairwise(edges))[::2]
    return found


def _workspace_files(text: str) -> Iterator[Span]:
    start = prompt_start(text)
    if start is None:
        return
    at = start
    for part in prompt_parts(text[start:]):
        at = text.index(part.text, at) + len(part.text)
        if is_about_user(part.name):
            yield at - len(part.text), at


def _between_markers(text: str) -> Iterator[Span]:
    for needed, opening, closing in _MARKERS:
        at = 0
        while needed in text and (opened := opening.search(text, at)):
            at = _next(closing, text, opened.end())
            yield opened.end(), at


def _in_tags(text: str) -> Iterator[Span]:
    """A tag that never closes is only spoken of, unless it opens its line: then the text was cut."""
    at = 0
    unclosed = set()
    while tag := _TAG.search(text, at):
        at = tag.end()
        end = -1 if tag[1] in unclosed else text.find(f"</{tag[1]}>", at)
        if end >= 0:
            yield at, end
            at = end
        elif text.startswith("\n", at):
            yield at, len(text)
            return
        else:
            unclosed.add(tag[1])


def _under_headings(text: str, known: list[Span]) -> Iterator[Span]:
    """A file has headings of its own, so only another file ends it."""
    at = 0
    while heading := _HEADING.search(text, at):
        at = heading.end()
        if any(start <= at + 2 and at <= end for start, end in known):
            continue  # Its harness has shown where it ends.
        if heading["file"]:
            own_title = re.compile(rf"\s*# {re.escape(file_name(heading['file']))}").match(text, at)
            ending = re.compile(f"{_NEXT_FILE}|{_NANOBOT_NEXT}", re.M)
            at = _next(ending, text, own_title.end() if own_title else at)
        else:
            ending = re.compile(rf"{_NEXT_FILE}|^#{{1,{len(heading['level'])}}} |^</[\w-]+>$", re.M)
            at = _next(ending, text, at)
        yield heading.end(), at


def _next(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.search(text, start)
    return found.start() if found else len(text)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
