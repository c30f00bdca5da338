"""The names of people: those that the traffic declares, and words that look like names and are not declared."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from . import labelled, personal

_NAME = r"(?P<name>[^\W\d_][^\n<>()\[\]{}\"*_,;:/|\\]{1,60})"
_DECLARATIONS = {
    "Git user": rf"^Git user: {_NAME}",
    "user.name": rf"user\.name[ =]+[\"']?{_NAME}",
    "[user]": rf"\[user\]\s+(?:email = .*\s+)?name = {_NAME}",
    # A model signs its commits with an address that nobody reads.
    " <": rf"^[ \t]*(?:Author|Commit(?:ter)?|From|To|Cc|Co-[Aa]uthored-[Bb]y|Signed-off-by): +\"?{_NAME}\"? "
    r"<(?!no-?reply@)",
    "_NAME=": rf"GIT_(?:AUTHOR|COMMITTER)_NAME=[\"']?{_NAME}",
    "y name is": r"\b[Mm]y name is (?P<name>[A-ZÀ-Þ][\w'’-]+(?: [A-ZÀ-Þ][\w'’-]+){0,2})",
}
"""Each pattern under a piece of text without which it cannot match."""
_PATTERNS = {needed: re.compile(pattern, re.M) for needed, pattern in _DECLARATIONS.items()}
_USER_FILE = re.compile(
    r"^(?:## (?:\S*/)?USER\.md|Contents of \S*USER\.md.*|USER PROFILE.*)\n(?s:(.{0,4000}?))(?=^## \S+\.md$|\Z)", re.M
)
_IN_USER_FILE = re.compile(
    rf"^[ \t>*-]*(?i:(?:full |first |last |preferred |nick)?name|what to call (?:them|me)|call me|preferred address"
    rf"|姓名|名字|称呼|名前)[*_]*[:：][*_ \t]*{_NAME}",
    re.M,
)
_SENDER_BLOCK = re.compile(r"^(?:Sender|Conversation info)[^\n]*\n```json\n(?s:(.{0,3000}?))```", re.M)
_IN_SENDER_BLOCK = re.compile(
    r'"(?:sender|name|username|label|tag|sender_name|sender_username)": ?"(?P<name>[^"\n]{2,80})"'
)

_ROLES_AND_PARTICLES = """
user users admin administrator root home ubuntu debian node app dev developer agent assistant bot runner test tester
demo guest shared public default me you work workspace code data linuxbrew vscode docker pi claude codex gemini
openclaw hermes nanobot opencode anthropic noreply example name username optional unknown none cli gateway client
control webchat the and van von der den del dos bin mr mrs ms dr jr not set your sonnet opus haiku gpt chatgpt copilot
"""
_NO_ONES = frozenset(_ROLES_AND_PARTICLES.split())
_MODEL = re.compile(r"(?:(?:Claude|Code|Sonnet|Opus|Haiku|Gemini|Codex|Copilot|(?:Chat)?GPT)\b[ \d.-]*)+")
_NAMES_THAT_ARE_WORDS = """
will mark max bill may june april grace hope rose art pat rob sue jack frank dawn faith joy long young white black
brown green king page read cook baker hill wood stone day price park field case key lane bell ray drew chase
"""
_ALSO_A_WORD = frozenset(_NAMES_THAT_ARE_WORDS.split())
"""Masked only with a capital."""

_CAPITALISED = re.compile(r"(?<=[a-z,] )[A-ZÀ-Þ][a-zß-ÿ]{2,}(?: [A-ZÀ-Þ][a-zß-ÿ]{2,}){0,2}\b")
_STREET = re.compile(
    r"\b\d{1,5} (?:[A-Z][a-z]+ ){1,3}(?:Street|St|Road|Rd|Avenue|Ave|Lane|Drive|Way|Close|Boulevard)\b"
    r"|\b[A-ZÄÖÜ][a-zäöü]+(?:straße|strasse|weg|platz|gasse) \d{1,4}\b|(?<![\w@.])@[a-z][\w.]{2,30}\b(?![/(])"
)
_CALENDAR = re.compile(r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|(?:Jan|Febr)uary|March|July|August|\w+[mo]ber")
_MOST_NAMES = 2000


def named_in(texts: Callable[[], Iterable[str]], personas: Collection[str] = ()) -> list[str]:
    """The people whom some texts name. Who gets a pseudonym in one place must get it in all, or it is given away."""
    declared: dict[str, None] = {}
    beside_labels: dict[str, None] = {}
    for text in texts():
        if len(declared) < _MOST_NAMES:
            declared |= dict.fromkeys(declared_in(text))
        if len(beside_labels) < _MOST_NAMES:
            beside_labels |= {text[start:end]: None for start, end, kind in labelled.find(text) if kind == "name"}
    likely = [name for name in beside_labels if name not in declared and is_a_person(name, personas)]
    names = [*declared, *_not_ordinary(likely, texts)]
    return [name for name in names if parts_of(name) and is_a_person(name, personas)]


def is_a_person(name: str, personas: Collection[str]) -> bool:
    return name not in personas and not _MODEL.fullmatch(name)


def _not_ordinary(names: list[str], texts: Callable[[], Iterable[str]]) -> list[str]:
    """A job or a product has a name too, as in "Name: Daily Report". Its words also stand in sentences, in small."""
    words = {word.lower() for name in names for word in parts_of(name) if word.istitle()} - _ALSO_A_WORD
    if not words:
        return names
    ordinary = {word for text in texts() for word in words.intersection(text.split(" "))}
    return [name for name in names if ordinary.isdisjoint(name.lower().split())]


def declared_in(text: str) -> Iterator[str]:
    """From USER.md, envelopes, git's identity and home folders."""
    for needed, pattern in _PATTERNS.items():
        if needed in text:
            yield from (found["name"].strip(" .'") for found in pattern.finditer(text))
    for outer, inner in ((_USER_FILE, _IN_USER_FILE), (_SENDER_BLOCK, _IN_SENDER_BLOCK)):
        for block in outer.finditer(text) if "USER" in text or "```json" in text else ():
            # A line may go on after the name, as in "Sam Okafor. Up at five."
            yield from (
                re.split(r"(?<=\w\w)\. | [-–—(] ?", found["name"])[0].strip() for found in inner.finditer(block[1])
            )
    yield from personal.people(text)
    if "home" in text or "Users" in text:
        yield from (found[1] for found in personal.HOME.finditer(text) if found[1])


def parts_of(name: str) -> set[str]:
    """The words by which a person may be called. In Chinese and Japanese the given name follows with no space."""
    words = set(re.findall(r"[^\W_]+", name))
    words |= {word[-2:] for word in words if len(word) in (3, 4) and "\u4e00" <= word[0] <= "\u9fff"}
    long_enough = (word for word in words if len(word.encode()) >= 3 or word == name or _is_short_name(word))
    return {word for word in long_enough if not word.isdecimal() and word.casefold() not in _NO_ONES}


def _is_short_name(word: str) -> bool:
    return len(word) == 2 and word.istitle()


def _needs_a_capital(word: str) -> bool:
    return word.casefold() in _ALSO_A_WORD or _is_short_name(word)


def names_pattern(names: Iterable[str]) -> re.Pattern[str] | None:
    """Only Latin letters and digits continue a word, since other scripts may put no space between words."""
    whole = {name.strip() for name in names if name.strip()}
    words = whole | {part for name in whole for part in parts_of(name)}
    forms = sorted(
        {form for word in words for form in (word, json.dumps(word)[1:-1])}, key=lambda form: (-len(form), form)
    )
    listed = "|".join(
        f"(?-i:{form.capitalize()}|{form.upper()})" if _needs_a_capital(form) else re.escape(form) for form in forms
    )
    return re.compile(rf"(?:(?<![A-Za-z0-9À-ɏ])|(?<=\\[nrt]))(?:{listed})(?![A-Za-z0-9À-ɏ])", re.I) if listed else None


def looking_personal(texts: Iterable[str], known: Iterable[str]) -> list[str]:
    """Street addresses, handles, and words that are only ever capitalised. The most frequent first."""
    found: Counter[str] = Counter()
    ordinary = {part.casefold() for name in known for part in name.split()} | _NO_ONES
    for text in texts:
        found.update(_STREET.findall(text) + _CAPITALISED.findall(text))
        ordinary.update(re.findall(r"\b[a-zß-ÿ]{3,}\b", text))

    def stands_out(words: str) -> bool:
        return any(word.casefold() not in ordinary and not _CALENDAR.fullmatch(word) for word in words.split())

    return [words for words, _ in found.most_common() if stands_out(words)]
