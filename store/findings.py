"""Writes findings, and keeps their ids when a thread is recomputed."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, false, func, or_, select, true

from ..core.digest import short_id
from ..core.finding import ANCHOR_AWAY, BY_JUDGE, REOPENED, Finding
from ..core.turn import TurnRecord
from .prepared import Prepared
from .tables import decisions, findings, turns

_UPDATE = Prepared(findings.update().where(findings.c.id == bindparam("finding"), findings.c.resolved.is_(None)))


def _where(connection: Connection, *conditions: ColumnElement[bool]) -> list[Finding]:
    rows = connection.execute(select(findings).where(*conditions).order_by(findings.c.opened)).mappings()
    return [Finding(**row) for row in rows]


def get(connection: Connection, finding: str) -> Finding | None:
    return next(iter(_where(connection, findings.c.id == finding)), None)


def still_open(connection: Connection, kind: str, session: str | None = None) -> list[Finding]:
    """Of one session, or of all."""
    own = [findings.c.session == session] if session else []
    return _where(connection, findings.c.kind == kind, findings.c.resolved.is_(None), *own)


def add(connection: Connection, finding: Finding) -> bool:
    """Returns whether it is new. One that is found again takes the id of the stale one that it overlaps."""
    column = findings.c
    # Another release may word the same loss as another kind, or name its subject otherwise.
    is_same_kind = column.kind.in_(ANCHOR_AWAY) if finding.kind in ANCHOR_AWAY else column.kind == finding.kind
    is_same_subject = (column.kind == finding.kind) & (column.subject == finding.subject)
    on_its_turn = (column.turn == finding.turn) & (
        is_same_kind if finding.kind.startswith("anchor_") else is_same_subject
    )
    overlapping = is_same_subject & (column.session == finding.session) & (column.last_seen >= finding.opened)
    stale = _where(connection, column.stale == true(), or_(column.id == finding.id, on_its_turn, overlapping))
    if stale:
        finding.id = next((old.id for old in stale if old.turn == finding.turn), stale[0].id)
        connection.execute(findings.delete().where(findings.c.id == finding.id))
    while get(connection, finding.id):
        finding.id = short_id(finding.id)
    connection.execute(findings.insert(), msgspec.structs.asdict(finding))
    return not stale


def update_open(connection: Connection, finding: str, **values: Any) -> bool:
    """Returns whether the finding was open."""
    return bool(_UPDATE.run(connection, {"finding": finding, **values}))


def reopen(connection: Connection, finding: str, time: float) -> bool:
    """Returns whether it was closed, and by the audit: what a person has accepted stays closed."""
    closed = get(connection, finding)
    if closed is None or closed.resolved is None or accepted_after(connection, finding) is not None:
        return False
    values = {"resolved": None, "last_seen": time, "evidence": closed.evidence | {REOPENED: time}}
    connection.execute(findings.update().where(findings.c.id == finding).values(values))
    return True


def accepted_after(connection: Connection, finding: str) -> float | None:
    """The time of the last turn before the operator accepted the change."""
    query = select(decisions.c.after).where(decisions.c.finding == finding, decisions.c.action == "accept")
    return connection.scalar(query)  # type: ignore[no-any-return]


def rewind(
    connection: Connection, session: str | None = None, since: float = float("-inf"), *, spared: Collection[str] = ()
) -> None:
    """Undo what turns from a time on did to the findings of a session, or of all sessions but the spared."""
    others = findings.c.turn.is_not(None) & func.coalesce(findings.c.session, "").not_in(list(spared))
    scope = findings.c.session == session if session else others
    connection.execute(
        findings.update().where(scope, findings.c.opened >= since, findings.c.subject != BY_JUDGE).values(stale=True)
    )
    reopened = scope, findings.c.opened < since, findings.c.resolved >= since
    connection.execute(findings.update().where(*reopened).values(resolved=None))


def reopen_since(connection: Connection, agent: str, since: float) -> None:
    """One session may have closed the finding of another, which has no turn to undo."""
    closed_since = findings.c.agent_id == agent, findings.c.opened < since, findings.c.resolved >= since
    connection.execute(
        findings.update().where(*closed_since, findings.c.kind.startswith("anchor_")).values(resolved=None)
    )


def rewind_turn(connection: Connection, turn: str) -> None:
    """For a turn that is in no session."""
    own = findings.c.session.is_(None), findings.c.turn == turn
    connection.execute(findings.update().where(*own).values(stale=True))


def stale(connection: Connection) -> list[Finding]:
    return _where(connection, findings.c.stale == true())


def finish_recomputing(connection: Connection) -> None:
    """Withdraw what was not found again, and close again what people had accepted or released."""
    connection.execute(findings.delete().where(findings.c.stale == true()))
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
        values = {name: getattr(old, name) for name in ("verdict", "mend", "detail", "evidence", "last_seen")}
        if new.stale or new.resolved or _is_decided(connection, old):
            values |= {"stale": False, "resolved": old.resolved or new.resolved or old.last_seen}
        elif "anchors" in new.evidence:
            # It still holds, and the guard must find its anchors by today's names.
            values["evidence"] = old.evidence | {"anchors": new.evidence["anchors"]}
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
