"""What people decide about findings and sessions."""

import time

from sqlalchemy import Connection, func, select

from ..core.errors import UserError
from . import findings, outbox, prompts, tables, turns, views
from .database import insert_new
from .filters import FindingFilter
from .views import FindingView

NAME_LENGTH = 80
ACCEPTABLE = ("anchor_lost", "anchor_replaced", "anchor_missing", "anchor_truncated", "anchor_demoted")


def _decide(connection: Connection, finding: FindingView, action: str) -> None:
    _, last_turn = turns.session_progress(connection, finding["session"]) or (0, 0.0)
    row = {"finding": finding["id"], "action": action, "time": time.time(), "after": last_turn}
    insert_new(connection, tables.decisions, [row])


def acknowledge(connection: Connection, finding: FindingView) -> None:
    _decide(connection, finding, "acknowledge")


def name_session(connection: Connection, session: str, name: str) -> None:
    connection.execute(tables.names.delete().where(tables.names.c.session == session))
    if name.strip():
        connection.execute(tables.names.insert().values(session=session, name=name.strip()))


def accept(connection: Connection, finding: FindingView) -> None:
    """Make the prompt as it now stands the baseline. The detector takes that up on the thread's next turn."""
    if finding["kind"] not in ACCEPTABLE:
        raise UserError(f"{finding['id']} is a {finding['kind']} finding. Only a change to an anchor can be accepted.")
    if finding["accepted"]:
        return
    if not findings.update_open(connection, finding["id"], resolved=time.time()):
        raise UserError(f"finding {finding['id']} is already resolved. 'anchorwatch findings --open' lists the others.")
    _decide(connection, finding, "accept")
    outbox.announce_resolved(connection, finding["id"])
    refresh_state(connection, finding["session"])


def release(connection: Connection, finding: FindingView) -> None:
    """Let a loop's agents go on. They are counted afresh, and stopped again if they still get nowhere."""
    if finding["kind"] != "loop":
        raise UserError(f"{finding['id']} is a {finding['kind']} finding. Only a loop can be released.")
    last_seen = connection.scalar(select(tables.findings.c.last_seen).where(tables.findings.c.id == finding["id"]))
    if findings.update_open(connection, finding["id"], resolved=time.time()):
        insert_new(
            connection,
            tables.decisions,
            [{"finding": finding["id"], "action": "release", "time": time.time(), "after": last_seen}],
        )
        outbox.announce_resolved(connection, finding["id"])


def open_changes(connection: Connection, session: str | None) -> list[FindingView]:
    still_open = views.list_findings(connection, FindingFilter(session=session, open=True)).items
    return [finding for finding in still_open if finding["kind"] in ACCEPTABLE]


def refresh_state(connection: Connection, session: str | None) -> None:
    """A session whose changes are all accepted is healthy at once, not only after its next turn."""
    count, _ = turns.session_progress(connection, session) or (0, 0)
    last = turns.numbered(connection, session or "", count)
    if last is None or last.state not in ("lost", "degraded"):
        return
    severities = {finding["severity"] for finding in open_changes(connection, session)}
    anchored = any(part.owner == "operator" for part in prompts.listing(connection, last.prompt))
    state = "lost" if "critical" in severities else "degraded" if severities else "anchored" if anchored else "plain"
    connection.execute(tables.sessions.update().where(tables.sessions.c.id == session).values(state=state))


def refresh_accepted(connection: Connection) -> None:
    accepted = tables.decisions.c.finding == tables.findings.c.id, tables.decisions.c.action == "accept"
    for session in connection.scalars(select(func.distinct(tables.findings.c.session)).where(*accepted)).all():
        refresh_state(connection, session)
