"""The general rule between sessions: what an agent's sessions agree on is its standing text."""

from msgspec.structs import replace

from ...core.agent import Sent
from ...core.digest import short_id
from ...core.persona import identity_sentence, persona_name
from ...core.volatile import timeless
from .compare import HALF, HARDLY_ANY, Outcome, measure, same_name, size, units_of
from .state import STANDING, Change, Record, Scene, Watch

ENOUGH_SESSIONS = 3
"""So many that agree make a record, and so many in a row without its text are no chance."""

_REMEMBERED = 300
"""Of the sentences that have left, or come and gone."""
_MEND = "Check what the last deploy or restart changed, and send the same instructions in every conversation."


def fingerprint(sentence: str) -> str:
    return short_id(timeless(sentence))[:8]


def changes(scene: Scene) -> list[Change]:
    """At most one, for a session that began without its agent's standing text."""
    watches = scene.thread.watches
    if scene.begins and (watch := _missed(scene)):
        watches[STANDING] = watch
    if STANDING not in watches:
        return []
    watch = watches[STANDING]
    return [Change(STANDING, watch, _judge(scene, scene.context.text(watch.text), watch.largest))]


def _missed(scene: Scene) -> Watch | None:
    record = scene.agent.record
    text = _standing_text(scene, record) if record else ""
    if record is None or not text:
        return None
    largest = record.largest if record.confirmed else 0
    if _judge(scene, text, largest).condition == "whole":
        if record.bare_run < _run_needed(record):
            record.harmless_run = max(record.harmless_run, record.bare_run)
        record.bare_run = 0
        return None
    if scene.context.agent.record.known_by != "name" and not _is_evident(scene, record):
        return None
    return Watch(
        name="standing prompt",
        text=scene.context.keep(text),
        largest=largest,
        persona=persona_name(text),
        mend=_MEND,
        general=True,
        inherited=True,
    )


def _is_evident(scene: Scene, record: Record) -> bool:
    """With no name, one session without the text may be another program's. Count it, and wait for more."""
    if record.sessions < ENOUGH_SESSIONS:
        return False
    record.bare_run += 1
    is_open = any(STANDING in incident.shown for incident in scene.agent.incidents.values())
    if is_open:
        record.bare_run = max(record.bare_run, _run_needed(record))
    record.bare_run = min(record.bare_run, _run_needed(record))
    return record.bare_run == _run_needed(record)


def _run_needed(record: Record) -> int:
    """Another program that shares the client has runs of its own, and an outage must be clearly longer."""
    return max(ENOUGH_SESSIONS, 4 * record.harmless_run)


def _standing_text(scene: Scene, record: Record) -> str:
    unproven = {*record.fresh, *record.filled_in}
    units = _sentences(scene, record.sections)
    identity = identity_sentence("\n".join(units))
    return "\n".join(unit for unit in units if unit == identity or fingerprint(unit) not in unproven)


def _sentences(scene: Scene, sections: list[Sent]) -> list[str]:
    return [unit for section in sections for unit in units_of(scene.context.agent.text(section.address))]


def _judge(scene: Scene, before: str, largest: int) -> Outcome:
    """Whole or not: sections may differ between users, so only the identity and the bulk of the text are judged."""
    now = "\n".join(part.text for part in scene.turn.reading.anchors)
    outcome = measure(before, now, scene.places.privileged)
    name, name_now = persona_name(before), persona_name(now)
    if name:
        is_same = same_name(name, name_now) if name_now else identity_sentence(before) not in outcome.changed
    elif identity := identity_sentence(before):
        is_same = identity not in outcome.gone or (outcome.kept > HALF and identity_sentence(now) is not None)
    else:
        is_same = outcome.kept >= HARDLY_ANY
    if not is_same:
        return outcome._replace(condition="replaced" if outcome.added else "lost", why="identity" if now else "")
    size_left = max(size(units_of(now)), outcome.kept * size(units_of(before)))
    if size_left <= HALF * largest:
        return outcome._replace(condition="lost", why="shrunk")
    return outcome._replace(condition="whole")


def sections_now(scene: Scene) -> list[Sent]:
    parts = (part for part in scene.turn.reading.anchors if part.general)
    return [Sent(part.name, scene.context.keep(part.text)) for part in parts]


def learn(scene: Scene) -> Outcome | None:
    """Take in this turn's sections. Returns what changed, if that is a revision and not text that is filled in."""
    record, sections = scene.agent.record, sections_now(scene)
    if record is None:
        scene.agent.record = first_record(scene, sections)
        return Outcome("whole")
    if record.bare_run:
        return None
    before = {fingerprint(unit): unit for unit in _sentences(scene, record.sections)}
    now = {fingerprint(unit): unit for unit in _sentences(scene, sections)}
    returned = [mark for mark in now if mark not in before and mark in record.left]
    filled_in = {*record.filled_in, *returned}
    gone = [mark for mark in before if mark not in now and mark not in filled_in]
    added = [mark for mark in now if mark not in before and mark not in filled_in]
    standing_went = record.sessions > 1 and any(mark not in record.fresh for mark in gone)
    # What differs from every session to the next is filled in. What only grows is being written.
    is_revision = standing_went or (bool(gone or added) and (not record.just_changed or not gone))
    stayed = size(unit for mark, unit in now.items() if mark in before and mark not in filled_in)
    is_filled_in = bool(returned) or not record.confirmed or (bool(gone) and not is_revision)
    scene.agent.record = replace(
        record,
        sections=sections,
        sessions=min(record.sessions + scene.begins, ENOUGH_SESSIONS),
        confirmed=True,
        largest=stayed if is_filled_in else max(record.largest, stayed),
        fresh=added,
        left=[*record.left, *gone][-_REMEMBERED:],
        filled_in=[*record.filled_in, *(mark for mark in returned if mark not in record.filled_in)][-_REMEMBERED:],
        just_changed=bool(gone or added),
    )
    if not is_revision:
        return None
    went = tuple(before[mark] for mark in gone)
    kept = 1 - size(went) / max(size(before.values()), 1)
    return Outcome("edited", kept, went, went, tuple(now[mark] for mark in added))


def first_record(scene: Scene, sections: list[Sent]) -> Record | None:
    if not sections:
        return None
    return Record(sections=sections, sessions=1, largest=size(_sentences(scene, sections)))
