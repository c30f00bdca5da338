"""Decides which earlier turn a request continues. The system prompt alone never decides: it is the thing under test."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ...core.harnesses import KEY_SIZE, general, profile_of
from ...core.turn import Role, TurnRecord
from ...store import turns
from ...store.database import Connection
from .clues import Clues, agent_key, id_key, reply_key, speaker_key, wanted

CLOCK_SKEW = 300
"""How far, in seconds, a turn's clock may be behind that of the turn that it plainly continues."""

_RECENT = 40


@dataclass
class Placement:
    role: Role
    parent: TurnRecord | None = None
    link: str = ""
    relation: Literal["continues", "forks", "joins"] = "continues"
    """The parent's thread goes on; or a new one starts with its state; or a new one only shares its session."""
    marks: list[str] = field(default_factory=list)
    purpose: str = ""
    wants: list[str] = field(default_factory=list)
    """Keys that it looked for and did not find."""


class Lineage:
    """The search for one request's place."""

    def __init__(self, connection: Connection, clues: Clues, time: float) -> None:
        self._connection, self._clues, self._reading, self._time = connection, clues, clues.reading, time
        self._wants: list[str] = []

    def place(self) -> Placement:
        if self._reading.role == "side":
            placement = self._beside(self._reading.purpose)
        elif self._reading.role == "subagent":
            placement = self._explicit() or self._by_history() or self._own_thread() or self._under_parent()
        else:
            found = self._explicit() or self._by_history() or self._by_id() or self._by_summary() or self._repeat()
            placement = self._second_thoughts(found or self._by_task() or Placement("main"))
        placement.wants = self._wants
        return placement

    def _find(self, key: str, most: int = 24, *, skew: float = 0) -> list[TurnRecord]:
        return turns.by_key(self._connection, key, self._time + skew, most)

    def _last(self, key: str) -> TurnRecord | None:
        return next(iter(self._find(key, 1)), None)

    @cached_property
    def _same_id(self) -> TurnRecord | None:
        """The last main turn that carried this session id."""
        if not self._reading.session_key:
            return None
        key = id_key(self._reading.session_key)
        found = self._last(key)
        if found is None:
            self._wants.append(key)
        return found

    @cached_property
    def _recent(self) -> list[TurnRecord]:
        return turns.recent(self._connection, self._time, _RECENT)

    def _is_head(self, turn: TurnRecord) -> bool:
        head = turns.head(self._connection, turn.thread)
        return head is not None and head.id == turn.id

    def _could_be(self, other: TurnRecord) -> bool:
        reading = self._reading
        if reading.role == "subagent" and other.role != "subagent":
            return False
        if reading.agent and other.agent and reading.agent != other.agent:
            return False
        if not self._same_harness(other):
            return False
        if not other.session_key or not reading.session_key or self._shares_id(other):
            return True
        # A new id may be a fork by the same program, but an id that has a thread of its own is not.
        return self._same_id is None and bool(other.version) == bool(reading.version)

    def _same_harness(self, other: TurnRecord) -> bool:
        reading = self._reading
        if reading.general or other.harness == general.NAME:
            return True
        return other.harness in (reading.harness, reading.inside) or profile_of(other.harness).traits.nests

    def _follow(self, parent: TurnRecord, link: str, *marks: str) -> Placement:
        key = self._reading.session_key
        forked = bool(key and parent.session_key and key != parent.session_key and parent.role == "main")
        if forked and link == "history":
            return Placement(parent.role, parent, link, "forks", [*marks, "fork"])
        return Placement(parent.role, parent, link, marks=list(marks))

    def _explicit(self) -> Placement | None:
        if not (previous_id := self._clues.call.previous_id):
            return None
        found = self._find(reply_key(previous_id), 1, skew=CLOCK_SKEW)
        if not found:
            self._wants.append(reply_key(previous_id))
        usable = found and found[0].role != "side" and self._could_be(found[0])
        return self._follow(found[0], "explicit link") if usable else None

    def _by_history(self) -> Placement | None:
        """The whole history before one of its replies; failing that its end, since harnesses drop and rewrite."""
        clues = self._clues
        for at in clues.replies:
            parent = self._best(at, clues.history_key(at), self._matches_whole, skew=CLOCK_SKEW)
            if parent is None and at == clues.replies[0]:
                self._wants.append(clues.history_key(at))
            parent = parent or self._best(at, clues.exchange_key(at), self._matches_end)
            parent = parent or self._best(at, clues.tail_key(at), self._matches_end)
            if parent:
                return self._follow(
                    parent, "history", *(["gap"] if clues.skips_turns(at) and self._is_head(parent) else [])
                )
        return self._by_sibling()

    def _by_sibling(self) -> Placement | None:
        """The turn before was never seen, but another followed it too, such as a heartbeat that history drops."""
        clues = self._clues
        if clues.is_fresh or (len(clues.replies) < 2 and not self._reading.agent):
            return None
        siblings = self._find(wanted(clues.history_key(clues.replies[0])))
        alike = (s for s in siblings if self._could_be(s) and s.session_key == self._reading.session_key)
        sibling = next((s for s in alike if s.role != "side" and clues.said[clues.replies[0]].key in s.sketch), None)
        return self._follow(sibling, "history") if sibling else None

    def _matches_whole(self, other: TurnRecord, at: int) -> bool:
        """Many conversations open alike, so an opening counts only with the same id, or the same reply and no gap."""
        clues = self._clues
        if at == 0 or self._shares_id(other) or at != clues.replies[-1] or at >= 4:
            return at > 0
        return clues.repeats_reply(other, at) and (not clues.skips_turns(at) or other.opening == clues.opening)

    def _matches_end(self, other: TurnRecord, at: int) -> bool:
        """A few shared messages are weak evidence, and do not outweigh another id, or a gap and another prompt."""
        clues = self._clues
        if not self._shares_id(other):
            other_id = other.session_key and self._reading.session_key
            if other_id or (clues.skips_turns(at) and other.opening != clues.opening):
                return False
        if at == 0:
            return bool(other.reply) and clues.repeats_reply(other, at) and self._is_head(other)
        return clues.overlap(other, at) > 0.5 and clues.repeats_reply(other, at)

    def _shares_id(self, other: TurnRecord) -> bool:
        return bool(other.session_key) and other.session_key == self._reading.session_key

    def _best(
        self, at: int, key: str, matches: Callable[[TurnRecord, int], bool], skew: float = 0
    ) -> TurnRecord | None:
        clues = self._clues
        found = [other for other in self._find(key, skew=skew) if matches(other, at) and self._could_be(other)]
        if len(found) < 2:
            return next(iter(found), None)
        # Look-alike conversations. Here the prompt may break the tie, since choosing the wrong one would cry wolf.
        return max(
            found,
            key=lambda other: (
                other.time <= self._time,
                other.session_key == self._reading.session_key,
                clues.repeats_reply(other, at),
                other.opening == clues.opening,
                self._is_head(other),
                clues.same_opening(other),
            ),
        )

    def _by_id(self) -> Placement | None:
        last, clues = self._same_id, self._clues
        if last is None:
            return None
        if self._reading.reset and (len(last.sketch) > KEY_SIZE or (last.kind == "human" and not last.error)):
            return Placement("main")
        if clues.is_fresh and not self._reading.summary and not clues.call.previous_id:
            if found := self._by_task():
                return found
            if not clues.same_opening(last) and not last.error and last.sketch != clues.sketch:
                return self._by_summary() or Placement("subagent", last, "session id", "joins")
        return self._follow(last, "session id")

    def _by_summary(self) -> Placement | None:
        """A compaction with no id: the summariser's reply turns up at the start of the next history."""
        for summariser in self._recent:
            if summariser.purpose == "summary" and self._clues.quotes(summariser.reply, 40):
                source = (
                    summariser if summariser.role == "main" else turns.get(self._connection, summariser.parent or "")
                )
                if source and source.role == "main" and self._could_be(source):
                    return Placement("main", source, "summary", marks=["compaction"])
        reading = self._reading
        if reading.summary and reading.agent and not reading.session_key:
            if last := self._last(key := agent_key(reading.harness, reading.agent)):
                return Placement("main", last, "same agent")
            self._wants.append(key)
        return None

    def _repeat(self) -> Placement | None:
        """A first turn that is tried again, or one more heartbeat of an agent that nobody talks to."""
        clues, reading = self._clues, self._reading
        for other in self._find(clues.history_key()):
            if other.error and other.opening == clues.opening and self._could_be(other) and self._is_head(other):
                return self._follow(other, "retry") if other.session_key == reading.session_key else None
        if reading.agent and clues.is_unattended:
            last = self._last(agent_key(reading.harness, reading.agent, unattended=True))
            if last and self._is_head(last):
                return Placement("main", last, "same agent")
        return None

    def _by_task(self) -> Placement | None:
        """A history that opens with what another agent just passed to a tool."""
        parent = self._last(self._clues.task_key()) if self._clues.is_fresh and self._clues.said else None
        if parent and self._time - parent.time < 3600 and not self._clues.same_opening(parent):
            return Placement("subagent", parent, "task", "joins")
        return None

    def _own_thread(self) -> Placement | None:
        reading = self._reading
        last = self._last(id_key(reading.session_key, reading.agent)) if reading.session_key and reading.agent else None
        return self._follow(last, "agent id") if last else None

    def _under_parent(self) -> Placement:
        if self._same_id:
            return Placement("subagent", self._same_id, "session id", "joins")
        reading = self._reading
        last = self._last(agent_key(reading.harness, reading.agent))
        return self._by_task() or Placement("subagent", last, "same agent" if last else "", "joins")

    def _beside(self, purpose: str) -> Placement:
        parent, link = self._same_id, "session id"
        if parent is None and (found := self._by_history()):
            parent, link = found.parent, "history"
        if parent is None:
            quoted = (
                t
                for t in self._recent
                if t.role == "main" and (self._clues.quotes(t.said, 16) or self._clues.quotes(t.reply, 24))
            )
            parent, link = next(quoted, None), "quotation"
        return Placement("side", parent, link if parent else "", "joins", purpose=purpose)

    def _second_thoughts(self, placement: Placement) -> Placement:
        """With no profile, other instructions on the same history may mean a chore or another speaker."""
        clues, parent = self._clues, placement.parent
        if not self._reading.general:
            return placement
        if parent and placement.relation == "continues" and clues.same_opening(parent):
            placement.purpose = clues.chore if clues.chore == "summary" else ""
            return placement
        if clues.chore and not clues.call.tools and placement.link != "summary":
            beside = self._beside(clues.chore)
            if beside.parent and not clues.same_opening(beside.parent):
                return beside
        if parent and placement.relation == "continues":
            if earlier := self._last(speaker_key(parent.session, clues.opening)):
                return Placement(parent.role, earlier, "handoff", marks=["handoff"])
            if clues.follows_handoff(parent):
                turns.publish(self._connection, parent, [speaker_key(parent.session, parent.opening)])
                return Placement(parent.role, parent, "handoff", "joins", ["handoff"])
        return placement
