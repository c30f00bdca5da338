"""For an export with no text: keeps our own words in a verdict or a mend, and hides those that were captured."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

_AUTHORS = (
    "detectors/**/*.py",
    "core/harnesses/*.py",
    "core/texts/commands.py",
    "audit/**/*.py",
    "store/evidence/interventions.py",
)
_WORD = re.compile(r"[^\W\d][\w.-]*\w|[^\W\d]")


@cache
def _vocabulary() -> frozenset[str]:
    """Every word of the code that writes findings. Findings of earlier releases do not mark what they quote."""
    root = Path(__file__).parents[1]
    words = {
        word for pattern in _AUTHORS for file in root.glob(pattern) for word in _WORD.findall(file.read_text("utf-8"))
    }
    return frozenset(words | {f"{word}s" for word in words} | {word.capitalize() for word in words})


def without_captured(sentence: str, captured: Iterable[str], hide: Callable[[str], str]) -> str:
    """Hides the known captured values, all that stands in quotes, and any word that we would not have written."""
    known = [re.escape(value) for value in sorted(filter(None, captured), key=len, reverse=True)]
    # Captured text may hold quotes of its own, so all from the first to the last goes, but for a persona's name.
    quoted = [r'(?<=^Persona ")[^"]*', r'(?<=")(?<!^Persona ")(?! \().*(?=")']
    pattern = re.compile(
        "|".join([*quoted, *(rf"(?<!\w){value}(?!\w)" for value in known), f"(?P<word>{_WORD.pattern})"]), re.S
    )
    return pattern.sub(
        lambda found: found[0] if found["word"] in _vocabulary() or not found[0] else hide(found[0]), sentence
    )
