"""Tells from a few letters that a pattern cannot match a sentence, so that most cues are neither compiled nor run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

type Choice = frozenset[str]
"""Texts of which a match holds at least one."""

_SHORTEST, _LONGEST = 3, 4
_MOST = 64
"""So many spellings of one stretch of a pattern are listed."""
_NOTHING = frozenset([""])


class Sieve:
    """Patterns that ignore case."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._needs = [_needs(_parser.parse(pattern)) for pattern in patterns]
        self._always = {at for at, needs in enumerate(self._needs) if not needs}
        self._by_fragment: defaultdict[str, set[int]] = defaultdict(set)
        for at, needs in enumerate(self._needs):
            for fragment in needs[0] if needs else ():
                self._by_fragment[fragment].add(at)
        self._telling = frozenset(self._by_fragment)

    def matching(self, text: str) -> list[int]:
        """The positions of the patterns that are found in a text."""
        held = _fragments(text)
        likely = self._always.union(*map(self._by_fragment.__getitem__, self._telling & held))
        possible = [at for at in likely if not any(map(held.isdisjoint, self._needs[at]))]
        return [at for at in possible if _compiled(self._patterns[at]).search(text)]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)


@lru_cache(maxsize=64)
def _fragments(text: str) -> frozenset[str]:
    folded = text.casefold()
    lengths = range(_SHORTEST, _LONGEST + 1)
    return frozenset([folded[at : at + length] for length in lengths for at in range(len(folded))])


def _needs(nodes: Iterable[Any]) -> list[Choice]:
    """A text that these parts of a pattern match has a fragment in each choice. The most telling comes first."""
    found, stretch = [], _NOTHING
    for kind, value in nodes:
        spellings = _spellings(kind.name, value)
        if spellings and (longer := _joined(stretch, spellings)):
            stretch = longer
            continue
        found.append(stretch)
        stretch = spellings or _NOTHING
        if not spellings:
            found += _needs_inside(kind.name, value)
    usable = [choice for choice in [*found, stretch] if min(map(len, choice)) >= _SHORTEST]
    return sorted(map(_cut, usable), key=lambda choice: -min(map(len, choice)))


def _cut(choice: Choice) -> Choice:
    return frozenset(text[:_LONGEST] for text in choice)


def _needs_inside(kind: str, value: Any) -> list[Choice]:
    if kind == "SUBPATTERN" or (kind.endswith("REPEAT") and value[0] > 0):
        return _needs(value[-1])
    if kind == "BRANCH" and all(ways := [_needs(way) for way in value[1]]):
        return [frozenset[str]().union(*(way[0] for way in ways))]
    return []


def _spellings(kind: str, value: Any) -> Choice | None:
    """All that one node can match, if that is little."""
    if kind == "LITERAL":
        return frozenset([chr(value).casefold()])
    if kind in ("AT", "ASSERT", "ASSERT_NOT"):
        return _NOTHING
    if kind == "IN":
        return _either([_spellings(each.name, code) for each, code in value])
    if kind == "BRANCH":
        return _either([_in_a_row(way) for way in value[1]])
    if kind == "SUBPATTERN":
        return _in_a_row(value[-1])
    if kind.endswith("REPEAT") and value[:2] == (0, 1):
        return _either([_NOTHING, _in_a_row(value[-1])])
    return None


def _either(ways: list[Choice | None]) -> Choice | None:
    return None if None in ways else frozenset[str]().union(*filter(None, ways))


def _in_a_row(nodes: Iterable[Any]) -> Choice | None:
    row: Choice | None = _NOTHING
    for kind, value in nodes:
        spellings = row and _spellings(kind.name, value)
        row = _joined(row, spellings) if row and spellings else None
    return row


def _joined(before: Choice, after: Choice) -> Choice | None:
    if len(before) * len(after) > _MOST:
        return None
    return frozenset([start + end for start in before for end in after])
