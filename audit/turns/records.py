"""Builds a turn's record from its request and its place."""

import math

from msgspec.structs import replace

from ...core import harnesses
from ...core.bodies.digest import short_id
from ...core.harnesses import KEY_SIZE, general
from ...core.records.turn import TurnRecord
from ...core.texts.text import clip
from ...store.derived import turns
from ...store.engine.database import Connection
from ...store.evidence import exchanges
from ..threads.clues import Clues
from ..threads.placement import Placement
from .order import TICK

EXCERPT = 900


def make(
    connection: Connection, clues: Clues, placement: Placement, position: float
) -> tuple[TurnRecord, TurnRecord | None]:
    """Returns the record, and the turn whose state it takes over."""
    record = _record(clues, placement, position)
    previous = placement.followed
    if previous and placement.relation == "continues":
        # History may skip turns that the thread had, such as heartbeats.
        previous = turns.head(connection, previous.thread, record.time)
    if record.role != "side":
        record.thread = previous.thread if previous and placement.relation == "continues" else record.id
    if record.role == "main" and record.session is None:
        record.session = _new_session(connection, record)
    record.number = _main_turns_before(connection, record) + (record.role == "main")
    if previous:
        _take_over(record, previous)
    return record, previous


def unjudged(connection: Connection, stored: TurnRecord) -> tuple[TurnRecord, TurnRecord | None]:
    """A stored turn as it was before the detectors saw it, and the turn whose state it takes over."""
    record = replace(stored, state="plain", lanes={}, persona=None, incidents=[], revision=None)
    record = replace(record, reply=None, error=None, calls=[], ended=None, signatures=[], idle={})
    previous = None
    if record.thread != record.id:
        previous = turns.head(connection, record.thread, math.nextafter(record.time, 0))
    elif "fork" in record.marks:
        previous = turns.get(connection, record.parent or "")
    if previous:
        record.state, record.lanes, record.persona = previous.state, previous.lanes, previous.persona
    return record, previous


def _record(clues: Clues, placement: Placement, position: float) -> TurnRecord:
    call, reading, parent = clues.call, clues.reading, placement.parent
    return TurnRecord(
        id=clues.request.id,
        time=max(position, parent.time + TICK) if parent else position,
        session=parent.session if parent else None,
        role=placement.role,
        purpose=placement.purpose,
        parent=parent.id if parent else None,
        link=placement.link,
        kind="agent" if placement.role == "subagent" and reading.kind == "human" else reading.kind,
        harness=reading.harness,
        version=clip(reading.version, 40),
        model=clip(call.model, 200),
        session_key=reading.session_key[:200],
        agent=reading.agent[:200],
        origin=clues.origin,
        via=clip(clues.request.via, 100),
        unseen=clip(clues.request.unseen, 400),
        marks=list(placement.marks),
        chars=sum(len(text) for _, text in call.privileged()),
        messages=len(call.messages),
        tools=len(call.tools),
        opening=clues.opening,
        summary=short_id(reading.summary)[:8] if reading.summary else "",
        sketch=clues.sketch,
        said="" if reading.kind == "tool_result" else clip(reading.said, EXCERPT),
    )


def _new_session(connection: Connection, record: TurnRecord) -> str:
    """A session that is worked out again keeps its id, since people have named it and linked to it."""
    for candidate in (exchanges.former_session(connection, record.id), short_id("session", record.id)[:12]):
        if candidate and turns.session_progress(connection, candidate) is None:
            return candidate
    return short_id("session", record.id, record.time, "again")[:12]


def _main_turns_before(connection: Connection, record: TurnRecord) -> int:
    count, updated = turns.session_progress(connection, record.session) or (0, 0)
    if updated <= record.time:
        return count
    last = turns.last_main(connection, record.session, until=record.time)
    return count if record.role == "main" or last is None else last.number


def _take_over(record: TurnRecord, previous: TurnRecord) -> None:
    record.state, record.lanes, record.persona = previous.state, previous.lanes, previous.persona
    # A nested harness shows only in its prompt, which is the thing that may be gone.
    traits = harnesses.profile_of(previous.harness).traits
    if traits.nests or record.harness == general.NAME:
        record.harness = previous.harness
    record.agent = record.agent or previous.agent
    changes = {
        "compaction": record.summary and record.summary != previous.summary,
        "upgrade": record.version and previous.version and record.version != previous.version,
        "model": record.model != previous.model,
        "retry": previous.has_failed and record.sketch[-KEY_SIZE:] == previous.sketch[-KEY_SIZE:],
    }
    record.marks += [mark for mark, changed in changes.items() if changed and mark not in record.marks]


def stands_out(record: TurnRecord, previous: TurnRecord | None) -> bool:
    if previous is None or record.marks or record.state != previous.state or record.number != previous.number + 1:
        return True
    if record.incidents != previous.incidents:
        return True
    if record.idle.get("finding") != previous.idle.get("finding"):
        return True
    # Light heartbeats come and go all day, and would leave nothing to fold.
    return _present(record.lanes) != _present(previous.lanes)


def _present(lanes: dict[str, str]) -> dict[str, str]:
    return {name: "whole" if condition == "omitted" else condition for name, condition in lanes.items()}
