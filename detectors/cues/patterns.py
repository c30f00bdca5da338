"""Tries many patterns on a sentence. RE2 says which of them have their words in it, and only those are run."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_BOUND = re.compile(r"\{\d+,\d+\}")


class Patterns:
    """Lists of patterns that ignore case, each pattern with the name of its list."""

    def __init__(self, patterns: Sequence[tuple[str, str]]) -> None:
        self._patterns = patterns
        self._filter = _filter_of([pattern for _, pattern in patterns])
        # One sentence is searched for many lists.
        self._likely = lru_cache(maxsize=128)(self._sift)

    def found_in(self, sentence: str, name: str) -> list[str]:
        return [pattern for pattern in self._likely(sentence).get(name, ()) if _compiled(pattern).search(sentence)]

    def _sift(self, sentence: str) -> dict[str, list[str]]:
        likely: dict[str, list[str]] = {}
        for at in self._filter.Match(sentence.encode(errors="replace"), potential=True) or ():
            name, pattern = self._patterns[at]
            likely.setdefault(name, []).append(pattern)
        return likely


def _filter_of(patterns: list[str]) -> Any:
    import re2

    options, made = re2.Options(), re2.Filter()
    options.case_sensitive, options.never_capture = False, True
    for pattern in patterns:
        # RE2 has no lookaround, and compiles bounded repeats slowly. Loosened so, a pattern only matches more.
        made.Add(_BOUND.sub("*", _LOOKAROUND.sub("(?:|", pattern)), options)
    made.Compile()
    return made


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)
