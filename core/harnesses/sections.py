"""Cuts a prompt that no profile knows into sections, and guesses from each title whose text it is.

A title is only a first guess. The anchor detector learns the rest from which text stays and which comes and goes.
"""

import re
from typing import Literal, NamedTuple

from ..text import clip, sentences, squeeze
from ..volatile import steady

type Guess = Literal["instructions", "notes", "lookup", ""]

TITLE = re.compile(
    r"^(?:(?P<level>#{1,6}) +(?P<heading>\S.{0,150})"
    r"|[ \t]*<(?P<tag>[A-Za-z][\w -]{0,40}?)(?: [\w-]+=[^<>\n]{0,200})?>.*"
    r"|[*=\[【-]{0,4} ?(?P<label>[^\W\d][^\n:：.,，。]{0,50}?)(?:[:：]\**|\]|】| ?={2,4})[ \t]*)$",
    re.M,
)
_GUESSES: dict[Guess, re.Pattern[str]] = {
    "instructions": re.compile(
        r"persona\b|soul|identity|character|rules|instructions|guidelines|polic|(?<!memory)(?<!user)(?<!\d)\.md\b"
        r"|人设|规则|ルール",
        re.I,
    ),
    "notes": re.compile(
        r"memor(?:y|ies)|notes|diary|journal|summary|scratchpad|\bexamples?\b|^human$|\buser\.md"
        r"|\d{4}-\d\d-\d\d|记忆|笔记|摘要|示例|記憶|メモ|会話例",
        re.I,
    ),
    "lookup": re.compile(
        r"retriev|search results?|relevant|\bcontext\b|excerpts?|snippets?|passages?|documents?\b|\bsources\b"
        r"|\bcurrent\b|\brecent\b|检索|上下文|参考|当前|検索",
        re.I,
    ),
}
_ORDER = re.compile(
    r"\b(?:never|always|do not|don't|you (?:must|should|may|are))\b|^\W*(?:keep|use|avoid|answer|reply|ask|run)\b"
    r"|不要|必须|禁止|绝不|ください|ないこと",
    re.I,
)
_LABEL_LEVEL = 7
_MOST_SECTIONS = 1000


class Section(NamedTuple):
    title: str
    """With those of the tags around it."""
    text: str
    filled_in: bool


class _Open(NamedTuple):
    title: str
    guess: Guess
    level: int
    """Of a heading or a label; 0 for a tag."""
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
    written = squeeze(match["heading"] or match["tag"] or match["label"])
    words = written.replace("_", " ")
    guesses = [guess for guess, pattern in _GUESSES.items() if pattern.search(words)]
    guess = guesses[0] if guesses else ""
    title = clip(steady(written), 60)
    if not match["tag"]:
        return _Open(title, guess, len(match["level"] or "") or _LABEL_LEVEL)
    closer = f"</{match['tag']}>"
    end = text.find(closer, match.start())
    return _Open(title, guess, 0, end + len(closer)) if end > 0 else None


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
    """The innermost title that says anything decides. What reads as orders was not looked up, whatever its title."""
    guess = next((opened.guess for opened in reversed(enclosing) if opened.guess), "")
    filled_in = guess == "notes" or (guess == "lookup" and not reads_as_orders(text))
    tags = [opened.title for opened in enclosing[:-1] if opened.end is not None]
    return Section(": ".join([*tags[-1:], enclosing[-1].title]) if enclosing else "", text, filled_in)


def reads_as_orders(text: str) -> bool:
    units = said(text)
    return 2 * sum(bool(_ORDER.search(unit)) for unit in units) > len(units)


def said(text: str) -> list[str]:
    """The sentences of a text, without its titles, tags and rulers."""
    return [unit for unit in sentences(text) if not _NOT_A_SENTENCE.fullmatch(unit)]


_NOT_A_SENTENCE = re.compile(r"#{1,6} .{0,150}|</?[\w -]{1,60}(?:=[^<>]*)?>|[-=*_#~`]{2,}|\d{1,3}[.)]")
