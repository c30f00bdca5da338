"""The model under test, and the way to reach it."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ...core.errors import UserError
from ...core.hosts import is_loopback

_ANTHROPIC = ("https://api.anthropic.com", "ANTHROPIC_API_KEY")
DRIVERS = {"anthropic": _ANTHROPIC, "chat": ("https://api.openai.com/v1", "OPENAI_API_KEY"), "claude-code": _ANTHROPIC}
SCRIPTED_MODEL = "scripted-model"
QUIET = dict.fromkeys(
    ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"),
    "1",
)


@dataclass(frozen=True, kw_only=True)
class Target:
    driver: str
    model: str
    scripted: bool = False
    url: str = ""
    key: str = field(default="", repr=False)
    upstream_ca: Path | None = None
    upstream_proxy: str | None = field(default=None, repr=False)
    claude: str = ""
    claude_version: str = ""
    claude_args: tuple[str, ...] = ()


def check_driver(driver: str) -> str:
    if driver not in DRIVERS:
        raise UserError(f"there is no driver {driver}. Choose from: {', '.join(DRIVERS)}.")
    return driver


def endpoint(driver: str, url: str | None, key_env: str | None) -> tuple[str, str]:
    """The base URL and the key. A vendor's usual variable is read only for that vendor's own host."""
    default_url, default_variable = DRIVERS[driver]
    url = (url or default_url).rstrip("/")
    host = _host(url)
    variable = key_env or (default_variable if host == _host(default_url) else None)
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


def find_claude(program: str, home: Path) -> tuple[str, str]:
    """Its absolute path and its version."""
    if not (found := shutil.which(program)):
        raise UserError(f"cannot find Claude Code as {program}. Install it, or give its path with --claude.")
    path = os.path.abspath(found)
    try:
        done = subprocess.run(
            [path, "--version"], env=bare_environment(home), capture_output=True, text=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        raise UserError(f"{path} --version failed. Mend that install, or give another with --claude.") from None
    return path, done.stdout.strip().partition(" ")[0]


def bare_environment(home: Path) -> dict[str, str]:
    """The researcher's own rule files, memory, hooks and keys must not become part of the experiment."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), "LANG": "C.UTF-8", **QUIET}
