"""Tries many patterns on a sentence. RE2 says which of them have their words in it, and only those are run."""

import re
from collections.abc import Sequence
from typing import Any

from ...core.texts import lazy

_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_BOUND = re.compile(r"\{\d+,\d+\}")


class Patterns:
    """Lists of patterns that ignore case, each pattern with the name of its list."""

    def __init__(self, patterns: Sequence[tuple[str, str]]) -> None:
        self._patterns = [(name, lazy.pattern(pattern, re.I)) for name, pattern in patterns]
        self._filter = _filter_of([pattern for _, pattern in patterns])

    def likely_in(self, sentence: str) -> dict[str, list[re.Pattern[str]]]:
        """For each list, the patterns that may match."""
        likely: dict[str, list[re.Pattern[str]]] = {}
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
