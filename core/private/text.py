"""All the private stretches of a text, in order."""

import re
from collections.abc import Callable, Iterable

from . import Span, named, shapes

# Text often quotes JSON or a URL, where the letters of an escape would seem to be part of the next word.
_ESCAPE = re.compile(r"(?<!Users)(?<!Users\\)\\(?:[nrt]|u[0-9a-fA-F]{4})")
_PERCENT = re.compile(r"%(?:3[DdFfAa]|2[0267CcFf]|0[Aa])")
_SHORTEST = 8


def unescaped(text: str) -> str:
    """As long as the text, so that a place in one is the same place in the other."""
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: ("\n" if escape[0][1] == "n" else " ").rjust(len(escape[0])), text)


def secrets_in(text: str) -> list[Span]:
    if len(text) < _SHORTEST:
        return []
    plain = unescaped(text)
    found = [*shapes.find(plain), *named.find(plain)]
    if "%" in plain and (unquoted := _PERCENT.sub("   ", plain)) != plain:
        found += shapes.find(unquoted)
    return found


def replaced[K](text: str, spans: Iterable[tuple[int, int, K]], by: Callable[[K, str], str]) -> str:
    """Where two stretches overlap, the one that starts first, or else the longer, has the shared part."""
    pieces, at = [], 0
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > max(start, at):
            start = max(start, at)
            pieces += [text[at:start], by(kind, text[start:end])]
            at = end
    return "".join([*pieces, text[at:]]) if pieces else text
