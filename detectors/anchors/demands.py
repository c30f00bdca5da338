"""Text that is asked for: declared in the settings, pinned to the agent, or called for by the traffic itself."""

from fnmatch import fnmatchcase

import regex

from ...core import limits
from ...core.agent import PINNED, pin_slot
from ...core.persona import persona_name
from ...core.text import clip, sentences, squeeze
from ..base import Declared
from .compare import HARDLY_ANY, Condition, Outcome, size
from .state import DECLARED, EXPECTED, Change, Scene, Watch, is_demand

_DECLARED_MEND = "Check that the harness loads it, and start a new session if it replays an older prompt."
_PINNED_MEND = "Put the sentence back, or run 'anchorwatch unpin' if it is no longer wanted."


def changes(scene: Scene) -> list[Change]:
    _forget_withdrawn(scene)
    found = []
    if "declared" not in scene.turn.reading.omitted:
        declared = (item for item in scene.context.declared() if applies(scene, item))
        found += [change for item in declared if (change := _declared(scene, item))]
        found += _pinned(scene)
    found += _expected(scene)
    return [change for change in found if not _is_waived(scene, change)]


def _forget_withdrawn(scene: Scene) -> None:
    watches = scene.thread.watches
    asked = {DECLARED + item.anchor.name for item in scene.context.declared()}
    asked |= {pin_slot(pin.text) for pin in scene.context.agent.pins()}
    for slot in [slot for slot in watches if slot.startswith((DECLARED, PINNED)) and slot not in asked]:
        del watches[slot]


def _is_waived(scene: Scene, change: Change) -> bool:
    """An accepted absence stays accepted until the text is there again."""
    if change.slot not in scene.agent.waived:
        return False
    if change.healthy:
        scene.agent.waived.remove(change.slot)
        return False
    del scene.thread.watches[change.slot]
    return True


def applies(scene: Scene, declared: Declared) -> bool:
    anchor, record, reading = declared.anchor, scene.turn.record, scene.turn.reading
    if anchor.model and not fnmatchcase(record.model, f"{anchor.model}*"):
        return False
    # A thread that was once seen to be a harness's stays so, though only some of its turns show it.
    harnesses = record.harness, reading.harness, reading.inside, reading.expected_from
    if anchor.harness and anchor.harness not in harnesses and DECLARED + anchor.name not in scene.thread.watches:
        return False
    if record.role == "subagent":
        # Most subagents have no persona by design. One that its harness calls by this name is meant.
        return bool(anchor.agent) and anchor.agent == reading.agent
    return not anchor.agent or anchor.agent in (*scene.context.agent.names(), record.agent, record.persona)


def _declared(scene: Scene, declared: Declared) -> Change | None:
    anchor, turn, watches = declared.anchor, scene.turn, scene.thread.watches
    slot, text = DECLARED + anchor.name, scene.context.keep(anchor.pattern or declared.text)
    earlier = watches.get(slot)
    if earlier is None or earlier.text != text:
        # A prompt that was built before the file was written cannot hold the new text.
        is_too_soon = declared.changed > turn.record.time - 1 or (earlier is not None and not scene.starts_run)
        if turn.live and is_too_soon:
            return None
        watches[slot] = _demand(anchor.name, text, _DECLARED_MEND)
        watches[slot].persona = persona_name(declared.text)
        watches[slot].incidents = earlier.incidents if earlier else []
    if not anchor.pattern:
        return Change(slot, watches[slot], _look_for(scene, watches[slot], sentences(declared.text)))
    try:
        is_there = regex.search(anchor.pattern, scene.places.prompt.text, regex.M, timeout=limits.PATTERN_SECONDS)
    except TimeoutError:
        return None
    outcome = Outcome("whole") if is_there else Outcome(_absent(watches[slot]), 0, (anchor.pattern,))
    return Change(slot, watches[slot], outcome)


def _pinned(scene: Scene) -> list[Change]:
    """A pin holds from when it was made, or from when the sentence was first sent if that is earlier."""
    found = []
    for pin in scene.context.agent.pins() if scene.turn.record.role == "main" else ():
        slot = pin_slot(pin.text)
        watch = scene.thread.watches.get(slot) or _demand(
            clip(pin.text, 60), scene.context.keep(pin.text), _PINNED_MEND
        )
        outcome = _look_for(scene, watch, [squeeze(pin.text)])
        was_seen = slot in scene.agent.pins_seen
        if outcome.condition == "whole" and not was_seen:
            scene.agent.pins_seen.append(slot)
        elif not was_seen and scene.turn.record.time <= pin.after:
            continue
        if outcome.condition == "missing" and (was_seen or _was_sent(scene, pin.text)):
            outcome = outcome._replace(condition="lost")
        scene.thread.watches[slot] = watch
        found.append(Change(slot, watch, outcome))
    return found


def _was_sent(scene: Scene, sentence: str) -> bool:
    """Whether the agent's current revision holds it."""
    anchors = [sent for sent, _ in scene.agent.sent.values()]
    anchors += scene.agent.record.sections if scene.agent.record else []
    return any(squeeze(sentence) in squeeze(scene.context.agent.text(sent.address)) for sent in anchors)


def _demand(name: str, text: str, mend: str) -> Watch:
    return Watch(name=name, text=text, mend=mend, condition="missing", inherited=True)


def _look_for(scene: Scene, watch: Watch, units: list[str]) -> Outcome:
    prompt = scene.places.prompt
    gone = [unit for unit in prompt.lacks(units) if unit not in prompt.flat]
    if not gone:
        return Outcome("whole")
    kept, condition = 1 - size(gone) / size(units), _absent(watch)
    if scene.places.in_conversation(gone):
        condition = "demoted"
    elif kept > HARDLY_ANY and any(part.cut for part in scene.turn.reading.anchors):
        condition = "truncated"
    return Outcome(condition, kept, tuple(gone))


def _absent(watch: Watch) -> Condition:
    return "missing" if watch.condition == "missing" else "lost"


def _expected(scene: Scene) -> list[Change]:
    """An anchor that the traffic calls for is missing only in a thread that never showed one in that place."""
    expected, watches = scene.turn.reading.expected, scene.thread.watches
    is_shown = any(watch.role != "user" for slot, watch in watches.items() if not is_demand(slot))
    if is_shown and EXPECTED in scene.agent.waived and any(not watch.incidents for watch in watches.values()):
        scene.agent.waived.remove(EXPECTED)
    if expected and not is_shown and EXPECTED not in watches:
        watches[EXPECTED] = _demand(expected.name, "", expected.mend)
    if EXPECTED not in watches:
        return []
    return [Change(EXPECTED, watches[EXPECTED], Outcome("whole" if is_shown else "missing"))]
