"""What the guard did to an exchange, and what that means for its turn."""

from sqlalchemy import Connection, select

from ...core.records.exchange import Intervention
from ...core.records.turn import TurnRecord
from .. import tables
from ..derived import links, turns
from ..sending import outbox
from . import exchanges, pieces

COUNTERS = ("restore", "refuse", "would_restore", "would_refuse", "missed", "taken_back", "resent")
TAKEN_BACK = "the provider refused a restored request of this thread, so the original was sent in its place"

_exchange, _finding = tables.exchanges.c, tables.findings.c


def record(connection: Connection, event: Intervention) -> bool:
    """The request as it arrived is stored already. This adds the body that left in its place. False for a repeat."""
    # A refused call is tried once more the other way, which replaces the first record.
    before = {"taken_back": "restore", "resent": "restore", "restore": "missed"}.get(event.action)
    is_due = _exchange.guard.is_(None) | (_exchange.guard == before)
    fresh = tables.exchanges.update().where(_exchange.id == event.id, is_due)
    body = pieces.put_body(connection, event.body) if event.action.endswith("restore") else None
    if not connection.execute(fresh.values(guard=event.action, guarded_body=body)).rowcount:
        return False
    exchanges.count(connection, f"guard_{event.action}")
    show(connection, event.id)
    return True


def replace_body(connection: Connection, exchange: str, scrubbed: bytes) -> None:
    stored = pieces.put_body(connection, scrubbed)
    connection.execute(tables.exchanges.update().where(_exchange.id == exchange).values(guarded_body=stored))


def action(connection: Connection, exchange: str) -> str | None:
    return connection.scalars(select(_exchange.guard).where(_exchange.id == exchange)).first()


def body(connection: Connection, exchange: str) -> bytes | None:
    manifest = connection.scalar(select(_exchange.guarded_body).where(_exchange.id == exchange))
    return pieces.get_body(connection, manifest) if manifest else None


def show(connection: Connection, exchange: str) -> None:
    """A turn is `guarded` only once the proxy has said that the restored body really left."""
    done = action(connection, exchange)
    if done not in ("restore", "taken_back", "resent") or (turn := turns.get(connection, exchange)) is None:
        return
    if done == "taken_back":
        _give_up(connection, turn)
    if done != "restore":
        _show_lost(connection, turn)
        return
    lanes = {name: "guarded" if was in ("lost", "missing") else was for name, was in turn.lanes.items()}
    parent = turns.get(connection, turn.parent or "")
    # It stood out as a loss after a guarded turn. Guarded itself, it stands out only for another reason.
    opened = select(_finding.id).where(_finding.session == turn.session, _finding.opened == turn.time).exists()
    routine = parent is not None and parent.lanes == lanes and not turn.marks and not connection.scalar(select(opened))
    turns.update(connection, turn.id, state="guarded", lanes=lanes, notable=not routine)
    latest = tables.sessions.c.id == turn.session, tables.sessions.c.turns == turn.number
    connection.execute(tables.sessions.update().where(*latest).values(state="guarded"))


def _show_lost(connection: Connection, turn: TurnRecord) -> None:
    lanes = {name: "lost" if was == "guarded" else was for name, was in turn.lanes.items()}
    turns.update(connection, turn.id, state="lost", lanes=lanes, notable=True)
    latest = tables.sessions.c.id == turn.session, tables.sessions.c.turns == turn.number
    connection.execute(tables.sessions.update().where(*latest).values(state="lost"))


def _give_up(connection: Connection, turn: TurnRecord) -> None:
    links.publish(connection, turn, [f"taken back:{turn.thread}"])
    for finding in turn.incidents:
        explain(connection, finding, f"The guard leaves it alone: {TAKEN_BACK}.")


def was_taken_back(connection: Connection, thread: str | None) -> bool:
    return bool(links.newest(connection, f"taken back:{thread}", links.Scope(), 1))


def notes(connection: Connection, node: str) -> list[tuple[str, str, str]]:
    """The id, the kind and the guard's note of each open finding that has one. In a shared store, only a node's own."""
    note = _finding.evidence["guard"].as_string()
    query = select(_finding.id, _finding.kind, note).where(_finding.resolved.is_(None), note.is_not(None))
    if connection.dialect.name != "sqlite":
        query = query.where(_exchange.id == _finding.turn, _exchange.node == node)
    return [(row[0], row[1], row[2]) for row in connection.execute(query)]


def explain(connection: Connection, finding: str, note: str) -> None:
    """Say in a finding, and in its alert if that has not left yet, what the guard does about it."""
    evidence = connection.scalar(select(_finding.evidence).where(_finding.id == finding))
    if evidence is not None and evidence.get("guard") != note:
        connection.execute(
            tables.findings.update().where(_finding.id == finding).values(evidence=evidence | {"guard": note})
        )
        outbox.refresh(connection, finding)
