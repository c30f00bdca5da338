"""How much of the captured text an export shows: all of it, all but what is private, or none."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.redact import REDACTED
from ..core.settings import Settings
from .pseudonyms import ACCOUNT_FIELD, Pseudonyms

_KINDS = {
    "key": "keys",
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "user": "home folders",
    "account": "account ids",
    "name": "configured names",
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
_LONGEST_CACHED = 65_536


class Privacy:
    """With no key given, pseudonyms are stable for the life of this object only."""

    def __init__(self, raw: bool = False, text: bool = True, *, key: bytes = b"", names: Iterable[str] = ()) -> None:
        if raw and not text:
            raise UserError("--raw keeps all text and --no-text keeps none. Give one of them.")
        self.raw, self.keeps_text = raw, text
        self.settings: Settings | None = None
        """Those it was made from, for a bundle's manifest."""
        self._pseudonyms = Pseudonyms(key or secrets.token_bytes(32), names)
        # Every request repeats its history.
        self._cached = lru_cache(maxsize=2048)(self._pseudonyms.mask)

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
                "Nothing is masked. Credential headers and fields were never stored, but keys inside messages are here."
            )
        caveat = "Masking is not proof of anonymity: read the export before you share it."
        if not self.keeps_text:
            return f"Captured text is replaced by keyed hashes and sizes. Structure, models and times remain. {caveat}"
        found = ", ".join(plural for kind, plural in _KINDS.items() if kind in self._pseudonyms.used) or "none"
        return f"Stable pseudonyms replace {', '.join(_KINDS.values())}. Found here: {found}. {caveat}"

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
            if field in _TOOL_DATA and not self.keeps_text:
                return {"hidden": self.text(repr(value))}
            return {self._field(name): self.value(child, name) for name, child in value.items()}
        if isinstance(value, list):
            return [self.value(child, field) for child in value]
        if type(value) is int and _ACCOUNT_FIELD.search(field):
            return int(self._pseudonyms.make("account", str(value)))
        return self._string(value, field) if isinstance(value, str) else value

    def _field(self, name: str) -> str:
        """A configured name such as Max must not change `max_tokens`."""
        return self._cached(name, names=False) if _FIELD.fullmatch(name) else self.text(name)

    def _string(self, text: str, field: str) -> str:
        if text in ("", REDACTED):
            return text
        if field in _STRUCTURE and _IDENTIFIER.fullmatch(text):
            return self._cached(text, names=False) if field in ("role", "type") else self.label(text)
        is_account = field == "user" or _ACCOUNT_FIELD.search(field)
        if is_account and self.keeps_text and "session" not in text and len(text) <= 256:
            return self._pseudonyms.make("account", text)
        return self.text(text)


def _key(folder: DataDir) -> bytes:
    path = folder.create().root / "pseudonym.key"
    if not path.exists():
        # A link appears whole and never overwrites, so two first exports agree on one key.
        with tempfile.NamedTemporaryFile(dir=folder.root) as file, suppress(FileExistsError):
            file.write(secrets.token_bytes(32))
            file.flush()
            os.link(file.name, path)
    return path.read_bytes()
