"""How much of an anchor is still in the prompt, and what became of the rest."""

from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from rapidfuzz import fuzz, process

from ..core.harnesses import conversation
from ..core.persona import identity_sentence, persona_name
from ..core.text import sentences, squeeze
from ..core.turn import Part, Turn
from ..core.volatile import steady

type Condition = Literal["whole", "edited", "truncated", "demoted", "replaced", "lost", "missing"]

NEAR_WHOLE = 0.8
"""With this share of its text left, an anchor was edited."""
_REWORDED = 0.6
"""Or with this share, when new text has taken the place of what went."""
_SAME_SENTENCE = 78
_MOST_COMPARISONS = 400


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
    def _steady(self) -> frozenset[str]:
        return frozenset(sentences(steady(self.text)))

    def absent(self, units: list[str], *, exact: bool = False) -> list[str]:
        units = [unit for unit in units if unit not in self._sentences]
        if units and not exact:
            units = [unit for unit in units if steady(unit) not in self._steady]
        # A few words turn up anywhere by chance, and searching for thousands of sentences would be slow.
        searched = {unit for unit in units[:_MOST_COMPARISONS] if len(unit.encode()) >= 30 and unit in self.flat}
        return [unit for unit in units if unit not in searched]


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
        return bool(likely) and _size([unit for unit in units if unit in flat]) >= NEAR_WHOLE * _size(units)


class Outcome(NamedTuple):
    condition: Condition
    kept: float = 1.0
    gone: tuple[str, ...] = ()
    """The sentences that are no longer there."""


def compare(before: str, role: str, now: Part | None, places: Places) -> Outcome:
    """`before` is the anchor when it was last whole, and `now` what stands in its slot."""
    units = sentences(before)
    if now and squeeze(now.text) == squeeze(before):
        return Outcome("truncated" if now.cut else "whole")
    gone = (places.prompt if role == "user" else places.privileged).absent(units)
    added = haystack(before).absent(sentences(now.text)) if now else []
    if not gone and not (now and now.cut):
        return Outcome("edited" if added else "whole")
    exactly_gone = gone
    gone, added = _less_reworded(gone, added)
    kept = 1 - _size(gone) / max(_size(units), 1)
    condition = _classify(before, now, kept, gone, added)
    if condition in ("lost", "replaced", "truncated") and role != "user" and gone and places.in_conversation(gone):
        condition = "demoted"
    return Outcome(condition, kept, tuple(gone or exactly_gone))


def _classify(before: str, now: Part | None, kept: float, gone: list[str], added: list[str]) -> Condition:
    if now is None:
        return "edited" if kept >= NEAR_WHOLE and not _identity_went(before, "", gone) else "lost"
    old, new = squeeze(before), squeeze(now.text)
    if now.cut:
        return "truncated"
    if old.startswith(new):
        # Deleting the last lines is an edit; stopping in mid-sentence is not.
        mid_sentence = sentences(now.text)[-1] not in sentences(before) and len(old) - len(new) > 20
        return (
            "truncated"
            if mid_sentence or len(new) < NEAR_WHOLE * len(old) or _identity_went(before, now.text, gone)
            else "edited"
        )
    rewritten = _size(added) >= 0.3 * _size(gone)
    if _identity_went(before, now.text, gone):
        return "replaced" if identity_sentence(now.text) or (added and (rewritten or kept < 0.2)) else "lost"
    if kept >= NEAR_WHOLE or (kept >= _REWORDED and rewritten):
        return "edited"
    if added and (rewritten or kept < 0.2):
        return "replaced"
    return "truncated" if old.startswith(new[: len(new) * 9 // 10]) else "lost"


def _identity_went(before: str, now: str, gone: list[str]) -> bool:
    """However little of the text it is, the agent's name and the sentence that says who it is must stay."""
    if name := persona_name(before):
        other = persona_name(now)
        if other and name.casefold() not in other.casefold() and other.casefold() not in name.casefold():
            return True
        return (
            bool(now) and name.split()[0].casefold() not in now.casefold() if now else identity_sentence(before) in gone
        )
    return identity_sentence(before) in gone and identity_sentence(now) is None


def _less_reworded(gone: list[str], added: list[str]) -> tuple[list[str], list[str]]:
    """Take out each pair of an old sentence and its rewording."""
    unmatched, left = [], added[:_MOST_COMPARISONS]
    for unit in gone[:_MOST_COMPARISONS]:
        match = process.extractOne(unit[:1000], left, scorer=fuzz.ratio, score_cutoff=_SAME_SENTENCE, processor=_start)
        if match:
            del left[match[2]]
        else:
            unmatched.append(unit)
    return unmatched + gone[_MOST_COMPARISONS:], left + added[_MOST_COMPARISONS:]


def _start(unit: str) -> str:
    return unit[:1000]


def _size(units: list[str]) -> int:
    return sum(map(len, units))
