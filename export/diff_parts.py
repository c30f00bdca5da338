"""Divides a diff into parts that each fit on a page, and leaves nothing out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

from ..core.texts.diff import Line, Section

# With markup and escapes, either of these comes to well under a megabyte.
_PART_LINES = 1200
_PART_CHARS = 120_000
# A longer line goes on in the next row, so that a part can end inside it.
_ROW_CHARS = 20_000
# The markup of a heading is as large as that of so many lines, and that of a span as so many characters.
_HEADING_LINES = 5
_SPAN_CHARS = 4


@dataclass
class Excerpt:
    """The lines of one section that are in one part."""

    section: Section
    lines: list[Line] = field(default_factory=list)
    began_earlier: bool = False
    goes_on: bool = False


@dataclass
class DiffPart:
    excerpts: list[Excerpt]
    owners: set[str]
    """Whose text has changed, in this part or in any other."""
    number: int = 1
    previous: str = ""
    next: str = ""
    """The address of the next part, relative to this one's."""

    def __bool__(self) -> bool:
        return bool(self.excerpts)


def within_budget(sections: list[Section], query: Mapping[str, str] | None = None) -> DiffPart:
    """The part that a page's query asks for with `part`. That is the first by default, and at most the last."""
    query = query or {}
    wanted = _wanted(query)
    shown = DiffPart([], {section.owner for section in sections})
    for number, (excerpts, is_last) in enumerate(_parts(sections), 1):
        shown.excerpts, shown.number = excerpts, number
        if number == wanted and not is_last:
            shown.next = _address(query, number + 1)
            break
    if shown.number > 1:
        shown.previous = _address(query, shown.number - 1)
    return shown


def _wanted(query: Mapping[str, str]) -> int:
    try:
        return max(int(query.get("part", "1")), 1)
    except ValueError:
        return 1


def _address(query: Mapping[str, str], number: int) -> str:
    return f"?{urlencode({**query, 'part': number})}#diff"


def _parts(sections: list[Section]) -> Iterator[tuple[list[Excerpt], bool]]:
    """Each part, and whether it is the last."""
    part: list[Excerpt] = []
    lines = chars = 0
    for section in sections:
        rows = (row for line in section.lines() for row in _rows(line))
        for index, row in enumerate(rows):
            has_begun = index > 0
            if lines >= _PART_LINES or chars >= _PART_CHARS:
                part[-1].goes_on = has_begun
                yield part, False
                part, lines, chars = [], 0, 0
            if not (part and has_begun):
                part.append(Excerpt(section, began_earlier=has_begun))
                lines += _HEADING_LINES
            part[-1].lines.append(row)
            lines += 1
            chars += len(row.text) + _SPAN_CHARS * len(row.spans)
    yield part, True


def _rows(line: Line) -> Iterator[Line]:
    row, room = Line(line.sign, []), _ROW_CHARS
    for changed, text in line.spans:
        rest = text
        while len(rest) > room:
            row.spans.append((changed, rest[:room]))
            yield row
            rest = rest[room:]
            row, room = Line(line.sign, []), _ROW_CHARS
        row.spans.append((changed, rest))
        room -= len(rest)
    yield row
