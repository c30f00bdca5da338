"""Shows a turn to the detectors: its request, its reply, or both again once what it rests on has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core import harnesses
from ...core.harnesses.folder import folder_of
from ...core.processes.datadir import DataDir
from ...core.records.call import Reply
from ...core.records.meant import Meant
from ...core.records.turn import Turn, TurnRecord
from ...core.settings import Settings, Webhook
from ...detectors import detectors
from ...store.derived import agents, turns
from ...store.engine.database import Connection
from ...store.evidence import meant
from ..chores import notices
from ..intake import disk
from ..threads.clues import Clues
from . import records
from .context import Memories, ThreadContext
from .declared import DeclaredAnchors
from .reporting import Reporter


class Audience(NamedTuple):
    """Who hears of what is found."""

    webhooks: Sequence[Webhook]
    is_live: bool = True
    """Otherwise the past is being worked out again, and only what differs in the end is told."""
    has_arrived: bool = False
    """The call has just come through this node's proxy or a followed file. Only then is a notice sent."""


class Detection:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._detectors = settings, detectors()
        self.declared = DeclaredAnchors(settings.anchor)
        self.reads_disk = False
        """Set by the process that audits this machine's proxy."""

    def of_request(
        self, connection: Connection, audience: Audience, clues: Clues, record: TurnRecord, previous: TurnRecord | None
    ) -> None:
        """Writes the verdict and the detectors' memories on the record."""
        turn = Turn(clues.call, clues.reading, record, live=clues.request.source is None)
        if turn.live and record.role == "main" and not clues.reading.general:
            turn.meant = self._meant(connection, audience, clues)
        if record.thread == record.id:
            turn.folder = folder_of(clues.call)
        reporter = Reporter(connection, audience.webhooks, turn, is_live=audience.is_live)
        before = Memories(previous.memory if previous else "", _agent_memory(connection, record, previous))
        after = self._context(connection, reporter, turn, previous).run(self._detectors, before)
        record.memory, record.agent_memory = after.thread, after.agent
        if audience.has_arrived:
            reporter.give_notice(audience.webhooks)
        record.notable = record.role == "main" and (reporter.reported or records.stands_out(record, previous))

    def of_reply(self, connection: Connection, audience: Audience, turn: Turn, reply: Reply, head: TurnRecord) -> None:
        """The thread's memory lives on `head`, its last turn, which may by now be a later one."""
        record, turn.reply = turn.record, reply
        reporter = Reporter(connection, audience.webhooks, turn, is_live=audience.is_live)
        parent = turns.get(connection, record.parent) if record.parent else None
        if lapse := notices.lapse(connection, record, parent):
            reporter.open(lapse)
        before = Memories(head.memory, record.agent_memory)
        after = self._context(connection, reporter, turn, parent).run(self._detectors, before)
        head.memory = after.thread
        if before.agent:
            record.agent_memory = after.agent
        record.notable |= reporter.reported and record.role == "main"

    def _meant(self, connection: Connection, audience: Audience, clues: Clues) -> Meant | None:
        """The disk is read only as a call comes in. After that, what it held is evidence like the call itself."""
        if stored := meant.get(connection, clues.request.id):
            return stored
        if not (self.reads_disk and audience.has_arrived):
            return None
        found = disk.meant_for(clues, DataDir(self._settings.data_dir))
        if found:
            meant.put(connection, clues.request.id, found)
        return found

    def _context(
        self, connection: Connection, reporter: Reporter, turn: Turn, previous: TurnRecord | None
    ) -> ThreadContext:
        turn.reading.traits = harnesses.profile_of(turn.record.harness).traits
        return ThreadContext(connection, self._settings, self.declared, reporter, turn, previous)


def _agent_memory(connection: Connection, record: TurnRecord, previous: TurnRecord | None) -> str:
    if record.agent_id:
        return agents.memory(connection, record.agent_id, record.time)
    return previous.agent_memory if previous else ""
