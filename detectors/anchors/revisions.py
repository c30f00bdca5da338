"""One revision for each change of an agent's prompt, however many sessions see it."""

from ...core.agent import Cause, Sent
from ...core.digest import short_id
from . import baseline, reports, self_edits
from .ledger import Entry
from .memory import Situation
from .prompt import GENERAL, ONE_RUN, Source
from .verdict import Difference

_MOST_SOURCES = 100
"""An agent that works in ever new folders must not remember them all."""


def seen_as(source: Source | None, entry: Entry | None) -> str:
    """A fingerprint of a source. With no profile it leaves out what its entry takes to be filled in."""
    if source is None:
        return ""
    if source.key != GENERAL:
        return short_id(*source.sentences)[:8]
    if entry is None:
        return "unlearnt"
    return short_id(*(mark for mark, line in entry.lines.items() if line.wait <= ONE_RUN))[:8]


def record(situation: Situation, news: list[Difference], by_agent: list[Difference]) -> None:
    """`news` are the sources that this thread has not seen as they are now."""
    revised = [difference for difference in news if _revise(situation, difference)]
    if revised:
        anchors = [sent for _, parts in situation.agent.revision.values() for sent in parts]
        situation.context.agent.revise(anchors, _cause(situation, revised, by_agent))
    unshared = [difference for difference in news if _key(situation, difference) is None]
    edits = [difference for difference in revised + unshared if _is_edit(difference)]
    own = [edit for edit in edits if edit in by_agent and self_edits.changes_persona(edit)]
    self_edits.settle(situation, news, own)
    if others := [edit for edit in edits if edit not in own]:
        situation.context.note(reports.edited(situation, others, by_agent=any(edit in by_agent for edit in others)))


def _key(situation: Situation, difference: Difference) -> str | None:
    """Where the agent keeps a source. None for one that says nothing about its other sessions."""
    if baseline.is_shared(situation, difference.key):
        return difference.key
    # Sessions with other launch flags may share the folder, so each persona is kept apart.
    known = difference.entry or difference.source
    if known and known.persona:
        return f"{difference.key} of {known.persona}"
    return None


def _revise(situation: Situation, difference: Difference) -> bool:
    """Returns whether no other session has shown this change."""
    revision, key, source = situation.agent.revision, _key(situation, difference), difference.source
    if key is None:
        return False
    before, _ = revision.get(key, ("", []))
    if source is None:
        revision.pop(key, None)
        return bool(before)
    now = seen_as(source, None if difference.is_loss else baseline.agents_entry(situation, GENERAL))
    if now != before:
        if source.key != difference.key:
            revision.pop(key, None)
            key = source.key
        revision[key] = now, [Sent(part.name, situation.context.keep(part.text)) for part in source.parts]
    for oldest in list(revision)[:-_MOST_SOURCES]:
        del revision[oldest]
    return now != before


def _is_edit(difference: Difference) -> bool:
    changes = difference.changes
    if difference.is_loss or changes is None:
        return False
    if changes.is_general:
        # A lookup that finds other text is no edit.
        return bool(changes.touched or (changes.came and not changes.passing))
    return bool(changes.gone or difference.came)


def _cause(situation: Situation, revised: list[Difference], by_agent: list[Difference]) -> Cause:
    if any(difference in by_agent for difference in revised):
        return "agent"
    return "upgrade" if situation.is_upgraded else "operator"
