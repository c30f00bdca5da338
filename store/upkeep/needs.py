"""Which old turns and findings must outlast retention, because an open incident or a live thread needs them."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from .. import tables
from . import deletion

DAY = 86_400

_LIVE = {"main": 7 * DAY, "subagent": DAY}
"""How long after its last turn a thread is expected to go on."""
_QUOTED_ID = re.compile(rb'"([\w-]{1,64})"')
_BATCH = 500

_turn, _finding, _session = tables.turns.c, tables.findings.c, tables.sessions.c
_other = tables.turns.alias().c


class Needs:
    """Turns and findings both go by their ids. A turn from the cutoff on stays anyway, and need not be listed."""

    def __init__(self, connection: Connection, cutoff: float, now: float) -> None:
        self.ids: set[str] = set()
        self._cutoff, self._seen_until = cutoff, _last_time(connection)
        live = [and_(_turn.role == role, _turn.time > now - seconds) for role, seconds in _LIVE.items()]
        lasting = or_(_finding.resolved.is_(None), _finding.resolved >= cutoff)
        to_be_told = select(tables.outbox.c.finding).where(tables.outbox.c.status == "pending")
        self._add(connection, connection.scalars(select(_finding.id).where(lasting).union(to_be_told)).all())
        self._add(connection, _of_heads(connection, or_(_turn.time >= cutoff, *live)))
        self._add(connection, self._of_turns(connection, _turn.time >= cutoff))

    def catch_up(self, connection: Connection) -> None:
        """Add what the turns need that have been audited since."""
        since, self._seen_until = self._seen_until, _last_time(connection)
        if self._seen_until > since:
            self._add(connection, connection.scalars(select(_finding.id).where(_finding.opened > since)).all())
            self._add(connection, _of_heads(connection, _turn.time > since))
            self._add(connection, self._of_turns(connection, _turn.time > since))

    def _add(self, connection: Connection, roots: Iterable[str | None]) -> None:
        waiting = set(filter(None, roots)) - self.ids
        while waiting:
            self.ids |= waiting
            further = (name for batch in batched(waiting, _BATCH) for name in self._needed_by(connection, batch))
            waiting = set(filter(None, further)) - self.ids

    def _needed_by(self, connection: Connection, ids: tuple[str, ...]) -> Iterator[str | None]:
        for turn, evidence in connection.execute(select(_finding.turn, _finding.evidence).where(_finding.id.in_(ids))):
            yield from (turn, evidence.get("last_whole_turn"))
        old = and_(_turn.id.in_(ids), _turn.time < self._cutoff)
        yield from self._of_turns(connection, old)
        opened_here = and_(_finding.session.is_not_distinct_from(_turn.session), _finding.turn == _turn.id)
        yield from connection.scalars(select(_finding.id).join(tables.turns, opened_here).where(old)).all()

    def _of_turns(self, connection: Connection, chosen: ColumnElement[bool]) -> Iterator[str | None]:
        """A call that names an earlier reply sends only what is new, so its prompt may lie anywhere up its chain."""
        is_inherited = chosen, _turn.link == "explicit link", _other.id == _turn.parent
        yield from connection.scalars(select(_other.id).where(*is_inherited, _other.time < self._cutoff)).all()
        is_last = _other.session == _session.id, _other.role == "main", _other.number == _session.turns
        of_chosen = _session.id.in_(select(_turn.session).where(chosen)), _session.updated < self._cutoff
        yield from connection.scalars(select(_other.id).where(*is_last, *of_chosen)).all()


def _last_time(connection: Connection) -> float:
    return connection.scalar(select(func.max(_turn.time))) or 0


def _of_heads(connection: Connection, chosen: ColumnElement[bool]) -> Iterator[str | None]:
    went_on = select(_other.id).where(_other.thread == _turn.thread, _other.time > _turn.time).exists()
    heads = select(_turn.id, _turn.parent, _turn.memory).where(chosen, _turn.thread.is_not(None), ~went_on)
    for batch in batched(connection.execute(heads).all(), _BATCH):
        for head in batch:
            # If history drops the last turn, as it does a heartbeat, the next one continues its parent.
            yield from (head.id, head.parent)
        # The detectors remember the last whole turn of an anchor, and findings that were accepted since the last turn.
        for memory in deletion.contents(connection, {bytes.fromhex(head.memory) for head in batch}):
            yield from (found.decode() for found in _QUOTED_ID.findall(memory))
