"""Follows each anchor through a thread, and through its agent's sessions: is the operator's text still there?

`slots`, `sections`, `record` and `demands` each say how some anchors fare on a turn. `incidents` turns that into
findings, and `revisions` carries it to the agent.
"""

import msgspec

from ...core.turn import State, Turn
from ..base import Context, Detector
from . import demands, incidents, record, reports, revisions, sections, self_edits, slots
from .state import EXPECTED, GRAVITY, STANDING, AgentState, Change, Scene, ThreadState, Whole, is_demand

_STATES: tuple[State, ...] = ("anchored", "degraded", "lost")


class Anchors(Detector):
    name = "anchors"
    priority = 10
    version = 2

    def on_request(self, turn: Turn, context: Context) -> None:
        if turn.call.prompt_unknown:
            if turn.record.role == "main":
                turn.record.lanes = dict.fromkeys(turn.record.lanes or ["prompt on the server"], "unknown")
            return
        if turn.record.role == "subagent" and not context.declared():
            return
        thread = msgspec.convert(context.state, ThreadState)
        scene = Scene(turn, context, thread, msgspec.convert(context.agent.state, AgentState))
        thread.folder = thread.folder or turn.folder
        incidents.take_up_accepted(scene)
        incidents.forget_deleted(scene)
        found = _changes(scene)
        self_edits.attribute(scene, found)
        _note_last_whole(scene, found)
        incidents.settle(scene, found)
        before = [Change(c.slot, msgspec.structs.replace(c.watch), c.outcome, c.part, c.new, c.by_agent) for c in found]
        _advance(scene, found)
        _describe(scene, found)
        if turn.record.role == "main":
            revisions.learn(scene, before)
        thread.since = thread.since or turn.record.time
        context.state, context.agent.state = msgspec.to_builtins(thread), msgspec.to_builtins(scene.agent)

    def on_reply(self, turn: Turn, context: Context) -> None:
        calls = turn.reply.tool_calls if turn.reply else []
        writes = [context.keep(text) for call in calls if (text := self_edits.written(call, turn.reading))]
        if writes:
            state = context.agent.state
            state["writes"] = [*state.get("writes", ()), *writes][-self_edits.REMEMBERED :]


def _changes(scene: Scene) -> list[Change]:
    if scene.turn.record.role == "subagent":
        return demands.changes(scene)
    found = [*slots.changes(scene), *record.changes(scene), *sections.changes(scene)]
    is_troubled = not all(change.healthy for change in found)
    is_mended = any(change.healthy and change.watch.incidents for change in found)
    for change in list(found):
        if change.new:
            change.watch.stand_in = is_troubled and change.healthy
        elif change.watch.stand_in and is_mended and change.differs:
            found.remove(change)
            _replace_stand_in(scene, change, found)
    return found + demands.changes(scene)


def _replace_stand_in(scene: Scene, change: Change, found: list[Change]) -> None:
    """What stood in for an anchor may leave, or give up its slot, when the anchor returns."""
    del scene.thread.watches[change.slot]
    if change.part:
        scene.thread.watches[change.slot] = watch = scene.watch(change.part)
        found.append(Change(change.slot, watch, change.outcome._replace(condition="whole"), change.part, new=True))


def _note_last_whole(scene: Scene, found: list[Change]) -> None:
    for change in found:
        watch = change.watch
        if change.condition in ("whole", "missing") or watch.whole or change.new:
            continue
        turn = scene.context.agent.last_anchored() if watch.inherited else scene.context.previous
        if turn:
            watch.whole = Whole(turn.id, turn.number, turn.chars)


def _advance(scene: Scene, found: list[Change]) -> None:
    watches = scene.thread.watches
    for change in found:
        watch = change.watch
        if change.healthy:
            was_away = watch.condition != "whole"
            if not is_demand(change.slot) and change.slot != STANDING:
                watch = (sections if watch.general else slots).advanced(scene, change)
            if was_away or watch.general:
                watch.whole = None
            watch.inherited = False
        watch.seen = scene.context.keep(change.part.text) if change.part else ""
        watch.condition = "whole" if change.healthy else change.condition
        watches[change.slot] = watch
        if change.healthy and change.part is None and _is_finished(scene, change):
            del watches[change.slot]


def _is_finished(scene: Scene, change: Change) -> bool:
    """Whether a healthy anchor that has no part of its own needs no further watching."""
    watch = scene.thread.watches[change.slot]
    if change.slot in (EXPECTED, STANDING) or watch.switchable:
        return True
    # Text that has moved elsewhere in the prompt is still watched. A section with no text left is not.
    if change.slot in sections.KEY_SLOTS:
        return change.condition == "edited"
    return watch.general and not scene.context.text(watch.text)


def _describe(scene: Scene, found: list[Change]) -> None:
    """Write the turn's state, its lanes for the timeline, and the persona."""
    record, judged = scene.turn.record, {change.slot for change in found}
    watches = {slot: watch for slot, watch in scene.thread.watches.items() if not watch.varies or watch.incidents}
    lanes: dict[str, str] = dict.fromkeys((watch.name for watch in watches.values()), "")
    for slot, watch in sorted(watches.items(), key=lambda item: GRAVITY[item[1].condition]):
        lanes[watch.name] = watch.condition if slot in judged or watch.incidents else "omitted"
    record.lanes = lanes
    gravity = max((GRAVITY[watch.condition] for watch in watches.values()), default=0)
    is_all_stock = all(map(slots.is_stock, watches.values()))
    record.state = "plain" if is_all_stock and not gravity else _STATES[gravity]
    record.persona = reports.persona_of(watches.values())
