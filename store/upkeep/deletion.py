"""Deletes exchanges and all that was derived from them, and then makes it leave the disk."""

import re
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, func, or_, select

from ...core.records.agent import NOTICE
from ...core.records.finding import Finding
from ...core.records.turn import TurnRecord
from .. import tables
from ..derived import agents, findings, ledgers, prompts, staleness
from ..engine.database import Database
from ..evidence import exchanges, pieces
from ..sending import outbox
from . import strays

_BATCH = 500
_ADDRESS = re.compile(rb'"([0-9a-f]{32})"')

_IS_LAST_WORD = (tables.outbox.c.event == "finding.resolved") & (tables.outbox.c.status == "pending")

_exchange, _turn = tables.exchanges.c, tables.turns.c


def delete_session(connection: Connection, session: str, last: TurnRecord | None = None) -> int:
    """Returns how many exchanges went. Call `compact` once this is committed.

    `last` is its last turn when it was chosen. A call that has come late since then may have given it a new id.
    """
    if last:
        session = connection.scalar(select(_turn.session).where(_turn.id == last.id)) or session
    in_session = _exchange.id.in_(select(_turn.id).where(_turn.session == session))
    set_aside_later = (_exchange.former_session == session) & (_exchange.kind == "unparsed")
    ids = connection.scalars(select(_exchange.id).where(or_(in_session, set_aside_later))).all()
    ids = list({*ids, *strays.holding_text_of(connection, in_session)})
    spans = select(_turn.agent_id, func.min(_turn.time), func.max(_turn.time)).group_by(_turn.agent_id)
    of_agents = connection.execute(spans.where(_turn.session == session, _turn.agent_id.is_not(None))).all()
    for finding in findings.of_session(connection, session):
        if not _hand_on(connection, finding):
            _end(connection, finding)
    delete_exchanges(connection, ids)
    forget_session(connection, session)
    _delete(connection, [session], tables.revisions.c.session)
    agents.forget_if_sessionless(connection, [agent for agent, _, _ in of_agents])
    for agent, first, last_time in of_agents:
        if agents.has_turn_after(connection, agent, first):
            staleness.mark_calls(connection, agent, first, last_time)
    delete_orphaned_alerts(connection)
    sweep(connection)
    return len(ids)


def _hand_on(connection: Connection, finding: Finding) -> bool:
    """An incident that other sessions have joined goes on as the first of theirs."""
    during = _turn.agent_id == finding.agent_id, _turn.time.between(finding.opened, finding.last_seen)
    others = select(_turn.id, _turn.session, _turn.number, _turn.incidents).where(
        *during, _turn.session != finding.session
    )
    heir = next(
        (turn for turn in connection.execute(others.order_by(_turn.time)).all() if finding.id in turn.incidents), None
    )
    if heir:
        place = {"session": heir.session, "turn": heir.id, "number": heir.number}
        connection.execute(tables.findings.update().where(tables.findings.c.id == finding.id).values(place))
    return heir is not None


def _end(connection: Connection, finding: Finding) -> None:
    """Those who heard of it hear that it is over, with none of its text. An acceptance of it stays."""
    blank: dict[str, Any] = {
        "verdict": "Its session was deleted.",
        "mend": "",
        "detail": "",
        "evidence": {},
        "persona": None,
    }
    blank |= {"resolved": finding.resolved or time.time()}
    connection.execute(tables.findings.update().where(tables.findings.c.id == finding.id).values(blank))
    outbox.withdraw(connection, finding.id)
    outbox.refresh(connection, finding.id)
    _delete_alerts(connection, tables.outbox.c.finding == finding.id, ~_IS_LAST_WORD)
    findings.delete(connection, finding.id)


def delete_exchanges(connection: Connection, ids: Iterable[str]) -> None:
    for batch in batched(ids, _BATCH):
        for kind, count in Counter(connection.scalars(select(_exchange.kind).where(_exchange.id.in_(batch)))).items():
            exchanges.count(connection, kind, -count)
        ledgers.keep_from(connection, batch)
        _delete(connection, batch, tables.links.c.turn, tables.verdicts.c.turn, _turn.id, _exchange.id)


def delete_findings(connection: Connection, ids: Iterable[str]) -> None:
    """An acceptance is the agent's, and stays."""
    for batch in batched(ids, _BATCH):
        _delete_alerts(connection, tables.outbox.c.finding.in_(batch))
        others = tables.decisions.c.finding.in_(batch), tables.decisions.c.action != "accept"
        connection.execute(tables.decisions.delete().where(*others))
        _delete(connection, batch, tables.findings.c.id)


def delete_orphaned_alerts(connection: Connection) -> None:
    """An alert outlives a finding that was withdrawn, but not its session, once receivers have heard the end."""
    alert = tables.outbox.c
    session = alert.payload["data"]["session"].as_string()
    has_finding = select(tables.findings.c.id).where(tables.findings.c.id == alert.finding).exists()
    has_session = select(tables.sessions.c.id).where(tables.sessions.c.id == session).exists()
    _delete_alerts(connection, ~has_finding, ~has_session, ~_IS_LAST_WORD)
    has_turn = select(_turn.id).where(_turn.id == alert.finding).exists()
    _delete_alerts(connection, alert.event == NOTICE, ~has_turn)


def _delete_alerts(connection: Connection, *chosen: ColumnElement[bool]) -> None:
    alerts = connection.scalars(select(tables.outbox.c.id).where(*chosen)).all()
    _delete(connection, alerts, tables.attempts.c.alert, tables.outbox.c.id)


def forget_session(connection: Connection, session: str) -> None:
    """Remove what is left of a session that has no turns."""
    of_session = tables.words.c.session, tables.names.c.session, tables.memberships.c.session
    _delete(connection, [session], *of_session, tables.assignments.c.session, tables.sessions.c.id)


def _delete[T](connection: Connection, keys: Iterable[T], *columns: Column[T]) -> None:
    for batch in batched(keys, _BATCH):
        for column in columns:
            connection.execute(column.table.delete().where(column.in_(batch)))


def sweep(connection: Connection) -> int:
    """Delete the pieces that nothing refers to, and return how many.

    This needs a write transaction: the auditor must not come to rely on a piece between the marking and the sweep.
    """
    unused = unused_pieces(connection)
    _delete(connection, unused, tables.pieces.c.digest, tables.sweepings.c.digest)
    return len(unused)


def unused_pieces(connection: Connection) -> set[bytes]:
    used = _used_by_bodies(connection) | _used_by_turns(connection) | _addresses(connection, _exchange.meant)
    return {key for key in map(bytes, connection.scalars(select(tables.pieces.c.digest))) if key not in used}


def _used_by_bodies(connection: Connection) -> set[bytes]:
    bodies = connection.execute(select(_exchange.request_body, _exchange.response_body, _exchange.guarded_body))
    used = {entry for row in bodies for manifest in row if manifest for entry in pieces.entries_of(bytes(manifest))}
    level = used
    while level:
        runs = contents(connection, [key for is_run, key in level if is_run])
        level = {entry for run in runs for entry in pieces.entries_of(run)} - used
        used |= level
    return {key for _, key in used}


def _used_by_turns(connection: Connection) -> set[bytes]:
    """A text that only an agent's memory or a later revision names is not kept, or a deleted one would never go."""
    listings = _addresses(connection, _turn.prompt) | _addresses(connection, tables.revisions.c.prompt)
    memories = _addresses(connection, _turn.memory)
    texts = {part.address for part in listed_parts(connection, listings)}
    texts.update(found.decode() for memory in contents(connection, memories) for found in _ADDRESS.findall(memory))
    of_agents = _addresses(connection, _turn.agent_memory) | _addresses(connection, tables.ledgers.c.memory)
    return listings | memories | of_agents | set(map(bytes.fromhex, texts))


def _addresses(connection: Connection, column: Column[str]) -> set[bytes]:
    return {bytes.fromhex(address) for address in connection.scalars(select(column).distinct()) if address}


def listed_parts(connection: Connection, listings: Iterable[bytes]) -> Iterator[prompts.StoredPart]:
    for listing in contents(connection, listings):
        yield from msgspec.json.decode(listing, type=list[prompts.StoredPart])


def contents(connection: Connection, keys: Iterable[bytes]) -> Iterator[bytes]:
    """In no order, and a few at a time, so that a large store need not fit in memory."""
    for batch in batched(keys, _BATCH):
        yield from pieces.load(connection, batch).values()


def compact(database: Database) -> str | None:
    """Rewrite an SQLite store and empty its WAL. If deleted text may still be in a file, returns why.

    Even `secure_delete` leaves stray copies of rows that once moved between pages, so only a rewrite will do.
    """
    if database.engine.dialect.name != "sqlite":
        return None
    # None of these statements can run in a transaction, and each connection of the engine begins one.
    with closing(database.engine.raw_connection()) as pooled:
        raw = pooled.driver_connection
        assert isinstance(raw, sqlite3.Connection)
        try:
            # Free pages are given back first, because the rewrite needs room on a disk that may be nearly full.
            _give_back_free_pages(raw)
            if not _can_rewrite(database, raw):
                return NO_ROOM
            raw.execute("VACUUM")
            busy, *_ = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                return _leftover(str(error))
            with suppress(sqlite3.OperationalError):  # The half-written log must not keep the disk full.
                raw.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return NO_ROOM
    return _leftover("another program is still reading it") if busy else None


def shrink_file(database: Database, pause: Callable[[], object]) -> None:
    """Give an SQLite store's free pages back to the disk, a few at a time."""
    if database.is_shared:
        return
    with closing(database.engine.raw_connection()) as pooled:
        raw, before = pooled.driver_connection, None
        assert isinstance(raw, sqlite3.Connection)
        while (free := raw.execute("PRAGMA freelist_count").fetchone()[0]) not in (0, before):
            raw.executescript("PRAGMA incremental_vacuum(200); PRAGMA wal_checkpoint(PASSIVE);")
            before = free
            pause()


def _give_back_free_pages(raw: sqlite3.Connection) -> None:
    """In steps that grow, since each needs room in the log and makes room for the next."""
    step, before = 16, None
    while (free := raw.execute("PRAGMA freelist_count").fetchone()[0]) not in (0, before):
        raw.executescript(f"PRAGMA incremental_vacuum({step}); PRAGMA wal_checkpoint(PASSIVE);")
        step, before = step + step // 2, free
    raw.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _can_rewrite(database: Database, raw: sqlite3.Connection) -> bool:
    """A rewrite passes the whole store through its log. With none on the disk, a crash would destroy the store."""
    if database.file is None:
        return True
    has_log = raw.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
    return has_log and shutil.disk_usage(database.file).free > database.file.stat().st_size


def _leftover(reason: str) -> str:
    return f"what was deleted may still be in the store's files ({reason}). Run 'anchorwatch prune' later."


NO_ROOM = _leftover("the disk has no room to rewrite them")
