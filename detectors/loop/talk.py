"""Whether one agent's reply to another gets anywhere."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from ...core.harnesses import Utterance
from ...core.volatile import steady
from ..cues import Cues, Sentence

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_CJK}]{{4,}}|[{_CJK}]{{2}}")
_HARD = re.compile(r"\d+(?:[.:]\d+)*|\b[a-z]+(?:[_./][a-z]{2,}|[A-Z][a-z])\w*|`[^`\n]{1,80}`", re.A)
_MENTION = re.compile(r"<@[!&]?\w{1,30}>|@\w{1,40}")
_CLAUSE = re.compile(r"[.!?;:。！？；：\n]+(?:\s|$)|[。！？；]|\b(?:but|however|though|also|except)\b|但是?|不过|另外")
_NEW_WORDS = 2
_READ = 4000

_REMARK = 300
"""A reply up to this length that gives no figure, name or code is a remark, not a piece of work."""

type Contribution = Literal["work", "nothing", "passes it on", "remark"]


def contribution(reply: str, earlier: Sequence[Utterance], cues: Cues) -> Contribution:
    if _says_nothing_new(reply, earlier, cues):
        return "nothing"
    before = "\n".join(utterance.text[-_READ:] for utterance in earlier)
    if len(reply) > _REMARK or set(_HARD.findall(_MENTION.sub(" ", reply))) - set(_HARD.findall(before)):
        return "work"
    whole = [Sentence(reply, reply.replace("’", "'"))]
    if cues.find("declines_to_reply", whole):
        return "nothing"
    return "passes it on" if cues.find("passes_it_on", whole) else "remark"


def _says_nothing_new(reply: str, earlier: Iterable[Utterance], cues: Cues) -> bool:
    """No new figure or identifier, and hardly a new word.

    Courtesies come in endless wordings, so their clauses count as nothing. They never make a loop by themselves.
    """
    said = [_MENTION.sub(" ", utterance.text[-_READ:]) for utterance in earlier]
    reply, before = _MENTION.sub(" ", reply[:_READ]), "\n".join(said)
    new_facts = set(_HARD.findall(reply)) - set(_HARD.findall(before))
    if new_facts and not _only_counts_up(new_facts, reply, before):
        return False
    clauses = [Sentence(clause, clause) for clause in _CLAUSE.split(reply) if clause.strip()][:60]
    rest = " ".join(
        clause.written for clause in clauses if len(clause.written) > 200 or not cues.find("courtesy", [clause])
    )
    folded = before.casefold()
    words = set(_WORD.findall(rest.casefold()))
    return sum(word[:6] not in folded for word in words) <= max(_NEW_WORDS, len(words) // 12)


def _only_counts_up(new: set[str], reply: str, before: str) -> bool:
    known = set(_HARD.findall(before))
    follows = all(
        fact.isdigit() and len(fact) < 9 and any(str(int(fact) - step) in known for step in (1, 2, 3)) for fact in new
    )
    lines = [line.strip() for line in reply.splitlines() if any(fact in line for fact in new)]
    return follows and all(steady(line)[-20:] in steady(before) for line in lines)
