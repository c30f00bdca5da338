"""Applies retention each hour, in a process of its own so that no call waits for it."""

import logging
import math
import os
import signal
import subprocess
import sys
import time

from ...core.processes.child import Child, start_child
from ...core.processes.workers import RETENTION, Worker
from ...core.settings import Settings
from ...store.engine.database import Database
from ...store.engine.spells import SPELL
from ...store.upkeep import retention

_INTERVAL = 3600

log = logging.getLogger("anchorwatch.retention")


class Schedule:
    """The first run is at once. The process ends with ours, since its standard input closes."""

    def __init__(self) -> None:
        self._due = -math.inf
        self._limits: tuple[object, ...] = ()
        self._running: subprocess.Popen[bytes] | None = None
        self._error: str | None = None

    def states(self) -> list[Worker]:
        """For health, where a limit is set. A failure shows until a later run succeeds."""
        state = Worker(name=RETENTION, running=self._error is None, restarts=0, error=self._error)
        return [state] if any(self._limits) else []

    def tick(self, settings: Settings) -> bool:
        """Returns whether a run has just ended."""
        limits = settings.retention_days, settings.retention_mb
        if limits != self._limits:
            self._limits, self._due = limits, -math.inf
            if self._running:
                self._running.terminate()
        if self._running is None:
            if any(limits) and time.monotonic() >= self._due:
                self._due = time.monotonic() + _INTERVAL
                self._start(settings)
            return False
        if self._running.poll() is None:
            return False
        with self._running as ended:
            self._running = None
        self._error = None
        if ended.returncode not in (0, -signal.SIGTERM):
            self._error = "its last run failed, and the next is within an hour. 'anchorwatch prune' shows why."
            log.error("retention failed. 'anchorwatch prune' shows why.")
        return True

    def _start(self, settings: Settings) -> None:
        try:
            self._running = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0
            )
            assert self._running.stdin is not None
            self._running.stdin.write(settings.as_json() + b"\n")
        except OSError as error:
            self._error = f"it could not be started: {error.strerror}."
            log.error("retention could not be started: %s", error.strerror)


def _pause(child: Child) -> None:
    """For longer than SQLite lets a waiting writer sleep after a spell."""
    if child.stopping.wait(3 * SPELL):
        sys.exit(0)


def main() -> None:
    child = start_child()
    if hasattr(os, "nice"):
        os.nice(2)
    try:
        with Database.open(child.settings) as database:
            retention.prune_gently(database, child.settings, lambda: _pause(child))
    except Exception as error:
        # The message is left out, since it may quote captured text.
        log.error("stopped by a %s", type(error).__name__)
        sys.exit(1)


if __name__ == "__main__":
    main()
