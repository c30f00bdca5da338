"""How the processes of a `serve`, and the auditor's threads, are doing. Each side writes a file that health reads."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self, TypedDict

import msgspec

from .datadir import DataDir

PING, RETENTION = "ping", "retention"
"""The workers whose failure leaves `serve` ready, since calls are still audited and alerts still leave."""

LONGEST_ALERT_WAIT = 3600
"""Seconds, after which an alert counts as stuck: twice the longest that a chat message is held back on purpose."""

REPORT_EVERY = 10
STALLED_AFTER = 60
"""Seconds without a report from the auditor's loop, after which it counts as stalled."""

_LEAST_SIZE = 4096


class Worker(TypedDict):
    name: str
    running: bool
    restarts: int
    error: str | None
    """Why it last stopped. It stays after a restart, and quotes no captured text."""


class Report(msgspec.Struct):
    workers: list[Worker] = []
    settings_problem: str | None = None
    written: float = 0
    """On the monotonic clock, which all processes share and nobody sets."""


class Board:
    """One process's report. It is overwritten in place, so it works on a full disk once the file exists."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: Report | None = None

    @classmethod
    def of_supervisor(cls, data: DataDir) -> Self:
        return cls(data.root / "supervisor-state")

    @classmethod
    def of_auditor(cls, data: DataDir) -> Self:
        return cls(data.root / "auditor-state")

    def post(self, workers: list[Worker], settings_problem: str | None = None) -> None:
        """Writes only what is news, or is due as a sign of life."""
        last, now = self._last, time.monotonic()
        is_fresh = last is not None and now - last.written < REPORT_EVERY
        if last and is_fresh and (last.workers, last.settings_problem) == (workers, settings_problem):
            return
        self._last = Report(workers, settings_problem, now)
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
            file.write(msgspec.json.encode(self._last).ljust(max(os.fstat(file.fileno()).st_size, _LEAST_SIZE)))

    def read(self) -> Report:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Report)
        except (OSError, ValueError):
            return Report()  # No `serve` has run on this folder.


def read_report(data: DataDir) -> Report:
    """The processes, and the auditor's threads if it is running."""
    report = Board.of_supervisor(data).read()
    auditor = next((worker for worker in report.workers if worker["name"] == "auditor"), None)
    if auditor is None or not auditor["running"]:
        return report
    own = Board.of_auditor(data).read()
    silent_for = time.monotonic() - own.written
    if own.written and silent_for > STALLED_AFTER:
        auditor["running"] = False
        auditor["error"] = f"it has been busy with one thing, or frozen, for {silent_for:.0f} s."
    report.workers += own.workers
    return report


def failing(workers: list[Worker]) -> list[Worker]:
    return [worker for worker in workers if not worker["running"]]


def describe(worker: Worker) -> str:
    return f"The {worker['name']} is not working: {worker['error'] or 'it is starting.'}"
