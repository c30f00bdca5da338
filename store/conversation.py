"""A stretch of a session as people read it: routine turns folded, subagents and side calls beneath their turn."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from ..core.text import counted, listed
from ..core.turn import TurnRecord
from . import tables, turns, views
from .filters import FindingFilter
from .views import FindingView, SessionView

_NOUNS = {"heartbeat": "heartbeat", "scheduled": "scheduled turn", "tool_result": "tool step", "agent": "agent message"}
_NESTED = 300


@dataclass
class Step:
    turn: TurnRecord
    findings: list[FindingView]
    nested: list[TurnRecord]
    leaked: str = ""
    """A control token that leaked in its reply."""
    routine: bool = False


@dataclass
class Run:
    """Steps that are shown together: one that matters, or several that fold."""

    steps: list[Step] = field(default_factory=list)

    @property
    def label(self) -> str:
        kinds = Counter(step.turn.kind for step in self.steps)
        return listed([counted(count, _NOUNS[kind]) for kind, count in kinds.items()])


def conversation(connection: Connection, session: SessionView, first: int, last: int) -> list[Run]:
    turn, finding = tables.turns.c, tables.findings.c
    stretch = select(tables.turns).where(turn.session == session["id"], turn.number.between(first, last))
    main = turns.records(connection, stretch.where(turn.role == "main").order_by(turn.number))
    nested = defaultdict(list)
    for other in turns.records(connection, stretch.where(turn.role.in_(["subagent", "side"])).limit(_NESTED)):
        nested[other.number].append(other)
    own = finding.session == session["id"]
    in_stretch = FindingFilter(session=session["id"], turns=range(first, last + 1))
    opened = views.list_findings(connection, in_stretch, limit=300).items[::-1]
    leaking = own, finding.kind == "token_leak", finding.last_seen >= main[0].time, finding.opened <= main[-1].time
    leaks = connection.execute(select(finding.opened, finding.last_seen, finding.subject).where(*leaking)).all()
    runs: list[Run] = []
    to_person = False
    for record in main:
        step = Step(
            record,
            [f for f in opened if f["turn"] == record.number],
            sorted(nested[record.number], key=lambda t: t.time),
        )
        to_person = to_person if record.kind == "tool_result" else record.kind == "human"
        if to_person or "token_leak" in record.signatures:
            step.leaked = next((leak.subject for leak in leaks if leak.opened <= record.time <= leak.last_seen), "")
        answers_person = to_person and (record.kind == "human" or not record.calls)
        step.routine = not (answers_person or step.findings or step.leaked or record.marks)
        if not (step.routine and runs and runs[-1].steps[-1].routine):
            runs.append(Run())
        runs[-1].steps.append(step)
    return runs
