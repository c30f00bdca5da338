"""Compares two prompts section by section, the operator's text first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..records.turn import Part
from . import lazy

_HEADING = lazy.pattern(r"^(?=#{1,2} \S)", re.M)
_WORD = lazy.pattern(r"[\u3000-\u9fff]|\w+|\s+|.")
_CONTEXT = 2
# Comparing word by word takes quadratic time, so a longer pair has one stretch marked.
_WORDS_UP_TO = 4000
# Lines that share less than this are different lines, and marks would only clutter them.
_ALIKE = 0.6


@dataclass
class Line:
    sign: Literal[" ", "-", "+", "…"]
    spans: list[tuple[bool, str]]
    """Each stretch of the line, and whether it is a changed word."""

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.spans)


@dataclass
class Section:
    name: str
    owner: str
    before: str
    after: str

    @property
    def change(self) -> str:
        return "added" if not self.before else "removed" if not self.after else "changed"

    def lines(self) -> Iterator[Line]:
        """Changed lines, with a little of what surrounds them."""
        from rapidfuzz.distance import Indel

        old, new = self.before.splitlines(), self.after.splitlines()
        removed: list[str] = []
        added: list[str] = []
        for step in Indel.opcodes(old, new):
            if step.tag == "equal":
                yield from _changed(removed, added)
                removed, added = [], []
                same = old[step.src_start : step.src_end]
                yield from _unchanged(
                    same,
                    first=step.src_start == step.dest_start == 0,
                    last=(step.src_end, step.dest_end) == (len(old), len(new)),
                )
            else:
                removed += old[step.src_start : step.src_end]
                added += new[step.dest_start : step.dest_end]
        yield from _changed(removed, added)


def diff_prompts(before: Sequence[Part], after: Sequence[Part]) -> list[Section]:
    old, new = _sections(before), _sections(after)
    sections = []
    for key in old | new:
        name, owner, _ = old.get(key) or new[key]
        texts = [side[key][2].strip("\n") if key in side else "" for side in (old, new)]
        if texts[0] != texts[1]:
            sections.append(Section(name, owner, *texts))
    return sorted(sections, key=lambda section: section.owner != "operator")


def _sections(parts: Sequence[Part]) -> dict[str, tuple[str, str, str]]:
    sections: dict[str, tuple[str, str, str]] = {}
    for part in parts:
        for text in filter(str.strip, [part.text] if part.slot else _HEADING.split(part.text)):
            heading = text.partition("\n")[0].lstrip("# ")[:80] if not part.slot and text.startswith("#") else ""
            name = f"{part.name}: {heading}" if heading else part.name
            key = part.slot or name
            sections[key] = name, part.owner, f"{sections[key][2].rstrip()}\n{text}" if key in sections else text
    return sections


def _unchanged(lines: list[str], *, first: bool, last: bool) -> Iterator[Line]:
    head, tail = 0 if first else _CONTEXT, 0 if last else _CONTEXT
    hidden = len(lines) - head - tail
    if hidden < 2:
        yield from (Line(" ", [(False, line)]) for line in lines)
        return
    yield from (Line(" ", [(False, line)]) for line in lines[:head])
    yield Line("…", [(False, f"{hidden:,} unchanged lines")])
    yield from (Line(" ", [(False, line)]) for line in lines[len(lines) - tail :])


def _changed(removed: list[str], added: list[str]) -> Iterator[Line]:
    """Lines that pair up are shown as pairs, so that a long change need not be read to its end to start."""
    for old, new in zip(removed, added, strict=False):
        yield from _marked(old, new)
    yield from (Line("-", [(False, line)]) for line in removed[len(added) :])
    yield from (Line("+", [(False, line)]) for line in added[len(removed) :])


def _marked(old: str, new: str) -> tuple[Line, Line]:
    from rapidfuzz.distance import Indel

    if len(old) + len(new) > _WORDS_UP_TO:
        return _marked_between_ends(old, new)
    if Indel.normalized_similarity(old, new) > _ALIKE:
        old_words, new_words = _WORD.findall(old), _WORD.findall(new)
        steps = Indel.opcodes(old_words, new_words)
        left = [(s.tag != "equal", "".join(old_words[s.src_start : s.src_end])) for s in steps if s.tag != "insert"]
        right = [(s.tag != "equal", "".join(new_words[s.dest_start : s.dest_end])) for s in steps if s.tag != "delete"]
        return Line("-", left), Line("+", right)
    return Line("-", [(False, old)]), Line("+", [(False, new)])


def _marked_between_ends(old: str, new: str) -> tuple[Line, Line]:
    """Marks what lies between the start and the end that both lines share."""
    from rapidfuzz.distance import Postfix, Prefix

    head = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[head:], new[head:])
    if head + tail <= _ALIKE * min(len(old), len(new)):
        return Line("-", [(False, old)]), Line("+", [(False, new)])

    def spans(text: str) -> list[tuple[bool, str]]:
        end = len(text) - tail
        stretches = [(False, text[:head]), (True, text[head:end]), (False, text[end:])]
        return [(changed, stretch) for changed, stretch in stretches if stretch]

    return Line("-", spans(old)), Line("+", spans(new))
