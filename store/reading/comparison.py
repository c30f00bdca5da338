"""Chooses two turns of a session and compares their prompts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from ...core.private.redact import mask_keys
from ...core.records.turn import Part, TurnRecord
from ...core.texts.diff import Section, diff_prompts
from ..derived import prompts, turns
from ..errors import NotFoundError
from ..tables import findings
from .views import FindingView, SessionView


@dataclass
class Comparison:
    before: TurnRecord
    after: TurnRecord
    sections: list[Section]


def compare_turns(connection: Connection, session: SessionView, before: int | None, after: int | None) -> Comparison:
    """By default the turn of the last anchor incident (or else the last turn), against the last whole one before it.

    For a session that began without an anchor, that one is in another session of its agent.
    """
    incident = _incident(connection, session, after)
    if after is None:
        after = incident.number if incident and incident.session == session["id"] else session["turns"]
    old = turns.get(connection, incident.evidence.get("last_whole_turn") or "") if incident else None
    if before is not None or old is None:
        old = _numbered(connection, session, before or turns.nearest(connection, session["id"], after - 1) or after)
    new = _numbered(connection, session, after)
    return Comparison(old, new, compare_prompts(connection, old.prompt, new.prompt))


def shown_by(connection: Connection, finding: FindingView) -> list[Section]:
    """From the last whole turn to the one on which a finding opened. Nothing if either is not stored."""
    old = turns.get(connection, finding["evidence"].get("last_whole_turn") or "")
    new = turns.get(connection, finding["exchange"] or "")
    return compare_prompts(connection, old.prompt, new.prompt) if old and new else []


def compare_prompts(
    connection: Connection, before: str | None, after: str, shown: Callable[[str], str] = mask_keys
) -> list[Section]:
    """`shown` makes a name or a text fit to be seen."""
    return diff_prompts(_parts(connection, before, shown) if before else [], _parts(connection, after, shown))


def _incident(connection: Connection, session: SessionView, number: int | None) -> Row[Any] | None:
    """The session's last finding about an anchor, or the one that holds on a turn. It may have joined another's."""
    turn = turns.numbered(connection, session["id"], number or session["turns"])
    is_joined = findings.c.id.in_(turn.incidents if turn else [])
    is_own = (findings.c.session == session["id"]) & findings.c.kind.startswith("anchor_", autoescape=True)
    if number is not None:
        time = turn.time if turn else 0
        is_own &= (findings.c.opened <= time) & (findings.c.last_seen >= time)
    query = select(findings).where(is_own | is_joined).order_by(findings.c.severity == "info", findings.c.opened.desc())
    return connection.execute(query.limit(1)).first()


def _numbered(connection: Connection, session: SessionView, number: int) -> TurnRecord:
    turn = turns.numbered(connection, session["id"], number) if 0 < number <= session["turns"] else None
    if turn is None and 0 < number <= session["turns"]:
        following = turns.nearest(connection, session["id"], number, later=True)
        raise NotFoundError(f"turn {number} was deleted by retention. The next that is kept is turn {following}.")
    if turn is None:
        raise NotFoundError(f"session {session['id']} has no turn {number}. Its last is turn {session['turns']}.")
    return turn


def _parts(connection: Connection, prompt: str, shown: Callable[[str], str]) -> list[Part]:
    stored = prompts.load(connection, prompt)
    return [Part(name=shown(part.name), text=shown(text), owner=part.owner, slot=part.slot) for part, text in stored]
