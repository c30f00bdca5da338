"""Keeps the result the same in whatever order calls arrive: a turn that comes late has those after it done again."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.turn import Role, TurnRecord
from ..store import agents, exchanges, links, rewinding, turns
from ..store.database import Connection
from .threads import keys
from .threads.clues import Clues
from .threads.earlier import CLOCK_STEP, DAY, QUOTED_WITHIN
from .threads.placement import ABOUT_IT

TICK = 1e-6
_MOST_REDOS = 6
"""So often may one exchange ask for others to be done again. Evidence that contradicts itself must come to an end."""


@dataclass
class RedoError(Exception):
    """Turns that were audited without what is now known."""

    turns: list[TurnRecord] = field(default_factory=list)
    agent: str | None = None
    """All of this agent's turns from `since` on."""
    since: float = float("inf")
    roles: dict[str, Role] = field(default_factory=dict)
    children: dict[str, float] = field(default_factory=dict)
    """Turns whose clock was behind their parent's, each with its new position."""

    def __bool__(self) -> bool:
        return bool(self.turns or self.agent)


def after_request(
    connection: Connection, clues: Clues, record: TurnRecord, published: list[str], *, agent_changed: bool
) -> RedoError:
    """Call it before the turn is stored."""
    redo = RedoError()
    if record.role == "side":
        return redo
    # One shared greeting does not show that a turn with an earlier clock follows this one.
    is_greeting = clues.is_fresh and not clues.is_distinctive
    _add_children(connection, redo, record, clues.history_key(), needs_id=is_greeting)
    if not turns.any_later(connection, record.time):
        return redo
    redo.since = record.time
    redo.turns += _seekers(connection, record, published)
    redo.turns += turns.loosely_placed(connection, record.origin, record.time, record.time + QUOTED_WITHIN)
    last = (
        turns.last_main(connection, record.session) if record.role == "main" else turns.head(connection, record.thread)
    )
    if last and last.time > record.time:
        redo.turns.append(last)
    if not record.agent_id or not agents.has_turn_after(connection, record.agent_id, record.time):
        return redo
    # A healthy turn that teaches its agent nothing changes no later turn, only what a later finding cites.
    if agent_changed or record.incidents or agents.has_finding_after(connection, record.agent_id, record.time):
        redo.agent = record.agent_id
    return redo


def after_reply(
    connection: Connection, record: TurnRecord, reply_id: str, published: list[str], *, agent_changed: bool
) -> RedoError:
    redo = RedoError()
    if reply_id:
        _add_children(connection, redo, record, keys.reply(reply_id))
    if not turns.any_later(connection, record.time):
        return redo
    redo.turns += _seekers(connection, record, published)
    if record.purpose in ("summary", ABOUT_IT):
        redo.turns += turns.loosely_placed(connection, record.origin, record.time, record.time + DAY)
    if agent_changed and record.agent_id and agents.has_turn_after(connection, record.agent_id, record.time):
        redo.agent, redo.since = record.agent_id, record.time + TICK
    return redo


def _seekers(connection: Connection, record: TurnRecord, published: list[str]) -> list[TurnRecord]:
    later = links.Scope(since=record.time + TICK, named=record.named)
    return links.with_any(connection, map(keys.wanted, published), later)


def _add_children(
    connection: Connection, redo: RedoError, record: TurnRecord, key: str, *, needs_id: bool = False
) -> None:
    if needs_id and not record.session_key:
        return
    behind = links.Scope(record.time - CLOCK_STEP, record.time, record.named)
    for child in links.newest(connection, keys.orphan(key), behind):
        must_agree = needs_id or (child.session_key and record.session_key)
        if child.id != record.id and (child.session_key == record.session_key or not must_agree):
            redo.turns.append(child)
            redo.children[child.id] = record.time + 2 * TICK


class Backlog:
    """The exchanges that wait to be audited in one transaction, the earliest first."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._redos: Counter[str] = Counter()
        self.roles: dict[str, Role] = {}
        self.latest = 0.0
        self.has_rewound = False

    def __bool__(self) -> bool:
        return bool(self._heap)

    def push(self, position: float, exchange: str) -> None:
        self.latest = max(self.latest, position) if self._heap else position
        heapq.heappush(self._heap, (position, exchange))

    def pop(self) -> tuple[float, str]:
        return heapq.heappop(self._heap)

    def may_redo(self, exchange: str) -> bool:
        return self._redos[exchange] < _MOST_REDOS

    def redo(self, connection: Connection, exchange: str, redo: RedoError) -> None:
        """Undo the turns, and queue them."""
        self._redos[exchange] += 1
        self.has_rewound = True
        # A reply that entered a history is the last word on its turn.
        self.roles |= {turn: role for turn, role in redo.roles.items() if self.roles.get(turn) != "main"}
        since = min(redo.since, *(turn.time for turn in redo.turns), float("inf"))
        undone = rewinding.rewind(connection, since, agents=[redo.agent] if redo.agent else [], of=redo.turns)
        moved = _moved(undone, redo.children)
        for turn in undone:
            if turn.id in moved:
                exchanges.set_position(connection, turn.id, moved[turn.id])
            self.push(moved.get(turn.id, turn.time), turn.id)


def _moved(undone: Iterable[rewinding.Undone], children: dict[str, float]) -> dict[str, float]:
    """The children's new positions, and those of the turns that plainly follow them."""
    moved = dict(children)
    for turn in undone:
        if turn.parent in moved and turn.link in ("history", "explicit link") and turn.id not in moved:
            moved[turn.id] = max(turn.time, moved[turn.parent] + 2 * TICK)
    return moved
