"""Writes findings, and keeps their ids when a thread is recomputed."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, false, func, or_, select, true

from ...core.bodies.digest import short_id
from ...core.records.finding import ANCHOR_AWAY, BY_JUDGE, Finding
from ...core.records.turn import TurnRecord
from ..engine.prepared import Prepared
from ..tables import decisions, findings, recomputations, turns

_SAME_MOMENT = 60
"""Seconds. Calls that reach several nodes so close together may be audited in any order."""

_AS_TOLD = ("verdict", "verdict_pieces", "mend", "mend_pieces", "detail", "evidence", "last_seen")

_finding, _turn = findings.c, turns.c
_THIS = _finding.id == bindparam("finding")
_UPDATE = Prepared(findings.update().where(_THIS, _finding.resolved.is_(None)))
# When the past is judged again, a finding that closed later is open for now.
_UPDATE_AT = Prepared(
    findings.update().where(_THIS, or_(_finding.resolved.is_(None), _finding.resolved > bindparam("at")))
)


def _where(connection: Connection, *conditions: ColumnElement[bool]) -> list[Finding]:
    rows = connection.execute(select(findings).where(*conditions).order_by(findings.c.opened)).mappings()
    return [Finding(**row) for row in rows]


def get(connection: Connection, finding: str) -> Finding | None:
    return next(iter(_where(connection, findings.c.id == finding)), None)


def of_session(connection: Connection, session: str) -> list[Finding]:
    return _where(connection, _finding.session == session)


def still_open(connection: Connection, kind: str, session: str | None = None) -> list[Finding]:
    """Of one session, or of all."""
    own = [findings.c.session == session] if session else []
    return _where(connection, findings.c.kind == kind, findings.c.resolved.is_(None), *own)


def add(connection: Connection, finding: Finding) -> bool:
    """Returns whether it is new. One that is found again keeps its id, its end and what the guard said of it."""
    old = _found_again(connection, finding)
    if old:
        finding.id = old.id
        if finding.resolved is None and old.resolved and old.resolved > finding.opened:
            finding.resolved = old.resolved
        if "guard" in old.evidence:
            finding.evidence = finding.evidence | {"guard": old.evidence["guard"]}
        connection.execute(findings.delete().where(_finding.id == finding.id))
    while get(connection, finding.id):
        finding.id = short_id(finding.id)
    connection.execute(findings.insert(), msgspec.structs.asdict(finding))
    return old is None


def _found_again(connection: Connection, finding: Finding) -> Finding | None:
    is_alike = (_finding.kind == finding.kind) & (_finding.subject == finding.subject)
    # Another release, or another baseline, may word the loss on a turn as another kind.
    is_kin = _finding.kind == finding.kind if finding.kind.startswith("anchor_") else is_alike
    if finding.kind in ANCHOR_AWAY:
        is_kin = _finding.kind.in_(ANCHOR_AWAY)
    is_stale = _finding.stale == true()
    if same := _where(connection, is_stale, or_(_finding.id == finding.id, is_kin & (_finding.turn == finding.turn))):
        return same[0]
    is_near = (_finding.agent_id == finding.agent_id) & (_finding.opened <= finding.opened + _SAME_MOMENT)
    overlaps = is_alike, _finding.last_seen >= finding.opened, or_(_finding.session == finding.session, is_near)
    if overlapping := _where(connection, is_stale, *overlaps):
        return overlapping[0]
    if finding.kind == "loop":
        # A group's loop may turn out to have begun on another member's turn.
        group = set(finding.evidence.get("threads", ()))
        loops = _where(connection, is_stale, is_alike, _finding.last_seen >= finding.opened)
        return next((old for old in loops if group.intersection(old.evidence.get("threads", ()))), None)
    return _begun_earlier(connection, finding, is_alike) if finding.kind in ANCHOR_AWAY else None


def _begun_earlier(connection: Connection, finding: Finding, is_alike: ColumnElement[bool]) -> Finding | None:
    """The agent's next such incident, if a late call shows that it began before."""
    later = _finding.agent_id == finding.agent_id, _finding.opened > finding.opened, is_alike
    following = next(iter(_where(connection, *later)), None)
    if following is None or (following.number > 1 and following.session != finding.session):
        return None
    between = _turn.agent_id == finding.agent_id, _turn.time > finding.opened, _turn.time < following.opened
    if connection.scalar(select(_turn.id).where(*between, _turn.state == "anchored").limit(1)):
        return None
    return following


def update_open(connection: Connection, finding: str, **values: Any) -> bool:
    """Returns whether the finding was open."""
    return bool(_UPDATE.run(connection, {"finding": finding, **values}))


def update_at(connection: Connection, finding: str, time: float, **values: Any) -> bool:
    """Returns whether the finding was open at that time."""
    return bool(_UPDATE_AT.run(connection, {"finding": finding, "at": time, **values}))


def hold(connection: Connection, finding: str, time: float) -> bool:
    """Note that it holds on a turn, and so is found again. Returns whether that opens a closed one."""
    stored = get(connection, finding)
    if stored is None:
        return False
    values = {"last_seen": max(stored.last_seen, time), "stale": False}
    if update_at(connection, finding, time, **values) or accepted_after(connection, finding) is not None:
        return False
    reopen(connection, finding, **values)
    return True


def reopen(connection: Connection, finding: str, **values: Any) -> None:
    connection.execute(findings.update().where(_finding.id == finding).values(resolved=None, **values))


def accepted_after(connection: Connection, finding: str) -> float | None:
    """The time of the last turn before the operator accepted the change."""
    query = select(decisions.c.after).where(decisions.c.finding == finding, decisions.c.action == "accept")
    return connection.scalar(query)  # type: ignore[no-any-return]


def is_accepted_as(connection: Connection, agents: Collection[str], shown: str, opened: float, time: float) -> bool:
    """Whether this very change was accepted for one of these agents between two times, on whatever finding."""
    made = (
        decisions.c.agent.in_(agents),
        decisions.c.shown == shown,
        decisions.c.after >= opened,
        decisions.c.after < time,
    )
    return connection.scalar(select(decisions.c.finding).where(*made).limit(1)) is not None


def unjudge(connection: Connection, some: Collection[TurnRecord]) -> float:
    """Returns until when the findings that these turns opened were seen."""
    chosen = _turn.id.in_([turn.id for turn in some])
    unjudge_where(connection, chosen)
    own = _finding.agent_id.in_({turn.agent_id for turn in some}), _finding.opened.in_({turn.time for turn in some})
    return connection.scalar(select(func.max(_finding.last_seen)).where(*own)) or 0


def unjudge_where(connection: Connection, *chosen: ColumnElement[bool]) -> None:
    """Undo what some turns did to findings: those that they opened are stale, and those that they closed are open."""
    opened = _finding.turn.in_(select(_turn.id).where(*chosen)), _finding.subject != BY_JUDGE
    connection.execute(findings.update().where(*opened).values(stale=True))
    # Only a loop is closed by another agent's turn.
    is_its_own = or_(_turn.agent_id == _finding.agent_id, _turn.session == _finding.session, _finding.kind == "loop")
    closing = select(_turn.id).where(*chosen, _turn.time == _finding.resolved, is_its_own)
    closed = _finding.resolved.in_(select(_turn.time).where(*chosen)), _finding.resolved > _finding.opened
    connection.execute(findings.update().where(*closed, closing.exists()).values(resolved=None))


def not_found_again(connection: Connection) -> list[Finding]:
    """The stale findings of agents that are up to date."""
    waits = select(recomputations.c.agent).where(recomputations.c.agent == _finding.agent_id).exists()
    return _where(connection, _finding.stale == true(), ~waits)


def delete(connection: Connection, finding: str) -> None:
    """What people decided about it stays, in case it is found again."""
    connection.execute(findings.delete().where(_finding.id == finding))


def close_decided(connection: Connection) -> None:
    """Close again what people had accepted or released."""
    accepted = select(decisions.c.time).where(
        decisions.c.finding == findings.c.id, decisions.c.action.in_(["accept", "release"])
    )
    reopened = findings.c.resolved.is_(None), accepted.exists()
    connection.execute(findings.update().where(*reopened).values(resolved=accepted.scalar_subquery()))


def everything(connection: Connection) -> list[Finding]:
    return _where(connection)


def keep_as_told(connection: Connection, told: list[Finding]) -> None:
    """After an upgrade's reanalysis, give findings back the words and times that people have seen.

    One that today's rules do not find again stays too, closed, if its turn is still in its session.
    """
    for old in told:
        new = get(connection, old.id)
        session = connection.scalar(select(turns.c.session).where(turns.c.id == old.turn))
        if new is None or (new.stale and session != old.session):
            continue
        values = {name: getattr(old, name) for name in _AS_TOLD}
        if new.stale or new.resolved or _is_decided(connection, old):
            values |= {"stale": False, "resolved": old.resolved or new.resolved or old.last_seen}
        elif "anchors" in new.evidence:
            # It still holds, and the guard must find its anchors by today's names.
            values["evidence"] = old.evidence | {name: new.evidence.get(name) for name in ("anchors", "shown")}
        connection.execute(findings.update().where(findings.c.id == old.id).values(values))


def _is_decided(connection: Connection, finding: Finding) -> bool:
    return accepted_after(connection, finding.id) is not None or released_after(connection, finding.id) is not None


def set_persona(connection: Connection, finding: str, persona: str | None) -> None:
    connection.execute(findings.update().where(findings.c.id == finding).values(persona=persona))


def cause(connection: Connection, turn: TurnRecord) -> dict[str, str]:
    """Evidence that ties what a reply showed to the change of anchor that came before it."""
    column = findings.c
    changes = column.kind.startswith("anchor_", autoescape=True), column.severity != "info", column.stale == false()
    if turn.incidents:
        return {"follows": turn.incidents[-1]}
    query = select(column.id).where(column.session == turn.session, column.opened <= turn.time, *changes)
    earlier = connection.scalars(query.order_by(column.opened.desc()).limit(1)).first()
    return {"follows": earlier} if earlier else {}


def released_after(connection: Connection, finding: str) -> float | None:
    query = select(decisions.c.after).where(decisions.c.finding == finding, decisions.c.action == "release")
    return connection.scalars(query).first()


def opened_at(connection: Connection, id: str) -> float | None:
    opened: float | None = connection.scalar(select(_finding.opened).where(_finding.id == id))
    return opened
