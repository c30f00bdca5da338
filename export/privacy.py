"""How much of the captured text an export shows: all of it, all masked, only the conversation masked, or none."""

import json
import re
import secrets
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self

from cachetools import LRUCache
from msgspec import Raw

from ..core import limits
from ..core.bodies import rawjson
from ..core.bodies.digest import digest
from ..core.errors import UserError
from ..core.harnesses.notes import pasted_in
from ..core.private import cuts, named
from ..core.private.placeholders import placeholder, sentence_spans
from ..core.private.pseudonyms import ACCOUNT_FIELD, Pseudonyms, stored_key
from ..core.private.redact import REDACTED
from ..core.processes.datadir import DataDir
from ..core.settings import Settings
from ..core.texts.text import counted
from . import payloads
from .withholding import Withholding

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
_STRUCTURE = frozenset(
    {"role", "type", "event_type", "model", "object", "status", "stop_reason", "finish_reason", "finishReason"}
)
_TOOL_DATA = frozenset({"input", "args", "arguments", "json", "functionResponse"})
_IDENTIFIER = re.compile(r"[\w$:/.-]{1,64}", re.A)
_FIELD = re.compile(r"[\w$-]{1,64}", re.A)
_LONGEST_CACHED = 4096
_REMEMBERED_BYTES = 64 * limits.MB


class Privacy:
    """With no key given, pseudonyms are stable for the life of this object only."""

    def __init__(
        self,
        raw: bool = False,
        text: bool = True,
        *,
        all_text: bool = False,
        key: bytes = b"",
        names: Iterable[str] = (),
    ) -> None:
        if raw and not text:
            raise UserError("--raw keeps all text and --no-text keeps none. Give one of them.")
        if all_text and not text:
            raise UserError("--all-text keeps all text and --no-text keeps none. Give one of them.")
        self.raw, self.keeps_text = raw, text
        self.withholds = text and not raw and not all_text
        """Whether tool arguments and results, attachments and notes about the user give way to placeholders."""
        self.settings: Settings | None = None
        """Those it was made from, for a bundle's manifest."""
        self.names: list[str] = []
        self.personas: list[str] = []
        self.key = key or secrets.token_bytes(32)
        self.withholding = Withholding(self.key, self.field)
        self.add_names(names)

    def add_names(self, names: Iterable[str], personas: Iterable[str] = ()) -> None:
        """Call it before any text has passed through."""
        self.names = list(dict.fromkeys([*self.names, *filter(None, map(str.strip, names))]))
        self.personas += personas
        self._pseudonyms = Pseudonyms(self.key, self.names, self.personas)
        self._cached = lru_cache(maxsize=4096)(self._pseudonyms.mask)
        self._pieces: LRUCache[tuple[str, bytes], bytes] = LRUCache(_REMEMBERED_BYTES, getsizeof=_size)

    def afresh(self) -> "Privacy":
        """One that masks alike and has found nothing yet."""
        fresh = Privacy(all_text=not self.withholds, key=self.key)
        fresh.add_names(self.names, self.personas)
        return fresh

    def found(self) -> dict[str, int]:
        """How many different things of each kind have been replaced."""
        return {kind: len(self._pseudonyms.used[kind]) for kind in KINDS if self._pseudonyms.used[kind]}

    def piece(self, raw: Raw, field: str) -> bytes:
        """A JSON value, masked. Every request repeats its history, so each distinct one is masked once."""
        key = field, digest(raw)
        masked = self._pieces.get(key) or dumps(self._top_level(rawjson.loads(raw), field))
        if _size(masked) <= _REMEMBERED_BYTES:
            self._pieces[key] = masked
        return masked

    def _top_level(self, value: Any, field: str) -> Any:
        is_token = field == "context" and isinstance(value, int)
        if self.withholds and (is_token or payloads.is_attachment(field, value)):
            return self.withholding.payload(value, field)
        return self.value(value, field)

    @classmethod
    def from_settings(cls, settings: Settings, raw: bool = False, text: bool = True, *, all_text: bool = False) -> Self:
        """Pseudonyms are the same in every export from one data folder."""
        key = b"" if raw else stored_key(DataDir(settings.data_dir))
        privacy = cls(raw, text, all_text=all_text, key=key, names=settings.mask_names)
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
        found = ", ".join(counted(count, KINDS[kind]) for kind, count in self.found().items())
        masked = f"Stable pseudonyms replace what patterns and the list of names found here: {found or 'no match'}."
        return f"{self.scope} {masked} What they miss remains, as does what the conversation is about. {caveat}"

    @property
    def scope(self) -> str:
        parts = "Tool arguments and results, attachments and notes about the user"
        return f"{parts} are withheld." if self.withholds else f"{parts} are included."

    def text(self, text: str) -> str:
        """Captured text, or anything that quotes it."""
        if self.withholds:
            return self._without_pasted(text)
        if self.keeps_text or not text:
            return self.label(text)
        return f"[{self._pseudonyms.noise(text, 8).hex()}, {len(text)} chars]"

    def _without_pasted(self, text: str) -> str:
        """Masking keeps every length, so a place in the text is the same place in its masked copy."""
        masked = self.label(text)
        pieces, at = [], 0
        for pasted in pasted_in(text):
            for start, end in sentence_spans(text, *pasted):
                pieces += [masked[at:start], placeholder(self.key, text[start:end])]
                at = end
        return "".join([*pieces, masked[at:]])

    def excerpt(self, text: str) -> str:
        """Text that was shortened."""
        return text if self.raw else cuts.without_clipped_words(self.text(text))

    def quoting(self, text: str) -> str:
        """A finding's words."""
        return text if self.raw else cuts.without_cut_words(self.text(text))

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
            return {self.field(name): self._child(value, field, name) for name in value}
        if isinstance(value, list):
            return [self.value(child, field) for child in value]
        if type(value) is int and _ACCOUNT_FIELD.search(field):
            return int(self._pseudonyms.make("account", str(value)))
        return self._string(value, field) if isinstance(value, str) else value

    def _child(self, holder: dict[str, Any], place: str, name: str) -> Any:
        if self.withholds and payloads.is_payload(holder, place, name):
            return self.withholding.payload(holder[name], name)
        return self.value(holder[name], name)

    def field(self, name: str) -> str:
        """A configured name such as Max must not change `max_tokens`."""
        return self._cached(name, names=False) if _FIELD.fullmatch(name) else self.text(name)

    def _string(self, text: str, field: str) -> str:
        if text in ("", REDACTED):
            return text
        if field in _STRUCTURE and _IDENTIFIER.fullmatch(text):
            return self._cached(text, names=False) if field in ("role", "type", "event_type") else self.label(text)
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
