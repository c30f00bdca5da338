"""A stretch of a session as people read it: routine turns folded, subagents and side calls beneath their turn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Column, ColumnElement, Connection, func, select

from ...core.records.turn import TurnRecord
from ...core.texts.text import counted, listed
from .. import tables
from ..derived import turns
from . import views
from .filters import FindingFilter
from .views import FindingView, SessionView

_NOUNS = {"heartbeat": "heartbeat", "scheduled": "scheduled turn", "tool_result": "tool step", "agent": "agent message"}
# A page lists so many subagent and side calls, shared among its turns, and so many findings. It counts the rest.
_NESTED = 300
_FINDINGS = 300

_turn, _finding = tables.turns.c, tables.findings.c
_IS_NESTED = _turn.role.in_(["subagent", "side"])


@dataclass
class Step:
    turn: TurnRecord
    findings: list[FindingView]
    nested: list[TurnRecord]
    nested_count: int
    finding_count: int
    """The counts take in those that the lists leave out."""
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


def conversation(
    connection: Connection, session: SessionView, first: int, last: int, *, whole: bool = False
) -> list[Run]:
    """`whole` lists every finding and nested call, however many there are."""
    stretch = _turn.session == session["id"], _turn.number.between(first, last)
    main = turns.records(connection, select(tables.turns).where(*stretch, _turn.role == "main").order_by(_turn.number))
    nested_counts = _count_by(connection, _turn.number, *stretch, _IS_NESTED)
    share = None if whole else max(_NESTED // max(len(nested_counts), 1), 1)
    nested = _first_nested(connection, stretch, share)
    own = _finding.session == session["id"]
    finding_counts = _count_by(connection, _finding.number, own, _finding.number.between(first, last))
    in_stretch = FindingFilter(session=session["id"], turns=range(first, last + 1))
    opened = views.list_findings(connection, in_stretch, limit=None if whole else _FINDINGS).items[::-1]
    leaking = own, _finding.kind == "token_leak", _finding.last_seen >= main[0].time, _finding.opened <= main[-1].time
    leaks = connection.execute(select(_finding.opened, _finding.last_seen, _finding.subject).where(*leaking)).all()
    runs: list[Run] = []
    to_person = False
    for record in main:
        step = Step(
            record,
            [f for f in opened if f["turn"] == record.number],
            nested[record.number],
            nested_counts[record.number],
            finding_counts[record.number],
        )
        to_person = to_person if record.kind == "tool_result" else record.kind == "human"
        if to_person or "token_leak" in record.signatures:
            step.leaked = next((leak.subject for leak in leaks if leak.opened <= record.time <= leak.last_seen), "")
        answers_person = to_person and (record.kind == "human" or not record.calls)
        step.routine = not (answers_person or step.finding_count or step.leaked or record.marks)
        if not (step.routine and runs and runs[-1].steps[-1].routine):
            runs.append(Run())
        runs[-1].steps.append(step)
    return runs


def nested_calls(
    connection: Connection, session: str, number: int, *, skip: int, limit: int
) -> tuple[list[TurnRecord], int]:
    """Some of the subagent and side calls beneath a turn, the oldest first, and how many there are in all."""
    beneath = _turn.session == session, _turn.number == number, _IS_NESTED
    query = select(tables.turns).where(*beneath).order_by(_turn.time, _turn.id).offset(skip).limit(limit)
    return turns.records(connection, query), _count_by(connection, _turn.number, *beneath)[number]


def _count_by(connection: Connection, number: Column[int], *conditions: ColumnElement[bool]) -> Counter[int]:
    rows = connection.execute(select(number, func.count()).where(*conditions).group_by(number))
    return Counter({row[0]: row[1] for row in rows})


def _first_nested(
    connection: Connection, stretch: Sequence[ColumnElement[bool]], most: int | None
) -> defaultdict[int, list[TurnRecord]]:
    """By the number of their turn, with at most so many for each."""
    place = func.row_number().over(partition_by=_turn.number, order_by=(_turn.time, _turn.id))
    ranked = select(_turn.id, place.label("place")).where(*stretch, _IS_NESTED).subquery()
    chosen = select(ranked.c.id)
    if most is not None:
        chosen = chosen.where(ranked.c.place <= most)
    query = select(tables.turns).where(_turn.id.in_(chosen)).order_by(_turn.time, _turn.id)
    nested = defaultdict(list)
    for call in turns.records(connection, query):
        nested[call.number].append(call)
    return nested
