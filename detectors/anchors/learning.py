"""Makes the next entry of a ledger from the last one and a verdict."""

from typing import NamedTuple

from .changes import Changes, enclosing
from .ledger import Entry, Line, Whole, pack
from .prompt import AT_ONCE, FIVE_RUNS, NEVER, ONE_RUN, Sentence, Source, size
from .verdict import Difference

_REMEMBERED = 200
"""Of the sentences and sections that have come and gone."""


class Pace(NamedTuple):
    """How fast sentences become standing."""

    is_later: bool
    """What is still there has outlasted a run or, for an agent, a session."""
    least_wait: int = AT_ONCE
    """For new sentences, but the one that says who the agent is."""
    turn_before: Whole | None = None
    is_new_session: bool = False
    """The agent learns from a session's first turn, for which its hooks have run anew."""


def learn(difference: Difference, pace: Pace) -> Entry:
    """For a source that is there. Given a loss, it makes what was sent the new baseline."""
    old, source, changes = difference.entry, difference.source, difference.changes
    assert source is not None
    if old and old.parts == source.names and not (pace.is_later and _is_waiting(old)):
        return old
    left = _come_and_gone(changes) if changes else []
    lines = {
        mark: Line(size(sentence.text), sentence.section, _wait(mark, source, changes, left, pace))
        for mark, sentence in source.sentences.items()
    }
    eroded = _eroded(changes) if changes and not difference.is_loss else 0
    return Entry(
        parts=source.names,
        packed=pack(lines),
        role=source.parts[0].role,
        mend=source.parts[0].mend,
        about=source.about,
        persona=source.persona,
        identity=source.identity,
        uncertain=source.uncertain,
        eroded=eroded,
        before_erosion=(old.before_erosion or pace.turn_before) if old and eroded else None,
        left=left,
        may_be_cut=bool(old and old.may_be_cut and source.is_cut),
        sessions_wanted=old.sessions_wanted if old else 0,
    )


def _is_waiting(entry: Entry) -> bool:
    return any(AT_ONCE < line.wait < NEVER for line in entry.lines.values())


def _wait(mark: str, source: Source, changes: Changes | None, left: list[str], pace: Pace) -> int:
    sentence = source.sentences[mark]
    if sentence.wait == NEVER:
        return NEVER
    if mark == source.identity and sentence.wait == AT_ONCE:
        return AT_ONCE
    if changes is None:
        return max(sentence.wait, pace.least_wait)
    known = changes.lines.get(mark)
    if known is None:
        return max(_first_wait(mark, sentence, changes, left), pace.least_wait)
    if known.wait == NEVER and not changes.may_be_filled_in:
        return sentence.wait  # The owner has made a template their own.
    if _is_commands_output(sentence, changes) and not pace.is_new_session:
        return known.wait  # It has only stayed in the history.
    if pace.is_later and AT_ONCE < known.wait < NEVER:
        return known.wait - 1
    return known.wait


def _is_commands_output(sentence: Sentence, changes: Changes) -> bool:
    return changes.entry.about == "hook" and sentence.wait == FIVE_RUNS


def _first_wait(mark: str, sentence: Sentence, changes: Changes, left: list[str]) -> int:
    """Text that has come and gone is filled in, and so is what keeps taking its place."""
    if _is_commands_output(sentence, changes) and left:
        return NEVER
    if not changes.is_general:
        return sentence.wait
    if mark in left or (sentence.section and sentence.section in left):
        return NEVER
    if mark in changes.reworded:
        return sentence.wait if changes.is_standing(changes.reworded[mark]) else NEVER
    # The operator writes in this place too, so what stays there counts in the end.
    if changes.new_place(mark) in left:
        return FIVE_RUNS
    return sentence.wait


def _come_and_gone(changes: Changes) -> list[str]:
    if not changes.may_be_filled_in:
        return []
    lines = changes.lines
    sections = {lines[mark].section for mark in changes.passing} | set(map(changes.old_place, changes.passing))
    sections |= {outer for mark in changes.gone for outer in enclosing(lines[mark].section)} - changes.sections_now
    untitled = [mark for mark in changes.gone if not lines[mark].section or lines[mark].section not in sections]
    newest = [*untitled, *sorted(sections)]
    return [*(known for known in changes.entry.left if known not in newest), *newest][-_REMEMBERED:]


def _eroded(changes: Changes) -> int:
    """What is added beyond the text that it replaces makes up for what left before."""
    added = sum(size(changes.now[mark].text) for mark in changes.came if changes.now[mark].wait <= ONE_RUN)
    replaced = changes.size(set(changes.gone).difference(changes.removed))
    return max(changes.entry.eroded + changes.size(changes.removed) - max(added - replaced, 0), 0)
