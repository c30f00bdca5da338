"""Judges the anchors that a profile has found: rule files, appended text and the like, each in its own slot."""

import re

from msgspec import convert
from msgspec.structs import replace

from ...core.digest import address
from ...core.harnesses.templates import OWNERS_LEAST
from ...core.text import sentences
from ...core.turn import Part
from .compare import HALF, Outcome, compare, fate, measure
from .state import STANDING, Change, Scene, ThreadState, Watch, is_demand, is_file


def changes(scene: Scene) -> list[Change]:
    reading, watches = scene.turn.reading, scene.thread.watches
    parts = {part.slot: part for part in reading.anchors if not part.general}
    _inherit(scene, parts)
    _follow_moves(scene, parts)
    found = []
    for slot, watch in list(watches.items()):
        if watch.general or is_demand(slot) or slot == STANDING:
            continue
        part = parts.get(slot)
        if part is None and slot in reading.omitted:
            continue
        if part is None and slot in scene.agent.waived:
            del watches[slot]
            continue
        if part and address(part.text) != watch.seen:
            watches[slot] = watch = _caught_up(scene, slot, watch, part)
        found.append(Change(slot, watch, _judge(scene, slot, watch, part), part))
    for slot, part in parts.items():
        if slot not in watches:
            watches[slot] = scene.watch(part)
            outcome = Outcome("truncated", why="cut") if part.cut else Outcome("whole")
            found.append(Change(slot, watches[slot], outcome, part, new=True))
    return found


def _inherit(scene: Scene, parts: dict[str, Part]) -> None:
    """A thread begins with its agent's anchors as its baseline. One that is left out by design waits its turn."""
    thread, standing = scene.thread, scene.agent.standing
    if scene.begins:
        thread.awaited = [slot for slot in standing if _applies(scene, slot)]
        before_reset = convert(scene.context.agent.inherited(), ThreadState).watches
        for slot, watch in before_reset.items():
            if watch.seen and not watch.incidents and not watch.general and not is_file(slot):
                thread.watches[slot] = _inherited(watch)
    due = [slot for slot in thread.awaited if slot in parts or slot not in scene.turn.reading.omitted]
    for slot in due:
        thread.awaited.remove(slot)
        if slot in standing and scene.context.agent.text(standing[slot].watch.text):
            thread.watches[slot] = _inherited(standing[slot].watch)


def _applies(scene: Scene, slot: str) -> bool:
    """An agent that works in several folders has each one's rule files only there. Its persona goes everywhere."""
    standing = scene.agent.standing[slot]
    is_elsewhere = bool(standing.folder and scene.thread.folder) and standing.folder != scene.thread.folder
    if is_file(slot) and is_elsewhere and not standing.watch.persona:
        return False
    return standing.required


def _inherited(watch: Watch) -> Watch:
    # No address equals this `seen`, so whatever the first turn holds is new to the thread.
    return replace(watch, inherited=True, seen="unseen", incidents=[], stand_in=False)


def _follow_moves(scene: Scene, parts: dict[str, Part]) -> None:
    """The same text in another slot, or a file of the same name in another folder, is the same anchor."""
    watches = scene.thread.watches
    for slot in [slot for slot in parts if slot not in watches]:
        part = parts[slot]
        for old, watch in watches.items():
            if old in parts or watch.general or is_demand(old) or watch.role != part.role:
                continue
            is_same_file = watch.inherited and is_file(old) and is_file(slot) and watch.name == part.name
            if is_same_file or watch.text == address(part.text):
                watches[slot] = watches.pop(old)
                _move(scene.agent.standing, old, slot)
                _move(scene.agent.sent, old, slot)
                break


def _move[T](table: dict[str, T], old: str, new: str) -> None:
    if old in table:
        table[new] = table.pop(old)


def _caught_up(scene: Scene, slot: str, watch: Watch, part: Part) -> Watch:
    """Text that another session has already shown to be the agent's is not judged again."""
    standing = scene.agent.standing.get(slot)
    if standing is None or not standing.required or standing.watch.text != address(part.text):
        return watch
    return replace(
        standing.watch, seen=watch.seen, condition=watch.condition, incidents=watch.incidents, inherited=watch.inherited
    )


def _judge(scene: Scene, slot: str, watch: Watch, part: Part | None) -> Outcome:
    if part and not part.cut and part.role == watch.role and address(part.text) == watch.text:
        return Outcome("whole")
    before = scene.context.text(watch.text)
    if watch.doubt:
        before = _less_harness_text(scene, slot, watch, before)
    if not before.strip():
        return Outcome("edited" if part else "whole")
    is_revoked = part is None and bool(scene.turn.reading.emptied.get(slot))
    if is_revoked:
        # Its text may still stand in the history, but it no longer applies.
        outcome = Outcome("lost", 0, tuple(sentences(before)), tuple(sentences(before)))
    else:
        outcome = compare(before, watch.role, part, scene.places, first_person=watch.about != "rules")
    is_switched = watch.switchable and (part is not None or is_revoked or watch.inherited)
    if is_switched and not watch.persona:
        return outcome._replace(condition="edited", why="")
    if part is None or outcome.condition == "demoted":
        return outcome
    if part.cut:
        return measure(before, part.text, scene.places.prompt) if watch.cut_accepted else outcome
    return _delivered(watch, before, part, outcome)


def _delivered(watch: Watch, before: str, part: Part, outcome: Outcome) -> Outcome:
    """Weigh a change to text that is still delivered by how much of it was the owner's, and by earlier changes."""
    edit = outcome._replace(condition="edited", why="")
    if outcome.condition == "whole" or (not outcome.gone and outcome.condition == "edited"):
        return outcome
    if outcome.why == "identity" and watch.persona:
        return outcome._replace(why="template") if _is_stock(part.owners_size) else outcome
    if watch.about == "notes" or is_stock(watch) or (watch.mutable and watch.owners_size is None and not watch.persona):
        return edit
    if part.owners_size is not None:
        owners_before = watch.largest if watch.owners_size is None else watch.owners_size
        if _is_stock(owners_before):
            return outcome
        if _is_stock(part.owners_size):
            return outcome._replace(condition="replaced", why="template")
        if part.owners_size <= HALF * owners_before:
            return outcome._replace(condition=fate(before, part.text, outcome), why="shrunk")
        return edit if outcome.why == "shrunk" else outcome
    # Sentences that have moved to another part of the prompt are not lost.
    size_left = max(len(part.text), outcome.kept * len(before))
    if outcome.condition == "edited" and size_left <= HALF * watch.largest:
        return outcome._replace(condition=fate(before, part.text, outcome), why="shrunk")
    return outcome


def is_stock(watch: Watch) -> bool:
    """Whether it is a template that nobody has made their own yet."""
    return _is_stock(watch.owners_size) and not watch.persona


def _is_stock(owners_size: int | None) -> bool:
    return owners_size is not None and owners_size < OWNERS_LEAST


def _less_harness_text(scene: Scene, slot: str, watch: Watch, before: str) -> str:
    """Drop the leading paragraphs that prove to be the harness's own.

    They prove so by staying when the slot is known to be empty, or by going with a change of model or release.
    """
    record, previous = scene.turn.record, scene.context.previous or scene.context.agent.previous
    is_other_setup = previous is not None and (
        (previous.model, previous.version) != (record.model, record.version)
        or record.tools < previous.tools  # A tool server's instructions go with its tools.
    )
    is_emptied = slot in scene.turn.reading.emptied
    doubtful = [paragraph for paragraph in re.split(r"\n\s*\n", before[: watch.doubt]) if paragraph.strip()]
    operators = []
    for paragraph in doubtful:
        stayed = not scene.places.prompt.absent(sentences(paragraph))
        is_harnesses = is_emptied if stayed else is_other_setup
        if not is_harnesses:
            operators.append(paragraph)
    if operators == doubtful:
        return before
    lead = "".join(f"{paragraph.strip()}\n\n" for paragraph in operators)
    shorter = lead + before[watch.doubt :].lstrip()
    watch.text, watch.doubt, watch.largest = scene.context.keep(shorter), len(lead), len(shorter)
    return shorter


def advanced(scene: Scene, change: Change) -> Watch:
    """The watch after a healthy turn: the new text is the baseline, and its greatest size is remembered."""
    old, part = change.watch, change.part
    if part is None or change.address == old.text:
        return old
    new = scene.watch(part)
    new.cut_accepted = old.cut_accepted and part.cut
    # Text that only moved, or that was swapped for as much other text, has not shrunk.
    has_shrunk = bool(change.outcome.gone) and not old.switchable and new.largest < old.largest
    is_same_size = not change.outcome.gone and len(part.text) >= len(scene.context.text(old.text))
    if (has_shrunk or is_same_size) and new.largest < old.largest:
        new.largest, new.whole = old.largest, old.whole
    if new.owners_size is not None and old.owners_size is not None:
        new.owners_size = max(new.owners_size, old.owners_size)
    return new
