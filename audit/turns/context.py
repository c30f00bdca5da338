"""Runs the detectors on a turn, and carries what they ask for to the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ...core import plugins
from ...core.records.finding import Report
from ...core.records.turn import Turn, TurnRecord
from ...core.settings import Settings
from ...core.texts.wording import to_store
from ...detectors.base import Agent, Declared, Detector
from ...store.derived import findings, links, turns
from ...store.engine.database import Connection
from ...store.errors import DatabaseError
from ...store.evidence import exchanges
from ..threads import keys
from .agent_context import AgentContext
from .declared import DeclaredAnchors
from .memory import Memory, Texts, recall
from .reporting import Reporter

_RECENT = 40


@dataclass
class Memories:
    """The addresses of what the detectors know of a thread and of its agent."""

    thread: str
    agent: str


class ThreadContext:
    """The `Context` of `detectors.base`."""

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        declared: DeclaredAnchors,
        reporter: Reporter,
        turn: Turn,
        previous: TurnRecord | None,
    ) -> None:
        self.settings, self.previous = settings, previous
        self.state: dict[str, Any] = {}
        self._connection, self._declared, self._reporter, self._turn = connection, declared, reporter, turn
        self._open: dict[str, str] = {}
        self._texts = Texts(connection)
        self._agent = AgentContext(connection, reporter, self._texts, turn)
        self.agent: Agent = self._agent

    def run(self, detectors: Sequence[Detector], before: Memories) -> Memories:
        """Tell each detector of the request, or of the reply if there is one."""
        of_thread, of_agent = self._texts.memories(before.thread), self._texts.memories(before.agent)
        hook = "on_request" if self._turn.reply is None else "on_reply"
        for detector in detectors:
            if getattr(type(detector), hook) is not getattr(Detector, hook):
                self._tell(detector, of_thread, of_agent)
        after = Memories(self._texts.keep_memories(of_thread), self._texts.keep_memories(of_agent))
        if after != before or self._turn.record.revision:
            self._texts.save()
        self._reporter.announce(self.previous)
        return after

    def _tell(self, detector: Detector, of_thread: dict[str, msgspec.Raw], of_agent: dict[str, msgspec.Raw]) -> None:
        """A detector that raises keeps its incidents, and its states as they were before."""
        name = detector.name
        own = recall(detector, of_thread.get(name))
        self.state, self._open = own.state, own.open
        self._agent.begin(detector, recall(detector, of_agent.get(name)).state)
        try:
            (detector.on_request if self._turn.reply is None else detector.on_reply)(self._turn, self)
            thread = Memory(detector.version, dict(self.state), self._open).packed()
            if self.agent.state or name in of_agent:
                of_agent[name] = Memory(detector.version, dict(self.agent.state)).packed()
            of_thread[name] = thread
        except DatabaseError:
            raise  # The store's trouble, which is the pipeline's to handle.
        except (Exception, SystemExit) as error:
            plugins.name_failure(f"detector {name}", error)
            if plugins.is_built_in(detector):
                # The turn was not fully audited, which must show in the counts.
                reason = f"the detector {name} failed on it ({type(error).__name__})"
                exchanges.set_unparsed(self._connection, self._turn.record.id, reason)
            of_thread[name] = Memory(detector.version, recall(detector, of_thread.get(name)).state, self._open).packed()

    def open(self, key: str, report: Report) -> None:
        if key in self._open:
            self.extend(key)
        else:
            self._open[key] = self._reporter.open(report)

    def share(self, key: str, report: Report, finding: str | None) -> str:
        finding = self._open.get(key) or finding
        stored = findings.get(self._connection, finding) if finding else None
        evidence = (stored.evidence if stored else {}) | report.evidence
        current = {
            "verdict": str(report.verdict),
            "verdict_pieces": to_store(report.verdict),
            "evidence": evidence,
            "last_seen": self._turn.record.time,
        }
        if finding and findings.update_at(self._connection, finding, self._turn.record.time, **current):
            self._reporter.reported |= key not in self._open
            self._open[key] = finding
        else:
            self._open[key] = self._reporter.open(report)
        return self._open[key]

    def released(self, finding: str) -> bool:
        after = findings.released_after(self._connection, finding)
        return after is not None and self._turn.record.time >= after

    def recent(self) -> Sequence[TurnRecord]:
        record = self._turn.record
        return [other for other in turns.recent(self._connection, record.time, _RECENT) if other.id != record.id]

    def turns_of(self, threads: Collection[str]) -> Sequence[TurnRecord]:
        return turns.of_threads(self._connection, threads, self._turn.record.time, _RECENT)

    def just_before(self, within: float) -> Sequence[TurnRecord]:
        record = self._turn.record
        return turns.just_before(self._connection, record.origin, record.time - within, record.time)

    def passed_on(self, within: float) -> Sequence[TurnRecord]:
        record = self._turn.record
        scope = links.Scope(record.time - within, record.time)
        return links.newest_with_any(self._connection, keys.passed_on(self._turn.reading.said), scope)

    def extend(self, key: str) -> None:
        if key in self._open:
            time = self._turn.record.time
            findings.update_at(self._connection, self._open[key], time, last_seen=time)

    def resolve(self, key: str) -> None:
        if finding := self._open.pop(key, None):
            self._reporter.resolve(finding)

    def is_open(self, key: str) -> bool:
        return key in self._open

    def accepted(self, key: str) -> bool:
        return key in self._open and self._reporter.accepted(self._open[key])

    def note(self, report: Report) -> None:
        self._reporter.note(report)

    def keep(self, text: str) -> str:
        return self._texts.keep(text)

    def text(self, address: str) -> str:
        return self._texts.text(address)

    def declared(self) -> Sequence[Declared]:
        return self._declared.current()
