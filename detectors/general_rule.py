"""With no profile, tells standing instructions from the text that a program fills in on each call.

A section's baseline never grows, and narrows to what survives a rewrite. What is left in it is standing text.
"""

import re

from ..core.harnesses.general import BODY, IDENTITY, OPENING
from ..core.text import sentences
from .base import Context
from .baseline import HEALTHY, Change
from .compare import NEAR_WHOLE, haystack

KEY_SLOTS = (OPENING, IDENTITY)

_PARAGRAPH = 40
_PROVEN = 1000


def apply_general_rule(changes: list[Change], context: Context) -> None:
    general = [change for change in changes if change.baseline.general]
    if all(change.condition in HEALTHY for change in general if change.slot in KEY_SLOTS):
        for change in general:
            if change.slot not in KEY_SLOTS and change.outcome.gone and change.condition != "demoted":
                _judge_section(change, context)
    # A prompt that is cut in one section loses the ones after it too.
    cut = next((index for index, change in enumerate(general) if change.condition == "truncated"), len(general))
    if all(change.part is None and change.condition == "lost" for change in general[cut + 1 :]):
        for change in general[cut + 1 :]:
            change.outcome = change.outcome._replace(condition="truncated")


def _judge_section(change: Change, context: Context) -> None:
    baseline, kept, gone = change.baseline, change.outcome.kept, set(change.outcome.gone)
    if baseline.incident:
        return
    before = context.text(baseline.text)
    rewritten = change.part and haystack(context.text(baseline.seen or baseline.text)).absent(
        sentences(change.part.text)
    )
    if change.condition == "truncated" and change.part and not before.startswith(f"{change.part.text}\n"):
        rewritten = None  # The stump of a sentence is not new text.
    if baseline.mutable and len(before) > _PROVEN and kept < 0.3:
        return  # This much text that outlived a rewrite was not filled in.
    if rewritten or baseline.probation or (baseline.mutable and kept >= 0.5):
        if baseline.probation or kept < (0.3 if change.slot == BODY else NEAR_WHOLE):
            baseline.volatile = True
        else:
            baseline.text = context.keep("\n".join(unit for unit in sentences(before) if unit not in gone))
            baseline.mutable = True
        change.outcome = change.outcome._replace(condition="edited")
    elif change.condition == "edited" and change.slot == BODY and _a_paragraph_went(before, gone):
        change.outcome = change.outcome._replace(condition="lost")


def _a_paragraph_went(before: str, gone: set[str]) -> bool:
    """Where there are no headings, a paragraph is a section."""
    paragraphs = (paragraph for paragraph in re.split(r"\n\s*\n", before) if len(paragraph.encode()) >= _PARAGRAPH)
    return any(gone.issuperset(sentences(paragraph) or [""]) for paragraph in paragraphs)
