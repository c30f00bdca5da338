"""Values that stand under their name: in Markdown, CSV, the aligned output of a command, or an SQL insert."""

import re
from collections.abc import Callable, Iterator

from ..texts import lazy
from . import Span

_TITLE = r"""["*`]{0,2}[^\W\d][\w./#()-]{0,30}+(?:[ ][\w./#()-]{1,30}+){0,3}+["*`]{0,2}"""
_HEADER = lazy.pattern(
    rf"^[ ]*+[|│]?[ ]*+{_TITLE}(?P<separator>[ ]*+[|│,;\t]|[ ]{{2}})(?:[ |│,;\t]*+{_TITLE})++[ |│\r]*+$", re.M
)
_QUOTED_OR = r"""[ ]*+(?:"(?P<double>[^"\n]*+)"|'(?P<single>[^'\n]*+)'|(?P<bare>[^{0}\n]*+))[ \r]*+(?:[{0}]|$)"""
_CELLS = {separator: lazy.pattern(_QUOTED_OR.format(separator), re.M) for separator in "|│,;\t"}
_ALIGNED_CELL = lazy.pattern(r"(?P<bare>\S++(?: \S++)*+)")
_RULER = lazy.pattern(r"[\s|│:+=─┼├┤-]+")
_INSERT = lazy.pattern(r"\((?P<titles>[\w\s,\"`]{1,1000}+)\)\s*+(?:VALUES|values)")
_INSERTED = lazy.pattern(r"[\s,]*+\((?P<row>(?:'[^'\n]*+'|\(\)|[^()'])*+)\)")


def cells[K](text: str, kind_of: Callable[[str], K]) -> Iterator[tuple[K, Span]]:
    """Each cell of the columns whose title has a kind."""
    if "VALUES" in text or "values" in text:
        yield from _inserted(text, kind_of)
    at = 0
    while "\n" in text and (header := _HEADER.search(text, at)):
        at = header.end()
        cell = _CELLS.get(header["separator"][-1], _ALIGNED_CELL)
        kinds = [kind_of(text[slice(*title)]) for title in _split(text, header.span(), cell)]
        if not any(kinds):
            continue
        for line in _lines(text, at + 1):
            if _RULER.fullmatch(text, *line):
                continue
            row = _split(text, line, cell)
            if len(row) != len(kinds):
                break
            at = line[1]
            yield from ((kind, span) for kind, span in zip(kinds, row, strict=True) if kind)


def _inserted[K](text: str, kind_of: Callable[[str], K]) -> Iterator[tuple[K, Span]]:
    for insert in _INSERT.finditer(text):
        kinds = [kind_of(title.strip(' \n"`')) for title in insert["titles"].split(",")]
        at = insert.end()
        while any(kinds) and (values := _INSERTED.match(text, at)):
            at = values.end()
            row = _split(text, values.span("row"), _CELLS[","])
            yield from ((kind, span) for kind, span in zip(kinds, row, strict=False) if kind)


def _lines(text: str, start: int) -> Iterator[Span]:
    while start < len(text):
        end = text.find("\n", start)
        if end < 0:
            end = len(text)
        yield start, end
        start = end + 1


def _split(text: str, line: Span, cell: re.Pattern[str]) -> list[Span]:
    spans = []
    for found in cell.finditer(text, *line):
        start, end = found.span(found.lastgroup or 0)
        written = text[start:end]
        start += len(written) - len(written.lstrip("`"))
        spans.append((start, start + len(written.rstrip().strip("`"))))
        if found.end() == line[1] and not found[0].endswith(tuple(_CELLS)):
            break  # The pattern would match the empty end of the line too.
    return spans
