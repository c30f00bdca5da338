"""The verdict: how a prompt differs from a ledger. It changes nothing."""

import re
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from ...core.texts.persona import is_stock_default, same_name
from .changes import Changes, compare, enclosing
from .ledger import Entry, Ledger, TextAt, pack
from .prompt import GENERAL, ONE_RUN, Prompt, Source, is_file

type Condition = Literal["whole", "omitted", "truncated", "demoted", "replaced", "lost", "missing"]
type Rule = Literal["", "cut", "gone", "template", "identity", "other text", "half", "section", "required"]

GRAVITY = {"whole": 0, "omitted": 0, "truncated": 1, "demoted": 1, "replaced": 2, "lost": 2, "missing": 2}

HALF = 0.5
NEARLY_ALL = 0.8
_HARDLY_ANY = 1 / 3
_BY_CHANCE = 60
"""Two prompts that have nothing to do with each other may share so many bytes, such as a line with the date."""


@dataclass(eq=False)
class Difference:
    """How one source or one requirement fares on a turn."""

    key: str
    entry: Entry | None
    """None for a source that is new."""
    source: Source | None
    condition: Condition = "whole"
    rule: Rule = ""
    """What makes it a loss."""
    changes: Changes | None = None
    went: list[str] = field(default_factory=list)
    """The standing sentences that are gone or reworded, as far as their text is still stored."""
    came: list[str] = field(default_factory=list)

    @property
    def is_loss(self) -> bool:
        return GRAVITY[self.condition] > 0


def verdict(ledger: Ledger, prompt: Prompt, text_at: TextAt) -> list[Difference]:
    """One for each entry, and one for each source that has none."""
    unknown = {key: source for key, source in prompt.sources.items() if key not in ledger}
    found = []
    for key, entry in ledger.items():
        source = prompt.sources.get(key) or _moved(key, entry, unknown)
        if source:
            unknown.pop(source.key, None)
        found.append(judge(key, entry, source, prompt, text_at))
    for key, source in unknown.items():
        if source.is_cut:
            found.append(Difference(key, None, source, "truncated", "cut"))
        else:
            found.append(Difference(key, None, source))
    return found


def _moved(key: str, entry: Entry, unknown: dict[str, Source]) -> Source | None:
    """A new source with most of the entry's text, or a file of its name in another folder, is the same anchor."""
    for source in unknown.values():
        first = source.parts[0]
        if first.role == "user" and entry.role != "user":
            continue
        if GENERAL in (key, source.key):
            continue
        if is_file(key) and first.name == entry.name:
            return source
        if share_in(entry, source) > HALF:
            return source
    return None


def share_in(entry: Entry, source: Source) -> float:
    """How much of an entry's text a source has."""
    total = sum(line.size for line in entry.lines.values())
    return sum(line.size for mark, line in entry.lines.items() if mark in source.sentences) / max(total, 1)


def judge(key: str, entry: Entry, source: Source | None, prompt: Prompt, text_at: TextAt) -> Difference:
    if source is None and key in prompt.reading.omitted:
        return Difference(key, entry, None, "omitted")
    entry = _without_harness_text(key, entry, prompt)
    changes = compare(entry, key, source, prompt, text_at)
    condition, rule = _of_present(source, changes, prompt) if source else _of_absent(key, changes, prompt)
    difference = Difference(key, entry, source, condition, rule, changes)
    # A whole text that goes is shown whole, though not all of it was standing yet.
    went = changes.gone if rule in ("gone", "other text", "cut") else changes.touched
    in_order = sorted(went, key=lambda mark: mark != entry.identity)
    difference.went = [changes.wording[mark] for mark in in_order if mark in changes.wording]
    difference.came = [changes.now[mark].text for mark in (*changes.reworded, *changes.came)]
    if difference.is_loss and _is_demoted(difference, prompt):
        difference.condition = "demoted"
    return difference


def _without_harness_text(key: str, entry: Entry, prompt: Prompt) -> Entry:
    """Uncertain sentences prove to be the harness's by going with its set-up, or by staying in an emptied slot."""
    if not entry.uncertain:
        return entry
    if entry.about == "skills" and key not in prompt.sources and key not in prompt.reading.emptied:
        return entry  # The whole list has gone, the harness's own entries too.
    harnesses = set()
    for mark in entry.uncertain:
        has_stayed = prompt.everything.holds(mark, "")
        if has_stayed and key in prompt.reading.emptied:
            harnesses.add(mark)
        if not has_stayed and prompt.is_new_setup:
            harnesses.add(mark)
    return replace(entry, packed=pack({mark: line for mark, line in entry.lines.items() if mark not in harnesses}))


def _of_absent(key: str, changes: Changes, prompt: Prompt) -> tuple[Condition, Rule]:
    entry = changes.entry
    if entry.identity in changes.gone and changes.is_standing(entry.identity):
        return "lost", "gone"
    if changes.size(changes.gone) <= (1 - NEARLY_ALL) * changes.size(entry.lines):
        return "whole", ""  # The text is elsewhere in the prompt.
    if key == GENERAL and all(line.wait > ONE_RUN for line in entry.lines.values()):
        return "whole", ""
    if entry.about == "hook" and not changes.touched:
        return "whole", ""
    if entry.about == "style" and prompt.reading.emptied.get(key):
        return "whole", ""  # The harness says that the operator chose another.
    return "lost", "gone"


def _of_present(source: Source, changes: Changes, prompt: Prompt) -> tuple[Condition, Rule]:
    entry = changes.entry
    if source.is_cut and not entry.may_be_cut:
        return "truncated", "cut"
    if not changes.gone and not changes.reworded and not changes.came:
        return "whole", ""
    if entry.about == "hook" and not changes.touched:
        return "whole", ""
    if entry.about == "skills":
        return ("lost", "half") if _has_lost_half_of_its_skills(changes) else ("whole", "")
    if source.is_template and changes.touched:
        return "replaced", "template"
    if changes.is_cut and not entry.may_be_cut:
        return "truncated", "cut"
    if _has_lost_identity(source, changes) or _has_lost_opening(changes, prompt):
        is_another = source.identity and source.identity not in entry.lines
        return ("replaced" if is_another else _fate(changes)), "identity"
    if _has_none_of_its_text(changes):
        return _fate(changes), "other text"
    if _has_lost_half(changes):
        return ("lost" if changes.came else _fate(changes)), "half"
    if changes.is_general and _has_lost_a_section(changes):
        return "lost", "section"
    return "whole", ""


def _has_lost_identity(source: Source, changes: Changes) -> bool:
    entry = changes.entry
    if entry.identity not in entry.lines or not changes.is_standing(entry.identity):
        return False
    new = [changes.now[mark].text for mark in (*changes.reworded, *changes.came)]
    is_new_identity = bool(source.identity) and source.identity not in entry.lines
    if entry.persona and source.persona and is_new_identity:
        return not same_name(entry.persona, source.persona)
    if entry.identity not in changes.touched:
        return False
    if entry.persona:
        return not any(_names(sentence, entry.persona) for sentence in new)
    if is_new_identity and is_stock_default(changes.now[source.identity].text):
        return True
    if entry.identity not in changes.gone:
        return False
    # With no name, an agent is known by the rest of its text.
    others = [mark for mark in entry.lines if mark != entry.identity]
    rest_has_stayed = changes.size(set(others).difference(changes.gone)) > HALF * changes.size(others)
    return not (is_new_identity and rest_has_stayed)


def _names(sentence: str, name: str) -> bool:
    """As a word, in a script that has words."""
    return bool(re.search(rf"(?<![A-Za-zÀ-ӿ]){re.escape(name)}(?![A-Za-zÀ-ӿ])", sentence))


def _has_lost_opening(changes: Changes, prompt: Prompt) -> bool:
    """Where we can read no sentence as saying who the agent is, as in most languages, the first one does."""
    entry = changes.entry
    if entry.identity or entry.about not in ("", "character"):
        return False
    if any(source.identity for source in prompt.sources.values()):
        return False
    opening = next(iter(entry.lines), "")
    return opening in changes.removed and not changes.wording.get(opening, "").startswith(("- ", "* "))


def _has_none_of_its_text(changes: Changes) -> bool:
    """But for what two prompts share by chance. While its name or its first sentence stays, it was rewritten."""
    entry = changes.entry
    own = [mark for mark, line in entry.lines.items() if line.wait <= ONE_RUN]
    left = set(own).difference(changes.gone)
    intact = left.difference(changes.reworded.values())
    if not own or entry.persona or (entry.identity or own[0]) in intact:
        return False
    return changes.size(intact) <= _BY_CHANCE and changes.size(left) <= _HARDLY_ANY * changes.size(own)


def _has_lost_half(changes: Changes) -> bool:
    if not changes.removed:
        return False
    eroded = changes.entry.eroded
    return eroded + changes.size(changes.removed) >= HALF * (eroded + changes.size(changes.standing))


def _has_lost_half_of_its_skills(changes: Changes) -> bool:
    """Each skill is a section, and counts as one however long it is. People delete them one at a time."""
    described = {sentence.section for sentence in changes.now.values() if ": " in sentence.text}
    lost = {changes.lines[mark].section for mark in changes.gone if changes.is_standing(mark)} - described
    return len(lost) > 1 and len(lost) >= HALF * len({line.section for line in changes.lines.values()})


def _has_lost_a_section(changes: Changes) -> bool:
    lines = changes.lines
    vanished = {section for mark in changes.removed for section in enclosing(lines[mark].section)[1:]}
    for section in vanished - changes.sections_now:
        inside = {mark for mark in changes.standing if lines[mark].section.startswith(section)}
        if changes.size(inside.intersection(changes.removed)) >= NEARLY_ALL * changes.size(inside):
            return True
    return False


def _fate(changes: Changes) -> Condition:
    """Other text in a slot is a replacement, and a surviving beginning is a cut."""
    lines = changes.lines
    if changes.came and changes.size(changes.gone) >= (1 - _HARDLY_ANY) * changes.size(lines):
        return "replaced"
    if changes.is_general:
        return "lost"
    return "truncated" if list(changes.now) == list(lines)[: len(changes.now)] else "lost"


def _is_demoted(difference: Difference, prompt: Prompt) -> bool:
    assert difference.entry is not None
    if difference.entry.role == "user" or (difference.source and difference.source.is_cut):
        return False
    return prompt.share_in_conversation(difference.went) >= NEARLY_ALL
