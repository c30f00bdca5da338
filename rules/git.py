"""Asks git, for a bounded time and with no network."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

_SECONDS = 10


class Output(NamedTuple):
    text: str
    is_whole: bool
    """False if git is missing, failed or ran out of time. The text is then what it had said so far."""


def git(folder: Path, *arguments: str, given: str = "") -> Output:
    # Inside a git hook, its variables would make every folder answer for the hook's repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name}
    # A partial clone would fetch what it lacks.
    env["GIT_ALLOW_PROTOCOL"] = ""
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, input=os.fsencode(given), capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as late:
        return Output(os.fsdecode(late.stdout or b""), False)
    except OSError:
        return Output("", False)
    return Output(os.fsdecode(done.stdout), done.returncode == 0)
