"""Files that make systemd or launchd run `serve` for one user, and the way to stop it there."""

import os
import plistlib
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple
from xml.parsers.expat import ExpatError

import platformdirs

from ..core import limits

type Manager = Literal["systemd", "launchd"]

_LABEL = "org.anchorwatch.serve"
_UNIT = "anchorwatch.service"
_PATIENCE = limits.DRAIN_SECONDS + 15
_NOT_LOADED: dict[Manager, tuple[int, ...]] = {"systemd": (5,), "launchd": (3, 113)}
"""The exit statuses with which a manager says that it has no such job."""
_STILL_STOPPING = 36
"""launchctl may return before the job has ended."""


class Service(NamedTuple):
    path: Path
    text: str
    start: str
    """The command that turns it on."""


def service(manager: Manager, command: list[str], log: Path) -> Service:
    path = _path(manager)
    if manager == "launchd":
        job = {"Label": _LABEL, "ProgramArguments": command, "RunAtLoad": True, "KeepAlive": True}
        job |= {"ExitTimeOut": _PATIENCE, "StandardErrorPath": str(log)}
        # launchd throttles any other kind of job, and each model call waits for this one.
        job |= {"ProcessType": "Interactive", "AbandonProcessGroup": True}
        return Service(path, plistlib.dumps(job).decode(), f"launchctl bootstrap gui/$(id -u) '{path}'")
    lines = [
        "[Unit]",
        "Description=anchorwatch: audits agents' prompts",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, command))}",
        "Restart=always",
        "RestartSec=1",
        "# The supervisor stops the others in order, and may leave a relay for commands that still need one.",
        "KillMode=process",
        f"TimeoutStopSec={_PATIENCE}",
        "",
        "[Install]",
        "WantedBy=default.target",
        "",
    ]
    return Service(path, "\n".join(lines), "systemctl --user enable --now anchorwatch && loginctl enable-linger")


def runs_this_process() -> bool:
    if os.environ.get("XPC_SERVICE_NAME") == _LABEL:
        return True
    return os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())


def is_installed(folder: Path) -> bool:
    return _launchd_serves(folder) or _systemd_serves(folder)


def stop(folder: Path) -> str | None:
    """Have the manager stop this data folder's service, since it would undo a signal. Returns what went wrong."""
    if _launchd_serves(folder):
        return _ask(["launchctl", "bootout", f"gui/{os.getuid()}/{_LABEL}"], *_NOT_LOADED["launchd"], _STILL_STOPPING)
    if _systemd_serves(folder):
        return _ask(["systemctl", "--user", "stop", _UNIT], *_NOT_LOADED["systemd"])
    return None


def _ask(command: list[str], *harmless: int) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE + 10, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    else:
        if done.returncode in (0, *harmless):
            return None
        reason = " ".join(done.stderr.split())
    return f"the installed service may start again ({reason}). Run '{shlex.join(command)}' where that works."


def _launchd_serves(folder: Path) -> bool:
    try:
        words = plistlib.loads(_path("launchd").read_bytes())["ProgramArguments"]
    except (OSError, ValueError, KeyError, ExpatError):
        return False
    return _serves(words, folder)


def _systemd_serves(folder: Path) -> bool:
    try:
        line = _path("systemd").read_text(encoding="utf-8").partition("ExecStart=")[2].partition("\n")[0]
        words = shlex.split(line.replace("%%", "%").replace("$$", "$"))
    except (OSError, ValueError):
        return False
    return _serves(words, folder)


def _serves(words: list[str], folder: Path) -> bool:
    """A file that was written by hand may name no folder."""
    named = dict(pairwise(words)).get("--data-dir") or platformdirs.user_data_path("anchorwatch")
    return os.path.realpath(named) == os.path.realpath(folder)


def _path(manager: Manager) -> Path:
    if manager == "launchd":
        return Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"
    return platformdirs.user_config_path("systemd") / "user" / _UNIT


def _quoted(word: str) -> str:
    for special, plain in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$"), ("\n", "\\n")):
        word = word.replace(special, plain)
    return f'"{word}"'
