"""Looks up the turns that a request may follow, by key and by time. All the I/O of threading is here."""

import math
from functools import cached_property

from ...core.records.turn import TurnRecord
from ...store.derived import links, prompts, turns
from ...store.engine.database import Connection
from . import keys
from .clues import Clues

HOUR = 3600
DAY = 24 * HOUR
CLOCK_STEP = DAY
"""How far a turn's clock may be behind that of the turn that it plainly continues."""
QUOTED_WITHIN = 600
"""For so many seconds after a turn, a call that quotes it may be a chore about it."""


class Earlier:
    def __init__(self, connection: Connection, clues: Clues, time: float) -> None:
        self.connection, self.time = connection, time
        self._clues = clues
        self.sought: list[str] = []
        """The keys that were looked up. A turn that comes late with one of them may change the result."""
        self.orphaned: list[str] = []
        """The keys that the very turn before must have, and no turn has."""

    def _scope(self, within: float, ahead: float) -> links.Scope:
        return links.Scope(max(self.time - within, 0), self.time + ahead, self._clues.request.agent)

    def find(self, key: str, *, within: float = math.inf, ahead: float = 0, most: int = links.FEW) -> list[TurnRecord]:
        """The newest first."""
        self.sought.append(key)
        return links.newest(self.connection, key, self._scope(within, ahead), most)

    def last(self, key: str, *, within: float = math.inf, ahead: float = 0) -> TurnRecord | None:
        return next(iter(self.find(key, within=within, ahead=ahead, most=1)), None)

    def alike(self, key: str, *, ahead: float = 0) -> list[TurnRecord]:
        """Like `find`. Where a crowd shares the key, the likeliest of the last day's are added."""
        found = self.find(key, ahead=ahead)
        if len(found) < links.FEW:
            return found
        own = {"session_key": self._clues.reading.session_key, "opening": self._clues.opening}
        return links.likeliest(self.connection, key, self._scope(DAY, 0), **own) + found

    def with_any(self, some_keys: list[str], *, within: float, ahead: float = 0) -> list[TurnRecord]:
        """The newest first. These keys are too many to note as sought: a late turn finds their seekers by time."""
        return links.newest_with_any(self.connection, some_keys, self._scope(within, ahead))

    def get(self, turn: str | None) -> TurnRecord | None:
        return turns.get(self.connection, turn) if turn else None

    def prompt_of(self, turn: TurnRecord) -> str:
        return "\n".join(text for part, text in prompts.load(self.connection, turn.prompt) if part.owner == "operator")

    def head(self, turn: TurnRecord) -> TurnRecord:
        """The last turn so far of a turn's thread."""
        return turns.head(self.connection, turn.thread, max(self.time, turn.time)) or turn

    def is_head(self, turn: TurnRecord) -> bool:
        return self.head(turn).id == turn.id

    @cached_property
    def same_id(self) -> TurnRecord | None:
        """The last main turn that carried this request's session id."""
        session_key = self._clues.reading.session_key
        return self.last(keys.session_id(session_key)) if session_key else None
