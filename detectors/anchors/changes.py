"""Which of an entry's sentences have gone, which were reworded, and what has come in their place."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, takewhile

from .ledger import Entry, Line, TextAt
from .prompt import GENERAL, ONE_RUN, SEARCHABLE, Prompt, Sentence, Source, Text, size

_REWORDED = 78
"""From this likeness on, in percent, one sentence is a rewording of another."""
_MOST_COMPARISONS = 400
_CLEAR_CUT = 20
"""Fewer bytes off the end are a corrected last word."""
_WRAPPER = 400
"""So many bytes of instructions may stand around text that is filled in, and come and go with it."""
_FULL_STOPS = ".!?。！？"
_CUT_MARK = re.compile(r"(?:\s*(?:…|\.\.\.|[\[(<][^\[(<]{0,20}truncat.{0,60}))+$", re.I)


@dataclass
class Changes:
    """Sentences are named by their fingerprints."""

    entry: Entry
    now: dict[str, Sentence]
    is_general: bool
    is_mid_run: bool = False
    wording: dict[str, str] = field(default_factory=dict)
    gone: list[str] = field(default_factory=list)
    """Old sentences that are nowhere in the prompt, even reworded."""
    reworded: dict[str, str] = field(default_factory=dict)
    """Each new sentence that rewords an old one, and that one."""
    came: list[str] = field(default_factory=list)
    """The other new sentences."""
    is_cut: bool = False
    """The text stops in the middle of an old sentence."""

    @cached_property
    def lines(self) -> Mapping[str, Line]:
        return self.entry.lines

    @property
    def may_be_filled_in(self) -> bool:
        return self.is_general or self.entry.about == "hook"

    def is_standing(self, mark: str) -> bool:
        return self.lines[mark].wait <= (ONE_RUN if self.is_mid_run else 0)

    def size(self, marks: Iterable[str]) -> int:
        return sum(self.lines[mark].size for mark in marks)

    @cached_property
    def standing(self) -> list[str]:
        return list(filter(self.is_standing, self.lines))

    @cached_property
    def touched(self) -> list[str]:
        """The standing sentences that have gone or were reworded."""
        changed = {*self.gone, *self.reworded.values()}
        if not changed:
            return []
        return [mark for mark in self.standing if mark in changed]

    @cached_property
    def sections_before(self) -> set[str]:
        return _with_outer(line.section for line in self.lines.values())

    @cached_property
    def sections_now(self) -> set[str]:
        return _with_outer(sentence.section for sentence in self.now.values())

    def old_place(self, mark: str) -> str:
        """The nearest section around an old sentence that is still there."""
        return _nearest(self.lines[mark].section, self.sections_now)

    def new_place(self, mark: str) -> str:
        """The nearest section around a new sentence that was there before."""
        return _nearest(self.now[mark].section, self.sections_before)

    @cached_property
    def passing(self) -> list[str]:
        """With no profile or from a hook, the sentences that have gone before they were standing."""
        return [mark for mark in self.gone if self.may_be_filled_in and not self.is_standing(mark)]

    @cached_property
    def removed(self) -> list[str]:
        """The standing sentences that have gone with nothing in their place."""
        removed = [mark for mark in self.gone if self.is_standing(mark) and not self._is_rewritten(mark)]
        if self.size(removed) <= _WRAPPER and self._has_lost_filled_in_text():
            return []
        return removed

    @cached_property
    def _arrivals(self) -> set[tuple[str, str]]:
        """The place and the section of new text, less what only takes the place of passing text."""
        passed = set(map(self.old_place, self.passing))
        arrivals = {(self.new_place(mark), self.now[mark].section) for mark in self.came}
        return {(place, section) for place, section in arrivals if place not in passed}

    def _is_rewritten(self, mark: str) -> bool:
        """Whether other text has come in an old sentence's place."""
        old_place, is_titled = self.old_place(mark), bool(self.lines[mark].section)
        if old_place:
            return any(place.startswith(old_place) for place, _ in self._arrivals)
        # At the top, only a new section takes the place of a section.
        return any(not place and (section or not is_titled) for place, section in self._arrivals)

    def _has_lost_filled_in_text(self) -> bool:
        filled_in = {self.old_place(mark) for mark in self.passing if self.lines[mark].wait > ONE_RUN}
        return not filled_in <= set(map(self.new_place, self.came))


def compare(entry: Entry, key: str, source: Source | None, prompt: Prompt, text_at: TextAt) -> Changes:
    now = source.sentences if source else {}
    changes = Changes(entry, now, key == GENERAL, prompt.is_mid_run and key == GENERAL)
    if source and source.names == entry.parts:
        return changes
    changes.wording = wording = entry.wording(text_at)
    changes.gone = [mark for mark in changes.lines if mark not in now]
    # Revoked text may still stand in the history, but it no longer applies.
    if source or not prompt.reading.emptied.get(key):
        elsewhere = prompt.for_role(entry.role)
        changes.gone = [mark for mark in changes.gone if not elsewhere.holds(mark, wording.get(mark, ""))]
    if source and any(changes.lines[mark].size < SEARCHABLE for mark in changes.gone):
        # Short sentences are told from chance by the spaces around them.
        own = f" {Text([part.text for part in source.parts]).flat} "
        changes.gone = [mark for mark in changes.gone if mark not in wording or f" {wording[mark]} " not in own]
    changes.came = [mark for mark in now if mark not in changes.lines]
    _find_cut(changes)
    _pair_rewordings(changes)
    return changes


def _find_cut(changes: Changes) -> None:
    """The start of an old sentence is no other text, and nor is a harness's mark after it."""
    order = list(changes.lines)
    starts = {mark: _CUT_MARK.sub("", changes.now[mark].text) for mark in changes.came[-_MOST_COMPARISONS:]}
    for old in changes.gone[:_MOST_COMPARISONS]:
        text = changes.wording.get(old, "")
        if changes.lines[old].wait > ONE_RUN or not text:
            continue
        start = next((start for start in starts.values() if start and text.startswith(start)), None)
        if start is None:
            start = next((start for start in starts.values() if not start), None)
        if start is None:
            continue
        after = list(takewhile(set(changes.gone).__contains__, order[order.index(old) + 1 :]))
        # An item of a list, which has no full stop, may only have been shortened.
        is_last = old == order[-1]
        if (after or is_last or text[-1] in _FULL_STOPS) and changes.size([old, *after]) - size(start) > _CLEAR_CUT:
            changes.is_cut = True
            changes.came = [mark for mark in changes.came if starts.get(mark) not in ("", start)]
            return


def _pair_rewordings(changes: Changes) -> None:
    unpaired = {mark: changes.now[mark].text[:1000] for mark in changes.came[:_MOST_COMPARISONS]}
    for old in changes.gone[:_MOST_COMPARISONS]:
        text = changes.wording.get(old, "")
        if text and (new := _rewording(text, unpaired)):
            changes.reworded[new] = old
            del unpaired[new]
    paired = set(changes.reworded.values())
    changes.gone = [mark for mark in changes.gone if mark not in paired]
    # What is left of an old sentence is no other text either.
    leftovers = " ".join(changes.wording.values())
    changes.came = [mark for mark in changes.came if mark not in changes.reworded]
    changes.came = [mark for mark in changes.came if changes.now[mark].text not in leftovers]


def _rewording(text: str, among: dict[str, str]) -> str | None:
    from rapidfuzz import fuzz, process

    if match := process.extractOne(text[:1000], among, scorer=fuzz.ratio, score_cutoff=_REWORDED):
        return match[2]
    return next((mark for mark, new in among.items() if new.startswith(text.rstrip(_FULL_STOPS))), None)


def _with_outer(sections: Iterable[str]) -> set[str]:
    """These sections and all those around them. The text as a whole is ""."""
    return {outer for section in set(sections) for outer in enclosing(section)}


def enclosing(section: str) -> list[str]:
    """From the text as a whole down to the section itself."""
    return list(accumulate((f"{title}/" for title in section.split("/")[:-1]), initial=""))


def _nearest(section: str, among: set[str]) -> str:
    return next((outer for outer in reversed(enclosing(section)) if outer in among), "")
