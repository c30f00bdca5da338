"""Runs a harness, git or a task's command to its end, and leaves nothing of it running."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.private.redact import mask_keys
from ..core.texts.text import clip, printable

# Inside a git hook, these would turn every git command in a scratch folder on the user's checkout.
_NAMING_A_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "OLDPWD")
_SECONDS_TO_STOP = 5


@dataclass(frozen=True)
class Ended:
    status: int | None
    """None if it ran out of time."""
    stdout: str
    stderr: str

    @property
    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        if self.status is None:
            return "it ran out of time"
        return fit_to_show(lines[-1]) if lines else f"exit status {self.status}"


def fit_to_show(text: str) -> str:
    return printable(clip(mask_keys(" ".join(text.split())), 300)).rstrip(".")


def run(
    command: Sequence[str], folder: Path, seconds: float, stdin: str = "", variables: Mapping[str, str] | None = None
) -> Ended:
    environment = {name: value for name, value in os.environ.items() if name not in _NAMING_A_CHECKOUT}
    environment |= {"PWD": str(folder), **(variables or {})}
    # Files, because a pipe stays open for as long as any server that the command left behind.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        try:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=given, stdout=out, stderr=errors, start_new_session=True
            )
        except OSError as error:
            raise UserError(f"cannot start {command[0]} in {folder}: {error.strerror}.") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _stop(process)
        out.seek(0)
        errors.seek(0)
        return Ended(status, out.read().decode(errors="replace"), errors.read().decode(errors="replace"))


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Gently first: a harness runs its commands in groups of their own, which only it can end."""
    try:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_SECONDS_TO_STOP)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
