"""The socket on which the proxy asks what to do with a request that it holds."""

import logging
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import chdir, suppress

import msgspec

from ...core import limits
from ...core.records.guard import LENGTH, SOCKET, Answer, Question, framed
from ...core.settings import Settings
from .decide import Guard

log = logging.getLogger(__name__)


class Listener:
    """One question is answered at a time, between batches of the spool."""

    def __init__(self, guard: Guard, settings: Settings) -> None:
        self.guard, self._seconds = guard, settings.guard_deadline_ms / 1000
        self._socket = socket.socket(socket.AF_UNIX)
        with chdir(settings.data_dir):
            with suppress(FileNotFoundError):
                os.unlink(SOCKET)
            self._socket.bind(SOCKET)
        self._socket.listen(128)

    def answer_one(self, wait: float, catch_up: Callable[[], int]) -> bool:
        """Returns whether anyone asked. `catch_up` audits a batch of the spool, and returns its size."""
        if not select.select([self._socket], [], [], wait)[0]:
            return False
        with self._socket.accept()[0] as asker, asker.makefile("rb") as stream, suppress(OSError, msgspec.DecodeError):
            asker.settimeout(self._seconds)
            (length,) = LENGTH.unpack(stream.read(LENGTH.size).ljust(LENGTH.size, b"\0"))
            question = msgspec.msgpack.decode(stream.read(min(length, 2 * limits.BODY)), type=Question)
            # Deciding without the turns before would be guessing. Past the deadline, the proxy has let the call go.
            while time.time() < question.deadline and catch_up():
                pass
            if time.time() < question.deadline:
                asker.sendall(framed(self._decide(question)))
        return True

    def _decide(self, question: Question) -> Answer:
        try:
            return self.guard.decide(question)
        except Exception as error:
            # With no answer, the proxy sends the original and counts a miss. The message may quote the body.
            log.error("the guard could not decide on exchange %s: %s", question.request.id, type(error).__name__)
            raise OSError from None
