"""Runs the detectors on a turn, and carries what they ask for to the store."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection

from ..core.digest import digest, short_id
from ..core.finding import SEVERITIES, Finding, Report
from ..core.settings import Settings, Webhook
from ..core.text import clip
from ..core.turn import Turn, TurnRecord
from ..detectors.base import Declared, Detector
from ..store import findings, outbox, pieces
from .declared import DeclaredAnchors


class Memory(msgspec.Struct, omit_defaults=True):
    """One detector's memory of one thread."""

    version: int
    state: dict[str, Any] = {}
    open: dict[str, str] = {}
    """The detector's key for each open incident, and its finding's id."""


class ThreadContext:
    """The `Context` of `detectors.base`."""

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        webhooks: Sequence[Webhook],
        declared: DeclaredAnchors,
        turn: Turn,
        previous: TurnRecord | None,
    ) -> None:
        self.settings, self.previous = settings, previous
        self.state: dict[str, Any] = {}
        self.reported = False
        self._connection, self._webhooks, self._declared, self._turn = connection, webhooks, declared, turn
        self._open: dict[str, str] = {}
        self._kept: dict[bytes, bytes] = {}
        self._made: list[Finding] = []

    def run(self, detectors: Sequence[Detector], memory: str) -> str:
        """Tell each detector of the request, or of the reply if there is one. Returns the address of their memory."""
        memories = msgspec.json.decode(self.text(memory), type=dict[str, Memory]) if memory else {}
        for detector in detectors:
            own = memories.get(detector.name) or Memory(detector.version)
            self.state, self._open = own.state if own.version == detector.version else {}, own.open
            (detector.on_request if self._turn.reply is None else detector.on_reply)(self._turn, self)
            memories[detector.name] = Memory(detector.version, self.state, self._open)
        after = self.keep(msgspec.json.encode(memories).decode())
        if after != memory:
            stored = pieces.known(self._connection, self._kept)
            pieces.add(self._connection, {key: text for key, text in self._kept.items() if key not in stored})
        for finding in self._made:
            # Only now is it known who the agent is on this turn.
            findings.set_persona(self._connection, finding.id, self._turn.record.persona)
            if finding.alerts:
                outbox.announce(self._connection, finding.id, self._webhooks)
        return after

    def open(self, key: str, report: Report) -> None:
        if key in self._open:
            self.extend(key)
        else:
            self._open[key] = self._add(report, resolved=None).id

    def extend(self, key: str) -> None:
        if key in self._open:
            findings.update_open(self._connection, self._open[key], last_seen=self._turn.record.time)

    def resolve(self, key: str) -> None:
        finding = self._open.pop(key, None)
        if finding and findings.update_open(self._connection, finding, resolved=self._turn.record.time):
            outbox.announce_resolved(self._connection, finding)

    def is_open(self, key: str) -> bool:
        return key in self._open

    def accepted(self, key: str) -> bool:
        after = findings.accepted_after(self._connection, self._open[key]) if key in self._open else None
        return after is not None and self._turn.record.time > after

    def note(self, report: Report) -> None:
        self._add(report, resolved=self._turn.record.time)

    def keep(self, text: str) -> str:
        data = text.encode()
        self._kept[key := digest(data)] = data
        return key.hex()

    def text(self, address: str) -> str:
        kept = self._kept.get(bytes.fromhex(address))
        return pieces.load_text(self._connection, address) if kept is None else kept.decode()

    def declared(self) -> Sequence[Declared]:
        return self._declared.current()

    def _add(self, report: Report, resolved: float | None) -> Finding:
        record = self._turn.record
        finding = Finding(
            id=short_id(report.kind, report.subject, record.id),
            kind=report.kind,
            severity=report.severity or SEVERITIES.get(report.kind, "warning"),
            session=record.session,
            turn=record.id,
            number=record.number,
            subject=clip(report.subject, 300),
            verdict=clip(report.verdict, 1000),
            mend=report.mend,
            detail=report.detail,
            evidence=report.evidence,
            persona=record.persona,
            harness=record.harness,
            opened=record.time,
            last_seen=record.time,
            resolved=resolved,
        )
        self.reported = True
        self._made.append(findings.add(self._connection, finding))
        return finding
