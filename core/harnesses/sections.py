"""Cuts a text into its sections. A section has a heading, a tag or a ruled title, and takes in its subsections."""

import re
from typing import NamedTuple

from ..texts import lazy
from ..texts.text import clip, sentences, squeeze
from ..texts.volatile import steady

_RULE = r"[=─═━*_-]{3,}"
_WORDS = r"[^\W\d_][^\n:：.!?。！？]{0,60}?"
TITLE = lazy.pattern(
    r"^(?:(?P<level>#{1,6}) +(?P<heading>\S.{0,150})"
    r"|[ \t]*<(?P<tag>[^\W\d][\w -]{0,40}?)(?: [\w-]+=[^<>\n]{0,200})?>.*"
    rf"|{_RULE}[ \t]*\n{{0,2}}(?P<ruled>{_WORDS})[ \t]*(?:\n?{_RULE}|(?=\n\n))"
    rf"|(?:\A|(?<=\n\n))(?P<underlined>{_WORDS})[ \t]*\n{_RULE}"
    r"|[*=\[【-]{0,4} ?(?P<label>[^\W\d][^\n:：.,，。]{0,50}?)(?:[:：]\**|\]|】| ?={2,4})[ \t]*)$",
    re.M,
)
_NOT_A_SENTENCE = lazy.pattern(r"#{1,6}(?: .{0,150})?|</?[\w -]{1,60}(?:=[^<>]*)?>|[-=─═━*_#~`]{2,}|\d{1,3}[.)]")

# Titles only say how long to wait before text under them counts as standing. They never exempt it.
_WRITTEN = lazy.pattern(
    r"persona\b|soul|identity|character|rules|instructions|guidelines|polic|(?<!memory)(?<!user)(?<!\d)\.md\b"
    r"|人设|规则|ルール",
    re.I,
)
_FILLED_IN = lazy.pattern(
    r"memor(?:y|ies)|notes|diary|journal|summary|scratchpad|\bexamples?\b|^human$|\buser\.md|\d{4}-\d\d-\d\d"
    r"|retriev|search results?|relevant|\bcontext\b|excerpts?|snippets?|passages?|documents?\b|\bsources\b"
    r"|\bcurrent\b|\brecent\b|记忆|笔记|摘要|示例|記憶|メモ|会話例|检索|上下文|参考|当前|検索",
    re.I,
)

_PROSE = lazy.pattern(r"^(?:[-*•]|\d+[.)]) |[.!?。！？][\"'”’*_)]*$")

_TAG_LEVEL, _RULED_LEVEL, _LABEL_LEVEL = 0, 1, 8
_MOST_SECTIONS = 1000


class Section(NamedTuple):
    """The text between one title and the next."""

    name: str
    """The nearest title or `Label:` line, after that of the tag around it."""
    titles: tuple[str, ...]
    """Of the sections that it stands in, the outermost first. A label makes no section."""
    text: str
    seems_filled_in: bool


class _Open(NamedTuple):
    title: str
    level: int
    end: int | None = None
    """Where a tag closes."""


def sections(text: str) -> list[Section]:
    """In order. Together they are the whole text."""
    found: list[Section] = []
    enclosing: list[_Open] = []
    start = 0
    for match in TITLE.finditer(text):
        if len(found) > _MOST_SECTIONS:
            break
        start = _close_tags(text, start, match.start(), enclosing, found)
        opened = _opened(match, text)
        if opened is None or match.start() < start:
            continue
        found.append(_section(text[start : match.start()], enclosing))
        start = match.start()
        while opened.level and enclosing and enclosing[-1].level >= opened.level:
            enclosing.pop()
        enclosing.append(opened)
    start = _close_tags(text, start, len(text), enclosing, found)
    return [section for section in (*found, _section(text[start:], enclosing)) if section.text.strip()]


def _opened(match: re.Match[str], text: str) -> _Open | None:
    if match["heading"]:
        return _Open(squeeze(match["heading"]), _RULED_LEVEL + len(match["level"]))
    if match["label"]:
        return _Open(squeeze(match["label"]), _LABEL_LEVEL)
    if not match["tag"]:
        return _Open(squeeze(match["ruled"] or match["underlined"]), _RULED_LEVEL)
    closer = f"</{match['tag']}>"
    end = text.find(closer, match.start())
    if end < 0:
        return None
    return _Open(match["tag"], _TAG_LEVEL, end + len(closer))


def _close_tags(text: str, start: int, until: int, enclosing: list[_Open], found: list[Section]) -> int:
    """End each section whose tag closes by `until`. Returns where the next section starts."""
    for depth in reversed(range(len(enclosing))):
        end = enclosing[depth].end
        if end is not None and end <= until:
            found.append(_section(text[start:end], enclosing))
            start = max(start, end)
            del enclosing[depth:]
    return start


def _section(text: str, enclosing: list[_Open]) -> Section:
    tags = [opened for opened in enclosing[:-1] if opened.level == _TAG_LEVEL]
    name = ": ".join(clip(steady(opened.title), 60) for opened in tags[-1:] + enclosing[-1:])
    titles = tuple(opened.title for opened in enclosing if opened.level != _LABEL_LEVEL)
    return Section(name, titles, text, _seems_filled_in(enclosing))


def _seems_filled_in(enclosing: list[_Open]) -> bool:
    """The innermost title that suggests anything decides."""
    for opened in reversed(enclosing):
        words = opened.title.replace("_", " ")
        if _WRITTEN.search(words):
            return False
        if _FILLED_IN.search(words):
            return True
    return False


def said(text: str) -> list[str]:
    """The sentences of a text, without its titles, tags and rulers."""
    ruled = {squeeze(match[0]) for match in TITLE.finditer(text) if match["ruled"] or match["underlined"]}
    ruled |= {title.strip("=─═━*_- ") for title in ruled}
    return [unit for unit in sentences(text) if unit not in ruled and not _NOT_A_SENTENCE.fullmatch(unit)]


def prose(text: str) -> set[str]:
    """The sentences that are laid out as a person writes: with a full stop, or as an item of a list."""
    found: set[str] = set()
    for paragraph in text.split("\n\n"):
        units = [unit for unit in said(paragraph) if not unit.endswith(":")]
        written = [unit for unit in units if _PROSE.search(unit)]
        # A program may print one whole sentence among its other lines.
        if len(written) > 1 or written == units:
            found.update(written)
    return found
