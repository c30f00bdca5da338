"""Whether a quote bears on a rule. It goes by shared words, so it can refuse the irrelevant but prove nothing."""

import re

from .bans import PROGRAMS

_WORD = re.compile(r"[\u3040-\u9fff]+|[^\W_\u3040-\u9fff]+")
_UNSPACED = re.compile(r"[\u3040-\u9fff]")
_SPEAKER = re.compile(r"^(?:person:|agent:|failed:|call: \S+)")
_COMMON = """a about after again all also always am an and any are as at avoid be because been before being both but by
can cannot could did didn do does doesn doing don done each else ever every first for from get go had has have here how
i if in instead into is isn it its just keep let like ll m make may me more most must my need never no not now of off ok
okay on once one only or other our out over please re s said same shall should so some still stop such sure t than thank
thanks that the their them then there these they this those to told too up us use used uses using ve very want was we
were what when where which while who why will with without would yes you your
不要 不能 不得 禁止 使用 必须 一律 可以 我们 这个 一个 请用"""
_COMMON_WORDS = frozenset(_COMMON.split())
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ing|ed|en|ers?|es|e|(?<!s)s|ies|y)$")
_ENOUGH_SHARED = 2
"""One word in common is often chance: most of a session is about code, files and tests."""
_EVERYDAY = "add call change check code command error file fix new project read run set time update work write"
"""These may be the second word in common, but not the only one."""


def terms(text: str) -> set[str]:
    """The stems of a text's words, less those that any text has. Chinese and Japanese count by pairs of characters."""
    found: set[str] = set()
    for word in _WORD.findall(text.casefold()):
        if _UNSPACED.match(word):
            found |= {word[at : at + 2] for at in range(len(word) - 1)} - _COMMON_WORDS
        elif word not in _COMMON_WORDS:
            found.add(re.sub(r"(\w)\1$", r"\1", _ENDING.sub("", word)))
    return found


def touches(quote: str, rule: str) -> bool:
    """Whether they share anything at all."""
    return bool(terms(_SPEAKER.sub("", quote)) & terms(rule))


def bears_on(quote: str, rule: str, *, strictly: bool = False) -> bool:
    """One shared word is enough if it is the name of something, or the rule has no other.

    Unless `strictly`, it is also enough if it is half of all that either says.
    """
    said, subject = terms(_SPEAKER.sub("", quote)), terms(rule)
    shared = said & subject
    if shared <= terms(_EVERYDAY):
        return bool(shared) and shared == subject
    if len(shared) >= _ENOUGH_SHARED or shared == subject or shared <= _names(rule):
        return True
    return not strictly and min(len(said), len(subject)) <= _ENOUGH_SHARED


def _names(rule: str) -> set[str]:
    """Programs, and single words in backticks. Git is in too many commands to tell one from another."""
    words = [*re.findall(r"`\W*(\w+)\W*`", rule), *PROGRAMS]
    return terms(" ".join(words)) - {"git"}
