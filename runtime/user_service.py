"""Files that make systemd or launchd run `serve` for one user."""

import plistlib
from pathlib import Path
from typing import Literal, NamedTuple

import platformdirs

from ..core import limits

type Manager = Literal["systemd", "launchd"]

_LABEL = "org.anchorwatch.serve"
_PATIENCE = limits.DRAIN_SECONDS + 15


class Service(NamedTuple):
    path: Path
    text: str
    start: str
    """The command that turns it on."""


def service(manager: Manager, command: list[str], log: Path) -> Service:
    if manager == "launchd":
        path = Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"
        job = {"Label": _LABEL, "ProgramArguments": command, "RunAtLoad": True, "KeepAlive": True}
        job |= {"ExitTimeOut": _PATIENCE, "StandardErrorPath": str(log)}
        return Service(path, plistlib.dumps(job).decode(), f"launchctl bootstrap gui/$(id -u) '{path}'")
    lines = [
        "[Unit]",
        "Description=anchorwatch: a proxy that audits agents' prompts",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, command))}",
        "Restart=always",
        "RestartSec=1",
        "# Only the supervisor is signalled, so that it can stop the others in order.",
        "KillMode=mixed",
        f"TimeoutStopSec={_PATIENCE}",
        "",
        "[Install]",
        "WantedBy=default.target",
        "",
    ]
    path = platformdirs.user_config_path("systemd") / "user" / "anchorwatch.service"
    return Service(path, "\n".join(lines), "systemctl --user enable --now anchorwatch && loginctl enable-linger")


def _quoted(word: str) -> str:
    for special, plain in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$"), ("\n", "\\n")):
        word = word.replace(special, plain)
    return f'"{word}"'
