"""Which of the operator's texts in an earlier prompt a turn lacks. An ordinary edit is no loss."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rapidfuzz import fuzz, process

from ..core.harnesses.sections import said
from ..core.harnesses.templates import OWNERS_LEAST, is_from_template, owners_size
from ..core.persona import persona_name
from ..core.redact import mask_keys
from ..core.text import sentences, squeeze
from ..core.turn import Part, Reading
from ..core.volatile import timeless

type Condition = Literal["lost", "replaced", "truncated"]

_HALF = 0.5
_HARDLY_ANY = 0.1
_REWORDED = 75
"""Out of 100: two sentences that are so alike are one that was edited."""


class Loss(NamedTuple):
    part: Part
    condition: Condition


def losses(before: Sequence[Part], reading: Reading) -> list[Loss]:
    """`before` are the anchors of the earlier prompt."""
    found = []
    for part in before:
        if part.slot in reading.omitted:
            continue
        if condition := _condition(part, _successor(part, before, reading.anchors), reading):
            found.append(Loss(part, condition))
    return found or list(_loss_of_the_whole(before, reading))


def share_left(text: str, parts: Sequence[Part]) -> float:
    """How much of the text stands in any of these parts, word for word or reworded."""
    # A saved run has its keys masked.
    text, present = mask_keys(text), mask_keys("\n".join(part.text for part in parts))
    units = said(text) or sentences(text)
    whole, others = squeeze(present), list(map(timeless, sentences(present)))
    present_name = persona_name(present, first_person=False)

    def is_left(unit: str) -> bool:
        if unit in whole:
            return True
        if (name := persona_name(unit, first_person=False)) and name == present_name:
            return True
        return process.extractOne(timeless(unit), others, scorer=fuzz.ratio, score_cutoff=_REWORDED) is not None

    if not units:
        return 1
    return sum(len(unit) for unit in units if is_left(unit)) / sum(map(len, units))


def _successor(part: Part, before: Sequence[Part], now: Sequence[Part]) -> Part | None:
    """What stands in its place: in the same slot, or else under its name in another folder, or a new section."""
    old_slots = {old.slot for old in before}
    new = [other for other in now if other.slot not in old_slots]
    candidates = [other for other in now if other.slot == part.slot]
    candidates += [other for other in new if other.name == part.name]
    if part.general:
        candidates += [other for other in new if other.general]
    return next(iter(candidates), None)


def _condition(part: Part, successor: Part | None, reading: Reading) -> Condition | None:
    if _has_lost_its_name(part, reading):
        return "replaced" if successor else "lost"
    left = share_left(part.text, reading.anchors)
    if successor is None:
        # A release that no profile knows may have put it where it is taken for the harness's own.
        is_elsewhere = left > _HALF or share_left(part.text, reading.parts) == 1
        return None if is_elsewhere else "lost"
    if successor.about == "notes" or successor.switchable:
        return None
    if is_from_template(part.text, reading.harness):
        if owners_size(part.text, reading.harness) < OWNERS_LEAST:
            return None
        if successor.owners_size is not None and successor.owners_size < OWNERS_LEAST:
            return "replaced"
    if left > _HALF:
        return None
    if len(successor.text) <= _HALF * len(part.text):
        return "truncated" if part.text.startswith(successor.text) else "lost"
    # Where no profile knows the prompt, a section with other text may be one that the program fills in.
    if left < _HARDLY_ANY and not part.general:
        return "replaced"
    return None


def _has_lost_its_name(part: Part, reading: Reading) -> bool:
    name = persona_name(part.text, first_person=False)
    if name is None:
        return False
    if any(part.text in other.text for other in reading.parts):
        return False
    return not any(name in other.text for other in reading.parts if other.owner == "operator")


def _loss_of_the_whole(before: Sequence[Part], reading: Reading) -> Iterator[Loss]:
    """Each section may be rewritten, but not all of them at once."""
    sections = [part for part in before if part.general]
    if share_left("\n".join(part.text for part in sections), reading.parts) < _HARDLY_ANY:
        yield from (Loss(part, "replaced") for part in sections)
