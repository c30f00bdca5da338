"""How much of the captured text an export shows: all of it, all but what is private, or none."""

import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from cachetools import LRUCache
from msgspec import Raw

from ..core import limits, rawjson
from ..core.datadir import DataDir
from ..core.digest import digest
from ..core.errors import UserError
from ..core.private import named
from ..core.redact import REDACTED
from ..core.settings import Settings
from ..core.text import counted
from .pseudonyms import ACCOUNT_FIELD, Pseudonyms

KINDS = {
    "key": "secret",
    "email": "e-mail address",
    "phone": "phone number",
    "address": "IP address",
    "user": "login name",
    "account": "account or sender id",
    "number": "card, bank or id number",
    "postal": "postal address",
    "encoded": "encoded text",
    "name": "name",
}
_ACCOUNT_FIELD = re.compile(rf"(?:^|[-_])(?:{ACCOUNT_FIELD})$", re.I)
_STRUCTURE = frozenset({"role", "type", "model", "object", "status", "stop_reason", "finish_reason", "finishReason"})
_TOOL_DATA = frozenset({"input", "args", "arguments", "json", "functionResponse"})
_IDENTIFIER = re.compile(r"[\w$:/.-]{1,64}", re.A)
_FIELD = re.compile(r"[\w$-]{1,64}", re.A)
_LAST_WORD = re.compile(r"(?:\+?\d[\d ()-]{0,20})?[!-~À-ɏ]{0,200}\Z")
_FIRST_WORD = re.compile(r"\A(?:[\d ()-]{0,20}\d)?[!-~À-ɏ]{0,200}")
_CUT = re.compile("( … |…)")
_SHORTEST_CUT = 80
_LONGEST_CACHED = 4096
_REMEMBERED_BYTES = 64 * limits.MB


class Privacy:
    """With no key given, pseudonyms are stable for the life of this object only."""

    def __init__(self, raw: bool = False, text: bool = True, *, key: bytes = b"", names: Iterable[str] = ()) -> None:
        if raw and not text:
            raise UserError("--raw keeps all text and --no-text keeps none. Give one of them.")
        self.raw, self.keeps_text = raw, text
        self.settings: Settings | None = None
        """Those it was made from, for a bundle's manifest."""
        self.names: list[str] = []
        self._key = key or secrets.token_bytes(32)
        self.add_names(names)

    def add_names(self, names: Iterable[str]) -> None:
        """Call it before any text has passed through."""
        self.names = list(dict.fromkeys([*self.names, *filter(None, map(str.strip, names))]))
        self._pseudonyms = Pseudonyms(self._key, self.names)
        self._cached = lru_cache(maxsize=4096)(self._pseudonyms.mask)
        self._pieces: LRUCache[tuple[str, bytes], bytes] = LRUCache(_REMEMBERED_BYTES, getsizeof=_size)

    def afresh(self) -> "Privacy":
        """One that masks alike and has found nothing yet."""
        return Privacy(key=self._key, names=self.names)

    def found(self) -> dict[str, int]:
        """How many different things of each kind have been replaced."""
        return {kind: len(self._pseudonyms.used[kind]) for kind in KINDS if self._pseudonyms.used[kind]}

    def piece(self, raw: Raw, field: str) -> bytes:
        """A JSON value, masked. Every request repeats its history, so each distinct one is masked once."""
        key = field, digest(raw)
        masked = self._pieces.get(key) or dumps(self.value(rawjson.loads(raw), field))
        if _size(masked) <= _REMEMBERED_BYTES:
            self._pieces[key] = masked
        return masked

    @classmethod
    def from_settings(cls, settings: Settings, raw: bool = False, text: bool = True) -> Self:
        """Pseudonyms are the same in every export from one data folder."""
        privacy = cls(raw, text, key=b"" if raw else _key(DataDir(settings.data_dir)), names=settings.mask_names)
        privacy.settings = settings
        return privacy

    @property
    def mode(self) -> str:
        return "raw" if self.raw else "masked" if self.keeps_text else "no-text"

    @property
    def notice(self) -> str:
        """Read it after the text has passed through, since it names what was found."""
        if self.raw:
            return (
                "Nothing is masked. Credential headers and fields were removed on storing; secrets in messages "
                "are here."
            )
        caveat = "Masking is not proof of anonymity: read the export before you share it."
        if not self.keeps_text:
            return f"Captured text is replaced by keyed hashes and sizes. Structure, models and times remain. {caveat}"
        found = ", ".join(counted(count, KINDS[kind]) for kind, count in self.found().items()) or "nothing"
        left = "Names that the traffic does not declare, postal addresses and images remain."
        return f"Stable pseudonyms replace what patterns and the list of names found here: {found}. {left} {caveat}"

    def text(self, text: str) -> str:
        """Captured text, or anything that quotes it."""
        if self.keeps_text or not text:
            return self.label(text)
        return f"[{self._pseudonyms.noise(text, 8).hex()}, {len(text)} chars]"

    def excerpt(self, text: str) -> str:
        """Text that was shortened. A cut can leave half an address, which no pattern finds, so cut words go."""
        text = self.text(text)
        if self.raw or len(text) < _SHORTEST_CUT:
            return text
        tail = len(text) // 4  # Where `clip_middle` cuts. Any other ellipsis is the writer's own.
        if text[:-tail].endswith(" … "):
            return f"{_LAST_WORD.sub('', text[: -tail - 3])} … {_FIRST_WORD.sub('', text[-tail:])}"
        return f"{_LAST_WORD.sub('', text[:-1])}…" if text.endswith("…") else text

    def quoting(self, text: str) -> str:
        """A finding's words. They quote shortened text at any place, so every ellipsis is taken for a cut."""
        text = self.text(text)
        if self.raw:
            return text
        pieces = _CUT.split(text)
        for at in range(1, len(pieces), 2):
            pieces[at - 1] = _LAST_WORD.sub("", pieces[at - 1])
            if pieces[at] == " … ":
                pieces[at + 1] = _FIRST_WORD.sub("", pieces[at + 1])
        return "".join(pieces)

    def label(self, text: str) -> str:
        """What stays readable even with no text, such as a model's name. It is masked all the same."""
        if self.raw:
            return text
        return self._cached(text) if len(text) <= _LONGEST_CACHED else self._pseudonyms.mask(text)

    def value(self, value: Any, field: str = "") -> Any:
        """A copy of parsed JSON, with every string treated as captured text. `field` is the name it stands under."""
        if self.raw:
            return value
        if isinstance(value, dict):
            if isinstance(value.get("name"), str) and named.is_secret(value["name"], str(value.get("value", ""))):
                value = value | {"value": REDACTED}
            if field in _TOOL_DATA and not self.keeps_text:
                return {"hidden": self.text(repr(value))}
            return {self.field(name): self.value(child, name) for name, child in value.items()}
        if isinstance(value, list):
            return [self.value(child, field) for child in value]
        if type(value) is int and _ACCOUNT_FIELD.search(field):
            return int(self._pseudonyms.make("account", str(value)))
        return self._string(value, field) if isinstance(value, str) else value

    def field(self, name: str) -> str:
        """A configured name such as Max must not change `max_tokens`."""
        return self._cached(name, names=False) if _FIELD.fullmatch(name) else self.text(name)

    def _string(self, text: str, field: str) -> str:
        if text in ("", REDACTED):
            return text
        if field in _STRUCTURE and _IDENTIFIER.fullmatch(text):
            return self._cached(text, names=False) if field in ("role", "type") else self.label(text)
        if self.keeps_text and named.is_secret(field, text):
            return self._pseudonyms.make("key", text)
        is_account = field == "user" or _ACCOUNT_FIELD.search(field)
        if is_account and self.keeps_text and "session" not in text and len(text) <= 256:
            return self._pseudonyms.make("account", text)
        return self.text(text)


def dumps(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _size(piece: bytes) -> int:
    return len(piece) + 200  # With its key and its place in the cache.


def _key(folder: DataDir) -> bytes:
    path = folder.create().root / "pseudonym.key"
    if not path.exists():
        # A link appears whole and never overwrites, so two first exports agree on one key.
        with tempfile.NamedTemporaryFile(dir=folder.root) as file, suppress(FileExistsError):
            file.write(secrets.token_bytes(32))
            file.flush()
            os.link(file.name, path)
    return path.read_bytes()
