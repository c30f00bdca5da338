"""What the anchor detector remembers of each anchor, and how one turn bears on it."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

import regex
from msgspec import Struct

from ..core import limits
from ..core.digest import address
from ..core.persona import persona_name
from ..core.text import sentences
from ..core.turn import Part, Subject, Turn
from .base import Context, Declared
from .compare import Condition, Outcome, Places, compare

DECLARED = "declared:"
HEALTHY = ("whole", "edited")


class Whole(Struct, frozen=True):
    """The last turn on which an anchor was whole."""

    id: str
    number: int
    chars: int


class Baseline(Struct, kw_only=True, omit_defaults=True):
    name: str
    text: str
    """The address of the text when it was last whole."""
    seen: str = ""
    """The address of what last stood in the slot."""
    role: str = "system"
    mend: str = ""
    persona: str | None = None
    condition: Condition = "whole"
    incident: str = ""
    whole: Whole | None = None
    """Unset while the turn before is that turn, so that a healthy thread's state does not change."""
    mutable: bool = False
    general: bool = False
    volatile: bool = False
    restless: bool = False
    """A section whose edits are no longer worth a note."""
    doubt: int = 0
    about: Subject = ""
    probation: int = 0
    """How many more turns a section that came late must stay before its going counts."""
    waived: bool = False
    """The operator accepted that it is cut or absent."""
    stand_in: bool = False
    """It appeared while another anchor was away, and may leave when that one returns."""


@dataclass(eq=False)
class Change:
    """How one anchor fares on this turn."""

    slot: str
    baseline: Baseline
    outcome: Outcome
    part: Part | None = None
    new: bool = False

    @property
    def condition(self) -> Condition:
        return self.outcome.condition


def adopt(part: Part, context: Context) -> Baseline:
    kept = context.keep(part.text)
    return Baseline(
        name=part.name,
        text=kept,
        seen=kept,
        role=part.role,
        mend=part.mend,
        persona=None if part.about == "notes" else persona_name(part.text),
        mutable=part.mutable,
        general=part.general,
        doubt=part.doubt,
        about=part.about,
    )


def judge(slot: str, baseline: Baseline, part: Part | None, turn: Turn, places: Places, context: Context) -> Outcome:
    if part and not part.cut and address(part.text) == baseline.text and part.role == baseline.role:
        return Outcome("whole")
    before = context.text(baseline.text)
    if baseline.doubt:
        before = _less_harness_text(before, baseline, slot, turn, places, context)
    if not before.strip():
        return Outcome("edited" if part else "whole")
    if part is None and turn.reading.emptied.get(slot):
        return Outcome("lost", 0, tuple(sentences(before)))
    outcome = compare(before, baseline.role, part, places)
    # A template that gives the agent a name has been made someone's own.
    routine = baseline.mutable and not baseline.general and not baseline.persona
    if routine and part and not part.cut and outcome.condition not in HEALTHY:
        return outcome._replace(condition="edited")
    return outcome


def _less_harness_text(before: str, baseline: Baseline, slot: str, turn: Turn, places: Places, context: Context) -> str:
    """Drop the doubtful paragraphs that prove to be the harness's.

    They prove so by staying when the slot is known to be empty, or by going with a change of model or release.
    """
    doubtful = [paragraph for paragraph in re.split(r"\n\s*\n", before[: baseline.doubt]) if paragraph.strip()]
    present = {paragraph for paragraph in doubtful if not places.prompt.absent(sentences(paragraph))}
    switched = bool({"model", "upgrade"} & set(turn.record.marks))
    # A tool server's instructions go with its tools.
    switched |= context.previous is not None and len(turn.call.tools) < context.previous.tools
    emptied = slot in turn.reading.emptied
    operators = [paragraph for paragraph in doubtful if not (emptied if paragraph in present else switched)]
    if operators == doubtful:
        return before
    lead = "".join(f"{paragraph.strip()}\n\n" for paragraph in operators)
    before = lead + before[baseline.doubt :].lstrip()
    baseline.text, baseline.doubt = context.keep(before), len(lead)
    return before


def judge_declared(
    declared: Declared, baselines: dict[str, Baseline], turn: Turn, places: Places, context: Context
) -> Change | None:
    anchor, record = declared.anchor, turn.record
    slot = DECLARED + anchor.name
    text = context.keep(anchor.pattern or declared.text)
    baseline = baselines.get(slot)
    if baseline is None or baseline.text != text:
        # A prompt that was built before the file was written cannot hold the new text.
        if turn.live and (declared.changed > record.time - 1 or (baseline and record.kind == "tool_result")):
            return None
        mend = "Check that the harness loads it, and start a new session if it replays an older prompt."
        fresh = Baseline(
            name=anchor.name, text=text, mend=mend, persona=persona_name(declared.text), condition="missing"
        )
        fresh.incident = baseline.incident if baseline else ""
        baselines[slot] = baseline = fresh
    if anchor.pattern:
        try:
            found = regex.search(anchor.pattern, places.prompt.text, regex.M, timeout=limits.PATTERN_SECONDS)
        except TimeoutError:
            return None
        gone = [] if found else [anchor.pattern]
    else:
        gone = [
            unit
            for unit in places.prompt.absent(sentences(declared.text), exact=True)
            if unit not in places.prompt.flat
        ]
    if not gone:
        return Change(slot, baseline, Outcome("whole"))
    kept = 0 if anchor.pattern else max(0, 1 - sum(map(len, gone)) / sum(map(len, sentences(declared.text))))
    condition: Condition = "missing" if baseline.condition == "missing" else "lost"
    if not anchor.pattern and places.in_conversation(gone):
        condition = "demoted"
    elif kept > 0.2 and any(part.cut for part in turn.reading.anchors):
        condition = "truncated"
    return Change(slot, baseline, Outcome(condition, kept, tuple(gone)))


def in_scope(declared: Declared, turn: Turn, baselines: dict[str, Baseline]) -> bool:
    """A thread that was once seen to be a harness's stays so, though only some of its turns show it."""
    anchor, record, reading = declared.anchor, turn.record, turn.reading
    harnesses = {record.harness, reading.harness, reading.inside, reading.expected_from}
    return (
        (not anchor.harness or anchor.harness in harnesses or DECLARED + anchor.name in baselines)
        and (not anchor.agent or anchor.agent in (record.agent, record.persona))
        and (not anchor.model or fnmatchcase(record.model, f"{anchor.model}*"))
    )
