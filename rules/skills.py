"""The sections of a rule file that can move to skills with no model to say when they are needed."""

import re
from collections.abc import Iterator

from ..core.texts.tokens import estimate
from .edits import Edit
from .files import RuleFile, imports_of
from .split import split_rules

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_PLAIN_WORDS = re.compile(r"[A-Za-z][\w'’,/-]*(?: [\w'’,/-]+){1,11}")
_OCCASION = re.compile(r"(?:when|before|after|if) (?!to |not |in doubt)\S+ \S", re.I)
# "Adding a route" is a task, and "Naming conventions" is not.
_TASK = re.compile(
    r"\w{2,}ing (?:up )?(?:an?|the|new|with) |(?:add|creat|updat|upgrad|releas|deploy|publish|migrat|runn)ing ", re.I
)
# A relative link would break, and a comment or tag may be half of a pair that another tool looks for.
_TIED_TO_FILE = re.compile(r"\]\((?!\w+:)|<!--|-->|^</?[\w-]+>$", re.M)
_FEWEST_TOKENS = 150
"""The pointer and the skill's description are still sent on every call."""


def section_moves(text: str) -> Iterator[Edit]:
    """Each takes all that stands under a heading, subsections included. The heading stays, above the pointer."""
    rules = split_rules(text)
    for title, first, body in _sections(text):
        inside = [rule for rule in rules if first <= rule.line <= first + body.count("\n")]
        trigger, tokens = _trigger(title), estimate(body)
        if not trigger or not inside or tokens < _FEWEST_TOKENS:
            continue
        if any(rule.is_safety for rule in inside):
            continue
        if _TIED_TO_FILE.search(body) or imports_of(RuleFile("", body, tokens)):
            continue
        reason = f'The file is over its budget, and "{title}" takes {tokens:,} tokens for one kind of task.'
        yield Edit(action="move", rule=inside[0].id, old=body, new=trigger, skill=title, reason=reason)


def _sections(text: str) -> Iterator[tuple[str, int, str]]:
    """Each one's title, and the first line and text of its body."""
    lines = text.split("\n")
    in_rules = {number for rule in split_rules(text) for number in range(rule.line, rule.last_line + 1)}
    headings = [
        (number, len(found[1]), found[2])
        for number, line in enumerate(lines, 1)
        if number not in in_rules and (found := _HEADING.match(line))
    ]
    for number, level, title in headings:
        end = next((later - 1 for later, other, _ in headings if later > number and other <= level), len(lines))
        body = "\n".join(lines[number:end]).rstrip()
        blank_lines = len(body) - len(body.lstrip("\n"))
        yield re.sub(r"^[\W\d]+ |[ #:?]+$", "", title), number + 1 + blank_lines, body.lstrip("\n")


def _trigger(title: str) -> str:
    """When to read the section, if its heading says so. A mere topic, such as "Architecture", does not."""
    if not _PLAIN_WORDS.fullmatch(title):
        return ""
    if _OCCASION.match(title):
        return title
    if title.lower().startswith("how to "):
        return f"When you need {title[4:].replace('To ', 'to ', 1)}"
    return f"When {title[0].lower()}{title[1:]}" if _TASK.match(title) else ""
