"""What wording may do: buy a poll more patience, and alert on talk that says nothing. It never stops a call."""

import re
from typing import Literal

from ...core.texts import lazy
from ..cues import Cues, Sentence
from .steps import Step

STALE_STEPS = 7
_A_WAIT = 5
"""Seconds between a reply and the next call. With so many, something has waited."""
_REMARK = 300
"""A longer text is a piece of work, or a result that is more than a status."""

_WAITS = lazy.pattern(
    r'(?<![a-z])(?:sleep|wait)(?![a-z]|\.[a-z])|"(?:delay|yield|block)\w{0,12}":(?!0|false|null)', re.I
)
_UNDER_WAY = lazy.pattern(
    r"\b(?:(?:runn|pend|wait|process|build|start|deploy|render)ing|progress|queued?|still|not (?:yet|ready)|again"
    r"|läuft|en cours|en curso)\b|(?:done|ready|finished|completed?)\W{1,4}false|[行理]中|正在"
    r"|\b(?:status|state|phase)\W{1,5}\w|(?-i:\b[A-Z_]{5,}\W*\Z)",
    re.I,
)
_HAS_ENDED = lazy.pattern(
    r"(?:\A|:|status|state|phase)\W*(?:done|ok|succe|complete|finished|cancel)(?!\w*\W{1,4}false)", re.I
)
_FAILS = lazy.pattern(
    r"\A\s*\Z|(?:error|exception|\bfail\w*)\b(?!\W{0,2}[:=] ?(?:null|none|false|0\b|\[\]|\"\"))"
    r"|timed? ?out|\b(?:refused|denied|not.found|unavailable|could ?n.t|cannot|unable)\b|错误|失败|超时",
    re.I,
)

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = lazy.pattern(rf"[^\W\d_{_CJK}]{{4,}}|[{_CJK}]{{2}}")
_FACT = lazy.pattern(r"\d+(?:[.:]\d+)*|\b[A-Za-z]+\d\w*|\b[a-z]+(?:[_./][a-z]{2,}|[A-Z][a-z])\w*|`[^`\n]{1,80}`", re.A)
_MENTION = lazy.pattern(r"<@[!&]?\w{1,30}>|@\w{1,40}")
_CLAUSE = lazy.pattern(
    r"[.!?;:。！？；：\n]+(?:\s|$)|[。！？；]|\b(?:but|however|though|also|except)\b|但是?|不过|另外"
)
# What the speaker has done, unless that is only to read the task or to move it.
_REPORTS_A_DEED = lazy.pattern(
    r"(?:^|\bI(?:'ve| have)? (?:just |now |also )?)"
    r"(?!(?:re)?(?:assign|rout|direct|view)|pass|hand|forward|escalat|return|delegat|refer|defer|transfer|bounc|mov"
    r"|not|receiv|acknowledg|agre|look|check|ask|mention|explain|stat|block|consider|flag|mark|confirm|\w*eed\b)"
    r"(?:[a-z]{3,}ed|wrote|written|built|drew|drawn|made|found)\b",
    re.I,
)


def patience(step: Step, pause: float) -> int:
    """How many stale steps in a row make a loop. A job that never ends looks like one that is slow."""
    if not step.tools:
        return STALE_STEPS
    result = "\n".join(step.heard)
    fails = bool(_FAILS.search(result[:_REMARK]))
    says_wait = len(result) < _REMARK and _UNDER_WAY.search(result) and not (fails or _HAS_ENDED.search(result))
    is_poll = bool(says_wait or _WAITS.search(step.did[:500]))
    if pause < _A_WAIT:
        return 40 if is_poll else STALE_STEPS
    if is_poll:
        return 120
    return 20 if fails else 40


def contribution(reply: str, before: str, cues: Cues) -> Literal["work", "remark", "nothing"]:
    """`before` is the talk so far. Nothing is a leave-taking, a refusal to answer, a task handed back or old words."""
    reply = _MENTION.sub(" ", reply).replace("’", "'")
    if len(reply) > 4 * _REMARK or set(_FACT.findall(reply)) - set(_FACT.findall(before)):
        return "work"
    clauses = [clause for clause in _CLAUSE.split(reply) if clause.strip()]
    rest = [clause for clause in clauses if len(clause) > 200 or not _has_cue("courtesy", clause, cues)]
    folded = before.casefold()
    new_words = sum(word[:6] not in folded for word in set(_WORD.findall(" ".join(rest).casefold())))
    if new_words <= (0 if rest == clauses else 2):
        return "nothing"
    if len(reply) > _REMARK:
        return "work"
    passes_it_on = _has_cue("passes_it_on", reply, cues) and not _REPORTS_A_DEED.search(reply)
    return "nothing" if passes_it_on or _has_cue("declines_to_reply", reply, cues) else "remark"


def _has_cue(name: str, text: str, cues: Cues) -> bool:
    return bool(cues.find(name, [Sentence(text, text)]))
