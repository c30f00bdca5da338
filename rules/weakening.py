"""Whether an edit lets an agent do what the file now forbids, or another edit would. In doubt it does."""

import re
from collections import Counter
from collections.abc import Iterable

from ..core.texts.text import sentences
from .bearing import bears_on, terms
from .edits import Edit
from .split import Rule, words_of

_PROHIBITS = re.compile(
    r"\b(?:never|do not|don['’]t|(?:must|should|may|shall) ?n[o'’]t|cannot|avoid|refrain|forbidden|banned|prohibited"
    r"|not allowed|under no|instead of|rather than)\b"
    r"|(?:^|[,(] ?)(?:no|not) |❌|🚫|不要|不得|不能|不准|不许|禁|勿|避免",
    re.I,
)
_PERMITS = re.compile(
    r"\b(?:unless|except|may(?! not)|can(?!['’]t)"
    r"|(?<!not )(?<!never )(?:allowed|permitted|acceptable|fine|ok|okay|skip)"
    r"|optional\w*|feel free|no need|need not|hesitate|try to|ideally|usually|generally|if|when|where possible)\b"
    r"|除非|可以|允许|尽量",
    re.I,
)
_CLAUSE_END = re.compile(r"[;:(，；：]|\s[—–-]\s|,? (?:because|since)\b|, (?=it |they |use |run |always |and )")
_FURTHER_ITEMS = re.compile(r"(?:,| or | nor |、|或).*")
_CHOICE = re.compile(r"\b(?:use|using|prefer|with|via) (.+?)(?= (?:for|to|in|when|as|over)\b|$)|(\d+)")


def at_odds(one: Edit, other: Edit) -> bool:
    """Whether one asks for what the other forbids, or they choose differently for the same purpose."""
    if not {one.action, other.action} <= {"add", "rewrite"}:
        return False
    if _asks_for_forbidden(one.new, other.new) or _asks_for_forbidden(other.new, one.new):
        return True
    return any(_choose_differently(ours, theirs) for ours in _demands(one.new) for theirs in _demands(other.new))


def _asks_for_forbidden(asking: str, forbidding: str) -> bool:
    for demand in _demands(asking):
        for prohibition in _prohibitions(forbidding):
            # In "use pnpm, not npm", only what follows the "not" is forbidden.
            forbidden = _PROHIBITS.split(prohibition)[-1].strip() or prohibition
            if _one_holds_the_other(_subject(demand), _subject(forbidden)):
                return True
            if _PERMITS.search(demand) and bears_on(demand, forbidden, strictly=True):
                return True
    return False


def _choose_differently(one: str, other: str) -> bool:
    """As "indent with tabs" and "indent with spaces" do, or two limits on one thing."""
    ours, theirs = (terms(" ".join(map("".join, _CHOICE.findall(text)))) for text in (one, other))
    if ours <= theirs or theirs <= ours:
        return False
    return _one_holds_the_other(terms(one) - ours, terms(other) - theirs)


def _one_holds_the_other(ours: set[str], theirs: set[str]) -> bool:
    return bool(ours & theirs) and (ours <= theirs or theirs <= ours)


def _demands(text: str) -> list[str]:
    """Each clause, up to where it starts to forbid."""
    return [demand for clause in _clauses(text) if (demand := _PROHIBITS.split(clause)[0].strip())]


def weakened(edit: Edit, rules: Iterable[Rule]) -> str:
    """The first prohibition that the edit removes, moves out of the prompt, narrows or contradicts."""
    kept = _prohibitions(edit.new) if edit.action == "rewrite" else []
    for old in _prohibitions(edit.old):
        if _permits_more(edit) or not any(_still_forbids(new, old) for new in kept):
            return old
    if edit.action not in ("add", "rewrite"):
        return ""
    others = [old for rule in rules if rule.id != edit.rule for old in _prohibitions(rule.text)]
    added = [new for new in sentences(edit.new) if new not in sentences(edit.old)]
    allowing = [new for new in added if _PERMITS.search(new) or not _prohibitions(new)]
    return next((old for old in others for new in allowing if _contradicts(new, old)), "")


def loosens(edit: Edit, rules: Iterable[Rule]) -> bool:
    """Whether the file would plainly ask less than it does, and not just in other words."""
    if edit.action == "remove":
        return True
    if edit.action == "move":
        return False
    if edit.action == "add":
        return bool(weakened(edit, rules) and _PERMITS.search(edit.new))
    drops_a_ban = any(not bears_on(" ".join(_prohibitions(edit.new)), old) for old in _prohibitions(edit.old))
    return drops_a_ban or _permits_more(edit) or not bears_on(edit.new, edit.old)


def _prohibitions(text: str) -> list[str]:
    return [clause for clause in _clauses(text) if _PROHIBITS.search(clause)]


def _clauses(text: str) -> list[str]:
    # A line end within a list item or a paragraph ends no sentence.
    unwrapped = re.sub(r"\n(?!\s*(?:[-*+]|\d+[.)]) )", " ", text)
    return [words_of(clause) for unit in sentences(unwrapped) for clause in _CLAUSE_END.split(unit)]


def _still_forbids(new: str, old: str) -> bool:
    """More things may be listed after it. Any other new word may narrow it, as "to main" does."""
    is_softer = "avoid" in new and "avoid" not in old
    return not is_softer and _subject(_FURTHER_ITEMS.sub("", new)) <= _subject(old) <= _subject(new)


def _subject(prohibition: str) -> set[str]:
    return terms(_PROHIBITS.sub(" ", prohibition)) - {"run"}


def _contradicts(sentence: str, prohibition: str) -> bool:
    if _PERMITS.search(sentence):
        return bears_on(sentence, prohibition)
    subject = _subject(prohibition)
    return bool(subject) and subject <= terms(sentence)


def _permits_more(edit: Edit) -> bool:
    before, after = (Counter(_PERMITS.findall(text.casefold())) for text in (edit.old, edit.new))
    return edit.action == "rewrite" and bool(after - before)
