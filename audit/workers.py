"""The auditor's threads. One that raises is started again, and shows in health until it has held for a while."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence

from ..core.errors import UserError
from ..core.processes.workers import Board, Worker

type Job = Callable[[threading.Event], None]
"""Works until the event is set."""

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30
_STEADY_SECONDS = 2
"""A thread that has run this long since its restart counts as running. One that fails at once never does."""

log = logging.getLogger(__name__)


class _Thread(threading.Thread):
    def __init__(self, name: str, job: Job, predecessor: "_Thread | None") -> None:
        super().__init__(name=name, daemon=True)
        self.stopping = threading.Event()
        self._job, self._predecessor = job, predecessor
        self._restarts = 0
        self._error: str | None = None
        self._trusted_from = 0.0

    def state(self) -> Worker:
        running = time.monotonic() >= self._trusted_from
        return Worker(name=self.name, running=running, restarts=self._restarts, error=self._error)

    def run(self) -> None:
        if self._predecessor:
            self._predecessor.join()  # It may be sending an alert, which this one would send again.
            self._predecessor = None
        wait = _FIRST_WAIT
        while not self.stopping.is_set():
            began = time.monotonic()
            try:
                self._job(self.stopping)
            except Exception as error:
                if time.monotonic() - began > _LONGEST_WAIT:
                    wait = _FIRST_WAIT
                self._note(error, is_repeat=wait > _FIRST_WAIT)
                self._trusted_from = time.monotonic() + wait + _STEADY_SECONDS
                self.stopping.wait(wait)
                wait = min(2 * wait, _LONGEST_WAIT)
                self._restarts += 1

    def _note(self, error: Exception, *, is_repeat: bool) -> None:
        """Of an error that is not ours, only the type and the place: its message may quote captured text or a URL."""
        reason, place = str(error), ""
        if not isinstance(error, UserError):
            reason = f"it failed with {type(error).__name__}. The log has the place."
            place = "\n" + "".join(traceback.format_tb(error.__traceback__))
        if not is_repeat or reason != self._error:
            log.error("the %s stopped: %s Starting it again.%s", self.name, reason, place)
        self._error = reason


class Workers:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._threads: dict[str, _Thread] = {}

    def replace(self, jobs: Mapping[str, Job]) -> None:
        """Run these jobs in place of the present ones. Their names show in health, so they must hold no secret."""
        self.stop()
        self._threads = {name: _Thread(name, job, self._threads.get(name)) for name, job in jobs.items()}
        for thread in self._threads.values():
            thread.start()
        self.report()

    def stop(self) -> None:
        for thread in self._threads.values():
            thread.stopping.set()

    def report(self, others: Sequence[Worker] = ()) -> None:
        """The auditor's loop calls this on each round, which also shows that the loop is alive."""
        self._board.post([*(thread.state() for thread in self._threads.values()), *others])
