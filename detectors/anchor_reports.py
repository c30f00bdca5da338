"""Puts what happened to an anchor into words that a person can act on."""

from ..core.finding import Report
from ..core.text import clip, listed
from ..core.turn import Turn
from .base import Context
from .baseline import DECLARED, Baseline, Change
from .general_rule import KEY_SLOTS

_GRAVEST_FIRST = ("lost", "replaced", "missing", "truncated", "demoted")
_HAPPENED = {
    "lost": "left the {place}",
    "replaced": "{was} replaced by other text",
    "missing": "{is_} not in the prompt",
    "truncated": "{was} cut short",
    "demoted": "moved from the system prompt into the conversation",
}
_MARKS = {
    "compaction": "the first after a compaction",
    "fork": "the first of a fork",
    "upgrade": "the first on version {version}",
    "model": "the first on {model}",
}
_GENERAL_RULE = "No profile knows this harness's layout, so all of its system text is counted as the operator's."


def persona_of(baselines: list[Baseline]) -> str | None:
    ranked = sorted(baselines, key=lambda b: (b.stand_in, b.about != "name", b.role == "user" or b.about == "rules"))
    return next((baseline.persona for baseline in ranked if baseline.persona), None)


def incident(changes: list[Change], turn: Turn, context: Context) -> Report:
    # A declared anchor only knows that text is absent; the slot that held it knows how.
    observed = [change for change in changes if not change.slot.startswith(DECLARED)] or changes
    conditions = {change.condition for change in observed}
    if "replaced" in conditions and all(change.baseline.general for change in observed):
        conditions.discard("lost")  # A whole new prompt has none of the old one's sections.
    condition = next(condition for condition in _GRAVEST_FIRST if condition in conditions)
    first = next(change for change in observed if change.condition == condition)
    subject, plural = _subject(observed)
    if condition == "lost" and first.part and len(observed) == 1:
        subject, plural = (
            f"Part of {subject[0].lower()}{subject[1:]}"
            if subject.startswith(("The ", "Persona "))
            else f"Part of {subject}",
            False,
        )
    place = "prompt" if first.baseline.role == "user" else "system prompt"
    happened = _HAPPENED[condition].format(place=place, was="were" if plural else "was", is_="are" if plural else "is")
    whole = first.baseline.whole
    cause = _cause(first, turn, context)
    facts = [f"{whole.chars:,} → {turn.record.chars:,} characters"] if whole and place != "prompt" else []
    if turn.record.link in ("history", "explicit link") and not turn.reading.summary and facts:
        facts.append("history intact")
    verdict = f"{subject} {happened} {_when(turn, context)}{f', {cause}' if cause else ''}"
    persona_first = sorted(observed, key=lambda change: change.baseline.persona is None)
    gone = "\n".join(unit for change in persona_first for unit in change.outcome.gone)
    return Report(
        kind=f"anchor_{condition}",
        subject=first.slot,
        verdict=f"{verdict}: {', '.join(facts)}." if facts else f"{verdict}.",
        mend=_mend(first, condition, turn),
        detail=_detail(changes, gone),
        evidence=_evidence(changes, turn, context) | {"cause": cause or None, "excerpt": clip(gone, 600)},
    )


def restored(changes: list[Change], turn: Turn, context: Context) -> Report:
    subject, plural = _subject(changes)
    verdict = f"{subject} {'are' if plural else 'is'} back in the prompt on turn {turn.record.number}."
    evidence = _evidence(changes, turn, context) | {"chars_before": context.previous.chars if context.previous else 0}
    return Report(kind="anchor_restored", subject=changes[0].slot, verdict=verdict, evidence=evidence)


def edited(changes: list[Change], turn: Turn, context: Context) -> Report:
    subject, plural = _subject(changes)
    verdict = f"{subject} {'were' if plural else 'was'} edited on turn {turn.record.number}."
    detail = _detail(changes, "\n".join(unit for change in changes for unit in change.outcome.gone))
    evidence = _evidence(changes, turn, context)
    return Report(kind="anchor_edited", subject=changes[0].slot, verdict=verdict, detail=detail, evidence=evidence)


def _subject(changes: list[Change]) -> tuple[str, bool]:
    """The sentence's subject, and whether it is plural."""
    names = list(dict.fromkeys(map(_name, sorted(changes, key=lambda change: change.baseline.about != "character"))))
    slots = {change.slot for change in changes}
    if len(slots) > 1 and slots & set(KEY_SLOTS):
        names = ["the operator's text"]
    if persona := persona_of([change.baseline for change in changes]):
        return f'Persona "{persona}" ({listed(names)})', False
    text = listed(names)
    return (f"The {text[4:]}" if text.startswith("the ") else text), len(names) > 1


def _name(change: Change) -> str:
    name = change.baseline.name
    if change.slot.startswith(DECLARED):
        return f'the declared anchor "{name}"'
    if change.baseline.general and change.slot == f"general:{name}" and name != "opening":
        return f'the section "{name}"'
    return name if change.slot.startswith("file:") or not name.islower() else f"the {name}"


def _when(turn: Turn, context: Context) -> str:
    if context.previous and "gap" in turn.record.marks:
        return f"between turns {context.previous.number} and {turn.record.number} (calls between them were not seen)"
    return f"on turn {turn.record.number}"


def _cause(change: Change, turn: Turn, context: Context) -> str:
    """Only what the traffic shows."""
    reading, record, part = turn.reading, turn.record, change.part
    if reason := reading.emptied.get(change.slot):
        return f"because {reason}"
    if part and part.cut:
        return "because it is over the harness's size limit"
    if part and part.mutable and change.condition == "replaced":
        return "where the harness's stock template now stands, as it does once the file is deleted"
    if change.slot == "expected":
        return f"though {reading.expected_because}" if reading.expected_because else ""
    marks = [
        text.format(version=record.version, model=record.model) for mark, text in _MARKS.items() if mark in record.marks
    ]
    if marks:
        return listed(marks)
    if change.slot.startswith("file:") and _others_stayed(change, turn):
        return (
            "because the file is empty, gone or no longer loaded" if part is None else "because the file was rewritten"
        )
    relaunched = reading.fixed_at_launch and context.previous and change.baseline.whole
    return "a resumed turn" if relaunched else ""


def _others_stayed(change: Change, turn: Turn) -> bool:
    """Whether only the file went, and not the whole prompt that carried it."""
    return change.baseline.role == "user" or turn.reading.harness == turn.record.harness


def _mend(change: Change, condition: str, turn: Turn) -> str:
    name = change.baseline.name
    if change.part and change.part.cut:
        return f"Shorten {name}, or raise the harness's limit."
    if change.slot.startswith("file:") and "{name}" not in change.baseline.mend and _others_stayed(change, turn):
        mend = f"Put {name} back."
    else:
        mend = change.baseline.mend.replace("{name}", name)
    if condition == "demoted":
        return f"{mend} Text in a user message has less authority, and goes at the next compaction."
    return f"{mend} If the change was meant, run 'anchorwatch accept'." if change.part else mend


def _detail(changes: list[Change], gone: str) -> str:
    lines = [
        f"{c.baseline.name}: {c.condition}, {c.outcome.kept:.0%} of its text is left."
        for c in changes[:12]
        if c.baseline.text
    ]
    if any(change.baseline.general for change in changes):
        lines.append(_GENERAL_RULE)
    return "\n".join([*lines, f"What went: {clip(gone, 400)}"] if gone else lines)


def _evidence(changes: list[Change], turn: Turn, context: Context) -> dict[str, object]:
    whole = next((change.baseline.whole for change in changes if change.baseline.whole), None)
    return {
        "anchors": [
            {"name": change.baseline.name, "condition": change.condition, "kept": round(change.outcome.kept, 3)}
            for change in changes[:50]
        ],
        "chars_before": whole.chars if whole else turn.record.chars,
        "chars_after": turn.record.chars,
        "last_whole_turn": whole.id if whole else None,
        "general_rule": any(change.baseline.general for change in changes),
    }
