"""Lets auditors write to PostgreSQL side by side. Each claims what its turn rests on: an agent, a session, a history.

Every other writer has the store to itself, as every writer has in SQLite.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection, column, func, select, text

from ...core.bodies.digest import digest
from .pipelining import pipelined
from .prepared import Prepared

_WRITERS = int.from_bytes(b"anchorwa")
# A node that vanishes while it holds a lock must not keep the others waiting for long.
_BOUNDED = "set_config('idle_in_transaction_session_timeout', '150s', true)"
_ALONE = text(f"SELECT {_BOUNDED}, pg_advisory_xact_lock({_WRITERS})")
_LOCKS = "unnest(CAST(:locks AS bigint[])) AS lock"
_SHARED = f"SELECT {_BOUNDED}, pg_advisory_xact_lock_shared({_WRITERS})"
_BESIDE = Prepared(text(f"{_SHARED} UNION ALL SELECT '', pg_advisory_xact_lock(lock) FROM {_LOCKS}"))
_TRY = Prepared(select(func.bool_and(func.pg_try_advisory_xact_lock(column("lock")))).select_from(text(_LOCKS)))


@dataclass
class Claims:
    """What a piece of work has asked for, in all its tries."""

    node: str
    locks: set[int] = field(default_factory=set)
    alone: bool = False


class BusyError(Exception):
    """Begin again with the same `Claims`. Waiting only at the start, and in one order, cannot end in a deadlock."""


@contextmanager
def holding(connection: Connection, claims: Claims | None) -> Iterator[None]:
    """Waits for all that was claimed so far. With no claims, it waits until no other writer is left."""
    if claims is None or claims.alone:
        connection.execute(_ALONE)
        yield
        return
    # The pool's own record is kept, since a connection that has broken gives none.
    notes = connection.info
    notes[Claims] = claims
    try:
        with pipelined(connection):
            _BESIDE.send(connection, {"locks": sorted({_lock(f"node:{claims.node}"), *claims.locks})})
            yield
    finally:
        notes.pop(Claims, None)


def current(connection: Connection) -> Claims | None:
    """None where this writer is alone."""
    return connection.info.get(Claims)


def claim(connection: Connection, *names: str | None) -> None:
    """Keep other writers from these names until the transaction ends."""
    claims = current(connection)
    if claims is None or not any(names):
        return
    locks = [_lock(name) for name in names if name]
    claims.locks.update(locks)
    if not _TRY.scalar(connection, {"locks": locks}):
        raise BusyError


def claim_all(connection: Connection) -> None:
    if claims := current(connection):
        claims.alone = True
        raise BusyError


def _lock(name: str) -> int:
    return int.from_bytes(digest(name.encode(errors="replace"))[:8], signed=True)
