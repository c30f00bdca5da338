"""The commands that `run` started. While one lives, it needs the proxy's port to answer."""

import os
from contextlib import suppress
from pathlib import Path

from .datadir import DataDir


def runs_folder(data: DataDir) -> Path:
    return data.root / "runs"


def enlist(data: DataDir) -> None:
    """Note that this process, which is about to become the command, needs the proxy. Raises OSError."""
    runs_folder(data).mkdir(mode=0o700, exist_ok=True)
    live_runs(data)
    (runs_folder(data) / str(os.getpid())).touch(mode=0o600)


def live_runs(data: DataDir) -> list[int]:
    """The process ids of the commands. Those that have ended are forgotten."""
    live = []
    for path in runs_folder(data).glob("[1-9]*"):
        if path.name.isdecimal() and is_alive(int(path.name)):
            live.append(int(path.name))
            continue
        with suppress(OSError):
            path.unlink()
    return sorted(live)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True  # The command has changed its user, as sudo does.
    except (ProcessLookupError, OverflowError):
        return False
    return True


def forget_runs(data: DataDir) -> None:
    for path in runs_folder(data).glob("*"):
        with suppress(OSError):
            path.unlink()
