"""Writes what the detectors found on one turn, and queues its alerts."""

from collections.abc import Sequence

from ...core.records.agent import Notice
from ...core.records.finding import Finding, Report
from ...core.records.turn import Turn, TurnRecord
from ...core.settings import Webhook
from ...store.derived import findings
from ...store.engine.database import Connection
from ...store.sending import notices, outbox
from ..threads.placement import UNSURE, UNSURE_UNTIL_NEXT_TURN

WAIT_FOR_REPLY = 30
WAIT_FOR_NEXT_TURN = 5
"""For so many seconds the alert about a turn that may be a side call waits: for its reply, and then after that."""
LONGEST_WAIT = 120
"""For the next turn, where the call's wording suggests a summary or a title."""


class Reporter:
    def __init__(self, connection: Connection, webhooks: Sequence[Webhook], turn: Turn, *, is_live: bool) -> None:
        self._connection, self._webhooks, self._turn, self._is_live = connection, webhooks, turn, is_live
        self._made: list[tuple[Finding, bool]] = []
        self.reported = False
        self.notices: dict[str, Notice] = {}
        """By the ids of their revisions."""

    def open(self, report: Report) -> str:
        return self._add(report, resolved=None)

    def note(self, report: Report) -> None:
        self._add(report, resolved=self._turn.record.time)

    def _add(self, report: Report, resolved: float | None) -> str:
        finding = Finding.of(report, self._turn.record, resolved)
        if self._turn.reply:
            finding.evidence = finding.evidence | findings.cause(self._connection, self._turn.record)
        self.reported = True
        self._made.append((finding, findings.add(self._connection, finding)))
        return finding.id

    def hold_open(self, finding: str) -> None:
        if findings.hold(self._connection, finding, self._turn.record.time):
            self.reported = True
            if self._is_live:
                outbox.announce(self._connection, finding, self._webhooks)

    def resolve(self, finding: str) -> None:
        time = self._turn.record.time
        if findings.update_at(self._connection, finding, time, resolved=time) and self._is_live:
            outbox.announce_resolved(self._connection, finding)

    def is_stored(self, finding: str) -> bool:
        return findings.get(self._connection, finding) is not None

    def accepted(self, finding: str) -> bool:
        after = findings.accepted_after(self._connection, finding)
        return after is not None and self._turn.record.time > after

    def announce(self, previous: TurnRecord | None) -> None:
        """Call it after the last detector: only then is it known who the agent is on this turn."""
        record, wait = self._turn.record, self._wait()
        for finding, is_new in self._made:
            findings.set_persona(self._connection, finding.id, record.persona)
            if finding.alerts and is_new:
                outbox.announce(self._connection, finding.id, self._webhooks, wait=wait)
        for joined in record.incidents if self._webhooks else ():
            is_entering = previous is None or joined not in previous.incidents
            if is_entering and outbox.was_opened_silently(self._connection, joined):
                outbox.announce(self._connection, joined, self._webhooks, wait=wait)
        if record.purpose == UNSURE and record.incidents and self._turn.reply:
            outbox.hasten(self._connection, record.id, WAIT_FOR_NEXT_TURN)
        if previous and previous.purpose == UNSURE_UNTIL_NEXT_TURN:
            outbox.hasten(self._connection, previous.id, 0)

    def give_notice(self, webhooks: Sequence[Webhook]) -> None:
        """Of this turn's revisions, unless they have raised an alert."""
        if any(finding.alerts and finding.kind.startswith("anchor_") for finding, _ in self._made):
            return
        for revision, notice in self.notices.items():
            notices.announce(self._connection, self._turn.record, revision, notice, webhooks, self._wait())

    def _wait(self) -> int:
        purpose = self._turn.record.purpose
        if purpose == UNSURE:
            return WAIT_FOR_REPLY if self._turn.reply is None else WAIT_FOR_NEXT_TURN
        if purpose == UNSURE_UNTIL_NEXT_TURN:
            return LONGEST_WAIT
        return 0
