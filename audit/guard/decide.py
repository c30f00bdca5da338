"""The guard's decisions. A held request is audited first, so the guard acts on the findings that people see."""

import msgspec
from msgspec.structs import replace

from ...core import wire
from ...core.bodies.codings import decompress
from ...core.records.exchange import Request, header
from ...core.records.guard import Answer, Question
from ...core.records.turn import TurnRecord
from ...core.settings import Settings
from ...store.decided import decisions
from ...store.derived import findings, turns
from ...store.engine.database import Connection
from ...store.evidence import interventions
from ...store.reading import views
from ..pipeline import Auditor
from ..threads.placement import UNSURE_PURPOSES
from ..threads.server_state import gives_system_text
from .bindings import check_server_allows
from .restore import LeaveAloneError, restored_body


class Guard:
    def __init__(self, auditor: Auditor, settings: Settings) -> None:
        self._auditor, self._settings = auditor, settings
        self._does = "would {}, but this is a dry run" if settings.guard_dry_run else "will {}"

    def decide(self, question: Question) -> Answer:
        return self._auditor.side_by_side(lambda connection: self._decide(connection, question))

    def _decide(self, connection: Connection, question: Question) -> Answer:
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
        if not turn.idle.get("stopped"):
            interventions.explain(
                connection, loop.id, "The guard lets it go on until the same steps have long repeated."
            )
            return None
        minutes = self._settings.guard_cool_down_minutes
        if minutes and turn.time > turn.idle["stopped"] + 60 * minutes:
            decisions.release(connection, views.get_finding(connection, loop.id))
            return None
        release = f"run 'anchorwatch release {loop.id}'" + (f" or wait {minutes:g} minutes" if minutes else "")
        interventions.explain(
            connection, loop.id, f"The guard {self._does.format('refuse their calls')}; to go on, {release}."
        )
        # The verdict is left out: it holds captured text, and the refusal may be shown to anyone in the chat.
        length = loop.evidence["turns"]
        message = f"anchorwatch stopped this call: it belongs to a loop of {length} turns. To go on, {release}."
        # No SDK retries a 400.
        return Answer("refuse", msgspec.json.encode(wire.format_of(_plain(request)).error(message)), 400)

    def _restoration(self, connection: Connection, turn: TurnRecord, question: Question) -> Answer:
        request = _plain(question.request)
        try:
            if turn.purpose in UNSURE_PURPOSES and turn.parent:
                raise LeaveAloneError("the call may be a router's or a check's, which needs no persona")
            if question.signed:
                raise LeaveAloneError("a signature covers the request's body")
            if request.body != question.request.body and not header(request.headers, "content-encoding"):
                raise LeaveAloneError("the request is compressed without saying how")
            if interventions.was_taken_back(connection, turn.thread):
                raise LeaveAloneError(interventions.TAKEN_BACK)
            answer = Answer("restore", self._body(connection, turn, request))
            note = f"The guard {self._does.format('put it back on each request')}."
        except LeaveAloneError as reason:
            answer, note = Answer(), f"The guard leaves it alone: {reason}."
        for finding in turn.incidents:
            interventions.explain(connection, finding, note)
        return answer

    def _body(self, connection: Connection, turn: TurnRecord, request: Request) -> bytes:
        call = wire.decode_call(request)
        check_server_allows(connection, turn, call)
        if call.continues_thread and not gives_system_text(call):
            return request.body  # The server holds the prompt as it was restored when the thread began.
        return restored_body(connection, turn, request, self._auditor.analysis.declared.current())


def _plain(request: Request) -> Request:
    return replace(request, body=decompress(request.body, header(request.headers, "content-encoding")))
