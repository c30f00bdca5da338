"""Variables, written for the program that will read them."""

import re
import shlex
from collections.abc import Callable, Mapping

from ..core.errors import UserError


def _posix(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"


def _fish(name: str, value: str) -> str:
    return f"set -gx {name} '{re.sub(r"['\\]", r'\\\g<0>', value)}';"


def _powershell(name: str, value: str) -> str:
    # PowerShell takes typographic quotes for quotes too.
    return f"$env:{name} = '{re.sub("['‘’‚‛]", r'\g<0>\g<0>', value)}'"


def _systemd(name: str, value: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("%", "%%")
    return f'Environment="{name}={re.sub(r"[\x00-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", escaped)}"'


def _dotenv(name: str, value: str) -> str:
    """Readers of dotenv files agree on no escape, so only spellings that need none are used."""
    if re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        return f"{name}={value}"
    for quote, unsafe in (("'", r"['\\\r\n]|\$\{"), ('"', r'["\\\r\n$`]')):
        if not re.search(unsafe, value):
            return f"{name}={quote}{value}{quote}"
    raise UserError(f"{name} has characters that dotenv readers disagree on. Use another --format or --data-dir.")


_LINES: dict[str, Callable[[str, str], str]] = {
    "posix": _posix,
    "fish": _fish,
    "powershell": _powershell,
    "systemd": _systemd,
    "dotenv": _dotenv,
}
_ALIASES = {"sh": "posix", "bash": "posix", "zsh": "posix", "pwsh": "powershell"}


def format_named(name: str) -> str:
    known = _ALIASES.get(name.lower(), name.lower())
    if known not in _LINES:
        raise UserError(f"there is no format {name!r}. Give --format one of {', '.join(_LINES)}.")
    return known


def render(variables: Mapping[str, str], style: str) -> str:
    heading = ["[Service]"] if style == "systemd" else []
    return "\n".join(heading + [_LINES[style](name, value) for name, value in variables.items()])
