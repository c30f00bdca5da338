"""Runs the detectors on a turn, and carries what they ask for to the store."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..core import plugins
from ..core.digest import digest
from ..core.finding import Finding, Report
from ..core.settings import Settings, Webhook
from ..core.turn import Turn, TurnRecord
from ..detectors.base import Declared, Detector
from ..store import exchanges, findings, outbox, pieces, turns
from ..store.database import Connection
from ..store.errors import DatabaseError
from .declared import DeclaredAnchors

_RECENT = 40


class Memory(msgspec.Struct, omit_defaults=True):
    """One detector's memory of one thread."""

    version: int
    state: dict[str, Any] = {}
    open: dict[str, str] = {}
    """The detector's key for each open incident, and its finding's id."""


def _recall(detector: Detector, stored: msgspec.Raw | None) -> Memory:
    own = msgspec.json.decode(stored, type=Memory) if stored else Memory(detector.version)
    return own if own.version == detector.version else Memory(detector.version, open=own.open)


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
        memories = msgspec.json.decode(self.text(memory), type=dict[str, msgspec.Raw]) if memory else {}
        for detector in detectors:
            memories[detector.name] = msgspec.Raw(self._tell(detector, memories.get(detector.name)))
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

    def _tell(self, detector: Detector, before: msgspec.Raw | None) -> bytes:
        """Returns the detector's memory. One that raises keeps its incidents, and its state as it was before."""
        own = _recall(detector, before)
        self.state, self._open = own.state, own.open
        try:
            (detector.on_request if self._turn.reply is None else detector.on_reply)(self._turn, self)
            return msgspec.json.encode(Memory(detector.version, dict(self.state), self._open))
        except DatabaseError:
            raise  # The store's trouble, which is the pipeline's to handle.
        except (Exception, SystemExit) as error:
            plugins.name_failure(f"detector {detector.name}", error)
            if plugins.is_built_in(detector):
                # The turn was not fully audited, which must show in the counts.
                reason = f"the detector {detector.name} failed on it ({type(error).__name__})"
                exchanges.set_unparsed(self._connection, self._turn.record.id, reason)
            return msgspec.json.encode(Memory(detector.version, _recall(detector, before).state, self._open))

    def open(self, key: str, report: Report) -> None:
        if key in self._open:
            self.extend(key)
        else:
            self._open[key] = self._add(report, resolved=None).id

    def share(self, key: str, report: Report, finding: str | None) -> str:
        finding = self._open.get(key) or finding
        stored = findings.get(self._connection, finding) if finding else None
        evidence = (stored.evidence if stored else {}) | report.evidence
        current = {"verdict": report.verdict, "evidence": evidence, "last_seen": self._turn.record.time}
        if finding and findings.update_open(self._connection, finding, **current):
            self.reported |= key not in self._open
            self._open[key] = finding
        else:
            self._open[key] = self._add(report, resolved=None).id
        return self._open[key]

    def released(self, finding: str) -> bool:
        after = findings.released_after(self._connection, finding)
        return after is not None and self._turn.record.time >= after

    def recent(self) -> Sequence[TurnRecord]:
        record = self._turn.record
        return [other for other in turns.recent(self._connection, record.time, _RECENT) if other.id != record.id]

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
        finding = Finding.of(report, self._turn.record, resolved)
        if self._turn.reply:
            finding.evidence = finding.evidence | findings.cause(self._connection, self._turn.record)
        self.reported = True
        self._made.append(findings.add(self._connection, finding))
        return finding
