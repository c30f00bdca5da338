"""A `serve` that outlives the command that started it. Run as a module, this is that `serve`."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ..core import limits
from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.settings import Settings
from .instance import AlreadyRunning, Instance, find
from .supervisor import serve


def log_file(data: DataDir) -> Path:
    return data.root / "serve.log"


def start(settings: Settings) -> Instance:
    """If two commands start one at the same moment, both get the one that won."""
    data = DataDir(settings.data_dir).create()
    # The shell leaves at once, so `serve` is no child of the command that this process is about to become.
    detach = ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 3<&- &', "sh"]
    log = _open_log(data)
    try:
        problem = subprocess.run(
            [*detach, sys.executable, "-P", "-m", __name__],
            input=settings.model_dump_json().encode(),
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            check=False,
        ).stdout.decode(errors="replace")
    finally:
        os.close(log)
    if instance := find(data):
        return instance
    raise UserError(problem or f"serve did not start. See {log_file(data)}.")


def _open_log(data: DataDir) -> int:
    path = log_file(data)
    with suppress(OSError):
        if path.stat().st_size > limits.MB:
            path.replace(path.with_suffix(".log.1"))
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another folder with --data-dir.") from None


def _main() -> None:
    """The starter reads stdout to its end: nothing when all is well, else what went wrong."""
    try:
        serve(Settings(**json.load(sys.stdin)), announce=lambda _: os.dup2(2, 1))
    except AlreadyRunning:
        pass
    except UserError as error:
        print(error)


if __name__ == "__main__":
    _main()
