"""A supervised process's side of the bargain: each line of stdin is its settings, and stdout takes its report."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from ..private.redact import mask_keys
from ..settings import Settings
from .datadir import DataDir

RELEASE = signal.SIGUSR1


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask_keys(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("anchorwatch").setLevel(logging.INFO)
    sys.excepthook = lambda *error: logging.critical("stopped by an unexpected error", exc_info=error)


class Child:
    def __init__(self, settings: Settings, reports: int) -> None:
        self.settings = settings
        """Replaced when the supervisor has reloaded them."""
        self.stopping = threading.Event()
        """Set on SIGTERM, and when the supervisor is gone."""
        self.is_released = False
        """Whether it was asked, as it was told to stop, to go on without the supervisor."""
        self._reports = reports
        self._problem: str | None = None

    def ready(self) -> None:
        self._report(None)

    def report_problem(self, problem: str | None) -> None:
        """A ready process counts as not working until it reports None."""
        if problem != self._problem:
            self._problem = problem
            self._report(problem)

    def leave_supervisor(self) -> None:
        """Let go of its terminal and its output, whose reader would wait for us. Closing the reports tells it so."""
        with suppress(OSError):
            os.setsid()
        try:
            log = os.open(DataDir(self.settings.data_dir).serve_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:
            log = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2, self._reports):
            os.dup2(log, descriptor)
        os.close(log)

    def fail(self, message: str) -> NoReturn:
        """End with one line that gives the cause and the mend."""
        self._report(message)
        sys.exit(2)

    def _report(self, error: str | None) -> None:
        with suppress(BrokenPipeError):
            os.write(self._reports, json.dumps({"error": error}).encode() + b"\n")

    def _release(self) -> None:
        self.is_released = True
        self.stopping.set()

    def _watch_supervisor(self, lines: Iterator[bytes]) -> None:
        try:
            for line in lines:
                self.settings = Settings.from_json(line)
        finally:
            self.stopping.set()


def _lines() -> Iterator[bytes]:
    # Not sys.stdin: a daemon thread that holds its lock aborts the interpreter at exit.
    unread = b""
    while chunk := os.read(0, 65536):
        *lines, unread = (unread + chunk).split(b"\n")
        yield from lines


def start_child() -> Child:
    # Ctrl-C reaches the whole process group, but the supervisor decides the order of stopping.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.umask(0o077)
    log_to_stderr()
    lines = _lines()
    line = next(lines, None)
    if not line:
        sys.exit(0)
    child = Child(Settings.from_json(line), reports=os.dup(1))
    # A stray print must not be taken for a report.
    os.dup2(2, 1)
    # From a thread, because the handler may interrupt the main thread while that holds the event's lock.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=child.stopping.set).start())
    signal.signal(RELEASE, lambda *_: threading.Thread(target=child._release).start())
    threading.Thread(target=child._watch_supervisor, args=(lines,), daemon=True).start()
    return child
