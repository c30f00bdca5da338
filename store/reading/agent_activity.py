"""What an agent's calls add up to: its days, the cost of its anchors, and its use of the provider's cache."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, select

from ...core.private.redact import mask_keys
from ...core.records.finding import ANCHOR_AWAY
from ...core.records.turn import TurnRecord
from .. import tables
from ..derived import agents, prompts
from .agent_views import AgentView
from .revisions import Entry

DAY = 86400
DAYS = 30
_SAMPLED_CALLS = 40
"""So many calls of each revision stand for it, so that a busy agent's page costs no more than a quiet one's."""
_SAMPLED_REVISIONS = 60
_FEWEST_CALLS = 3
_FALL = 0.2
"""Of all input. The share moves by less with the length of conversations alone."""

_turn, _finding = tables.turns.c, tables.findings.c


class Day(NamedTuple):
    day: date
    state: str
    """Empty on a day with no call and no open incident."""


@dataclass
class AnchorCost:
    name: str
    condition: str
    text: str
    tokens: int
    estimated: bool
    tokens_a_day: int
    """In the 24 hours up to the agent's last call."""


@dataclass
class CacheUse:
    now: float | None
    by_revision: dict[str, float]
    fell_at: Entry | None
    before_fall: float | None


def _active_days() -> Select[Any]:
    """One look into the index for each day, however many calls it had."""
    start = bindparam("start", type_=_turn.time.type)
    own = select(_turn.time).where(_turn.agent_id == tables.agents.c.id)
    days = [own.where(_turn.time >= start + n * DAY, _turn.time < start + (n + 1) * DAY).exists() for n in range(DAYS)]
    return select(tables.agents.c.id, *days).where(tables.agents.c.id.in_(bindparam("agents", expanding=True)))


_ACTIVE_DAYS = _active_days()


def last_days(connection: Connection, shown: Sequence[AgentView], now: float) -> dict[str, list[Day]]:
    """Each agent's worst state on each day in UTC, the oldest first."""
    start, ids = (now // DAY - DAYS + 1) * DAY, [agent["id"] for agent in shown]
    has_anchors = set(
        connection.scalars(select(tables.revisions.c.agent).where(tables.revisions.c.agent.in_(ids)).distinct())
    )
    states: dict[str, list[str]] = {}
    for row in connection.execute(_ACTIVE_DAYS, {"start": start, "agents": ids}):
        usual = "anchored" if row.id in has_anchors else "plain"
        active: Sequence[object] = row[1:]
        states[row.id] = [usual if had_calls else "" for had_calls in active]
    ended = func.coalesce(_finding.resolved, now)
    incidents = select(_finding.agent_id, _finding.severity, _finding.opened, ended)
    incidents = incidents.where(_finding.agent_id.in_(ids), _finding.kind.in_(ANCHOR_AWAY), ended >= start)
    # "critical" sorts before "warning", so it is written last.
    for agent, severity, opened, closed in connection.execute(incidents.order_by(_finding.severity.desc())):
        first, last = max(int((opened - start) // DAY), 0), min(int((closed - start) // DAY), DAYS - 1)
        states[agent][first : last + 1] = ["lost" if severity == "critical" else "degraded"] * (last + 1 - first)
    dates = [datetime.fromtimestamp(start + n * DAY, UTC).date() for n in range(DAYS)]
    return {agent: list(map(Day, dates, own)) for agent, own in states.items()}


def anchor_costs(connection: Connection, agent: str) -> list[AnchorCost]:
    """The anchors of its last main turn, and those that this turn should have had."""
    last = agents.last_turn(connection, agent)
    if last is None:
        return []
    a_day: Counter[str] = Counter()
    recent = _turn.agent_id == agent, _turn.time > last.time - DAY, _turn.prompt != ""
    for prompt, calls in connection.execute(select(_turn.prompt, func.count()).where(*recent).group_by(_turn.prompt)):
        for part in prompts.listing(connection, prompt):
            a_day[part.name] += calls * part.tokens if part.owner == "operator" else 0
    lanes = _undecided_lanes(connection, last)
    costs = {name: AnchorCost(name, condition, "", 0, False, a_day[name]) for name, condition in lanes.items()}
    for part, text in prompts.load(connection, last.prompt):
        if part.owner == "operator":
            cost = costs.setdefault(part.name, AnchorCost(part.name, "whole", "", 0, False, a_day[part.name]))
            cost.text += mask_keys(text)
            cost.tokens += part.tokens
            cost.estimated |= part.estimated
    return list(costs.values())


def _undecided_lanes(connection: Connection, last: TurnRecord) -> dict[str, str]:
    """No turn came after the last, so an incident of it that is resolved was accepted or unpinned."""
    settled, still_open = set(), set()
    holding = select(_finding.evidence, _finding.resolved).where(_finding.id.in_(last.incidents))
    for evidence, resolved in connection.execute(holding):
        names = {anchor["name"] for anchor in evidence.get("anchors", ())}
        if resolved is None:
            still_open |= names
        else:
            settled |= names
    return {name: condition for name, condition in last.lanes.items() if name not in settled - still_open}


_COUNTED = select(_turn.input_tokens, _turn.cached_tokens, _turn.role).where(
    _turn.agent_id == bindparam("agent"), _turn.time > bindparam("after"), _turn.time < bindparam("before")
)
_LAST_COUNTED = _COUNTED.order_by(_turn.time.desc()).limit(_SAMPLED_CALLS)


def cache_use(connection: Connection, agent: str, history: list[Entry]) -> CacheUse:
    """The share of input that was read from the cache, and the revision since which it has been much lower."""
    history = history[-_SAMPLED_REVISIONS:]
    ends = [*(entry.first_seen for entry in history[1:]), math.inf][: len(history)]
    # A revision's first call is left out, since no cache can hold a prompt that is new.
    shares = [
        (entry, _share(connection, agent, entry.first_seen, end)) for entry, end in zip(history, ends, strict=True)
    ]
    known = [(entry, share) for entry, share in shares if share is not None]
    use = CacheUse(_share(connection, agent, 0, math.inf), {entry.id: share for entry, share in known}, None, None)
    if known and known[-1][0] == history[-1]:
        use.now = known[-1][1]
    for (_, before), (entry, after) in pairwise(known):
        if min(before - after, before - known[-1][1]) >= _FALL:
            use.fell_at, use.before_fall = entry, before
    return use


def _share(connection: Connection, agent: str, after: float, before: float) -> float | None:
    rows = connection.execute(_LAST_COUNTED, {"agent": agent, "after": after, "before": before})
    counted = [row for row in rows if row.role == "main" and row.input_tokens and row.cached_tokens is not None]
    if len(counted) < _FEWEST_CALLS:
        return None
    return min(sum(int(row.cached_tokens) for row in counted) / sum(int(row.input_tokens) for row in counted), 1)
