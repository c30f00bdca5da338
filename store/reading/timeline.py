"""Chooses the turns that a timeline shows. The work depends on how much happened, not on how long the session is."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection, select, true

from ...core.records.turn import State, TurnRecord
from .. import tables
from ..derived import joins, turns
from .views import SessionView

_SHOW_ALL = 32
_NOTABLE = 100
_TAIL = 2

_turn = tables.turns.c


@dataclass
class Column:
    turn: TurnRecord
    folded: int = 0
    """For a quiet run, how many turns after `turn` it stands for."""
    findings: list[tuple[str, str]] = field(default_factory=list)
    """The kind and severity of each that opened here, or that the session joined here."""


@dataclass
class Timeline:
    columns: list[Column]
    earlier: int | None
    """When too much happened for one picture, the last turn of the picture before."""

    @property
    def last_alert(self) -> int:
        """The number of the last turn with a finding that alerts, or 0."""
        numbers = (column.turn.number for column in self.columns for _, grade in column.findings if grade != "info")
        return max(numbers, default=0)


def timeline(connection: Connection, session: SessionView, until: int | None = None) -> Timeline:
    last = min(until or session["turns"], session["turns"])
    own = _turn.session == session["id"]
    notable = select(_turn.number).where(own, _turn.notable == true(), _turn.number <= last)
    numbers = list(connection.scalars(notable.order_by(_turn.number.desc()).limit(_NOTABLE + 1)))
    first = numbers[_NOTABLE] + 1 if len(numbers) > _NOTABLE else 1
    wanted = {near for number in numbers[:_NOTABLE] for near in (number - 1, number)}
    wanted |= {first, *range(last - (_SHOW_ALL if last <= _SHOW_ALL else _TAIL) + 1, last + 1)}
    wanted |= {number + 1 for number in wanted if number + 2 in wanted}  # One turn is not worth a fold.
    chosen = [number for number in wanted if first <= number <= last]
    shown = turns.records(
        connection,
        select(tables.turns).where(own, _turn.role == "main", _turn.number.in_(chosen)).order_by(_turn.number),
    )
    finding, opened = tables.findings.c, defaultdict(list)
    found = select(finding.number, finding.kind, finding.severity).where(
        finding.session == session["id"], finding.number.between(first, last)
    )
    for row in connection.execute(found.order_by(finding.opened)):
        opened[row.number].append((row.kind, row.severity))
    joined = joins.joined_on(connection, session["id"])
    for row in connection.execute(select(finding.id, finding.kind, finding.severity).where(finding.id.in_(joined))):
        opened[joined[row.id]].append((row.kind, row.severity))
    columns: list[Column] = []
    for turn in shown:
        if columns and (skipped := turn.number - columns[-1].turn.number - 1):
            columns.append(Column(columns[-1].turn, folded=skipped))
        # A leak that follows another opens no finding of its own.
        if "token_leak" in turn.signatures and ("token_leak", "warning") not in opened[turn.number]:
            opened[turn.number].append(("token_leak", "warning"))
        columns.append(Column(turn, findings=opened[turn.number]))
    return Timeline(columns, first - 1 or None)


def state_runs(connection: Connection, sessions: list[SessionView]) -> dict[str, list[tuple[State, int]]]:
    """For each session, its last runs of turns in one state, each with its length."""
    query = select(_turn.session, _turn.number, _turn.state).where(
        _turn.session.in_([s["id"] for s in sessions]), _turn.notable == true()
    )
    starts: defaultdict[str, list[tuple[State, int]]] = defaultdict(list)
    for row in connection.execute(query.order_by(_turn.session, _turn.number)):
        if not starts[row.session] or starts[row.session][-1][0] != row.state:
            starts[row.session].append((row.state, row.number))
    runs = {}
    for session in sessions:
        begun = starts[session["id"]][-12:]
        ends = [number for _, number in begun[1:]] + [session["turns"] + 1]
        runs[session["id"]] = [(state, end - start) for (state, start), end in zip(begun, ends, strict=False)]
    return runs
