"""Shortening a text can leave half an address, which no pattern finds. So the words at a cut go."""

import re

_LAST_WORD = re.compile(r"(?:\+?\d[\d ()-]{0,20})?[!-~À-ɏ]{0,200}\Z")
_FIRST_WORD = re.compile(r"\A(?:[\d ()-]{0,20}\d)?[!-~À-ɏ]{0,200}")
_CUT = re.compile("( … |…)")
_SHORTEST_CUT = 80


def without_clipped_words(text: str) -> str:
    """For a text that was shortened once, at its end or in its middle."""
    if len(text) < _SHORTEST_CUT:
        return text
    tail = len(text) // 4  # Where `clip_middle` cuts. Any other ellipsis is the writer's own.
    if text[:-tail].endswith(" … "):
        return f"{_LAST_WORD.sub('', text[: -tail - 3])} … {_FIRST_WORD.sub('', text[-tail:])}"
    return f"{_LAST_WORD.sub('', text[:-1])}…" if text.endswith("…") else text


def without_cut_words(text: str) -> str:
    """For a finding's words. They quote shortened text at any place, so every ellipsis is taken for a cut."""
    pieces = _CUT.split(text)
    for at in range(1, len(pieces), 2):
        pieces[at - 1] = _LAST_WORD.sub("", pieces[at - 1])
        if pieces[at] == " … ":
            pieces[at + 1] = _FIRST_WORD.sub("", pieces[at + 1])
    return "".join(pieces)
