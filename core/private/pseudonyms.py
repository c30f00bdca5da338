"""Finds what is private in a text and puts keyed pseudonyms in its place.

A pseudonym is as long as its original. So prompt sizes and cuts at a harness's limit stay as they were, and the masked
text of a streamed reply can be dealt back into its events.
"""

import hashlib
import os
import re
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..processes.datadir import DataDir
from . import personal
from .people import is_a_person, names_pattern
from .text import replaced, secrets_in, unescaped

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
_ACCOUNT_HINT = re.compile(r"[iI][dD]\\*[\"']? ?[:=]|user[_-]|account|org|proj|acct_|arn[:%]|safety_")
_ACCOUNT_WITH_SESSION = re.compile(r"user_([0-9a-f]+)_account_([0-9a-f-]*)_session_")
_MOST_COUNTED = 10_000
_CONSONANTS, _VOWELS = "bdfgklmnprstvz", "aeiou"

type Span = tuple[int, int, str]


class Pseudonyms:
    def __init__(self, key: bytes, names: Iterable[str] = (), personas: Iterable[str] = ()) -> None:
        """A persona is no person, even beside the label "Name", unless it is among the `names` too."""
        self._key = key
        self._personas = frozenset(personas)
        self.used: defaultdict[str, set[bytes]] = defaultdict(set)
        """For each kind of thing, a fingerprint of each that has been replaced."""
        self._names = names_pattern(names)

    def mask(self, text: str, *, names: bool = True) -> str:
        return replaced(text, self._spans(text, names), self.make)

    def _spans(self, text: str, names: bool) -> Iterator[Span]:
        plain = unescaped(text)
        yield from ((*span, "key") for span in secrets_in(text))
        for start, end, kind in personal.find(text, plain):
            if kind != "name" or is_a_person(text[start:end], self._personas):
                yield start, end, kind
        for match in _accounts(plain):
            start, end = match.span(match.lastindex or 0)
            # Threading needs the session's id, which Claude Code joins to the account's.
            if joined := _ACCOUNT_WITH_SESSION.match(plain, start):
                yield from ((*joined.span(group), "account") for group in (1, 2))
            else:
                yield start, end, "account"
        if names and self._names:
            yield from ((*match.span(), "name") for match in self._names.finditer(text))

    def make(self, kind: str, original: str) -> str:
        size = len(original)
        noise = self.noise(original if kind == "key" else original.lower(), size)
        if len(self.used[kind]) < _MOST_COUNTED:
            self.used[kind].add(noise[:8])
        if kind in ("name", "user"):
            # Word by word, so that a first name has one pseudonym alone, in the full name and in a login.
            return re.sub(r"[^\W_]+", lambda word: _name(word[0], self.noise(word[0].lower(), size)), original)
        if kind in ("account", "address", "postal", "number"):
            return "".join(_like(old, byte) for old, byte in zip(original, noise, strict=True))
        ending = "@x.invalid" if kind == "email" and size >= 16 else ""
        label = f"{kind}-" if size - len(ending) >= 12 else kind[0]
        return (label + noise.hex())[: size - len(ending)] + ending

    def noise(self, text: str, size: int) -> bytes:
        """Keyed, or anyone could test a guess at a phone number."""
        return hashlib.shake_256(self._key + text.encode(errors="surrogatepass")).digest(size)


def stored_key(folder: DataDir) -> bytes:
    """With it, pseudonyms are the same in all that leaves one data folder."""
    path = folder.create().root / "pseudonym.key"
    if not path.exists():
        # A link appears whole and never overwrites, so two first exports agree on one key.
        with tempfile.NamedTemporaryFile(dir=folder.root) as file, suppress(FileExistsError):
            file.write(secrets.token_bytes(32))
            file.flush()
            os.link(file.name, path)
    return path.read_bytes()


def _accounts(text: str) -> Iterator[re.Match[str]]:
    """The pattern is slow, so it is tried only on the lines that hint at one."""
    end = 0
    while hint := _ACCOUNT_HINT.search(text, end):
        start = max(text.rfind("\n", end, hint.start()), end)
        end = text.find("\n", hint.end())
        if end < 0:
            end = len(text)
        yield from _ACCOUNT.finditer(text, start, end)


def _name(original: str, noise: bytes) -> str:
    """It still reads as a name, so that a persona is recognised in masked logs."""
    letters = []
    for at, (old, byte) in enumerate(zip(original, noise, strict=False)):
        choices = _VOWELS if at % 2 else _CONSONANTS
        new = choices[byte % len(choices)]
        letters.append(old if old == " " else new if old.islower() or (at and not old.isupper()) else new.upper())
    return "".join(letters)


def _like(old: str, byte: int) -> str:
    return str(byte % 10) if old.isdigit() else "abcdef"[byte % 6] if old.isalpha() else old
