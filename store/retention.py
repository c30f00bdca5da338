"""Drops the oldest calls, by age and by size, but never what an open incident or a live thread needs."""

import logging
import math
import re
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any

from sqlalchemy import Connection, Row, func, select

from ..core import limits
from ..core.settings import Settings
from . import agents, deletion, search, tables
from .database import Database

DAY = 86_400

_LIVE = {"main": 7 * DAY, "subagent": DAY}
"""How long after its last turn a thread is expected to go on."""
_INTERVAL = 3600
_HEADROOM = 0.9
"""A store over its limit is cut to this share of it, so that it is not rewritten at every check."""
_QUOTED_ID = re.compile(rb'"([\w-]{1,64})"')

_turn, _finding, _exchange = tables.turns.c, tables.findings.c, tables.exchanges.c

log = logging.getLogger(__name__)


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


class Schedule:
    """Applies the settings when the auditor starts, and each hour from then on."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._due = -math.inf if settings.retention_days or settings.retention_mb else math.inf
        self._unfinished = False

    def tick(self) -> bool:
        """Returns whether any exchange went."""
        if time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + _INTERVAL
        try:
            pruned = prune(self._database, self._settings, always_compact=self._unfinished)
        except Exception as error:
            # Auditing matters more than tidying. The message is left out, since it may quote captured text.
            log.error("retention failed (%s). 'anchorwatch prune' shows why.", type(error).__name__)
            return False
        self._unfinished = pruned.problem is not None
        if pruned.problem:
            log.warning("%s", pruned.problem)
        return pruned.exchanges > 0


def prune(
    database: Database,
    settings: Settings,
    *,
    dry_run: bool = False,
    always_compact: bool = True,
    now: float | None = None,
) -> Pruned:
    """A dry run does the same work and rolls it back, so its counts are exact."""
    now = time.time() if now is None else now
    with database.write() as connection:
        pruned = Pruned(size_before=size(connection))
        if settings.retention_days:
            _drop_before(connection, now - settings.retention_days * DAY, now, pruned)
        if always_compact and not pruned.exchanges:
            pruned.pieces += deletion.sweep(connection)
        if settings.retention_mb and size(connection) > settings.retention_mb * limits.MB:
            _shrink(connection, settings.retention_mb * limits.MB * _HEADROOM, now, pruned)
        pruned.size_after = size(connection)
        if dry_run:
            connection.rollback()
    if not dry_run and (always_compact or pruned.exchanges or pruned.findings):
        pruned.problem = deletion.compact(database)
        with database.read() as connection:
            pruned.size_after = size(connection)
    return pruned


def size(connection: Connection) -> int:
    """The bytes in use. Only SQLite shows a deletion in its size at once, so elsewhere the captured data is summed."""
    if connection.dialect.name == "sqlite":
        names = "page_count", "freelist_count", "page_size"
        pages, free, each = (int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()) for name in names)
        return (pages - free) * each
    columns = tables.pieces.c.data, _exchange.request_body, _exchange.request_headers, _exchange.response_headers
    return sum(connection.scalar(select(func.sum(func.length(column)))) or 0 for column in columns)


def _shrink(connection: Connection, target: float, now: float, pruned: Pruned) -> None:
    """Calls share their pieces, so what a cut frees is known only after it. Each takes half of what seems needed."""
    times = connection.scalars(select(_exchange.time).order_by(_exchange.time)).all()
    cut = 0
    while cut < len(times) and (used := size(connection)) > target:
        cut += math.ceil(max((len(times) - cut) * (1 - target / used) / 2, len(times) / 25))
        _drop_before(connection, times[cut] if cut < len(times) else math.inf, now, pruned)


def _drop_before(connection: Connection, cutoff: float, now: float, pruned: Pruned) -> None:
    old = set(connection.scalars(select(_exchange.id).where(_exchange.time < cutoff)))
    if not old:
        return
    needs = _Needs(connection)
    needed = needs.closure(needs.roots(old, cutoff, now))
    doomed, findings = old - needed, needs.findings.keys() - needed
    deletion.delete_exchanges(connection, sorted(doomed))
    deletion.delete_findings(connection, findings)
    surviving = {turn.session for turn in needs.turns.values() if turn.id in needed}
    for session in {turn.session for turn in needs.turns.values() if turn.session and turn.id in doomed}:
        if session in surviving:
            _mend_session(connection, session)
        else:
            deletion.forget_session(connection, session)
            pruned.sessions += 1
    agents.forget_idle(connection)
    deletion.delete_orphaned_alerts(connection)
    pruned.exchanges += len(doomed)
    pruned.findings += len(findings)
    pruned.spared = len(old) - len(doomed)
    pruned.pieces += deletion.sweep(connection) if doomed else 0


class _Needs:
    """Which turns and findings must stay. Both go by their ids."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        names = "id", "time", "session", "thread", "role", "parent", "link", "memory"
        rows = connection.execute(select(*(_turn[name] for name in names)).order_by(_turn.time))
        self.turns = {row.id: row for row in rows}
        self._heads = {turn.thread: turn for turn in self.turns.values() if turn.thread}
        self._last = {turn.session: turn.id for turn in self.turns.values() if turn.role == "main"}
        found = connection.execute(select(_finding.id, _finding.turn, _finding.resolved, _finding.evidence))
        self.findings = {row.id: row for row in found}
        self._opened: dict[str, list[str]] = {}
        for finding in self.findings.values():
            self._opened.setdefault(finding.turn, []).append(finding.id)

    def roots(self, old: set[str], cutoff: float, now: float) -> Iterator[str | None]:
        yield from self.turns.keys() - old
        yield from (f.id for f in self.findings.values() if f.resolved is None or f.resolved >= cutoff)
        yield from self._connection.scalars(select(tables.outbox.c.finding).where(tables.outbox.c.status == "pending"))
        live = [head for head in self._heads.values() if head.id not in old or now - head.time < _LIVE[head.role]]
        for head in live:
            # If history drops the last turn, as it does a heartbeat, the next one continues its parent.
            yield from (head.id, head.parent)
        # The detectors remember the last whole turn of an anchor, and findings that were accepted since the last turn.
        for memory in deletion.contents(self._connection, {bytes.fromhex(head.memory) for head in live}):
            yield from (found.decode() for found in _QUOTED_ID.findall(memory))

    def closure(self, roots: Iterable[str | None]) -> set[str]:
        needed: set[str] = set()
        waiting = list(roots)
        while waiting:
            if (name := waiting.pop()) is None or name in needed:
                continue
            if finding := self.findings.get(name):
                needed.add(name)
                waiting += [finding.turn, finding.evidence.get("last_whole_turn")]
            elif turn := self.turns.get(name):
                needed.add(name)
                waiting += self._needed_by(turn)
        return needed

    def _needed_by(self, turn: Row[Any]) -> list[str | None]:
        """A call that names an earlier reply sends only what is new, so its prompt may lie anywhere up its chain."""
        inherited = turn.parent if turn.link == "explicit link" else None
        return [inherited, self._last.get(turn.session), *self._opened.get(turn.id, ())]


def _mend_session(connection: Connection, session: str) -> None:
    """Keep only the search words of the turns that are left, and let the timeline show each turn after a gap."""
    main = _turn.session == session, _turn.role == "main"
    left = connection.execute(select(_turn.id, _turn.number, _turn.said, _turn.reply, _turn.prompt).where(*main)).all()
    parts = deletion.listed_parts(connection, {bytes.fromhex(turn.prompt) for turn in left})
    anchors = deletion.contents(connection, {bytes.fromhex(part.address) for part in parts if part.owner == "operator"})
    texts = {text for turn in left for text in (turn.said, turn.reply) if text} | {text.decode() for text in anchors}
    connection.execute(tables.words.delete().where(tables.words.c.session == session))
    search.Indexer().add(connection, session, texts, is_first=True)
    numbers = {turn.number for turn in left}
    for batch in batched((turn.id for turn in left if turn.number - 1 not in numbers), 500):
        connection.execute(tables.turns.update().where(_turn.id.in_(batch)).values(notable=True))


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
