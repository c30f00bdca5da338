"""Chooses two turns of a session and compares their prompts."""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from ..core.diff import Section, diff_prompts
from ..core.redact import mask_keys
from ..core.turn import Part, TurnRecord
from . import prompts, turns
from .errors import NotFoundError
from .tables import findings
from .views import SessionView


@dataclass
class Comparison:
    before: TurnRecord
    after: TurnRecord
    sections: list[Section]


def compare_turns(connection: Connection, session: SessionView, before: int | None, after: int | None) -> Comparison:
    """By default the turn of the last anchor incident (or else the last turn), against the last whole one before it."""
    about_anchors = findings.c.session == session["id"], findings.c.kind.startswith("anchor_", autoescape=True)
    incidents = select(findings).where(*about_anchors).order_by(findings.c.severity == "info", findings.c.opened.desc())
    if after is not None:
        lasting = turns.numbered(connection, session["id"], after)
        at = lasting.time if lasting else 0
        incidents = incidents.where(findings.c.opened <= at, findings.c.last_seen >= at)
    incident = connection.execute(incidents.limit(1)).first()
    if after is None:
        after = incident.number if incident else session["turns"]
    whole = turns.get(connection, incident.evidence.get("last_whole_turn") or "") if incident else None
    if before is None:
        before = whole.number if whole else turns.nearest(connection, session["id"], after - 1) or after
    old, new = _numbered(connection, session, before), _numbered(connection, session, after)
    return Comparison(old, new, diff_prompts(_parts(connection, old), _parts(connection, new)))


def _numbered(connection: Connection, session: SessionView, number: int) -> TurnRecord:
    turn = turns.numbered(connection, session["id"], number) if 0 < number <= session["turns"] else None
    if turn is None and 0 < number <= session["turns"]:
        following = turns.nearest(connection, session["id"], number, later=True)
        raise NotFoundError(f"turn {number} was deleted by retention. The next that is kept is turn {following}.")
    if turn is None:
        raise NotFoundError(f"session {session['id']} has no turn {number}. Its last is turn {session['turns']}.")
    return turn


def _parts(connection: Connection, turn: TurnRecord) -> list[Part]:
    stored = prompts.load(connection, turn.prompt)
    return [
        Part(name=mask_keys(part.name), text=mask_keys(text), owner=part.owner, slot=part.slot) for part, text in stored
    ]
