"""The general rule within one thread: tells standing instructions from text that a program fills in.

The sentence that says who the agent is counts from the first turn. Any other section counts once it has outlasted a
run, and only with the sentences that did.
"""

import re

from msgspec.structs import replace

from ...core.digest import address
from ...core.harnesses.general import BODY, IDENTITY, OPENING
from ...core.harnesses.sections import reads_as_orders
from ...core.turn import Part
from .compare import (
    HALF,
    HARDLY_ANY,
    NEARLY_ALL,
    Outcome,
    compare,
    haystack,
    measure,
    same_name,
    size,
    stops_in_mid_sentence,
    units_of,
)
from .state import STANDING, Change, Scene, Watch, persona_in

KEY_SLOTS = (OPENING, IDENTITY)

_SETTLED = 3
"""For how many runs text that came in mid-conversation must stay. A lookup often finds the same thing twice."""
_PARAGRAPH = 40
"""In bytes. Where there are no titles, a paragraph of this size is a section."""
_WRAPPER = 400
"""So many characters of instructions may stand around filled-in text, and come and go with it."""
_SWITCHES_MODE = re.compile(r"(?:switch|set|change|enter|exit)_?(?:to_?)?[a-z]{0,10}_?mode", re.I)
_NAMES_A_MODE = re.compile(r"\bmode\b", re.I)


def changes(scene: Scene) -> list[Change]:
    watches = scene.thread.watches
    parts = {part.slot: part for part in scene.turn.reading.anchors if part.general}
    found = [
        Change(slot, watch, _measure(scene, slot, watch, parts.get(slot)), parts.get(slot))
        for slot, watch in watches.items()
        if watch.general and slot != STANDING
    ]
    arrived = [part for slot, part in parts.items() if slot not in watches]
    if any(change.condition != "whole" for change in found):
        _judge(scene, found, arrived)
    for part in arrived:
        watches[part.slot] = watch = scene.watch(part)
        watch.late = bool(found)
        watch.proven = _is_agents(scene, watch)
    filled_in = [part.slot for part in scene.turn.reading.parts if part.general and part.owner != "operator"]
    scene.thread.filled_in = filled_in
    return found + [Change(part.slot, watches[part.slot], Outcome("whole"), part, new=True) for part in arrived]


def _is_agents(scene: Scene, watch: Watch) -> bool:
    """Whether earlier sessions have shown the very same section to be standing text."""
    record = scene.agent.record
    if record is None or record.sessions < 2 or record.fresh or record.filled_in:
        return False
    return any(section.address == watch.text for section in record.sections)


def _measure(scene: Scene, slot: str, watch: Watch, part: Part | None) -> Outcome:
    if part and address(part.text) == watch.text:
        return Outcome("whole")
    before = scene.context.text(watch.text)
    if slot in KEY_SLOTS:
        return compare(before, watch.role, part, scene.places)
    outcome = measure(before, part.text if part else "", scene.places.privileged)
    if part and not watch.varies and stops_in_mid_sentence(before, part.text):
        return outcome._replace(condition="truncated")
    return outcome


def _judge(scene: Scene, found: list[Change], arrived: list[Part]) -> None:
    """Settle the condition of each change, in the light of the others."""
    keys = [change for change in found if change.slot in KEY_SLOTS]
    others = [change for change in found if change.slot not in KEY_SLOTS]
    switches_mode = _switches_mode(scene)
    for key in keys:
        if not key.healthy and _is_same_agent(scene, key, others, switches_mode):
            key.outcome = key.outcome._replace(condition="edited", why="")
        elif key.condition == "lost" and _is_another_prompt(scene, found, arrived):
            key.outcome = key.outcome._replace(condition="replaced")
        elif key.condition == "replaced" and key.part and not _is_new(scene, found, key.part):
            # A framework's own "You are…" has only moved up into the slot.
            key.outcome = key.outcome._replace(condition="lost")
    shrunk = [change for change in others if change.outcome.gone and change.healthy]
    if not all(key.healthy for key in keys) or any(change.condition == "truncated" for change in others):
        lost = [change for change in shrunk if change.outcome.kept <= HALF]
    else:
        lost = [change for change in shrunk if change.watch.incidents and _is_still_away(scene, change)]
        lost += _newly_lost(scene, others, arrived, switches_mode)
    is_cut = any(change.condition == "truncated" for change in found)
    for change in lost:
        if scene.places.in_conversation(list(change.outcome.gone)):
            change.outcome = change.outcome._replace(condition="demoted")
        else:
            # A prompt that is cut in one section loses the ones after it too.
            change.outcome = change.outcome._replace(condition="truncated" if is_cut else "lost")


def _is_another_prompt(scene: Scene, found: list[Change], arrived: list[Part]) -> bool:
    """The identity sentence and a mere opening have a slot each, though the one stands in place of the other."""
    is_new = any(part.slot in KEY_SLOTS and _is_new(scene, found, part) for part in arrived)
    return is_new and _share_kept(scene, found) <= HALF


def _is_new(scene: Scene, found: list[Change], part: Part) -> bool:
    earlier = haystack("\n".join(scene.context.text(change.watch.text) for change in found))
    return bool(earlier.absent(units_of(part.text)))


def _switches_mode(scene: Scene) -> bool:
    """Whether the agent's last reply asked for another mode, in a tool call or in a tool's markup."""
    previous = scene.context.previous
    if previous is None:
        return False
    tags = re.findall(r"<(\w+)>", previous.reply or "")
    return any(_SWITCHES_MODE.search(name) for name in (*previous.calls, *tags))


def _is_same_agent(scene: Scene, key: Change, others: list[Change], switches_mode: bool) -> bool:
    """Whether a changed first sentence is only another way to say the same."""
    name = key.watch.persona
    name_now = persona_in(key.part) if key.part else None
    if name:
        return name_now is not None and same_name(name, name_now) and key.condition != "truncated"
    if switches_mode and key.part:
        return True
    if key.slot == IDENTITY:
        return False
    # A prompt that names nobody is known by its text as a whole, of which the opening is only a sample.
    return _share_kept(scene, [key, *others]) > HALF


def _is_still_away(scene: Scene, change: Change) -> bool:
    return change.outcome.kept < NEARLY_ALL or _a_section_left(scene, change)


def _newly_lost(scene: Scene, others: list[Change], arrived: list[Part], switches_mode: bool) -> list[Change]:
    standing = [change for change in others if _is_standing(scene, change.watch)]
    shrunk = [change for change in standing if change.outcome.gone and not change.watch.incidents]
    if switches_mode and shrunk:
        modes_own = max(shrunk, key=lambda change: bool(_NAMES_A_MODE.search(change.watch.name)))
        shrunk.remove(modes_own)
    if not shrunk:
        return []
    gone = [sentence for change in shrunk for sentence in change.outcome.gone]
    if _filled_in_text_left(scene, others) and size(gone) <= _WRAPPER:
        return []
    is_halved = _is_halved(scene, standing)
    if switches_mode or not _has_new_text(scene, others, arrived):
        return shrunk if is_halved else [change for change in shrunk if _a_section_left(scene, change)]
    # Other text has come, so either an author or a lookup was at work. Only orders are surely an author's.
    outlived_a_lookup = any(change.watch.varies for change in shrunk)
    was_instructions = outlived_a_lookup or reads_as_orders("\n".join(gone))
    return shrunk if was_instructions and _share_kept(scene, standing) <= HALF else []


def _is_standing(scene: Scene, watch: Watch) -> bool:
    # Within one run nothing is looked up anew.
    return watch.proven or (not scene.starts_run and not watch.late and not watch.varies)


def _share_kept(scene: Scene, found: list[Change]) -> float:
    total = sum(size(units_of(scene.context.text(change.watch.text))) for change in found)
    return 1 - sum(size(change.outcome.gone) for change in found) / max(total, 1)


def _is_halved(scene: Scene, standing: list[Change]) -> bool:
    """At once or by steps. The identity sentence is counted, so that a short prompt is not halved by one line."""
    keys = sum(watch.largest for slot, watch in scene.thread.watches.items() if slot in KEY_SLOTS)
    largest = sum(change.watch.largest for change in standing)
    left = sum(len(scene.context.text(change.watch.text)) - size(change.outcome.gone) for change in standing)
    return keys + left <= HALF * (keys + largest)


def _a_section_left(scene: Scene, change: Change) -> bool:
    if change.watch.varies:
        return False
    if change.outcome.kept < HARDLY_ANY:
        return True
    if change.slot != BODY:
        return False
    gone = set(change.outcome.gone)
    paragraphs = re.split(r"\n\s*\n", scene.context.text(change.watch.text))
    return any(len(text.encode()) >= _PARAGRAPH and gone.issuperset(units_of(text)) for text in paragraphs)


def _filled_in_text_left(scene: Scene, others: list[Change]) -> bool:
    present = {part.slot for part in scene.turn.reading.parts}
    by_title = any(slot not in present for slot in scene.thread.filled_in)
    return by_title or any(change.watch.varies and change.watch.seen and not change.part for change in others)


def _has_new_text(scene: Scene, others: list[Change], arrived: list[Part]) -> bool:
    """Apart from sections that are known to vary, unless the text that went stood in one."""
    earlier = haystack("\n".join(scene.context.text(change.watch.seen) for change in others if change.watch.seen))
    parts = [change.part for change in others if change.part and (not change.watch.varies or change.outcome.gone)]
    return any(earlier.absent(units_of(part.text)) for part in (*parts, *arrived))


def advanced(scene: Scene, change: Change) -> Watch:
    """The watch after a healthy turn. Its text narrows to what stayed, and grows only by what has settled."""
    watch, part = replace(change.watch), change.part
    if change.new:
        return watch
    if change.slot in KEY_SLOTS:
        return scene.watch(part) if part and change.address != watch.text else watch
    if change.differs and change.condition == "edited":
        # An author seldom changes a section on its first run, or on two in a row.
        watch.varies |= not watch.calm and not watch.incidents and (not watch.proven or watch.seen != watch.text)
        watch.calm = 0
        _narrow(scene, watch, change)
    elif scene.starts_run:
        watch.calm = min(watch.calm + 1, _SETTLED)
    if scene.starts_run and (not watch.late or watch.calm == _SETTLED):
        watch.proven = True
    if part and watch.calm == _SETTLED and not watch.varies:
        watch.text, watch.largest = scene.context.keep(part.text), max(watch.largest, len(part.text))
    return watch


def _narrow(scene: Scene, watch: Watch, change: Change) -> None:
    before, changed = scene.context.text(watch.text), set(change.outcome.changed)
    if not changed:
        return
    paragraphs = ([unit for unit in units_of(text) if unit not in changed] for text in re.split(r"\n\s*\n", before))
    stayed = "\n\n".join("\n".join(units) for units in paragraphs if units)
    watch.text = scene.context.keep(stayed)
    is_erosion = watch.proven and not change.outcome.added and len(change.outcome.gone) == len(changed)
    if not is_erosion:
        watch.largest = len(stayed)
