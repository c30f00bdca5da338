"""The guard's decisions. A held request is audited first, so the guard acts on the findings that people see."""

import logging
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import chdir, suppress

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from ..core import limits, wire
from ..core.codings import decompress
from ..core.exchange import Request, header
from ..core.guard import LENGTH, SOCKET, Answer, Question, framed
from ..core.settings import Settings
from ..core.turn import TurnRecord
from ..store import decisions, findings, interventions, turns, views
from .pipeline import Auditor
from .restore import LeaveAloneError, restored_body

log = logging.getLogger(__name__)


class Guard:
    def __init__(self, auditor: Auditor, settings: Settings) -> None:
        self._auditor, self._settings = auditor, settings
        self._does = "would {}, but this is a dry run" if settings.guard_dry_run else "will {}"

    def decide(self, question: Question) -> Answer:
        with self._auditor.transaction() as connection:
            self._auditor.handle_in(connection, [question.request])
            turn = turns.get(connection, question.request.id)
            if turn is None or turn.role == "side":
                return Answer()
            if "loops" in self._settings.guard and (refusal := self._refusal(connection, turn, question.request)):
                return refusal
            if "restore" in self._settings.guard and turn.role == "main" and turn.state == "lost":
                return self._restoration(connection, turn, question)
        return Answer()

    def _refusal(self, connection: Connection, turn: TurnRecord, request: Request) -> Answer | None:
        loop = findings.get(connection, turn.idle["finding"]) if turn.idle.get("finding") else None
        if loop is None or loop.resolved is not None:
            return None
        minutes = self._settings.guard_cool_down_minutes
        if minutes and turn.time > loop.opened + 60 * minutes:
            decisions.release(connection, views.get_finding(connection, loop.id))
            return None
        release = f"run 'anchorwatch release {loop.id}'" + (f" or wait {minutes:g} minutes" if minutes else "")
        interventions.explain(
            connection, loop.id, f"The guard {self._does.format('refuse their calls')}; to go on, {release}."
        )
        # The verdict is left out: it holds captured text, and the refusal may be shown to anyone in the chat.
        message = (
            f"anchorwatch stopped this call: it belongs to a loop of {turn.idle['turns']} turns. To go on, {release}."
        )
        # No SDK retries a 400.
        return Answer("refuse", msgspec.json.encode(wire.format_of(_plain(request)).error(message)), 400)

    def _restoration(self, connection: Connection, turn: TurnRecord, question: Question) -> Answer:
        request = _plain(question.request)
        try:
            if question.signed:
                raise LeaveAloneError("a signature covers the request's body")
            if request.body != question.request.body and not header(request.headers, "content-encoding"):
                raise LeaveAloneError("the request is compressed without saying how")
            answer = Answer(
                "restore", restored_body(connection, turn, request, self._auditor.analysis.declared.current())
            )
            note = f"The guard {self._does.format('put it back on each request')}."
        except LeaveAloneError as reason:
            answer, note = Answer(), f"The guard leaves it alone: {reason}."
        for finding in findings.seen_at(connection, turn.session, turn.time):
            interventions.explain(connection, finding, note)
        return answer


def _plain(request: Request) -> Request:
    return replace(request, body=decompress(request.body, header(request.headers, "content-encoding")))


class Listener:
    """The socket on which the proxy asks. One question is answered at a time, between batches of the spool."""

    def __init__(self, guard: Guard, settings: Settings) -> None:
        self._guard, self._seconds = guard, settings.guard_deadline_ms / 1000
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
            return self._guard.decide(question)
        except Exception as error:
            # With no answer, the proxy sends the original and counts a miss. The message may quote the body.
            log.error("the guard could not decide on exchange %s: %s", question.request.id, type(error).__name__)
            raise OSError from None
