"""What stands in the copy for a file that may hold credentials: the same shape, with a mark in place of each text.

A name is only a guess. A mark that reaches the model shows that the text is part of the prompt, and must be copied.
"""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import tomli_w

from ..core import toml
from ..core.bodies.digest import short_id
from ..core.errors import UserError
from ..core.private.names import meaning
from ..core.texts.text import decode_file

_VARIABLE_FILES = (".env", ".env.*", "*.env", ".envrc")
_CREDENTIALS = (
    *(*_VARIABLE_FILES, ".netrc", ".npmrc", ".pypirc", ".ssh", ".aws", ".gnupg", ".kube", ".docker"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ed25519*"),
    *("*token*.json", "auth.json", "auth-profiles.json", "oauth*.json"),
)
_SAYS_SECRET = re.compile(r"(?i:(?:secret|credential)s?+)(?P<more>[a-z])?")
_ASSIGNMENT = re.compile(r"""^((?:export +)?\w+ *= *)("(?:[^"\\]|\\[\s\S])*+"|'[^']*'|.*)""", re.M)
_MARK = "rehearsal-stand-in-"
_MARKS = re.compile(rf"{_MARK}[0-9a-f]{{12}}")


def may_hold_credentials(name: str) -> bool:
    """Of a file or a folder. A rule file or a module may be about secrets, and holds none."""
    if name.endswith((".md", ".py", ".js", ".ts")):
        return False
    if any(fnmatch(name.lower(), pattern) for pattern in _CREDENTIALS):
        return True
    word = _SAYS_SECRET.search(name)
    if word is None:
        return False
    if word["more"]:
        return meaning(Path(name).stem) == "token"
    return True


def marks_in(text: str) -> set[str]:
    return set(_MARKS.findall(text))


class StandIns:
    def __init__(self, needed: Collection[str]) -> None:
        """`needed` are the marks that reached the model in an earlier try. Their texts stay as they are."""
        self._needed = needed
        self.files: dict[str, Path] = {}
        """Where each mark stands."""

    def content(self, real: Path) -> bytes | None:
        """None if the file is needed whole."""
        if any(fnmatch(real.name.lower(), pattern) for pattern in _VARIABLE_FILES):
            return self._variables(real).encode()
        # One that cannot be parsed is taken for plain text.
        with suppress(UserError, ValueError, RecursionError):
            if real.suffix == ".json":
                return json.dumps(self._value(real, "", json.loads(decode_file(real.read_bytes(), real)))).encode()
            if real.suffix == ".toml":
                return tomli_w.dumps(self._value(real, "", toml.loads(decode_file(real.read_bytes(), real)))).encode()
        if mark := self._mark(real, ""):
            return f"# {mark}\n".encode()  # To most formats it is a comment.
        return None

    def _mark(self, real: Path, place: str) -> str:
        """Empty if the text there is needed."""
        mark = _MARK + short_id(os.fsencode(real).hex(), place)[:12]
        self.files[mark] = real
        return "" if mark in self._needed else mark

    def _value(self, real: Path, place: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(real, f"{place}.{key!r}", item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(real, f"{place}.{index}", item) for index, item in enumerate(value)]
        if isinstance(value, str):
            return self._mark(real, place) or value
        return value if value is None or isinstance(value, bool) else 0

    def _variables(self, real: Path) -> str:
        """Only prose and the names of files. A mark in place of a port or an address would stop the program."""
        lines = []
        for name, written in _ASSIGNMENT.findall(decode_file(real.read_bytes(), real)):
            value = written.partition(" #")[0].strip("'\" ")
            if os.path.isfile(real.parent / os.path.expanduser(value)):
                lines.append(f"{name}{written}\n")
            elif " " in value or not value.isascii():
                lines.append(f"{name}{self._mark(real, name) or written}\n")
        return "".join(lines)
