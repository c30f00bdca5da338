"""Brings a killed `serve` back while a command that `run` started still needs it.

A shell waits beside each supervisor, at the end of a pipe that closes only if the supervisor dies. It holds the
settings and the environment in memory, so no secret reaches the disk, and it costs far less than a Python would.
"""

import subprocess
import sys
from contextlib import suppress

import msgspec

from ..core.processes.datadir import DataDir
from ..core.processes.runs import runs_folder
from ..core.settings import Settings
from .reloading import Source

_SCRIPT = """while IFS= read -r line; do launch=$line; done
set -- "$1"/*; [ -e "$1" ] || exit 0
printf '%s' "$launch" | "$0" -P -m anchorwatch.runtime.background revive"""


class Launch(msgspec.Struct):
    """All that a `serve` is started with."""

    settings: msgspec.Raw
    source: Source
    revivals: int = 0

    @classmethod
    def of(cls, settings: Settings, source: Source, revivals: int = 0) -> "Launch":
        return cls(msgspec.Raw(settings.as_json()), source, revivals)


class Standby:
    def __init__(self, data: DataDir) -> None:
        self._runs = runs_folder(data)
        self._shell: subprocess.Popen[bytes] | None = None
        self._told: Launch | None = None

    def keep(self, launch: Launch) -> None:
        """Have a shell wait that knows this launch. If there can be none now, the next call tries again."""
        with suppress(OSError):
            if self._shell is None or self._shell.poll() is not None:
                self.dismiss()
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", _SCRIPT, sys.executable, self._runs],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,  # It must outlive a signal to the supervisor's whole group.
                )
            if launch is not self._told:
                assert self._shell.stdin
                self._shell.stdin.write(msgspec.json.encode(launch) + b"\n")
                self._told = launch

    def dismiss(self) -> None:
        shell, self._shell, self._told = self._shell, None, None
        if shell:
            with shell:
                shell.kill()
