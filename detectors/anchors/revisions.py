"""One revision for each change of an agent's prompt, however many sessions see it."""

from msgspec.structs import replace

from ...core.bodies.digest import short_id
from ...core.records.agent import Cause, Change, Notice, Revision, Sent
from ...core.records.meant import Intended
from ...core.texts.fingerprints import by_fingerprint
from ...core.texts.text import listed
from . import agents_notes, baseline, harness_text, meant, reports, self_edits
from .ledger import Entry
from .memory import Recorded, Situation
from .prompt import AT_ONCE, GENERAL, NEVER, ONE_RUN, Source, Text, is_file
from .verdict import Difference

_MOST_SOURCES = 100
"""An agent that works in ever new folders must not remember them all."""
_MOST_REMOVED = 200


def seen_as(source: Source | None, entry: Entry | None) -> str:
    """A fingerprint of a source. With no profile it leaves out what its entry takes to be filled in."""
    if source is None:
        return ""
    if source.key != GENERAL:
        return short_id(*source.sentences)[:8]
    if entry is None:
        return "unlearnt"
    return short_id(*(mark for mark, line in entry.lines.items() if line.wait <= ONE_RUN))[:8]


def begin_anew_if_dormant(situation: Situation) -> None:
    """An agent's history goes with its last session, though its ledger stays."""
    if situation.context.agent.previous is None:
        situation.agent.recorded, situation.agent.harnesses, situation.agent.notes = {}, {}, {}


def record(
    situation: Situation,
    found: list[Difference],
    news: list[Difference],
    by_agent: list[Difference],
    untaught: Entry | None,
) -> None:
    """`news` are the sources that this thread has not seen as they are now.

    `untaught` is the agent's entry for a prompt with no profile, as it was before this turn.
    """
    changes, has_history = {}, bool(situation.agent.recorded)
    for difference in found:
        if difference not in news and not _is_settling(situation, difference):
            continue
        if change := _revise(situation, difference, untaught):
            changes[difference] = change
    if of_harness := harness_text.revision(situation):
        _store(situation, of_harness)
    if of_notes := agents_notes.revision(situation):
        _store(situation, of_notes, "memory_emptied")
    if changes:
        _store(situation, _of_anchors(situation, changes, by_agent), _notice(situation, changes, has_history))
    _report_edits(situation, news, [difference for difference in news if difference in changes], by_agent)


def record_of_subagent(situation: Situation, difference: Difference) -> None:
    change = _revise(situation, difference, None)
    if change is None:
        return
    changes = {difference: change}
    _store(situation, _of_anchors(situation, changes, []), _notice(situation, changes, has_history=True))
    if _is_edit(difference):
        situation.context.note(reports.edited(situation, [difference], by_agent=False))


def _of_anchors(situation: Situation, changes: dict[Difference, Change], by_agent: list[Difference]) -> Revision:
    causes, traced = set(), []
    for difference, change in changes.items():
        intended = _intended(situation, difference)
        cause = _cause(situation, difference, change, by_agent, intended)
        causes.add(cause)
        if intended and cause in ("operator", "agent") and _shows_change(intended, difference, change):
            traced.append(replace(change, file=intended.path, commit=intended.commit))
        else:
            traced.append(change)
    return Revision(kind="anchors", cause=causes.pop() if len(causes) == 1 else "unknown", changes=traced)


def _notice(situation: Situation, changes: dict[Difference, Change], has_history: bool) -> Notice | None:
    if any(difference.is_loss for difference in changes):
        return None  # That is an incident's to tell.
    is_all_new = all(difference.entry is None for difference in changes)
    if is_all_new and not has_history and situation.agent.sessions == 1:
        return "new_agent"
    for difference, change in changes.items():
        touched = difference.changes.touched if difference.changes else []
        # The two may differ: a session that was idle has missed the edits that others have shown.
        if _is_edit(difference) and touched and change.removed:
            return "edited"
    return None


def _is_settling(situation: Situation, difference: Difference) -> bool:
    """With no profile, each run of an agent's first session may show that more of its prompt is filled in."""
    if difference.key != GENERAL or difference.condition != "whole":
        return False
    return situation.agent.sessions == 1 and situation.starts_run


def _store(situation: Situation, revision: Revision, notice: Notice | None = None) -> None:
    recorded = situation.agent.recorded.values()
    anchors = [sent for source in recorded for sent in source.parts]
    steady = [mark for source in recorded for mark in source.steady.split()]
    situation.context.agent.revise(replace(revision, anchors=anchors, steady=steady), notice)


def _report_edits(
    situation: Situation, news: list[Difference], revised: list[Difference], by_agent: list[Difference]
) -> None:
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


def _revise(situation: Situation, difference: Difference, untaught: Entry | None) -> Change | None:
    """None if another session has shown this change."""
    recorded, key, source = situation.agent.recorded, _key(situation, difference), difference.source
    if key is None:
        return None
    before = recorded.get(key, Recorded())
    now = _as_recorded(situation, difference, before)
    if now.marks == before.marks:
        return None
    old, new = set(before.marks.split()), set(now.marks.split())
    filled = {mark for mark in old - new if _was_filled_in(mark, difference, untaught)}
    removed = sorted(old - new - filled)
    if key == GENERAL:
        still_away = [mark for mark in before.removed.split() if mark not in new]
        now = replace(now, removed=" ".join([*still_away, *removed][-_MOST_REMOVED:]))
    if source is None:
        del recorded[key]
    elif source.key == difference.key:
        recorded[key] = now
    else:
        recorded.pop(key, None)
        recorded[source.key] = now
    for oldest in list(recorded)[:-_MOST_SOURCES]:
        del recorded[oldest]
    parts = now.parts or before.parts
    return Change(
        name="the prompt" if key == GENERAL else listed(list(dict.fromkeys(part.name for part in parts))),
        before=before.parts,
        after=now.parts,
        added=sorted(new - old),
        removed=removed,
        filled=sorted(filled),
    )


def _as_recorded(situation: Situation, difference: Difference, before: Recorded) -> Recorded:
    source = difference.source
    if source is None:
        return Recorded()
    parts = [Sent(part.name, situation.context.keep(part.text)) for part in source.parts]
    waits = {mark: sentence.wait for mark, sentence in source.sentences.items()}
    if source.about == "hook":
        # What a hook prints only once is no change of the prompt.
        entry = baseline.agents_entry(situation, source.key)
        repeated = " ".join(mark for mark in waits if entry and _stands_in(entry, mark))
        return Recorded(parts, repeated, repeated)
    if source.key != GENERAL:
        with_titles = dict.fromkeys(mark for part in source.parts for mark in by_fingerprint(part.text))
        return Recorded(parts, " ".join(with_titles), " ".join(mark for mark in waits if waits[mark] != NEVER))
    known = set(before.marks.split())
    entry = baseline.agents_entry(situation, GENERAL)
    if entry and not difference.is_loss:
        parts = [Sent(part.name, part.address) for part in entry.parts]
        waits = {mark: line.wait for mark, line in entry.lines.items()}
    elif entry and (difference.condition != "replaced" or known <= waits.keys()):
        # Nothing is learnt during a loss, so what is new may well be filled in.
        waits = {mark: wait for mark, wait in waits.items() if mark in known or mark in entry.lines}
        waits |= {mark: line.wait for mark, line in entry.lines.items() if mark in waits}
    # Of a first prompt, all counts until it turns out to be filled in.
    longest = ONE_RUN if known else NEVER - 1
    marks = [mark for mark, wait in waits.items() if mark in known or mark in before.removed or wait <= longest]
    return Recorded(parts, " ".join(marks), " ".join(mark for mark in marks if waits[mark] <= ONE_RUN))


def _stands_in(entry: Entry, mark: str) -> bool:
    return mark in entry.lines and entry.lines[mark].wait == AT_ONCE


def _was_filled_in(mark: str, difference: Difference, untaught: Entry | None) -> bool:
    """With no profile, a sentence that leaves before it is standing was a program's."""
    if difference.key != GENERAL:
        return False
    waits = [entry.lines[mark].wait for entry in (difference.entry, untaught) if entry and mark in entry.lines]
    longest = ONE_RUN if difference.is_loss else AT_ONCE
    return min(waits, default=AT_ONCE) > longest


def _is_edit(difference: Difference) -> bool:
    changes = difference.changes
    if difference.is_loss or changes is None:
        return False
    if changes.entry.about == "invoked skill":
        return False
    if changes.may_be_filled_in:
        # A lookup that finds other text is no edit.
        return bool(changes.touched or (changes.came and not changes.passing))
    return bool(changes.gone or difference.came)


def _intended(situation: Situation, difference: Difference) -> Intended | None:
    """What the source's own file or flag held, if that is known."""
    intended, known = meant.intended_for(situation, difference), situation.turn.meant
    if intended is None or known is None or intended.state == "link":
        return None
    if not intended.path or difference.key == f"file:{intended.path}":
        return intended
    # The prompt gives only the file's name, and a file of that name in another folder is another file.
    if known.folder != situation.context.agent.record.folder:
        return None
    return intended


def _held(intended: Intended, difference: Difference, change: Change) -> list[bool]:
    """For each sentence of the ledger that has left the prompt, whether the file or flag still has it."""
    if difference.changes is None:
        return []
    text, changes = Text([intended.text]), difference.changes
    return [text.holds(mark, changes.wording.get(mark, "")) for mark in change.removed if mark in changes.lines]


def _shows_change(intended: Intended, difference: Difference, change: Change) -> bool:
    """Whether a file has changed as the prompt has."""
    if not intended.path:
        return False
    if held := _held(intended, difference, change):
        return not any(held)
    return not by_fingerprint(intended.text).keys().isdisjoint(change.added)


def _cause(
    situation: Situation, difference: Difference, change: Change, by_agent: list[Difference], intended: Intended | None
) -> Cause:
    if difference in by_agent:
        return "agent"
    if intended and (held := _held(intended, difference, change)):
        if all(held):
            return "harness"
        if _shows_change(intended, difference, change):
            return "operator"
    return _cause_on_the_wire(situation, difference, change)


def _cause_on_the_wire(situation: Situation, difference: Difference, change: Change) -> Cause:
    source, entry = difference.source, difference.entry
    if source is None:
        return "harness" if _was_dropped(situation, difference) else "unknown"
    if source.is_cut:
        return "harness"
    if entry is None:
        return "operator"
    if source.key == GENERAL and (difference.is_loss or situation.is_upgraded):
        return "unknown"  # The program's own text cannot be told from the operator's.
    changed = {*change.added, *change.removed}
    if changed and changed <= {*entry.uncertain, *source.uncertain}:
        return "upgrade" if situation.is_upgraded else "unknown"
    return "operator" if _was_rewritten(difference, source) else "unknown"


def _was_dropped(situation: Situation, difference: Difference) -> bool:
    """The harness went on with a conversation, and did not keep the text that it was launched with.

    A file may as well have been deleted, and a new session launched without its flag.
    """
    if is_file(difference.key) or difference.key == GENERAL or difference.condition != "lost":
        return False
    return situation.has_had(difference.key) and situation.turn.reading.fixed_at_launch


def _was_rewritten(difference: Difference, source: Source) -> bool:
    """Whether other text stands where only the operator writes. Text that is cut short, or is back, shows no author."""
    if difference.condition not in ("whole", "replaced") or difference.changes is None:
        return False
    if source.is_template or source.about == "notes":
        return False
    changes = difference.changes
    if changes.is_general and not changes.reworded and not changes.came:
        return bool(changes.removed)  # The rest may only have wrapped text that is filled in.
    return bool(changes.gone or changes.came or changes.reworded)
