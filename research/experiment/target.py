"""The model under test, and the way to reach it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ...core.errors import UserError
from ...core.network.hosts import is_loopback

_ANTHROPIC, _OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
_GOOGLE = "https://generativelanguage.googleapis.com"
_KEYS = {_ANTHROPIC: "ANTHROPIC_API_KEY", _OPENAI: "OPENAI_API_KEY", _GOOGLE: "GEMINI_API_KEY"}
APIS = ("anthropic", "chat")
DRIVERS = {
    **dict.fromkeys(("anthropic", "claude-code"), _ANTHROPIC),
    **dict.fromkeys(("chat", "codex", "pi", "opencode", "openclaw", "program"), _OPENAI),
    "gemini": _GOOGLE,
}
"""Each with its default address."""
SCRIPTED_MODEL = "scripted-model"


@dataclass(frozen=True, kw_only=True)
class Target:
    driver: str
    model: str
    scripted: bool = False
    url: str = ""
    key: str = field(default="", repr=False)
    upstream_ca: Path | None = None
    upstream_proxy: str | None = field(default=None, repr=False)
    command: tuple[str, ...] = ()
    """The harness's launch line. An API driver has none."""
    version: str = ""


def check_driver(driver: str) -> str:
    if driver not in DRIVERS:
        raise UserError(f"there is no driver {driver}. Choose from: {', '.join(DRIVERS)}.")
    return driver


def endpoint(driver: str, url: str | None, key_env: str | None) -> tuple[str, str]:
    """The base URL and the key. A vendor's usual variable is read only for that vendor's own host."""
    url = (url or DRIVERS[driver]).rstrip("/")
    host = _host(url)
    variable = key_env or next((name for vendor, name in _KEYS.items() if _host(vendor) == host), None)
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not (key and key.isascii() and key.isprintable()):
        # The name is not repeated: people paste the key itself here.
        named = "the variable that --key-env names" if key_env else variable
        raise UserError(f"{named} holds no key. Export your key in it, or use --scripted.")
    if key and urlsplit(url).scheme == "http" and not is_loopback(host):
        raise UserError(f"the key would travel to {host} unencrypted. Give --url an https:// address.")
    return url, key


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        plain = not (parts.username or parts.password or parts.query or parts.fragment) and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and plain:
            return parts.hostname
    except ValueError:
        pass
    raise UserError("--url must be a base URL with no password or query, such as http://127.0.0.1:8080/v1.")
