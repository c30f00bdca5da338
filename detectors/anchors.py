"""Follows each anchor through a thread: is the operator's text still in the prompt?"""

import msgspec

from ..core.digest import address
from ..core.turn import Part, State, Turn
from . import anchor_reports as reports
from .base import Context, Detector
from .baseline import (
    DECLARED,
    HEALTHY,
    Baseline,
    Change,
    Whole,
    adopt,
    in_scope,
    judge,
    judge_declared,
)
from .compare import Outcome, Places
from .general_rule import KEY_SLOTS, apply_general_rule

EXPECTED = "expected"

_GRAVITY = {"whole": 0, "edited": 0, "truncated": 1, "demoted": 1, "replaced": 2, "lost": 2, "missing": 2}
_STATES: tuple[State, ...] = ("anchored", "degraded", "lost")
_PROBATION = 2

type Baselines = dict[str, Baseline]


class Anchors(Detector):
    name = "anchors"
    priority = 10

    def on_request(self, turn: Turn, context: Context) -> None:
        if turn.record.role != "main":
            return
        if turn.call.prompt_unknown:
            turn.record.lanes = dict.fromkeys(turn.record.lanes or ["prompt on the server"], "unknown")
            return
        baselines = msgspec.convert(context.state, dict[str, Baseline])
        parts = {part.slot: part for part in turn.reading.anchors}
        _take_accepted(baselines, context)
        _drop_undeclared(baselines, context)
        _follow_moves(baselines, parts)
        changes = _changes(baselines, parts, turn, context)
        _settle(changes, baselines, turn, context)
        _describe(baselines, changes, turn)
        context.state = msgspec.to_builtins(baselines)


def _take_accepted(baselines: Baselines, context: Context) -> None:
    """What stood in the slot when the operator accepted the change is the baseline from then on."""
    accepted = {b.incident for b in baselines.values() if b.incident and context.accepted(b.incident)}
    for slot, baseline in list(baselines.items()):
        if baseline.incident not in accepted:
            continue
        if slot == EXPECTED or slot.startswith(DECLARED) or baseline.condition == "truncated":
            baseline.condition, baseline.incident, baseline.waived = "whole", "", True
            baseline.text = baseline.seen or baseline.text
        elif baseline.seen:
            text = context.text(baseline.seen)
            part = Part(name=baseline.name, text=text, role=baseline.role, mend=baseline.mend, general=baseline.general)
            baselines[slot] = adopt(part, context)
        else:
            del baselines[slot]
    for incident in accepted:
        context.resolve(incident)


def _drop_undeclared(baselines: Baselines, context: Context) -> None:
    declared = {DECLARED + item.anchor.name for item in context.declared()}
    for slot in [slot for slot in baselines if slot.startswith(DECLARED) and slot not in declared]:
        incident = baselines.pop(slot).incident
        if all(baseline.incident != incident for baseline in baselines.values()):
            context.resolve(incident)


def _follow_moves(baselines: Baselines, parts: dict[str, Part]) -> None:
    """The same text under a new path or heading is the same anchor."""
    for slot in parts.keys() - baselines.keys():
        text = address(parts[slot].text)
        old = next(
            (old for old, b in baselines.items() if b.text == text and old not in parts and DECLARED not in old), None
        )
        if old and baselines[old].role == parts[slot].role:
            baselines[slot] = baselines.pop(old)


def _changes(baselines: Baselines, parts: dict[str, Part], turn: Turn, context: Context) -> list[Change]:
    places, reading = Places(turn), turn.reading
    changes = []
    for slot, baseline in baselines.items():
        watched = not (slot.startswith(DECLARED) or slot == EXPECTED or baseline.volatile)
        if watched and (slot in parts or slot not in reading.omitted):
            outcome = judge(slot, baseline, parts.get(slot), turn, places, context)
            changes.append(Change(slot, baseline, outcome, parts.get(slot)))
    apply_general_rule(changes, context)
    late = bool(changes)
    troubled = any(change.condition not in HEALTHY for change in changes)
    for slot, part in parts.items():
        if slot not in baselines:
            baselines[slot] = baseline = adopt(part, context)
            baseline.stand_in = troubled
            baseline.probation = _PROBATION if part.general and late else 0
            changes.append(Change(slot, baseline, Outcome("truncated" if part.cut else "whole"), part, new=True))
    if "declared" not in reading.omitted:
        declared = (item for item in context.declared() if in_scope(item, turn, baselines))
        changes += filter(None, (judge_declared(item, baselines, turn, places, context) for item in declared))
    changes += _expected(baselines, turn)
    return [change for change in changes if not _is_waived(change)]


def _is_waived(change: Change) -> bool:
    """An accepted cut or absence stays accepted until the anchor is whole again, or worse befalls it."""
    if change.condition in HEALTHY:
        change.baseline.waived = False
    return change.baseline.waived and (
        (change.part is not None and change.part.cut) or not change.slot.startswith("file:")
    )


def _expected(baselines: Baselines, turn: Turn) -> list[Change]:
    """An anchor that the traffic calls for is missing only in a thread that never showed one in that place."""
    expected = turn.reading.expected
    shown = any(b.role != "user" for slot, b in baselines.items() if slot != EXPECTED and not slot.startswith(DECLARED))
    if expected and not shown and EXPECTED not in baselines:
        baselines[EXPECTED] = Baseline(name=expected.name, text="", mend=expected.mend, condition="missing")
    if EXPECTED not in baselines:
        return []
    return [Change(EXPECTED, baselines[EXPECTED], Outcome("whole" if shown else "missing"))]


def _settle(changes: list[Change], baselines: Baselines, turn: Turn, context: Context) -> None:
    """Open, extend and resolve incidents. All anchors that get worse on one turn make one finding."""
    incidents = {change.baseline.incident for change in changes} - {""}
    back = [change for change in changes if change.baseline.incident and change.condition in HEALTHY]
    for change in [change for change in changes if back and change.baseline.stand_in and change.part is None]:
        changes.remove(change)
        del baselines[change.slot]
    for change in changes:
        _track_last_whole(change, turn, context)
    worse = [change for change in changes if _is_worse(change)]
    ongoing = {change.baseline.incident: _GRAVITY[change.condition] for change in changes if change not in worse}
    if worse and all(change.slot == EXPECTED for change in worse):
        # The declared anchor has said it already.
        key = next((incident for incident, gravity in ongoing.items() if incident and gravity == 2), turn.record.id)
    else:
        key = turn.record.id
    if worse:
        context.open(key, reports.incident(worse, turn, context))
    edits = [c for c in changes if c.condition == "edited" and c not in back and _seen(c) != c.baseline.seen]
    edits = [change for change in edits if not change.baseline.restless]
    if edits:
        context.note(reports.edited(edits, turn, context))
    returned = {change.baseline.incident for change in back}
    for change in changes:
        incident = key if change in worse else "" if change in back else change.baseline.incident
        baselines[change.slot] = _advance(change, incident, turn, context)
    still_open = {baseline.incident for baseline in baselines.values()}
    for incident in sorted(incidents):
        if incident in still_open:
            context.extend(incident)
        else:
            context.resolve(incident)
    if returned - still_open:
        context.note(reports.restored(back, turn, context))
    if EXPECTED in baselines and baselines[EXPECTED].condition == "whole" and not baselines[EXPECTED].waived:
        del baselines[EXPECTED]


def _is_worse(change: Change) -> bool:
    before = _GRAVITY[change.baseline.condition] if change.baseline.incident else 0
    return _GRAVITY[change.condition] > before


def _track_last_whole(change: Change, turn: Turn, context: Context) -> None:
    previous, baseline = context.previous, change.baseline
    if (
        change.condition != "whole"
        and baseline.whole is None
        and previous
        and not change.new
        and baseline.condition != "missing"
    ):
        baseline.whole = Whole(previous.id, previous.number, previous.chars)


def _seen(change: Change) -> str:
    return address(change.part.text) if change.part else ""


def _advance(change: Change, incident: str, turn: Turn, context: Context) -> Baseline:
    baseline, part = change.baseline, change.part
    if part and _moves_baseline(change, part, context):
        baseline = adopt(part, context)
    elif change.condition == "whole":
        baseline.whole = None
        baseline.probation -= bool(baseline.probation) and turn.record.kind != "tool_result" and not change.new
    elif change.condition == "edited" and baseline.general:
        baseline.restless = change.slot not in KEY_SLOTS
        baseline.whole = None if baseline.mutable or not change.outcome.gone else baseline.whole
    baseline.seen = context.keep(part.text) if part else ""
    baseline.condition = "whole" if change.condition in HEALTHY else change.condition
    baseline.incident = incident
    return baseline


def _moves_baseline(change: Change, part: Part, context: Context) -> bool:
    """An edit does unless it shortens the text, so that slow erosion adds up. A general section's never does."""
    baseline = change.baseline
    if change.condition not in HEALTHY or _seen(change) == baseline.text:
        return False
    if baseline.general and part.general and change.slot not in KEY_SLOTS:
        return False
    return baseline.mutable or change.condition == "whole" or len(part.text) >= 0.98 * len(context.text(baseline.text))


def _describe(baselines: Baselines, changes: list[Change], turn: Turn) -> None:
    """Write the turn's state, its lanes for the timeline, and the persona."""
    record, judged = turn.record, {change.slot for change in changes}
    watched = {slot: b for slot, b in baselines.items() if not b.volatile and not (b.waived and not b.seen)}
    lanes: dict[str, str] = {}
    for slot, baseline in sorted(watched.items(), key=lambda item: _GRAVITY[item[1].condition]):
        left_out = slot not in judged and not baseline.incident and not baseline.waived
        lanes[baseline.name] = "omitted" if left_out else baseline.condition
    record.lanes = {baseline.name: lanes[baseline.name] for baseline in watched.values()}
    record.state = _STATES[max(_GRAVITY[b.condition] for b in watched.values())] if watched else "plain"
    record.persona = reports.persona_of(list(watched.values()))
