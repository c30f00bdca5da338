"""Finds what is private in a text and puts keyed pseudonyms in its place.

A pseudonym is as long as its original. So prompt sizes and cuts at a harness's limit stay as they were, and the masked
text of a streamed reply can be dealt back into its events.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator

from ..core.redact import KEY_IN_TEXT, PERSONAL

ACCOUNT_FIELD = (
    r"(?:account|organi[sz]ation|org|user|device|installation|sender|chat|tenant|project|workspace)[-_]?(?:uu)?id"
    r"|safety_identifier|openai-organization|openai-project|x-goog-user-project"
)
_ACCOUNT = re.compile(
    rf"""(?i:{ACCOUNT_FIELD})\\*["']?[ ]?[:=][ ]?\\*["']?((?=[\w:@+-]{{0,80}}\d)[\w:@+-]{{5,200}}+)
      | user_([0-9a-f]{{32,64}})(?=_account_) | _account_([0-9a-f-]{{36}})
      | \b(?:org-|user-|proj_|acct_)((?=[A-Za-z]{{0,40}}\d)[A-Za-z0-9]{{16,}}+)
      | arn(?::|%3A)aws[\w-]{{0,8}}(?:(?::|%3A)[\w-]{{0,40}}){{2}}(?::|%3A)(\d{{12}})
      | /projects/([\w-]{{1,64}})(?=/locations/) | /accounts/([0-9a-f]{{32}})""",
    re.X | re.A,
)
_ACCOUNT_WITH_SESSION = re.compile(r"user_([0-9a-f]+)_account_([0-9a-f-]*)_session_")
_HOME = re.compile(r"(?:/home/|/Users/|\\Users\\{1,4})(\w+(?:[.-]\w+)*(?:(?: \w+){1,2}(?=\\[A-Z.\\]))?)")
# Text often quotes JSON, where the letter of an escape would seem to be part of the next word.
_ESCAPE = re.compile(r"(?<!Users)(?<!Users\\)\\(?:[nrt]|u[0-9a-fA-F]{4})")
_CONSONANTS, _VOWELS = "bdfgklmnprstvz", "aeiou"

type Span = tuple[int, int, str]


class Pseudonyms:
    def __init__(self, key: bytes, names: Iterable[str] = ()) -> None:
        self._key = key
        self.used: set[str] = set()
        """The kinds of thing that have been replaced."""
        forms = {form for name in map(str.strip, names) if name for form in (name, json.dumps(name)[1:-1])}
        listed = "|".join(map(_whole_word, sorted(forms, key=len, reverse=True)))
        self._names = re.compile(listed, re.I) if listed else None

    def mask(self, text: str, *, names: bool = True) -> str:
        pieces, at = [], 0
        for start, end, kind in sorted(self._spans(text, names), key=lambda span: (span[0], -span[1])):
            if end > at:
                start = max(start, at)
                pieces += [text[at:start], self.make(kind, text[start:end])]
                at = end
        return "".join([*pieces, text[at:]])

    def _spans(self, text: str, names: bool) -> Iterator[Span]:
        plain = _ESCAPE.sub(lambda match: " " * len(match[0]), text) if "\\" in text else text
        yield from ((*match.span(), "key") for match in KEY_IN_TEXT.finditer(plain))
        yield from ((*match.span(1), "user") for match in _HOME.finditer(text))
        for match in PERSONAL.finditer(plain):
            yield match.start(), match.start() + len(match[0].rstrip(".")), str(match.lastgroup)
        for match in _ACCOUNT.finditer(plain):
            start, end = match.span(match.lastindex or 0)
            # Threading needs the session's id, which Claude Code joins to the account's.
            if joined := _ACCOUNT_WITH_SESSION.match(plain, start):
                yield from ((*joined.span(group), "account") for group in (1, 2))
            else:
                yield start, end, "account"
        if names and self._names:
            yield from ((*match.span(), "name") for match in self._names.finditer(text))

    def make(self, kind: str, original: str) -> str:
        self.used.add(kind)
        size = len(original)
        noise = self.noise(original if kind == "key" else original.lower(), size)
        if kind in ("name", "user"):
            return _name(original, noise)
        if kind == "account":
            return "".join(_like(old, byte) for old, byte in zip(original, noise, strict=True))
        ending = "@x.invalid" if kind == "email" and size >= 16 else ""
        label = f"{kind}-" if size - len(ending) >= 12 else kind[0]
        return (label + noise.hex())[: size - len(ending)] + ending

    def noise(self, text: str, size: int) -> bytes:
        """Keyed, or anyone could test a guess at a phone number."""
        return hashlib.shake_256(self._key + text.encode(errors="surrogatepass")).digest(size)


def _whole_word(name: str) -> str:
    """Only Latin letters and digits continue a word, since other scripts may put no space between words."""
    return rf"(?:(?<![A-Za-z0-9À-ɏ])|(?<=\\[nrt])){re.escape(name)}(?![A-Za-z0-9À-ɏ])"


def _name(original: str, noise: bytes) -> str:
    """It still reads as a name, so that a persona is recognised in masked logs."""
    letters = []
    for at, (old, byte) in enumerate(zip(original, noise, strict=True)):
        choices = _VOWELS if at % 2 else _CONSONANTS
        new = choices[byte % len(choices)]
        letters.append(old if old == " " else new if old.islower() or (at and not old.isupper()) else new.upper())
    return "".join(letters)


def _like(old: str, byte: int) -> str:
    return str(byte % 10) if old.isdigit() else "abcdef"[byte % 6] if old.isalpha() else old
