"""A revision when the memory that an agent keeps for itself goes from present to empty."""

from ...core.bodies.digest import address, short_id
from ...core.harnesses.notes import is_about_user
from ...core.harnesses.sections import said
from ...core.records.agent import Change, Revision, Sent
from ...core.records.turn import Part
from ...core.texts.fingerprints import fingerprint
from ...core.texts.text import listed
from .memory import Notes, Situation

_MOST_FOLDERS = 10


def revision(situation: Situation) -> Revision | None:
    reading, thread, kept = situation.turn.reading, situation.thread, situation.agent.notes
    files = [part for part in reading.parts if part.owner != "operator" and is_about_user(part.name)]
    own = [part for part in files if part.owner == "agent"]
    seen = short_id(*(part.text for part in own))[:8]
    if own and seen == thread.notes_seen:
        return None
    if marks := [fingerprint(sentence) for part in own for sentence in said(part.text)]:
        parts = [Sent(part.name, address(part.text)) for part in own]
        kept[thread.folder], thread.notes_seen = Notes(parts, " ".join(marks), reading.session_key), seen
        for oldest in list(kept)[:-_MOST_FOLDERS]:
            del kept[oldest]
        return None
    before = kept.get(thread.folder)
    if before is None or not _should_have(situation, before, files):
        return None
    del kept[thread.folder]
    thread.notes_seen = ""
    name = listed([part.name for part in before.parts])
    change = Change(name=name, before=before.parts, removed=sorted(set(before.marks.split())))
    return Revision(kind="memory", cause="unknown", changes=[change])


def _should_have(situation: Situation, before: Notes, files: list[Part]) -> bool:
    """Whether this turn would show the memory if there were any."""
    reading = situation.turn.reading
    is_sent_empty = not {part.name for part in files}.isdisjoint(part.name for part in before.parts)
    if is_sent_empty:
        return situation.begins or bool(situation.thread.notes_seen)
    if situation.thread.incidents:
        return False  # It may only have gone with the prompt around it.
    if situation.turn.record.kind != "human":
        return False
    if situation.thread.notes_seen:
        return True
    if not situation.begins:
        return False  # This session may be older than the memory.
    if reading.home:
        # A harness that serves many conversations keeps the memory out of those that are shared.
        return bool(reading.session_key) and reading.session_key == before.session_key
    return True
