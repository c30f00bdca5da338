"""Whether one agent's reply to another gets anywhere."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from ...core.harnesses import Utterance
from ...core.volatile import steady
from ..cues import Cues, Sentence

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_CJK}]{{4,}}|[{_CJK}]{{2}}")
_HARD = re.compile(r"\d+(?:[.:]\d+)*|\b[A-Za-z]+\d\w*|\b[a-z]+(?:[_./][a-z]{2,}|[A-Z][a-z])\w*|`[^`\n]{1,80}`", re.A)
_MENTION = re.compile(r"<@[!&]?\w{1,30}>|@\w{1,40}")
_CLAUSE = re.compile(r"[.!?;:。！？；：\n]+(?:\s|$)|[。！？；]|\b(?:but|however|though|also|except)\b|但是?|不过|另外")
_NEW_WORDS = 2
_READ = 4000

_REMARK = 300
"""A reply up to this length that gives no figure, name or code is a remark, not a piece of work."""

# What the speaker has done, unless that is only to read the task or to move it.
_REPORTS_A_DEED = re.compile(
    r"(?:^|\bI(?:'ve| have)? (?:just |now |also )?)"
    r"(?!(?:re)?(?:assign|rout|direct|view)|pass|hand|forward|escalat|return|delegat|refer|defer|transfer|bounc|mov"
    r"|not|receiv|acknowledg|agre|look|check|ask|mention|explain|stat|block|consider|flag|mark|confirm|\w*eed\b)"
    r"(?:[a-z]{3,}ed|wrote|written|built|drew|drawn|made|found)\b",
    re.I,
)

type Contribution = Literal["work", "nothing", "passes it on", "remark", "unclear"]
"""`unclear` may be work or not: a word that nobody has used yet, or a deed that is told of as the task is handed on."""


def contribution(reply: str, earlier: Sequence[Utterance], cues: Cues) -> Contribution:
    plain = reply[:_READ].replace("’", "'")
    whole = [Sentence(reply, plain)]
    before = _text_of(earlier)
    if _says_nothing_new(reply, earlier, cues):
        is_new = _has_only_new_words(reply, before)
        if is_new and not (cues.find("courtesy", whole) or _declines(whole, cues) or _passes_it_on(whole, cues)):
            return "unclear"
        return "nothing"
    if len(reply) > _REMARK or _new_facts(reply, before):
        return "work"
    if _declines(whole, cues):
        return "nothing"
    if not _passes_it_on(whole, cues):
        return "remark"
    return "unclear" if _REPORTS_A_DEED.search(plain) else "passes it on"


def only_repeats(reply: str, earlier: Sequence[Utterance]) -> bool:
    """Whether every word and figure of a reply has been said before."""
    before = _text_of(earlier)
    folded = before.casefold()
    words = _WORD.findall(reply[:_READ].casefold())
    return bool(words) and all(word[:6] in folded for word in words) and not _new_facts(reply[:_READ], before)


def _text_of(earlier: Iterable[Utterance]) -> str:
    return "\n".join(utterance.text[-_READ:] for utterance in earlier)


def _new_facts(reply: str, before: str) -> set[str]:
    return set(_HARD.findall(_MENTION.sub(" ", reply))) - set(_HARD.findall(before))


def _has_only_new_words(reply: str, before: str) -> bool:
    words = set(re.findall(r"\w+", _MENTION.sub(" ", reply[:_READ]).casefold()))
    return bool(words) and words.isdisjoint(re.findall(r"\w+", before.casefold()))


def _declines(whole: list[Sentence], cues: Cues) -> bool:
    return bool(cues.find("declines_to_reply", whole))


def _passes_it_on(whole: list[Sentence], cues: Cues) -> bool:
    return bool(cues.find("passes_it_on", whole))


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
