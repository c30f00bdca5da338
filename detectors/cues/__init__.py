"""Matches the cues of this folder's files, one to a language, and the user's. `en.toml` explains the lists."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from ...core import limits
from ...core.settings import Cue
from .marking import Sentence, own_sentences
from .patterns import Patterns

__all__ = ["Cues", "Sentence", "own_sentences"]

_FILES = ("en", "es", "de", "between_agents")
_CJK_FILES = ("zh", "ja")
_CJK = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")


class Cues:
    """The built-in cues and the user's."""

    def __init__(self, extra: Sequence[Cue] = ()) -> None:
        self._extra = extra

    def find(self, name: str, text: Iterable[Sentence]) -> list[Sentence]:
        """The first sentence in which each cue of a list is heard, in the order of the text."""
        text = list(text)
        heard: list[int | None] = list(_first_hearings(name, text))
        heard += [
            next((at for at, s in enumerate(text) if _users(cue, s)), None) for cue in self._extra if cue.list == name
        ]
        return [text[at] for at in sorted(at for at in heard if at is not None)]


def _first_hearings(name: str, text: list[Sentence]) -> Iterable[int]:
    first: dict[re.Pattern[str], int] = {}
    for at, sentence in enumerate(text):
        for cue in _likely(sentence.marked).get(name, ()):
            if cue not in first and cue.search(sentence.marked):
                first[cue] = at
    return first.values()


@lru_cache(maxsize=128)
def _likely(sentence: str) -> dict[str, list[re.Pattern[str]]]:
    """One sentence is searched for many lists."""
    return _built_in(has_cjk=bool(_CJK.search(sentence))).likely_in(sentence)


@cache
def _data(file: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{file}.toml").read_text(encoding="utf-8"))


@cache
def _built_in(*, has_cjk: bool) -> Patterns:
    """Made when first asked for, to spare each start."""
    languages = [_data(file) for file in (_FILES + _CJK_FILES if has_cjk else _FILES)]
    return Patterns([(name, cue) for data in languages for name in data["cues"] for cue in _patterns(data, name)])


def _patterns(data: dict[str, Any], name: str) -> list[str]:
    return [re.sub(r"\{([a-z_]+)\}", lambda part: data["parts"][part[1]], cue) for cue in data["cues"].get(name, [])]


def _users(cue: Cue, sentence: Sentence) -> bool:
    import regex

    try:
        return regex.search(cue.pattern, sentence.marked, regex.I, timeout=limits.PATTERN_SECONDS / 10) is not None
    except TimeoutError:
        return False
