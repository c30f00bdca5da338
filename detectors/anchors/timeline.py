"""Writes on a turn what the timeline shows: its state, a lane for each anchor, and the persona."""

from ...core.records.agent import MEANT, PINNED
from ...core.records.turn import State, TurnRecord
from ...core.texts.fingerprints import by_fingerprint
from . import reports
from .memory import Situation, ThreadMemory
from .prompt import GENERAL, ONE_RUN
from .verdict import GRAVITY, Difference

LOST = 2
_STATES: tuple[State, ...] = ("anchored", "degraded", "lost")


def gravity(thread: ThreadMemory) -> int:
    conditions = (condition for incident in thread.incidents.values() for condition in incident.conditions.values())
    return max((GRAVITY[condition] for condition in conditions), default=0)


def describe_unknown(record: TurnRecord) -> None:
    if record.role != "main":
        return
    lane = "not recorded" if record.unseen else "prompt on the server"
    record.lanes = dict.fromkeys(record.lanes or [lane], "unknown")
    if record.unseen and record.state not in ("lost", "degraded"):
        record.state = "unknown"


def describe(situation: Situation, found: list[Difference]) -> None:
    record, thread = situation.turn.record, situation.thread
    # What was meant has a lane of its own only while it is missing.
    found = [one for one in found if one.is_loss or not one.key.startswith(MEANT)]
    record.lanes = {}
    for difference in found:
        for name, condition in _lanes(situation, difference).items():
            # Files of one name share a lane, which shows the worst.
            if GRAVITY[condition] >= GRAVITY[record.lanes.get(name, "whole")]:
                record.lanes[name] = condition
    record.state = _STATES[gravity(thread)]
    if not thread.incidents and all(map(_is_blank, found)):
        record.state = "plain"
    required = (difference.entry for difference in found if difference.source is None)
    record.persona = reports.persona_of([*thread.ledger.values(), *required])


def _is_blank(difference: Difference) -> bool:
    if difference.source:
        return difference.source.is_template
    return bool(difference.changes and difference.changes.gone)


def _lanes(situation: Situation, difference: Difference) -> dict[str, str]:
    condition = difference.condition
    if condition == "omitted":
        for incident in situation.thread.incidents.values():
            condition = incident.conditions.get(difference.key, condition)
    if difference.key.startswith(PINNED) and not GRAVITY[condition]:
        return {}  # There may be hundreds, and the source that holds them has a lane.
    if difference.key != GENERAL:
        if not difference.is_loss and difference.source:
            return {difference.source.parts[0].name: condition}
        if not difference.is_loss and _is_blank(difference):
            return {}
        return {part.name: condition for part in reports.parts_of(situation, difference)}
    lanes = dict.fromkeys(_sections_watched(situation), "whole")
    if difference.is_loss:
        lanes |= {part.name: condition for part in reports.parts_of(situation, difference)}
    return lanes


def _sections_watched(situation: Situation) -> list[str]:
    """With no profile, text that is filled in has no lane."""
    entry, source = situation.thread.ledger.get(GENERAL), situation.prompt.sources.get(GENERAL)
    if entry is None or source is None:
        return []
    watched = {mark for mark, line in entry.lines.items() if line.wait <= ONE_RUN}
    return [part.name for part in source.parts if not watched.isdisjoint(by_fingerprint(part.text))]
