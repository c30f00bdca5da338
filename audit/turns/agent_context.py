"""A detector's view of the agent that a turn belongs to."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from ...core.records.agent import AgentRecord, Notice, Pin, Revision
from ...core.records.finding import Report
from ...core.records.turn import Turn, TurnRecord
from ...detectors.base import Detector
from ...store.decided import assignments
from ...store.derived import agents, findings, turns
from ...store.engine.database import Connection
from .memory import Texts, recall
from .reporting import Reporter

_CLEARED_WITHIN = 3600
"""Seconds. After a longer pause, a new process may as well have begun with the reset."""
_SIDE_BY_SIDE = 600
"""Sessions that made calls within so many seconds of each other may both have been open."""


class AgentContext:
    """The `Agent` of `detectors.base`."""

    def __init__(self, connection: Connection, reporter: Reporter, texts: Texts, turn: Turn) -> None:
        self._connection, self._reporter, self._texts, self._turn = connection, reporter, texts, turn
        self._id = turn.record.agent_id or ""
        self._just_before = turn.record.time - 1e-6
        self.state: dict[str, Any] = {}

    def begin(self, detector: Detector, state: dict[str, Any]) -> None:
        self._detector, self.state = detector, state

    @cached_property
    def record(self) -> AgentRecord:
        """A subagent whose parent was never seen has an agent with no id."""
        nobody = AgentRecord(id="", name="", known_by="guess", harness=self._turn.record.harness)
        return agents.get(self._connection, self._id) or nobody

    @cached_property
    def previous(self) -> TurnRecord | None:
        return agents.last_turn(self._connection, self._id, self._just_before)

    def inherited(self) -> dict[str, Any]:
        """Nothing where sessions of several personas were open, since the wire does not tell which was reset."""
        last = self.previous if self._turn.reading.after_reset else None
        if last is None or self._turn.record.time - last.time > _CLEARED_WITHIN:
            return {}
        if len(agents.personas_between(self._connection, self._id, last.time - _SIDE_BY_SIDE, last.time)) > 1:
            return {}
        return recall(self._detector, self._texts.memories(last.memory).get(self._detector.name)).state

    def names(self) -> Collection[str]:
        """With the name on this call, which may be that of an agent that was merged into this one."""
        given = assignments.given_name(self._connection, self._id) or ""
        return {self.record.id, self.record.name, self.record.harness_name, given, self._turn.record.named} - {""}

    def pins(self) -> Sequence[Pin]:
        return self._pins

    @cached_property
    def _pins(self) -> list[Pin]:
        return agents.pins_at(self._connection, self._id, self._turn.record.time)

    def last_anchored(self) -> TurnRecord | None:
        return agents.last_turn(self._connection, self._id, self._just_before, "anchored")

    def last_turn_of(self, thread: str) -> TurnRecord | None:
        return turns.head(self._connection, thread, self._turn.record.time)

    def open(self, report: Report) -> str:
        return self._reporter.open(report)

    def extend(self, finding: str) -> None:
        self._reporter.hold_open(finding)

    def resolve(self, finding: str) -> None:
        self._reporter.resolve(finding)

    def is_stored(self, finding: str) -> bool:
        return self._reporter.is_stored(finding)

    def accepted(self, finding: str) -> bool:
        return self._reporter.accepted(finding)

    def accepted_as(self, shown: str, opened: float) -> bool:
        own = assignments.with_merged(self._connection, self._id)
        return findings.is_accepted_as(self._connection, own, shown, opened, self._turn.record.time)

    def revise(self, revision: Revision, notice: Notice | None = None) -> None:
        record = self._turn.record
        record.revision = agents.add_revision(self._connection, record, revision)
        if notice:
            self._reporter.notices[record.revision] = notice

    def text(self, address: str) -> str:
        return self._texts.text(address)
