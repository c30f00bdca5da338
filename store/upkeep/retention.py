"""Drops the oldest calls, by age and by size, but never what an open incident or a live thread needs."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any

from sqlalchemy import Connection, Row, func, select

from ...core import limits
from ...core.settings import Settings
from .. import tables
from ..derived import agents, ledgers, search
from ..engine.database import Database
from ..engine.spells import Spells
from . import deletion, sweeping
from .needs import DAY, Needs

_HEADROOM = 0.9
"""A store over its limit is cut to this share of it, so that it is not rewritten at every check."""
_STEP = 25
"""So many calls or findings go at a time."""

_turn, _finding, _exchange, _word = tables.turns.c, tables.findings.c, tables.exchanges.c, tables.words.c


@dataclass
class Pruned:
    exchanges: int = 0
    sessions: int = 0
    findings: int = 0
    pieces: int = 0
    spared: int = 0
    """Exchanges that were due to go, but are needed."""
    size_before: int = 0
    size_after: int = 0
    problem: str | None = None


def prune(database: Database, settings: Settings, *, dry_run: bool = False, now: float | None = None) -> Pruned:
    """A dry run does the same work and rolls it back, so its counts are exact."""
    spells = Spells(database, pause=lambda: None, dry_run=dry_run)
    pruned = _prune(spells, settings, time.time() if now is None else now)
    if not dry_run:
        pruned.problem = deletion.compact(database)
        with database.read() as connection:
            pruned.size_after = size(connection)
    return pruned


def prune_gently(database: Database, settings: Settings, pause: Callable[[], object]) -> Pruned:
    """Pauses after each spell of writing, and leaves out the rewrite of the file, which would stop the audit."""
    pruned = _prune(Spells(database, pause=pause), settings, time.time())
    if pruned.exchanges or pruned.pieces:
        deletion.shrink_file(database, pause)
    return pruned


def _prune(spells: Spells, settings: Settings, now: float) -> Pruned:
    with spells.working():
        pruned = Pruned(size_before=_size_now(spells))
        if settings.retention_days:
            _drop_before(spells, now - settings.retention_days * DAY, now, pruned)
        pruned.pieces += sweeping.sweep(spells)
        if settings.retention_mb and _size_now(spells) > settings.retention_mb * limits.MB:
            _shrink(spells, settings.retention_mb * limits.MB * _HEADROOM, now, pruned)
        pruned.size_after = _size_now(spells)
    return pruned


def _size_now(spells: Spells) -> int:
    with spells.reader() as connection:
        return size(connection)


def size(connection: Connection) -> int:
    """The bytes in use. Only SQLite shows a deletion in its size at once, so elsewhere the captured data is summed."""
    if connection.dialect.name == "sqlite":
        names = "page_count", "freelist_count", "page_size"
        pages, free, each = (int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()) for name in names)
        return (pages - free) * each
    columns = tables.pieces.c.data, _exchange.request_body, _exchange.request_headers, _exchange.response_headers
    return sum(connection.scalar(select(func.sum(func.length(column)))) or 0 for column in columns)


def _shrink(spells: Spells, target: float, now: float, pruned: Pruned) -> None:
    """Calls share their pieces, so what a cut frees is known only after it. Each takes half of what seems needed."""
    with spells.reader() as connection:
        times = connection.scalars(select(_exchange.time).order_by(_exchange.time)).all()
    cut = 0
    while cut < len(times) and (used := _size_now(spells)) > target:
        cut += math.ceil(max((len(times) - cut) * (1 - target / used) / 2, len(times) / 25))
        before = pruned.exchanges
        _drop_before(spells, times[cut] if cut < len(times) else math.inf, now, pruned)
        pruned.pieces += sweeping.sweep(spells) if pruned.exchanges > before else 0


def _drop_before(spells: Spells, cutoff: float, now: float, pruned: Pruned) -> None:
    """A run that is cut short leaves a sound store, and the next one goes on from there."""
    calls = tables.exchanges.outerjoin(tables.turns, _turn.id == _exchange.id)
    query = select(_exchange.id, _turn.session, _turn.role, _turn.number).select_from(calls)
    query = query.where(func.coalesce(_turn.time, _exchange.time) < cutoff).order_by(_turn.session, _exchange.time)
    with spells.reader() as connection:
        old = connection.execute(query).all()
        if not old:
            return
        needs = Needs(connection, cutoff, now)
        closed = connection.scalars(select(_finding.id).where(_finding.resolved < cutoff)).all()
    dropping, before = _Dropping(spells, needs, pruned), pruned.exchanges
    for batch in batched(closed, _STEP):
        dropping.findings(batch)
    for session, of_session in groupby(old, lambda call: call.session):
        dropping.calls(session, [call for call in of_session if call.id not in needs.ids])
    ledgers.drop_superseded(spells.writer())
    agents.forget_idle(spells.writer())
    deletion.delete_orphaned_alerts(spells.writer())
    pruned.spared = len(old) - (pruned.exchanges - before)


class _Dropping:
    def __init__(self, spells: Spells, needs: Needs, pruned: Pruned) -> None:
        self._spells, self._needs, self._pruned = spells, needs, pruned
        self._spell = -1

    def _writer(self) -> Connection:
        connection = self._spells.writer()
        if self._spell != self._spells.count:
            self._spell = self._spells.count
            self._needs.catch_up(connection)
        return connection

    def findings(self, ids: Sequence[str]) -> None:
        connection = self._writer()
        doomed = set(ids) - self._needs.ids
        deletion.delete_findings(connection, doomed)
        self._pruned.findings += len(doomed)

    def calls(self, session: str | None, calls: list[Row[Any]]) -> None:
        if session and calls:
            self._words(session, {call.id for call in calls})
        for batch in batched(calls, _STEP):
            connection = self._writer()
            doomed = [call for call in batch if call.id not in self._needs.ids]
            deletion.delete_exchanges(connection, [call.id for call in doomed])
            self._pruned.exchanges += len(doomed)
            if session:
                self._mend_session(connection, session, [call.number for call in doomed if call.role == "main"])

    def _words(self, session: str, doomed: set[str]) -> None:
        """Keep only the search words of the turns that will be left."""
        own = select(_turn.id).where(_turn.session == session)
        if self._writer().scalar(own.offset(len(doomed)).limit(1)) is None:
            stale = self._writer().scalars(select(_word.word).where(_word.session == session)).all()
        else:
            with self._spells.reader() as connection:
                stale = _words_only_of(connection, session, doomed)
        for batch in batched(stale, 500):
            self._writer().execute(tables.words.delete().where(_word.session == session, _word.word.in_(batch)))

    def _mend_session(self, connection: Connection, session: str, numbers: list[int]) -> None:
        """Let the timeline show each turn after a gap."""
        own = _turn.session == session
        if connection.scalar(select(_turn.id).where(own).limit(1)) is None:
            deletion.forget_session(connection, session)
            self._pruned.sessions += 1
            return
        after_gap = own, _turn.role == "main", _turn.number.in_([number + 1 for number in numbers])
        connection.execute(tables.turns.update().where(*after_gap).values(notable=True))


def _words_only_of(connection: Connection, session: str, doomed: set[str]) -> list[bytes]:
    main = select(_turn.id, _turn.said, _turn.reply, _turn.prompt).where(_turn.session == session, _turn.role == "main")
    left = [turn for turn in connection.execute(main) if turn.id not in doomed]
    parts = deletion.listed_parts(connection, {bytes.fromhex(turn.prompt) for turn in left})
    anchors = deletion.contents(connection, {bytes.fromhex(part.address) for part in parts if part.owner == "operator"})
    texts = {text for turn in left for text in (turn.said, turn.reply) if text} | {text.decode() for text in anchors}
    stale = set(map(bytes, connection.scalars(select(_word.word).where(_word.session == session))))
    for text in texts:
        stale -= search.words_of(text)
    return sorted(stale)


def horizons(connection: Connection, sessions: Collection[str] | None = None) -> dict[str, float]:
    """For each session that has lost turns, the first moment after the last turn that follows a lost one.

    What was worked out up to there rests on calls that are gone, so a reanalysis must start there.
    """
    other = tables.turns.alias().c
    parent = select(other.id).where(other.id == _turn.parent)
    before = select(other.id).where(
        other.session == _turn.session, other.role == "main", other.number == _turn.number - 1
    )
    after_gap = (_turn.role == "main") & (_turn.number > 1) & ~before.exists()
    orphan = _turn.parent.is_not(None) & ~parent.exists()
    query = select(_turn.session, func.max(_turn.time)).where(_turn.session.is_not(None), after_gap | orphan)
    queries = [query] if sessions is None else [query.where(_turn.session.in_(some)) for some in batched(sessions, 500)]
    rows = (row for query in queries for row in connection.execute(query.group_by(_turn.session)))
    return {session: math.nextafter(time, math.inf) for session, time in rows}
