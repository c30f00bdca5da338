"""Keeps the result the same in whatever order calls arrive: turns that a late one could explain are placed again."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ...core.harnesses import general
from ...core.records.turn import Role, TurnRecord
from ...core.texts.text import squeeze
from ...store.decided import assignments
from ...store.derived import agents, links, rewinding, turns
from ...store.engine.database import Connection
from ...store.evidence import exchanges
from ..threads import keys
from ..threads.clues import Clues
from ..threads.earlier import CLOCK_STEP, DAY, QUOTED_WITHIN
from ..threads.placement import ABOUT_IT

TICK = 1e-6


@dataclass
class Redo:
    """Turns that were placed without what is now known."""

    turns: list[TurnRecord] = field(default_factory=list)
    since: float = math.inf
    """Their sessions are undone from this time on, or else from the first of them."""
    roles: dict[str, Role] = field(default_factory=dict)
    children: dict[str, float] = field(default_factory=dict)
    """Turns whose clock was behind their parent's, each with its new position."""


def after_request(connection: Connection, clues: Clues, record: TurnRecord, published: list[str]) -> Redo:
    """Call it before the turn is stored."""
    if record.role == "side":
        return Redo()
    # One shared greeting does not show that a turn with an earlier clock follows this one.
    is_greeting = clues.is_fresh and not clues.is_distinctive
    children = _children(connection, record, clues.history_key(), needs_id=is_greeting)
    if not turns.any_later(connection, record.time):
        return _redo(record, children, [])
    later = _seekers(connection, record, published)
    loose = turns.loosely_placed(connection, record.origin, record.time, record.time + QUOTED_WITHIN)
    later += filter(_may_rest_on_a_quotation, loose)
    last = turns.head(connection, record.thread)
    if record.role == "main":
        last = turns.last_main(connection, record.session)
    if last and last.time > record.time:
        later.append(last)
    return replace(_redo(record, children, later), since=record.time)


def _may_rest_on_a_quotation(turn: TurnRecord) -> bool:
    """A known harness's own session is placed by its keys. Doing each again would make a node's backlog quadratic."""
    if turn.role != "main" or turn.link or not turn.session_key:
        return True
    return turn.harness == general.NAME


def after_reply(connection: Connection, record: TurnRecord, reply_id: str, published: list[str]) -> Redo:
    children = _children(connection, record, keys.reply(reply_id)) if reply_id else []
    if not turns.any_later(connection, record.time):
        return _redo(record, children, [])
    later = _seekers(connection, record, published)
    later += _answers_to(connection, record)
    if record.purpose in ("summary", ABOUT_IT):
        later += turns.loosely_placed(connection, record.origin, record.time, record.time + DAY)
    return _redo(record, children, later)


def _answers_to(connection: Connection, record: TurnRecord) -> list[TurnRecord]:
    """Turns of other sessions that may go on with this one's run: they were told its reply, or woken by its silence."""
    if record.role == "side" or record.calls or record.has_failed:
        return []
    ending = squeeze(record.reply or "")[:80]
    following = turns.just_after(connection, record.time, record.time + QUOTED_WITHIN)
    others = (turn for turn in following if turn.session != record.session)
    if not ending:
        return [turn for turn in others if turn.origin == record.origin][:1] if record.error is None else []
    return [turn for turn in others if ending in squeeze(turn.said)][:1]


def _redo(record: TurnRecord, children: list[TurnRecord], later: list[TurnRecord]) -> Redo:
    return Redo(children + later, children={child.id: record.time + 2 * TICK for child in children})


def _seekers(connection: Connection, record: TurnRecord, published: list[str]) -> list[TurnRecord]:
    later = links.Scope(since=record.time + TICK, named=record.named)
    return links.with_any(connection, map(keys.wanted, published), later)


def _children(connection: Connection, record: TurnRecord, key: str, *, needs_id: bool = False) -> list[TurnRecord]:
    """Turns with an earlier clock that plainly follow this one."""
    if needs_id and not record.session_key:
        return []
    behind = links.Scope(record.time - CLOCK_STEP, record.time, record.named)
    found = []
    for child in links.newest(connection, keys.orphan(key), behind):
        must_agree = needs_id or (child.session_key and record.session_key)
        if child.id != record.id and (child.session_key == record.session_key or not must_agree):
            found.append(child)
    return found


class Backlog:
    """The exchanges that wait to be placed in one transaction, the earliest first."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._asked: set[tuple[object, ...]] = set()
        self._undone_sessions: dict[str, tuple[float, str]] = {}
        """When each entered the store, and one of its turns."""
        self.roles: dict[str, Role] = {}
        """What later evidence has shown."""
        self.latest = 0.0
        self.has_rewound = False
        self.arrived: set[str] = set()
        """The calls that have just come through the proxy or a followed file, and are not imported or done again."""
        self.stale: dict[str, tuple[float, float]] = {}
        """For each agent, the times of its first and last turn that came late or was undone."""

    def __bool__(self) -> bool:
        return bool(self._heap)

    def push(self, position: float, exchange: str) -> None:
        self.latest = max(self.latest, position) if self._heap else position
        heapq.heappush(self._heap, (position, exchange))

    def pop(self) -> tuple[float, str]:
        return heapq.heappop(self._heap)

    def news_among(self, roles: dict[str, Role]) -> dict[str, Role]:
        """A turn may go from unknown to side call, and from that to main: a reply in a history is the last word."""
        return {turn: role for turn, role in roles.items() if self.roles.get(turn) not in (role, "main")}

    def unasked(self, record: TurnRecord, redo: Redo) -> Redo | None:
        """A turn in one place has another done again only once, since a second time could tell that one nothing new."""
        asked = {(record.id, record.parent, record.role, record.ended, turn.id) for turn in redo.turns}
        if asked <= self._asked:
            return None
        self._asked |= asked
        return redo

    def note_if_late(self, connection: Connection, record: TurnRecord) -> None:
        if record.agent_id and agents.has_turn_after(connection, record.agent_id, record.time):
            self._note_stale(record.agent_id, record.time)

    def _note_stale(self, agent: str, time: float) -> None:
        first, last = self.stale.get(agent, (time, time))
        self.stale[agent] = min(first, time), max(last, time)

    def redo(self, connection: Connection, redo: Redo) -> None:
        """Undo the turns, and queue them."""
        self.has_rewound = True
        self.roles |= self.news_among(redo.roles)
        stored = rewinding.stored_since(connection, {turn.session for turn in redo.turns})
        undone = rewinding.rewind(connection, min([redo.since, *(turn.time for turn in redo.turns)]), redo.turns)
        moved = _moved(undone, redo.children)
        for turn in undone:
            if turn.id in moved:
                exchanges.set_position(connection, turn.id, moved[turn.id])
            if turn.agent_id:
                self._note_stale(turn.agent_id, turn.time)
            if turn.session in stored:
                self._undone_sessions.setdefault(turn.session, (stored[turn.session], turn.id))
            self.push(moved.get(turn.id, turn.time), turn.id)

    def keep_session_ids(self, connection: Connection) -> None:
        """Of sessions that have turned out to be one, the first in the store keeps its id, since people link to it."""
        for former, (stored, _) in self._undone_sessions.items():
            rewinding.set_stored_since(connection, former, stored)
        for former, (stored, exchange) in self._undone_sessions.items():
            turn = turns.get(connection, exchange)
            if turn is None or turn.session is None or turn.role != "main":
                continue
            if turns.session_progress(connection, former) is not None:
                continue
            gone, survivor = former, turn.session
            if stored < rewinding.stored_since(connection, [survivor])[survivor]:
                gone, survivor = survivor, former
                _rename(connection, gone, survivor)
                rewinding.set_stored_since(connection, survivor, stored)
            rewinding.hand_on_decisions(connection, gone, survivor)
            assignments.apply_to_session(connection, survivor)


def _rename(connection: Connection, session: str, new_id: str) -> None:
    rewinding.rename_session(connection, session, new_id)
    for turn in turns.of_session(connection, new_id):
        if turn.thread == turn.id:
            links.publish(connection, turn, [keys.speakers(new_id)])


def _moved(undone: Iterable[rewinding.Undone], children: dict[str, float]) -> dict[str, float]:
    """The children's new positions, and those of the turns that plainly follow them."""
    moved = dict(children)
    for turn in undone:
        if turn.parent in moved and turn.link in ("history", "explicit link") and turn.id not in moved:
            moved[turn.id] = max(turn.time, moved[turn.parent] + 2 * TICK)
    return moved
