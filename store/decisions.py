"""What people decide about findings, sessions and agents."""

import math
import time
from dataclasses import replace

from sqlalchemy import Connection, select

from ..core.agent import PINNED, pin_slot
from ..core.errors import UserError
from ..core.finding import ANCHOR_AWAY
from ..core.turn import TurnRecord
from . import agents, findings, outbox, prompts, rewinding, tables, turns, views
from .database import insert_new
from .filters import FindingFilter
from .views import FindingView

NAME_LENGTH = 80
ACCEPTABLE = (*ANCHOR_AWAY, "anchor_self_edited")

_session = tables.sessions.c

type _Shown = dict[str, str | None]
"""For each anchor that a finding is about, the address of what stood in its slot."""


def _decide(connection: Connection, finding: FindingView, action: str) -> None:
    _, last_turn = turns.session_progress(connection, finding["session"]) or (0, 0.0)
    if finding["agent_id"] and (last := agents.last_turn(connection, finding["agent_id"])):
        last_turn = max(last_turn, last.time)
    row = {"finding": finding["id"], "action": action, "time": time.time(), "after": last_turn}
    insert_new(connection, tables.decisions, [row])


def acknowledge(connection: Connection, finding: FindingView) -> None:
    _decide(connection, finding, "acknowledge")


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
    for same in resolves:
        findings.update_open(connection, same["id"], resolved=time.time())
        _decide(connection, same, "accept")
        outbox.announce_resolved(connection, same["id"])
    refresh_states(connection, finding["agent_id"])


def accepted_with(connection: Connection, finding: FindingView) -> list[FindingView]:
    """The findings that close when this one is accepted."""
    if finding["kind"] not in ACCEPTABLE:
        raise UserError(f"{finding['id']} is a {finding['kind']} finding. Only a change to an anchor can be accepted.")
    return _showing_the_same(connection, finding, FindingFilter(agent=finding["agent_id"], open=True))


def undo_accept(connection: Connection, finding: FindingView) -> None:
    """The agent's turns since the acceptance are judged again, against the baseline from before it."""
    if not finding["accepted"]:
        raise UserError(f"finding {finding['id']} was not accepted, so there is nothing to undo.")
    after = findings.accepted_after(connection, finding["id"]) or 0
    for same in _showing_the_same(connection, finding, FindingFilter(agent=finding["agent_id"], open=False)):
        if findings.accepted_after(connection, same["id"]) != after:
            continue
        decision = tables.decisions.c.finding == same["id"], tables.decisions.c.action == "accept"
        connection.execute(tables.decisions.delete().where(*decision))
        findings.reopen(connection, same["id"], after)
        if same["agent_id"]:
            rewinding.ask_for(connection, same["agent_id"], math.nextafter(after, math.inf))
    refresh_states(connection, finding["agent_id"])


def _showing_the_same(connection: Connection, finding: FindingView, among: FindingFilter) -> list[FindingView]:
    """The findings of other sessions that saw the same revision, and last the finding itself."""
    others = views.list_findings(connection, replace(among, kind=finding["kind"])).items if among.agent else []
    shown = _shown_by_each(connection, [*others, finding])
    return [*(f for f in others if f["id"] != finding["id"] and shown[f["id"]] == shown[finding["id"]]), finding]


def _shown(connection: Connection, finding: FindingView) -> _Shown:
    return _shown_by_each(connection, [finding])[finding["id"]]


def _shown_by_each(connection: Connection, some: list[FindingView]) -> dict[str, _Shown]:
    prompt_of = turns.prompts_of(connection, [finding["exchange"] or "" for finding in some])
    in_slots = {
        prompt: {part.slot: part.address for part in prompts.listing(connection, prompt) if part.owner == "operator"}
        for prompt in set(prompt_of.values())
    }
    shown: dict[str, _Shown] = {}
    for finding in some:
        prompt = prompt_of.get(finding["exchange"] or "")
        slots = [anchor.get("slot", anchor["name"]) for anchor in finding["evidence"].get("anchors", ())]
        shown[finding["id"]] = {slot: in_slots[prompt].get(slot) for slot in slots} if prompt else {finding["id"]: None}
    return shown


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
    return all(slot.startswith(PINNED) and slot not in pinned for slot in _shown(connection, finding))
