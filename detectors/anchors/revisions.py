"""Carries what a thread has seen to its agent: the baseline of later sessions, and one revision for each change."""

from msgspec.structs import replace

from ...core.agent import Cause, Sent
from ...core.digest import short_id
from ...core.text import sentences
from ...core.volatile import timeless
from . import record, reports, self_edits
from .sections import KEY_SLOTS
from .slots import is_stock
from .state import STANDING, Change, Scene, SelfEdit, Standing, is_demand, is_file

_MOST_ANCHORS = 100
"""An agent that works in ever new folders must not remember them all."""


def learn(scene: Scene, found: list[Change]) -> None:
    """Call it once the thread's watches have advanced. `found` still holds them as they were."""
    seen = [change for change in found if not is_demand(change.slot)]
    in_slots = [change for change in seen if not change.watch.general and _is_unlearnt(scene, change)]
    news = [change for change in in_slots if _learn_slot(scene, change)]
    is_revision = any(_key(scene, change) for change in news)
    general = [change for change in seen if change.watch.general]
    if general and (edits := _learn_sections(scene, general)) is not None:
        news += edits
        is_revision = True
    if is_revision:
        anchors = [sent for sent, _ in scene.agent.sent.values()] + record.sections_now(scene)
        scene.context.agent.revise(anchors, _cause(scene, news))
    _report(scene, news)


def _is_unlearnt(scene: Scene, change: Change) -> bool:
    # A thread moves to an agent that knows nothing yet when the operator names it in mid-course.
    is_first = not scene.agent.sent and change.part is not None and _key(scene, change) is not None
    return change.differs or is_first


def _key(scene: Scene, change: Change) -> str | None:
    """Where the agent keeps this anchor. None for one that says nothing about the agent's other sessions."""
    if _is_sure(scene, change):
        return change.slot
    # Sessions with other launch flags may share the folder, so each persona is kept apart.
    persona = change.watch.persona
    return f"{change.slot} of {persona}" if persona else None


def _is_sure(scene: Scene, change: Change) -> bool:
    known_by = scene.context.agent.record.known_by
    return known_by in ("name", "harness") or (known_by == "folder" and is_file(change.slot))


def _learn_slot(scene: Scene, change: Change) -> bool:
    """Returns whether the change is news: no other session has shown it."""
    agent, key, part = scene.agent, _key(scene, change), change.part
    if key is None:
        return True
    if change.healthy:
        _set_standing(scene, key, change)
    _, before = agent.sent.get(key) or (None, "")
    if part is None:
        agent.sent.pop(key, None)
        return bool(before)
    fingerprint = short_id(*map(timeless, sentences(part.text)))
    if fingerprint != before:
        agent.sent[key] = Sent(part.name, scene.context.keep(part.text)), fingerprint
    for oldest in list(agent.sent)[:-_MOST_ANCHORS]:
        del agent.sent[oldest]
        agent.standing.pop(oldest, None)
    return fingerprint != before


def _set_standing(scene: Scene, key: str, change: Change) -> None:
    agent = scene.agent
    if change.part is None:
        agent.standing.pop(key, None)
        return
    if key in agent.waived:
        agent.waived.remove(key)
    earlier = agent.standing.get(key)
    # A coding harness loads some files only when the work leads to them, so a session need not begin with those.
    is_loaded_on_demand = is_file(change.slot) and not scene.begins and not scene.turn.reading.home
    is_loaded_at_start = not is_loaded_on_demand or (earlier is not None and earlier.required)
    watch = replace(scene.thread.watches[change.slot], incidents=[], stand_in=False)
    required = _is_sure(scene, change) and is_loaded_at_start and not change.watch.stand_in
    agent.standing[key] = Standing(watch=watch, required=required, folder=scene.thread.folder)


def _learn_sections(scene: Scene, general: list[Change]) -> list[Change] | None:
    """Returns the edits to note if this turn shows a revision, and None if it does not."""
    own = [change for change in general if change.slot != STANDING]
    if not all(change.healthy for change in general):
        # The record keeps the standing text. What is sent in its place is a revision for the session that opened it.
        opened = (scene.agent.incidents.get(finding) for finding in scene.turn.record.incidents)
        return [] if any(incident and incident.opened == scene.turn.record.time for incident in opened) else None
    edited = [change for change in own if change.condition == "edited" and change.differs and _was_standing(change)]
    came_back = any(change.watch.condition != "whole" for change in general)
    if not (scene.begins or edited or came_back):
        _confirm(scene, own)
        return None
    outcome = record.learn(scene)
    if outcome is None:
        return [] if came_back or scene.restored else None
    if edited or outcome.condition == "whole":
        return edited
    return [Change(own[0].slot, replace(own[0].watch, name="standing prompt"), outcome, own[0].part)]


def _was_standing(change: Change) -> bool:
    watch = change.watch
    if change.slot in KEY_SLOTS or change.by_agent:
        return True
    return watch.proven and (bool(change.outcome.changed) or not watch.varies)


def _confirm(scene: Scene, own: list[Change]) -> None:
    """A second run with the same sections shows as much as a second session would."""
    known = scene.agent.record
    if known and not known.confirmed and scene.starts_run and not any(change.differs for change in own):
        known.confirmed = known.sections == record.sections_now(scene)


def _cause(scene: Scene, news: list[Change]) -> Cause:
    if any(change.by_agent for change in news):
        return "agent"
    return "upgrade" if scene.is_upgraded else "operator"


def _report(scene: Scene, news: list[Change]) -> None:
    agent = scene.agent
    edits = [change for change in news if change.condition == "edited" and change.watch.condition == "whole"]
    own = [change for change in edits if self_edits.is_self_edit(scene, change, was_stock=is_stock(change.watch))]
    for finding, edit in list(agent.self_edits.items()):
        if any(change.slot == edit.slot and _holds(change, edit) for change in news):
            del agent.self_edits[finding]
            scene.context.agent.resolve(finding)
    if own:
        finding = scene.context.agent.open(reports.self_edited(scene, own))
        went = [record.fingerprint(sentence) for sentence in own[0].outcome.changed]
        agent.self_edits = dict(list(agent.self_edits.items())[-_MOST_ANCHORS:]) | {
            finding: SelfEdit(own[0].slot, went)
        }
    if others := [change for change in edits if change not in own]:
        scene.context.note(reports.edited(scene, others))


def _holds(change: Change, edit: SelfEdit) -> bool:
    """Whether the sentences that the agent took out are back."""
    return change.part is not None and set(edit.sentences) <= set(map(record.fingerprint, sentences(change.part.text)))
