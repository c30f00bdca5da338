"""The user's settings and variables, with no credential and no address but the scripted model's."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import json5
import tomli_w

from ..core import toml
from ..core.errors import UserError
from ..core.private.names import meaning
from ..core.private.redact import mask_keys
from ..core.texts.text import decode_file
from .proxy import Proxy
from .scratch import Scratch

type Settings = dict[str, Any]

KEY = "sk-rehearsal-0000000000000000000000"

_BASE_URL = re.compile(r"(?i)base_?url$|api_?base$|endpoint$|^OLLAMA_HOST$")
_LOOPBACK = re.compile(r"https?://(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\])(?::\d+)?(?:/[\w./-]*)?")
_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")
_DROPPED = re.compile(
    r"(?i:.*_proxy|.*_proxy_url)|(?:SSH|DBUS|GPG|OTEL|AWS|AZURE|ANCHORWATCH|XDG)_.*|(?:WAYLAND_)?DISPLAY|(?:OLD)?PWD"
    r"|CLAUDE_CODE_USE_.*|CLAUDECODE|GOOGLE_GENAI_USE_.*|.*_CREDENTIALS"
)
"""Ways to other machines, to the desktop's keyring, and to clouds that would ask for a login."""
_XDG_FOLDERS = ("XDG_CONFIG_HOME",)
_PROXY = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
_TRUST = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")


class Cleaner:
    def __init__(self, scratch: Scratch, proxy: Proxy) -> None:
        self._scratch, self._proxy = scratch, proxy

    def read(self, real: Path, drop: Collection[str] = ()) -> Settings:
        """A file of JSON, JSON5 or TOML, cleaned, less the keys in `drop` at any depth. Empty if there is none."""
        return self.cleaned(self.parse(real), drop)

    def parse(self, real: Path) -> Settings:
        """The same, not cleaned."""
        try:
            text = decode_file(real.read_bytes(), real)
            parsed = toml.loads(text) if real.suffix == ".toml" else json5.loads(text.strip() or "{}")
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except RecursionError:
            raise UserError(f"cannot read the settings in {real}: it is nested too deep. Fix the file.") from None
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read the settings in {real}: {error}. Fix the file.") from None
        if not isinstance(parsed, dict):
            raise UserError(f"{real} holds no table of settings. Fix the file.")
        return parsed

    def cleaned(self, settings: Settings, drop: Collection[str] = ()) -> Settings:
        return dict(self._cleaned("", settings, drop))

    def write(self, real: Path, settings: Settings) -> None:
        """Into the place of the file's copy."""
        text = (
            tomli_w.dumps(settings)
            if real.suffix == ".toml"
            else json5.dumps(settings, quote_keys=True, trailing_commas=False)
        )
        self._scratch.write(real, text)

    def copy(self, real: Path, drop: Collection[str] = ()) -> None:
        if os.path.isfile(real):
            self.write(real, self.read(real, drop))

    def _cleaned(self, name: str, value: Any, drop: Collection[str]) -> Any:
        if isinstance(value, dict):
            kept = (key for key in value if key not in drop and not (name == "env" and _DROPPED.fullmatch(key)))
            return {key: self._cleaned(key, value[key], drop) for key in kept}
        if isinstance(value, list):
            return [self._cleaned(name, item, drop) for item in value]
        return self.value(name, value) if isinstance(value, str) else value

    def value(self, name: str, text: str) -> str:
        if text and meaning(name) in ("password", "token"):
            return KEY
        if _BASE_URL.search(name) and "://" in text:
            return self._base_url(text)
        self._scratch.copy_mentioned([text])
        moved = self._scratch.moved(text)
        is_a_path = "/" in text and "://" not in text and os.path.exists(text.partition(":")[0])
        return moved if is_a_path else mask_keys(moved)

    def argument(self, word: str) -> str:
        """Only an argument that is a base URL or a path changes, since another may be the persona itself."""
        if _LOOPBACK.fullmatch(word):
            return self._base_url(word)
        name, _, value = word.partition("=")
        address = value.strip("'\"")
        if " " not in word and _is_base_url(name, address):
            return f"{name}={self._base_url(address)}"
        if value.startswith("/"):
            return f"{name}={self._scratch.moved(value)}"
        return self._scratch.moved(word)

    def shell_line(self, line: str) -> str:
        """As `argument` does for each word. An address inside a quoted sentence is part of that sentence."""
        try:
            words = shlex.split(line)
        except ValueError:
            return line  # The shell will say what is wrong with it.
        for word in words:
            address = word.rpartition("=")[2]
            if "://" in address and (changed := self.argument(word)) != word:
                whole = rf"""(?<=[\s="']){re.escape(address)}(?![^\s"'])"""
                line = re.sub(whole, changed.rpartition("=")[2], line, count=1)
        return line

    def _base_url(self, url: str) -> str:
        """A provider's own host stays, since harnesses send it other requests than they send a gateway."""
        address = urlsplit(url)
        if address.scheme == "https" and (address.hostname or "") in self._proxy.hosts and "@" not in address.netloc:
            return url.partition("?")[0]
        return self._proxy.url + address.path

    def environment(self) -> dict[str, str]:
        """Call it once all is copied."""
        scratch, proxy = self._scratch, self._proxy
        kept = (name for name in os.environ if name in _XDG_FOLDERS or not _DROPPED.fullmatch(name))
        return {
            **dict.fromkeys(_KEYS, KEY),
            **{name: self.value(name, os.environ[name]) for name in kept},
            **{name: str(scratch.of(os.environ[name])) for name in _XDG_FOLDERS if os.environ.get(name)},
            **dict.fromkeys(_PROXY, proxy.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
            **dict.fromkeys(_TRUST, str(proxy.ca_file)),
            **dict.fromkeys(("NODE_USE_ENV_PROXY", "DO_NOT_TRACK", "PYTHONDONTWRITEBYTECODE"), "1"),
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(scratch.home),
            "PWD": str(scratch.folder),
            "TMPDIR": str(scratch.temporary),
        }


def _is_base_url(option: str, value: str) -> bool:
    if _LOOPBACK.fullmatch(value):
        return True
    return "://" in value and bool(_BASE_URL.search(option.replace("-", "_")))
