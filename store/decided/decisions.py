"""What people decide about findings, sessions and agents."""

import time

from sqlalchemy import Connection, select

from ...core.errors import UserError
from ...core.records.agent import PINNED, pin_slot
from ...core.records.finding import ANCHOR_AWAY
from ...core.records.turn import TurnRecord
from .. import tables
from ..derived import agents, findings, ledgers, prompts, staleness, turns
from ..engine.database import insert_new
from ..reading import views
from ..reading.filters import FindingFilter
from ..reading.views import FindingView
from ..sending import outbox

NAME_LENGTH = 80
ACCEPTABLE = (*ANCHOR_AWAY, "anchor_self_edited")

_session = tables.sessions.c


def _decide(connection: Connection, finding: FindingView, action: str, now: float) -> None:
    _, last_turn = turns.session_progress(connection, finding["session"]) or (0, 0.0)
    if finding["agent_id"] and (last := agents.last_turn(connection, finding["agent_id"])):
        last_turn = max(last_turn, last.time)
    row = {"finding": finding["id"], "action": action, "time": now, "after": last_turn}
    if action == "accept":
        own = connection.scalar(select(tables.turns.c.own_agent).where(tables.turns.c.id == finding["exchange"]))
        row |= {"agent": own or finding["agent_id"], "shown": finding["evidence"].get("shown")}
    insert_new(connection, tables.decisions, [row])


def acknowledge(connection: Connection, finding: FindingView) -> None:
    _decide(connection, finding, "acknowledge", time.time())


def name_session(connection: Connection, session: str, name: str) -> None:
    connection.execute(tables.names.delete().where(tables.names.c.session == session))
    if name.strip():
        connection.execute(tables.names.insert().values(session=session, name=name.strip()))


def accept(connection: Connection, finding: FindingView) -> None:
    """Make what the finding shows the agent's baseline. The detector takes that up on the agent's next turn."""
    resolves = accepted_with(connection, finding)
    if finding["accepted"]:
        return
    if finding["resolved"]:
        raise UserError(f"finding {finding['id']} is already resolved. 'anchorwatch findings --open' lists the others.")
    now = time.time()
    for same in resolves:
        findings.update_open(connection, same["id"], resolved=now)
        _decide(connection, same, "accept", now)
        outbox.announce_resolved(connection, same["id"])
    refresh_states(connection, finding["agent_id"])


def accepted_with(connection: Connection, finding: FindingView) -> list[FindingView]:
    """The findings that close when this one is accepted."""
    if finding["kind"] not in ACCEPTABLE:
        raise UserError(f"{finding['id']} is a {finding['kind']} finding. Only a change to an anchor can be accepted.")
    if not finding["agent_id"]:
        return [finding]
    others = views.list_findings(connection, FindingFilter(agent=finding["agent_id"], open=True)).items
    turn = turns.get(connection, finding["exchange"] or "")
    # What it shows may have taken the place of an earlier replacement, which goes with it.
    earlier = (
        set(turn.incidents[: turn.incidents.index(finding["id"])]) if turn and finding["id"] in turn.incidents else ()
    )
    superseded = (other for other in others if other["id"] in earlier and _slots(other) <= _slots(finding))
    alike = (other for other in others if other["id"] != finding["id"] and _shows_the_same(other, finding))
    return [*superseded, *alike, finding]


def _shows_the_same(one: FindingView, other: FindingView) -> bool:
    shown = one["evidence"].get("shown")
    return shown is not None and shown == other["evidence"].get("shown")


def _slots(finding: FindingView) -> set[str]:
    return {anchor.get("slot", anchor["name"]) for anchor in finding["evidence"].get("anchors", ())}


def undo_accept(connection: Connection, finding: FindingView) -> None:
    """The agent's turns since the acceptance are judged again, against the baseline from before it."""
    if not finding["accepted"]:
        raise UserError(f"finding {finding['id']} was not accepted, so there is nothing to undo.")
    decision = tables.decisions.c
    own = decision.finding == finding["id"], decision.action == "accept"
    made, after = connection.execute(select(decision.time, decision.after).where(*own)).one()
    together = select(decision.finding).where(decision.action == "accept", decision.time == made)
    for same in connection.scalars(together).all():
        connection.execute(tables.decisions.delete().where(decision.finding == same, decision.action == "accept"))
        if findings.get(connection, same):
            findings.reopen(connection, same)
            outbox.announce_reopened(connection, same)
    if agent := finding["agent_id"]:
        ledgers.drop_after(connection, agent, after)
        staleness.mark_decision(connection, agent, staleness.just_after(after))
    refresh_states(connection, finding["agent_id"])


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


def open_findings(connection: Connection, session: str, most: int | None = None) -> list[FindingView]:
    """A session's own, and its agent's incidents that it has joined. The newest first."""
    own = views.list_findings(connection, FindingFilter(session=session, open=True), limit=most).items
    last = turns.last_main(connection, session)
    joined = set(last.incidents if last else ()) - {finding["id"] for finding in own}
    return own + views.list_findings(connection, FindingFilter(ids=joined, open=True)).items


def open_changes(connection: Connection, session: str) -> list[FindingView]:
    return [finding for finding in open_findings(connection, session) if finding["kind"] in ACCEPTABLE]


def agents_with_decisions(connection: Connection) -> list[str]:
    """Those with an accepted finding."""
    accepted = tables.findings.c.id.in_(select(tables.decisions.c.finding).where(tables.decisions.c.action == "accept"))
    return list(filter(None, connection.scalars(select(tables.findings.c.agent_id).where(accepted).distinct())))


def refresh_states(connection: Connection, agent: str | None = None) -> None:
    """A decision changes the state of an agent's sessions at once, not only after their next turn."""
    turn = tables.turns.c
    is_last = turn.session == _session.id, turn.role == "main", turn.number == _session.turns
    troubled = select(tables.turns).where(*is_last, turn.state.in_(["lost", "degraded"]))
    for last in turns.records(connection, troubled.where(_session.agent_id == agent) if agent else troubled):
        state = _state_after_decisions(connection, last)
        connection.execute(tables.sessions.update().where(_session.id == last.session).values(state=state))


def _state_after_decisions(connection: Connection, last: TurnRecord) -> str:
    holding = views.list_findings(connection, FindingFilter(ids=last.incidents)).items
    # An incident that closed because this session went quiet has not mended it.
    left = [f for f in holding if not f["accepted"] and not (f["resolved"] and _is_unpinned(connection, f))]
    if holding and len(left) == len(holding):
        return last.state
    left = left or [f for f in open_changes(connection, last.session or "") if f["kind"] in ANCHOR_AWAY]
    if left:
        return "lost" if any(finding["severity"] == "critical" for finding in left) else "degraded"
    has_anchor = any(part.owner == "operator" for part in prompts.listing(connection, last.prompt))
    return "anchored" if has_anchor else "plain"


def _is_unpinned(connection: Connection, finding: FindingView) -> bool:
    pinned = {pin_slot(pin.text) for pin in agents.pins_of(connection, finding["agent_id"] or "")}
    return all(slot.startswith(PINNED) and slot not in pinned for slot in _slots(finding))
