"""Matches the cues of this folder's files, one to a language, and the user's. `en.toml` explains the lists."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from ...core import limits
from ...core.settings import Cue
from .marking import Sentence, own_sentences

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
    if not text:
        return
    marked = [sentence.marked for sentence in text]
    has_cjk, is_ascii = any(map(_CJK.search, marked)), all(map(str.isascii, marked))
    for file in _FILES + _CJK_FILES if has_cjk else _FILES:
        for cue in _built_in(name, file, is_ascii):
            if first := next(filter(cue.search, marked), None):
                yield marked.index(first)


@cache
def _data(file: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{file}.toml").read_text(encoding="utf-8"))


@cache
def _built_in(name: str, file: str, for_ascii: bool) -> list[re.Pattern[str]]:
    """Compiled when first asked for, to spare each start. On ASCII text, re.A finds the same in a third less time."""
    flags = re.I | re.A if for_ascii else re.I
    return [re.compile(pattern, flags) for pattern in _patterns(_data(file), name)]


def _patterns(data: dict[str, Any], name: str) -> list[str]:
    return [re.sub(r"\{([a-z_]+)\}", lambda part: data["parts"][part[1]], cue) for cue in data["cues"].get(name, [])]


def _users(cue: Cue, sentence: Sentence) -> bool:
    import regex

    try:
        return regex.search(cue.pattern, sentence.marked, regex.I, timeout=limits.PATTERN_SECONDS / 10) is not None
    except TimeoutError:
        return False
