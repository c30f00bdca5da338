"""Matches the cues of this folder's files, one to a language, and the user's. `en.toml` explains the lists."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import regex

from ...core import limits
from ...core.settings import Cue
from .marking import Sentence, own_sentences
from .sieve import Sieve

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
    has_cjk = any(_CJK.search(sentence.marked) for sentence in text)
    cues = _built_in(name, _FILES + _CJK_FILES if has_cjk else _FILES)
    first: dict[int, int] = {}
    for at, sentence in enumerate(text):
        for cue in cues.matching(sentence.marked):
            first.setdefault(cue, at)
    return first.values()


@cache
def _data(file: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{file}.toml").read_text(encoding="utf-8"))


@cache
def _built_in(name: str, of_files: tuple[str, ...]) -> Sieve:
    """Read when first asked for, since reading every list would slow each start."""
    return Sieve([pattern for file in of_files for pattern in _patterns(_data(file), name)])


def _patterns(data: dict[str, Any], name: str) -> list[str]:
    return [re.sub(r"\{([a-z_]+)\}", lambda part: data["parts"][part[1]], cue) for cue in data["cues"].get(name, [])]


def _users(cue: Cue, sentence: Sentence) -> bool:
    try:
        return regex.search(cue.pattern, sentence.marked, regex.I, timeout=limits.PATTERN_SECONDS / 10) is not None
    except TimeoutError:
        return False
