"""Notices that calls are not being audited, and has the webhooks told. It needs neither the store nor the auditor."""

import math
import subprocess
import sys
import time
from contextlib import suppress

from msgspec.structs import replace

from ..core.processes import outage
from ..core.processes.datadir import DataDir
from ..core.processes.outage import Outage
from ..core.processes.spool import Spool
from ..core.settings import Settings

STORE_PATIENCE = 15
"""Seconds for which the store may be away, as in a restart of PostgreSQL."""
AUDIT_PATIENCE = 40
"""Seconds for which the oldest call may wait with none being taken."""
OVER_AFTER = 20
"""Seconds without trouble. A spool that is nearly full would otherwise alert with every other call."""

_LOOK_EVERY = 1
_TRY_AGAIN_AFTER = 30
_LONGEST_CAUSE = 300
"""Bytes, so that it fits the note."""


class Trouble:
    """Reads the spool's notes. `now` is a monotonic time."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._dropped = spool.dropped()
        self._store_fine_at: float | None = None
        self._oldest: str | None = None
        self._oldest_since = 0.0

    def find(self, now: float) -> str | None:
        causes = self._of_store(now), self._of_spool(), self._of_audit(now)
        return next(filter(None, causes), None)

    def _of_store(self, now: float) -> str | None:
        error = self._spool.store_error.read()
        if not error or self._store_fine_at is None:
            self._store_fine_at = now
        return error if now - self._store_fine_at >= STORE_PATIENCE else None

    def _of_spool(self) -> str | None:
        """It lasts until a call has been spooled again."""
        if self._spool.dropped() <= self._dropped:
            return None
        if self._spool.spooled_at() > self._spool.dropped_at():
            self._dropped = self._spool.dropped()
        return "the spool is full or cannot be written, so calls are relayed and not recorded."

    def _of_audit(self, now: float) -> str | None:
        oldest = self._spool.oldest()
        if oldest is None or oldest != self._oldest:
            self._oldest, self._oldest_since = oldest, now
        if now - self._oldest_since < AUDIT_PATIENCE:
            return None
        return "calls wait in the spool, and the auditor takes none."


class Outages:
    """The messenger is a process of its own, so that the supervisor never waits for a receiver."""

    def __init__(self, data: DataDir) -> None:
        self._data, self._trouble = data, Trouble(Spool(data))
        self._outage = outage.read(data)
        outage.write(data, self._outage)  # The note must exist before the disk is full.
        self._messenger: subprocess.Popen[bytes] | None = None
        self._troubled_at = time.monotonic()
        self._due = -math.inf

    def tick(self, settings: Settings) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + _LOOK_EVERY
        with suppress(OSError):  # Nothing here may end `serve`. The next look tries again.
            self._judge(now)
            self._tend_messenger(settings, now)

    def close(self) -> None:
        if self._messenger:
            with self._messenger as messenger:
                messenger.kill()
            self._messenger = None

    def _judge(self, now: float) -> None:
        cause = self._trouble.find(now)
        if cause:
            self._troubled_at = now
        if self._outage and not self._outage.ended:
            if now - self._troubled_at >= OVER_AFTER:
                self._note(replace(self._outage, ended=time.time()))
        elif cause:
            self.close()
            self._note(Outage(time.time(), cause.encode()[:_LONGEST_CAUSE].decode(errors="ignore")))

    def _note(self, changed: Outage | None) -> None:
        self._outage = changed
        outage.write(self._data, changed)

    def _tend_messenger(self, settings: Settings, now: float) -> None:
        if self._outage is None:
            return
        if not settings.webhook:
            if self._outage.ended:
                self._note(None)
        elif self._messenger is None:
            self._start_messenger(settings)
        elif self._messenger.poll() == 0:
            self.close()
            self._note(None)
        elif self._messenger.returncode:
            self.close()
            self._due = now + _TRY_AGAIN_AFTER

    def _start_messenger(self, settings: Settings) -> None:
        command = [sys.executable, "-P", "-m", "anchorwatch.alerts.messenger"]
        self._messenger = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)
        assert self._messenger.stdin is not None
        self._messenger.stdin.write(settings.as_json() + b"\n")
