"""Small operations on captured text, in any script."""

import json
import re
import unicodedata

from ..errors import UserError
from ..private.redact import mask_keys

_LONGEST_SECRET = 1000
_NO_ABBREVIATION = r"(?<!\b[DMSJ]r\.)(?<!\b(?:Ms|Mx|St)\.)(?<!\b(?:Mrs|Dra|Sra|Mme)\.)(?<!\bProf\.)"
# It opens with one class of characters, which lets the engine skip ahead.
_FULL_STOP = re.compile(rf"[.!?؟۔।።。！？](?:(?<=[。！？])|{_NO_ABBREVIATION}(?=[ \t]))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def squeeze(text: str) -> str:
    """White space folded, and in one Unicode form, so that what reads the same compares the same."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def sentences(text: str) -> list[str]:
    """The lines and sentences of a text, white space folded."""
    return [unit for unit in map(squeeze, as_written(text)) if unit]


def as_written(text: str) -> list[str]:
    """The lines and sentences of a text, with their white space."""
    return _FULL_STOP.sub("\\g<0>\n", text).split("\n")


def clip(text: str, length: int) -> str:
    """Secrets near the cut are masked first, since half of one could not be recognised later."""
    if len(text) <= length:
        return text
    return mask_keys(text[: length + _LONGEST_SECRET])[: length - 1] + "…"


def clip_middle(text: str, length: int) -> str:
    """Keeps the end too, which is where a reply's stray token stands."""
    if len(text) <= length:
        return text
    tail = length // 4
    start, end = mask_keys(text[: length + _LONGEST_SECRET]), mask_keys(text[-tail - 4 * _LONGEST_SECRET :])
    return f"{start[: length - tail - 3]} … {end[-tail:]}"


def printable(text: str) -> str:
    """Captured text with nothing left that a terminal would obey or that reorders what surrounds it."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def listed(names: list[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ss') else 's'}"


def between(text: str, opener: str, closer: str) -> list[str]:
    """What stands between each opener and the closer after it. Unlike a lazy pattern, this takes linear time."""
    return [head for head, closed, _ in (piece.partition(closer) for piece in text.split(opener)[1:]) if closed]


def without(text: str, opener: str, closer: str) -> str:
    """The text less every span from an opener to its closer."""
    first, *rest = text.split(opener)
    pieces = (piece.partition(closer) for piece in rest)
    return first + "".join(tail if closed else opener + head for head, closed, tail in pieces)


def decode_file(data: bytes, name: object) -> str:
    """A file in one of Unicode's encodings, with plain newlines. To guess any other would misread some in silence."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
