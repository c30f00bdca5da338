"""One supervised process. The other side of the protocol is core/processes/child.py."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress

from ..core.processes.child import RELEASE
from ..core.processes.workers import Worker
from ..core.settings import Settings

_STEADY_SECONDS = 2


class Supervised:
    def __init__(self, name: str, module: str, settings: Settings, env: dict[str, str], longest_wait: float) -> None:
        self.name = name
        self.process: subprocess.Popen[bytes] | None = None
        self.ready = False
        self.error: str | None = None
        self.deaths = 0
        self.last_death = ""
        self._reason: str | None = None
        # -P keeps the working directory, which may be anyone's project, off the import path.
        self._command = [sys.executable, "-P", "-m", module]
        self._settings = settings
        self._env = env
        self._longest_wait = longest_wait
        self._wait = 0.0
        self._started = 0.0
        self._reported = 0.0
        self._due = 0.0
        self._unread = b""

    @property
    def reports(self) -> int | None:
        """A descriptor that is readable when the process has something to say or has died."""
        return self.process.stdout.fileno() if self.process and self.process.stdout else None

    def start_if_due(self) -> None:
        if self.process or time.monotonic() < self._due:
            return
        self.ready, self.error, self._unread, self._started = False, None, b"", time.monotonic()
        try:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env, bufsize=0
            )
        except OSError as error:
            self.error = f"cannot start the {self.name}: {error.strerror}."
            self._schedule(self.error)
            return
        self.tell(self._settings)

    def tell(self, settings: Settings) -> None:
        """Give the process these settings, now and at each later start."""
        self._settings = settings
        if self.process and self.process.stdin:
            with suppress(BrokenPipeError):
                self.process.stdin.write(settings.as_json() + b"\n")

    def state(self) -> Worker:
        """One that keeps dying as soon as it is ready never counts as running."""
        has_held = not self.deaths or time.monotonic() - self._reported > _STEADY_SECONDS
        running = self.process is not None and self.ready and has_held
        if running and self.error:
            return Worker(name=self.name, running=False, restarts=self.deaths, error=self.error)
        return Worker(name=self.name, running=running, restarts=self.deaths, error=self._reason)

    def read_report(self) -> None:
        assert self.process and self.reports is not None
        chunk = os.read(self.reports, 65536)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            # A library may print while it is imported, before the child has moved stdout aside.
            with suppress(ValueError, KeyError, TypeError):
                self.error = json.loads(line)["error"]
                if self.error is None and not self.ready:
                    self.ready, self._reported = True, time.monotonic()
        if not chunk:
            status = self.reap(5)
            self._schedule(self.error or (f"killed by signal {-status}." if status < 0 else f"exit status {status}."))

    def _schedule(self, reason: str) -> None:
        """Restart at once, unless the process keeps dying young."""
        if self.ready and time.monotonic() - self._started > _STEADY_SECONDS:
            self._wait = 0
        self.deaths += 1
        self._reason = reason
        self.last_death = f"the {self.name} stopped: {reason} Starting it again."
        self._due = time.monotonic() + self._wait
        self._wait = min(self._wait * 2 or 0.25, self._longest_wait)

    def terminate(self) -> None:
        if self.process:
            self.process.terminate()

    def release(self, patience: float) -> None:
        """Ask the process to go on without us, and forget it once it has agreed. One that is starting is waited for."""
        deadline, asked = time.monotonic() + patience, False
        while self.process and self.reports is not None:
            if self.ready and not asked:
                self.process.send_signal(RELEASE)
                asked = True
            if not select.select([self.reports], [], [], max(deadline - time.monotonic(), 0))[0]:
                return
            if not asked:
                self.read_report()
            elif not os.read(self.reports, 65536):
                self.process = None

    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def reap(self, patience: float) -> int:
        """Wait for the process to end, and kill it if it will not."""
        process, self.process = self.process, None
        if process is None:
            return 0
        with process:
            try:
                return process.wait(patience)
            except subprocess.TimeoutExpired:
                process.kill()
                return process.wait()
