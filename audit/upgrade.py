"""Gives agents to the turns that a release without them has stored. No session, finding or decision changes.

The anchor detector is shown the turns on which something happened, so that it learns each agent's baseline and history.
"""

from contextlib import suppress

from msgspec.structs import replace

from ..core.errors import DecodeError
from ..core.finding import Report
from ..core.turn import Turn, TurnRecord
from ..detectors.anchors import Anchors
from ..store import adoption, agents, exchanges, findings, links, turns
from ..store.database import Connection
from .agents import recognise
from .analysis import Analysis
from .context import Memories
from .ledger import Ledger
from .memory import Texts
from .threads import lineage
from .threads.earlier import Earlier
from .threads.placement import Placement


class _PastLedger(Ledger):
    """Writes nothing. An incident is the finding that was made of it then, if one was."""

    def open(self, report: Report) -> str:
        record = self._turn.record
        for finding in reversed(findings.about_anchors(self._connection, record.session)):
            if finding.opened <= record.time <= finding.last_seen:
                return finding.id
        return findings.NEVER_REPORTED + record.id

    def note(self, report: Report) -> None:
        pass

    def hold_open(self, finding: str) -> None:
        pass

    def resolve(self, finding: str) -> None:
        pass


def adopt_turns(connection: Connection, analysis: Analysis) -> None:
    last_shown: dict[str | None, TurnRecord] = {}
    for turn_id in adoption.telling_turns(connection):
        if record := turns.get(connection, turn_id):
            # Today's readers may refuse what an earlier one took. Such a turn stays as it is.
            with suppress(DecodeError):
                parent = turns.get(connection, record.parent or "") if "fork" in record.marks else None
                previous = last_shown.get(record.thread) or (parent and last_shown.get(parent.thread))
                last_shown[record.thread] = _adopt(connection, analysis, record, previous)
    adoption.spread_agents(connection)


def _adopt(connection: Connection, analysis: Analysis, record: TurnRecord, previous: TurnRecord | None) -> TurnRecord:
    stored = exchanges.load(connection, record.id)
    assert stored is not None
    clues = analysis.read(connection, stored[0])
    record.origin, record.opening = clues.origin, clues.opening
    published = list(lineage.request_keys(clues, record))
    if previous:
        record.agent_id = previous.agent_id
    else:
        agent, publishes = recognise(clues, Earlier(connection, clues, record.time), Placement("main"), "")
        record.agent_id = agent.id
        agents.enrol(connection, agent, record)
        published += publishes
    links.publish(connection, record, published)
    # The detector writes its verdict on a copy, since the turn keeps the one that it was given then.
    turn = Turn(clues.call, clues.reading, replace(record))
    before = Memories(
        previous.memory if previous else "", agents.memory(connection, record.agent_id or "", record.time)
    )
    after = analysis.context(connection, _PastLedger(connection, [], turn), turn, previous).run([Anchors()], before)
    record.memory = Texts(connection).with_memory_of(Anchors.name, record.memory, after.thread)
    record.agent_memory, record.incidents, record.revision = after.agent, turn.record.incidents, turn.record.revision
    changed = "origin", "opening", "agent_id", "memory", "agent_memory", "incidents", "revision"
    turns.update(connection, record.id, **{name: getattr(record, name) for name in changed})
    return record
