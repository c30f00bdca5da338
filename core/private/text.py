"""All the private stretches of a text, in order."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from . import Span, named, shapes

# Text often quotes JSON or a URL, where the letters of an escape would seem to be part of the next word.
_ESCAPE = re.compile(r"(?<!Users)(?<!Users\\)\\(?:[nrt]|u[0-9a-fA-F]{4})")
_PERCENT = re.compile(r"%(?:3[DdFfAa]|2[0267CcFf]|0[Aa])")
_BASE64 = re.compile(r"[\w+/-](?<![\w+/-].)[\w+/-]{19,}+(?:(?<=[\w+/-]{60})[ \r]{0,3}\n *+[\w+/-]++)*+={0,2}", re.A)
_SHORTEST = 8


def unescaped(text: str) -> str:
    """As long as the text, so that a place in one is the same place in the other."""
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: ("\n" if escape[0][1] == "n" else " ").rjust(len(escape[0])), text)


@lru_cache(maxsize=1)  # A text is searched for secrets, and then for personal details.
def base64_in(text: str) -> list[Span]:
    """What may be base64, on one line or wrapped."""
    return [found.span() for found in _BASE64.finditer(text) if not found[0].islower()]


def decoded_in(text: str) -> Iterator[tuple[Span, str]]:
    """Each stretch of base64 that holds text, with that text."""
    for start, end in base64_in(text):
        letters = "".join(text[start:end].split()).rstrip("=")
        if len(letters) % 4 == 1:
            letters = letters[:-1]  # It was cut, or took in the first word of the next line.
        decoded = base64.urlsafe_b64decode(f"{letters}==").decode(errors="replace")
        opening = "".join(decoded[:40].split())
        if "\ufffd" not in opening and opening.isprintable():
            yield (start, end), decoded


def secrets_in(text: str) -> list[Span]:
    if len(text) < _SHORTEST:
        return []
    plain = unescaped(text)
    encoded = [span for span, decoded in decoded_in(plain) if secrets_in(decoded)]
    return _written_out(plain) + encoded


def _written_out(plain: str) -> list[Span]:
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
