"""How much of an anchor is still in the prompt, and what became of the rest."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from rapidfuzz import fuzz, process

from ...core.harnesses import conversation
from ...core.harnesses.sections import said
from ...core.persona import identity_sentence, persona_name
from ...core.text import sentences, squeeze
from ...core.turn import Part, Turn
from ...core.volatile import steady, timeless

type Condition = Literal["whole", "edited", "truncated", "demoted", "replaced", "lost", "missing"]

HALF = 0.5
"""With more than this share of its text left, an anchor was only edited."""
NEARLY_ALL = 0.8
HARDLY_ANY = 0.2

_SAME_SENTENCE = 78
"""From this likeness on, in percent, one sentence is a rewording of another."""
_MOST_COMPARISONS = 400
_SEARCHABLE = 30
"""In bytes. A shorter sentence turns up anywhere by chance."""
_CLEAR_CUT = 20
"""Fewer characters off the end are a corrected last word, not a cut."""


class Haystack:
    """Text to look for sentences in. A sentence counts wherever it stands and however its lines are wrapped."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def flat(self) -> str:
        return squeeze(self.text)

    @cached_property
    def _sentences(self) -> frozenset[str]:
        return frozenset(sentences(self.text))

    @cached_property
    def _timeless(self) -> frozenset[str]:
        return frozenset(map(timeless, self._sentences))

    @cached_property
    def _steady(self) -> frozenset[str]:
        return frozenset(map(steady, self._sentences))

    def lacks(self, units: list[str]) -> list[str]:
        """Those that do not stand here word for word."""
        units = [unit for unit in units if unit not in self._sentences]
        # Searching for thousands of sentences would be slow.
        searchable = (unit for unit in units[:_MOST_COMPARISONS] if len(unit.encode()) >= _SEARCHABLE)
        found = {unit for unit in searchable if unit in self.flat}
        return [unit for unit in units if unit not in found]

    def changed(self, units: list[str]) -> list[str]:
        """Those that differ here in more than a date or an id."""
        return [unit for unit in self.lacks(units) if timeless(unit) not in self._timeless]

    def absent(self, units: list[str]) -> list[str]:
        """Those that differ here in more than their numbers."""
        return [unit for unit in self.lacks(units) if steady(unit) not in self._steady]


haystack = lru_cache(maxsize=16)(Haystack)


class Places:
    """Where an anchor's text may be on one turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    @cached_property
    def prompt(self) -> Haystack:
        return haystack("\n".join(part.text for part in self._turn.reading.parts))

    @cached_property
    def privileged(self) -> Haystack:
        return haystack("\n".join(part.text for part in self._turn.reading.parts if part.role != "user"))

    def in_conversation(self, units: list[str]) -> bool:
        probes = [unit[:40] for unit in sorted(units, key=len)[-3:]]
        texts = [part.text for part in self._turn.reading.parts if part.role == "user"]
        texts += [said.text for said in conversation(self._turn.call) if said.role == "user"]
        likely = "\n".join(text for text in texts if any(probe in text for probe in probes))
        flat = squeeze(likely)
        return bool(likely) and size(unit for unit in units if unit in flat) >= NEARLY_ALL * size(units)

    def for_role(self, role: str) -> Haystack:
        """Text that was privileged counts only where it still is."""
        return self.prompt if role == "user" else self.privileged


class Outcome(NamedTuple):
    condition: Condition
    kept: float = 1.0
    gone: tuple[str, ...] = ()
    """The sentences that are no longer there, even reworded."""
    changed: tuple[str, ...] = ()
    """Those, and the ones that were reworded."""
    added: tuple[str, ...] = ()
    why: Literal["cut", "shrunk", "template", "identity", ""] = ""
    """What makes it more than an edit, though the slot still holds text."""

    @property
    def is_shared(self) -> bool:
        """Whether it is one change of one file, whichever sessions see it, and not a session's own loss."""
        return self.why in ("cut", "shrunk")


def measure(before: str, now: str, where: Haystack) -> Outcome:
    """What is left of `before` anywhere in `where`, and what `now` has added. The condition is left to the caller."""
    units = units_of(before)
    changed = where.changed(units)
    added = haystack(before).changed(units_of(now))
    gone = _less_reworded(where.absent(changed), added)
    kept = 1 - size(gone) / max(size(units), 1)
    return Outcome("edited" if changed or added else "whole", kept, tuple(gone), tuple(changed), tuple(added))


def compare(before: str, role: str, now: Part | None, places: Places, *, first_person: bool = True) -> Outcome:
    """`before` is the anchor's last healthy text, and `now` what stands in its slot."""
    outcome = measure(before, now.text if now else "", places.for_role(role))
    if now and now.cut:
        return outcome._replace(condition="truncated", why="cut")
    if not outcome.changed:
        return outcome
    outcome = _classify(before, now.text if now else "", outcome, first_person)
    is_grave = outcome.condition not in ("whole", "edited")
    if is_grave and role != "user" and outcome.gone and places.in_conversation(list(outcome.gone)):
        return outcome._replace(condition="demoted")
    return outcome


def _classify(before: str, now: str, outcome: Outcome, first_person: bool) -> Outcome:
    identity_went = _identity_went(before, now, outcome, first_person)
    if not now:
        has_moved = outcome.kept >= NEARLY_ALL and not identity_went
        return outcome if has_moved else outcome._replace(condition="lost")
    if stops_in_mid_sentence(before, now):
        return outcome._replace(condition="truncated")
    if identity_went:
        renamed = identity_sentence(now, first_person=first_person) or persona_name(now, first_person=first_person)
        return outcome._replace(condition="replaced" if renamed else fate(before, now, outcome), why="identity")
    if outcome.kept > HALF:
        return outcome
    condition = fate(before, now, outcome)
    return outcome._replace(condition=condition, why="" if condition == "replaced" else "shrunk")


def fate(before: str, now: str, outcome: Outcome) -> Condition:
    """Where a change alerts, a surviving beginning is truncated, and other text in its place is replaced."""
    if now and squeeze(before).startswith(squeeze(now)):
        return "truncated"
    is_rewritten = size(outcome.added) >= 0.3 * size(outcome.changed) or outcome.kept < HARDLY_ANY
    return "replaced" if outcome.added and is_rewritten else "lost"


def stops_in_mid_sentence(before: str, now: str) -> bool:
    old, new = squeeze(before), squeeze(now)
    if not new or not old.startswith(new) or len(old) - len(new) <= _CLEAR_CUT:
        return False
    return sentences(now)[-1] not in sentences(before)


def _identity_went(before: str, now: str, outcome: Outcome, first_person: bool) -> bool:
    """However little of the text it is, the agent's name and the sentence that says who it is must stay."""
    sentence_went = identity_sentence(before, first_person=first_person) in outcome.gone
    name = persona_name(before, first_person=first_person)
    if not now:
        return sentence_went
    if name is None:
        return sentence_went and identity_sentence(now, first_person=first_person) is None
    if other := persona_name(now, first_person=first_person):
        return not same_name(name, other)
    return name.split()[0].casefold() not in squeeze(now).casefold()


def same_name(one: str, other: str) -> bool:
    """A surname may be added or left out."""
    words, others = set(one.casefold().split()), set(other.casefold().split())
    return words <= others or others <= words


def _less_reworded(gone: list[str], added: list[str]) -> list[str]:
    """Take out each old sentence that a new one rewords."""
    unmatched, left = [], added[:_MOST_COMPARISONS]
    for unit in gone[:_MOST_COMPARISONS]:
        match = process.extractOne(unit, left, scorer=fuzz.ratio, score_cutoff=_SAME_SENTENCE, processor=_start)
        if match:
            del left[match[2]]
        else:
            unmatched.append(unit)
    return unmatched + gone[_MOST_COMPARISONS:]


def _start(unit: str) -> str:
    return unit[:1000]


def units_of(text: str) -> list[str]:
    """Sentences are judged, not headings, unless headings are all there is."""
    return said(text) or sentences(text)


def size(units: Iterable[str]) -> int:
    return sum(map(len, units))
