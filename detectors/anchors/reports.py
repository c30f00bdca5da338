"""Puts what happened to an anchor into words that a person can act on."""

from collections.abc import Iterable

from ...core.agent import PINNED
from ...core.finding import Report
from ...core.text import clip, listed
from .sections import KEY_SLOTS
from .state import DECLARED, EXPECTED, STANDING, Change, Scene, Watch, Whole, is_demand, is_file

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
    "fork": "the first under a new session id, as after a fork",
    "retry": "a retry after an error",
    "upgrade": "the first on version {version}",
    "model": "the first on {model}",
}
_WHY = {
    "cut": "because it is over the harness's size limit",
    "template": "where the harness's stock template now stands",
}
_GENERAL_RULE = "No profile knows this harness's layout, so its standing text is counted as the operator's."
_ACCEPT = "If the change was meant, run 'anchorwatch accept'."


def persona_of(watches: Iterable[Watch]) -> str | None:
    """A file that exists to name the agent comes first, and a rule file or a stand-in last."""

    def rank(watch: Watch) -> tuple[bool, bool, bool]:
        return watch.stand_in, watch.about != "name", watch.role == "user" or watch.about == "rules"

    return next((watch.persona for watch in sorted(watches, key=rank) if watch.persona), None)


def incident(scene: Scene, changes: list[Change]) -> Report:
    # A demand only knows that text is absent; the slot that held it knows how.
    observed = [change for change in changes if not is_demand(change.slot)] or changes
    conditions = {change.condition for change in observed}
    if "replaced" in conditions and all(change.watch.general for change in observed):
        conditions.discard("lost")  # A whole new prompt has none of the old one's sections.
    condition = next(condition for condition in _GRAVEST_FIRST if condition in conditions)
    first = next(change for change in observed if change.condition == condition)
    whole = _last_whole(scene, changes)
    cause = _cause(scene, first)
    verdict = ", ".join(filter(None, [_what_happened(scene, observed, first), cause]))
    if facts := _facts(scene, first, whole):
        verdict += f": {facts}"
    persona_first = sorted(observed, key=lambda change: change.watch.persona is None)
    gone = "\n".join(unit for change in persona_first for unit in change.outcome.gone or change.outcome.changed)
    return Report(
        kind=f"anchor_{condition}",
        subject=first.slot,
        verdict=f"{verdict}.",
        mend=_mend(scene, first),
        detail=_detail(changes, gone),
        evidence=_evidence(scene, changes, whole) | {"cause": cause or None, "excerpt": clip(gone, 600)},
    )


def restored(scene: Scene, changes: list[Change]) -> Report:
    subject, plural = _subject(changes)
    verdict = f"{subject} {'are' if plural else 'is'} back in the prompt on turn {scene.turn.record.number}."
    previous = scene.context.previous or scene.context.agent.previous
    evidence = _evidence(scene, changes, _last_whole(scene, changes))
    evidence["chars_before"] = previous.chars if previous else 0
    return Report(kind="anchor_restored", subject=changes[0].slot, verdict=verdict, evidence=evidence)


def edited(scene: Scene, changes: list[Change]) -> Report:
    subject, plural = _subject(changes)
    by = " by the agent" if any(change.by_agent for change in changes) else ""
    return Report(
        kind="anchor_edited",
        subject=changes[0].slot,
        verdict=f"{subject} {'were' if plural else 'was'} edited{by} on turn {scene.turn.record.number}.",
        detail=_detail(changes, "\n".join(unit for change in changes for unit in change.outcome.changed)),
        evidence=_evidence(scene, changes, _turn_before(scene)),
    )


def self_edited(scene: Scene, changes: list[Change]) -> Report:
    outcome, names = changes[0].outcome, listed([_name(change) for change in changes])
    went = "\n".join(unit for change in changes for unit in change.outcome.changed)
    what = f'"{clip(outcome.changed[0], 120)}" '
    what += f'became "{clip(outcome.added[0], 120)}"' if outcome.added else "was removed"
    who = scene.turn.record.persona or "The agent"
    return Report(
        kind="anchor_self_edited",
        subject=changes[0].slot,
        verdict=f"{who} changed its own persona ({names}) with a tool call, seen on turn {scene.turn.record.number}: "
        f"{what}.",
        mend=f"Put the old wording back, and make the file read-only for the agent. {_ACCEPT}",
        detail=_detail(changes, went),
        evidence=_evidence(scene, changes, _turn_before(scene)) | {"excerpt": clip(went, 600)},
    )


def _what_happened(scene: Scene, observed: list[Change], first: Change) -> str:
    subject, plural = _subject(observed)
    was, is_ = ("were", "are") if plural else ("was", "is")
    if first.outcome.why == "shrunk":
        happened = f"{'have' if plural else 'has'} shrunk by half or more"
    elif first.condition == "lost" and _began_without(scene, first):
        happened = f"{is_} not in the prompt"
    elif first.condition == "lost" and first.part and len(observed) == 1:
        subject, happened = f"Part of {_in_mid_sentence(subject)}", f"left the {_place(first)}"
    else:
        happened = _HAPPENED[first.condition].format(place=_place(first), was=was, is_=is_)
    return f"{subject} {happened} {_when(scene, first)}"


def _in_mid_sentence(subject: str) -> str:
    return subject[0].lower() + subject[1:] if subject.startswith(("The ", "Persona ")) else subject


def _place(change: Change) -> str:
    return "prompt" if change.watch.role == "user" else "system prompt"


def _began_without(scene: Scene, change: Change) -> bool:
    return change.watch.inherited and (scene.begins or not is_demand(change.slot))


def _subject(changes: list[Change]) -> tuple[str, bool]:
    """The sentence's subject, and whether it is plural."""
    names = list(dict.fromkeys(map(_name, sorted(changes, key=lambda change: change.watch.about != "character"))))
    slots = {change.slot for change in changes}
    if len(slots) > 1 and slots & {*KEY_SLOTS, STANDING}:
        names = ["the operator's text"]
    if persona := persona_of(change.watch for change in changes):
        return f'Persona "{persona}" ({listed(names)})', False
    text = listed(names)
    return (f"The {text[4:]}" if text.startswith("the ") else text), len(names) > 1


def _name(change: Change) -> str:
    name = change.watch.name
    if change.slot.startswith(DECLARED):
        return f'the declared anchor "{name}"'
    if change.slot.startswith(PINNED):
        return f'the pinned sentence "{name}"'
    if change.slot == f"general:{name}" and change.slot not in KEY_SLOTS:
        return f'the section "{name}"'
    is_proper_name = is_file(change.slot) or not (name.islower() or name.endswith("'s text"))
    return name if is_proper_name else f"the {name}"


def _when(scene: Scene, change: Change) -> str:
    record, previous = scene.turn.record, scene.context.previous
    if record.role == "subagent":
        return f"of the subagent {record.agent}, called on turn {record.number}"
    if previous and "gap" in record.marks:
        return f"between turns {previous.number} and {record.number} (calls between them were not seen)"
    if change.watch.inherited and change.condition != "missing" and scene.begins:
        return "at the start of a new session" if record.number == 1 else f"on turn {record.number}"
    return f"on turn {record.number}"


def _cause(scene: Scene, change: Change) -> str:
    """Only what the traffic shows."""
    reading, record = scene.turn.reading, scene.turn.record
    if change.by_agent:
        return "after the agent's own tool call"
    if reason := reading.emptied.get(change.slot):
        return f"because {reason}"
    if change.outcome.why in _WHY:
        return _WHY[change.outcome.why]
    if change.slot == EXPECTED:
        return f"though {reading.expected_because}" if reading.expected_because else ""
    if marks := _marks(scene):
        return listed([_MARKS[mark].format(version=record.version, model=record.model) for mark in marks])
    if is_file(change.slot) and _others_stayed(scene, change):
        if change.part is None:
            return "because the file is empty, gone or no longer loaded"
        return "" if change.outcome.why == "shrunk" else "because the file was rewritten"
    if change.watch.inherited:
        if change.condition == "missing":
            return ""
        return "the first after a reset" if reading.after_reset else "though the agent's earlier sessions had it"
    is_a_flag = not (change.watch.switchable or is_file(change.slot) or is_demand(change.slot))
    is_nested = reading.harness != record.harness
    is_a_flag = is_a_flag and "--" in change.watch.mend
    return "a resumed turn" if reading.fixed_at_launch and (is_a_flag or is_nested) and not change.new else ""


def _marks(scene: Scene) -> list[str]:
    marks = {*scene.turn.record.marks, *(["upgrade"] if scene.is_upgraded else [])}
    return [mark for mark in _MARKS if mark in marks]


def _others_stayed(scene: Scene, change: Change) -> bool:
    """Whether only the file went, and not the whole prompt that carried it."""
    return change.watch.role == "user" or scene.turn.reading.harness == scene.turn.record.harness


def _facts(scene: Scene, change: Change, whole: Whole | None) -> str:
    record = scene.turn.record
    if whole is None or _place(change) == "prompt":
        return ""
    sizes = f"{whole.chars:,} → {record.chars:,} characters"
    is_intact = record.link in ("history", "explicit link") and not scene.turn.reading.summary
    return f"{sizes}, history intact" if is_intact else sizes


def _mend(scene: Scene, change: Change) -> str:
    watch = change.watch
    if change.part and change.part.cut:
        return f"Shorten {watch.name}, or raise the harness's limit."
    if is_file(change.slot) and "{name}" not in watch.mend and _others_stayed(scene, change):
        mend = f"Put {watch.name} back."
    else:
        mend = watch.mend.replace("{name}", watch.name)
    if watch.inherited:
        mend = mend.replace("on every resume", "on every launch")
    if scene.turn.reading.replays_prompt and "--" in mend:
        mend = f"{mend} {scene.turn.reading.replays_prompt}"
    if change.condition == "demoted":
        return f"{mend} Text in a user message has less authority, and goes at the next compaction."
    return (
        f"{mend} {_ACCEPT}" if change.part or (_began_without(scene, change) and not is_demand(change.slot)) else mend
    )


def _detail(changes: list[Change], gone: str) -> str:
    lines = [
        f"{change.watch.name}: {change.condition}, {change.outcome.kept:.0%} of its text is left."
        for change in changes[:12]
        if change.watch.text
    ]
    if any(change.watch.general for change in changes):
        lines.append(_GENERAL_RULE)
    if gone:
        lines.append(f"What went: {clip(gone, 400)}")
    return "\n".join(lines)


def _last_whole(scene: Scene, changes: list[Change]) -> Whole | None:
    return next((change.watch.whole for change in changes if change.watch.whole), None)


def _turn_before(scene: Scene) -> Whole | None:
    previous = scene.context.previous or scene.context.agent.last_anchored()
    return Whole(previous.id, previous.number, previous.chars) if previous else None


def _evidence(scene: Scene, changes: list[Change], whole: Whole | None) -> dict[str, object]:
    anchors = [
        {"name": c.watch.name, "slot": c.slot, "condition": c.condition, "kept": round(c.outcome.kept, 3)}
        for c in changes[:50]
    ]
    return {
        "anchors": anchors,
        "chars_before": whole.chars if whole else scene.turn.record.chars,
        "chars_after": scene.turn.record.chars,
        "last_whole_turn": whole.id if whole else None,
        "general_rule": any(change.watch.general for change in changes),
    }
