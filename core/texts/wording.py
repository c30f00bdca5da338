"""Sentences that know which of their words are ours, so that an export can hide all the others.

A plain `str` counts as captured. So does the result of an f-string or a `str` method: a slip hides too much, and shows
nothing.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from .text import clip

_FIELD = re.compile(r"\{:?(,?)\}")
_LONGEST_VALUE = 1000


class Wording(str):
    """Reads as the whole sentence."""

    pieces: list[str]
    """The template and its values by turns. It begins and ends with a piece of the template, which may be empty."""


def ours(text: str) -> Wording:
    """Text in which nothing was captured."""
    return _wording([text])


def worded(template: str, *values: str | int) -> Wording:
    """Fills each `{}` or `{:,}`. Numbers are ours, and so is what a `Wording` says is ours."""
    first, *rest = _FIELD.split(template)
    parts = [ours(first)]
    for value, grouping, after in zip(values, rest[::2], rest[1::2], strict=True):
        shown = value if isinstance(value, str) else ours(format(value, grouping))
        parts.append(joined("", [shown, ours(after)]))
    return joined("", parts)


def joined(separator: str, parts: Iterable[str]) -> Wording:
    """Empty parts are left out."""
    pieces = [""]
    for index, part in enumerate(filter(None, parts)):
        first, *rest = _pieces(part)
        if index:
            pieces[-1] += separator
        pieces[-1] += first
        pieces += rest
    return _wording(pieces)


def listing(names: Sequence[str], most: int = 4) -> Wording:
    """As `text.listed`."""
    if len(names) > most:
        names = [*names[: most - 1], worded("{} more", len(names) - most + 1)]
    return joined(" and ", [joined(", ", names[:-1]), *names[-1:]])


def capitalised(text: str) -> Wording:
    pieces = list(_pieces(text))
    first = next((index for index, piece in enumerate(pieces) if piece), 0)
    pieces[first] = pieces[first][:1].upper() + pieces[first][1:]
    return _wording(pieces)


def to_store(text: str) -> list[str]:
    return [clip(piece, _LONGEST_VALUE) for piece in _pieces(text)]


def with_values_hidden(pieces: Sequence[str], hide: Callable[[str], str]) -> str:
    return "".join(hide(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def _pieces(text: str) -> list[str]:
    return text.pieces if isinstance(text, Wording) else ["", text, ""]


def _wording(pieces: list[str]) -> Wording:
    made = Wording("".join(pieces))
    made.pieces = pieces
    return made
