"""A `serve` that outlives the command that started it. Run as a module, this is that `serve`."""

import logging
import os
import subprocess
import sys
import time
from contextlib import suppress

import msgspec

from ..core import limits
from ..core.errors import UserError
from ..core.processes.child import log_to_stderr
from ..core.processes.datadir import DataDir
from ..core.processes.runs import live_runs
from ..core.settings import Settings
from .instance import AlreadyRunning, Instance, find
from .reloading import Source
from .standby import Launch
from .supervisor import serve

_REVIVE_EVERY = 2

log = logging.getLogger("anchorwatch.standby")


def start(settings: Settings, source: Source) -> Instance:
    """If two commands start one at the same moment, both get the one that won."""
    data = DataDir(settings.data_dir).create()
    # The shell leaves at once, so `serve` is no child of the command that this process is about to become.
    detach = ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 3<&- &', "sh"]
    output = _open_log(data)
    try:
        problem = subprocess.run(
            [*detach, sys.executable, "-P", "-m", __name__],
            input=msgspec.json.encode(Launch.of(settings, source)),
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
            check=False,
        ).stdout.decode(errors="replace")
    finally:
        os.close(output)
    if instance := find(data):
        return instance
    raise UserError(problem or f"serve did not start. See {data.serve_log}.")


def _open_log(data: DataDir) -> int:
    path = data.serve_log
    with suppress(OSError):
        if path.stat().st_size > limits.MB:
            path.replace(path.with_suffix(".log.1"))
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another folder with --data-dir.") from None


def _revive(settings: Settings, launch: Launch) -> None:
    """On the same ports, which the commands have in their environment. Another program may hold one for a while."""
    data, said = DataDir(settings.data_dir), None
    if not live_runs(data):
        return
    with suppress(UserError):
        os.dup2(_open_log(data), 2)
    log_to_stderr()
    log.warning("the supervisor died while a command of 'anchorwatch run' needs it. Starting it again.")
    while live_runs(data):
        try:
            serve(settings, launch.source, lambda _: None, launch.revivals + 1)
            return
        except AlreadyRunning:
            return
        except UserError as error:
            if str(error) != said:
                log.error("%s", said := str(error))
            time.sleep(_REVIVE_EVERY)


def _main() -> None:
    """The starter reads stdout to its end: nothing when all is well, else what went wrong."""
    launch = msgspec.json.decode(sys.stdin.buffer.read(), type=Launch)
    settings = Settings.from_json(bytes(launch.settings))
    if sys.argv[1:] == ["revive"]:
        _revive(settings, launch)
        return
    try:
        serve(settings, launch.source, announce=lambda _: os.dup2(2, 1))
    except AlreadyRunning:
        pass
    except UserError as error:
        print(error)


if __name__ == "__main__":
    _main()
