"""Drains the proxy's spool into the store, and gets past an event that the auditor cannot survive."""

import logging
import os
import signal
import time
from collections.abc import Iterator

from ...core import limits
from ...core.processes.spool import Spool, exchange_of
from ...core.records.exchange import Event, Request, Response
from ...store.engine.database import Database
from ...store.errors import DatabaseError, is_store_trouble
from ...store.evidence import exchanges
from ..pipeline import Auditor

TRIES = 3
"""Deaths on one event before it is given up. Two can be chance: the auditor is also killed from outside."""

STALL_SECONDS = 120
"""How long one event may take. Then SIGALRM ends the process, which works even inside a library's C code."""

_BATCH_BYTES = 8 * limits.MB

log = logging.getLogger(__name__)


class StoreError(Exception):
    """The store's trouble and not an event's, so the events stay in the spool."""


class Drain:
    """Notes on disk which event is in hand, so that the next process knows what this one died on."""

    def __init__(self, spool: Spool, database: Database, auditor: Auditor) -> None:
        self._spool, self._database, self._auditor = spool, database, auditor
        self._suspect, _, deaths = spool.in_hand.read().partition(" ")
        self._deaths = int(deaths) if deaths.isdecimal() else 0
        spool.in_hand.write(f"{self._suspect} {self._deaths}")
        self._catch_up_at = 0.0

    def catch_up(self) -> bool:
        """An upgrade or a decision must take effect though no call comes. Returns whether there was such work."""
        if time.monotonic() < self._catch_up_at:
            return False
        try:
            is_busy = self._auditor.replay_some()
        except DatabaseError as error:
            raise StoreError(str(error.orig)) from None
        self._catch_up_at = time.monotonic() + (0.1 if is_busy else 0.5)
        return is_busy

    def batch(self, most: int = 32) -> int:
        """Audit one batch, then free it. Returns its size. A crash in between is harmless: events are idempotent."""
        waiting = self._spool.next_batch(most)
        if not waiting:
            return 0
        done: list[type[Event]] = []
        try:
            if waiting[0] == self._suspect and self._deaths >= TRIES:
                self._give_up(waiting[0], f"the auditor died or stalled on it {self._deaths} times")
            else:
                self._auditor.take_in(self._events(waiting, done))
                if not done:
                    self._give_up(waiting[0], "its copy in the spool was damaged")
        except DatabaseError as error:
            if not is_store_trouble(error):
                raise
            self._put_down()
            raise StoreError(str(error.orig)) from None
        self._spool.free(len(done) or 1, replies=done.count(Response))
        return len(done) or 1

    def _events(self, waiting: list[str], done: list[type[Event]]) -> Iterator[Event]:
        """Runs inside the transaction, so a wait for the store's lock is not held against an event."""
        size = 0
        for name in waiting:
            suspect = name == self._suspect
            # A suspect gets a transaction of its own, or two of them could take turns for ever.
            if done and (suspect or size > _BATCH_BYTES):
                break
            self._spool.in_hand.write(f"{name} {self._deaths + 1 if suspect else 1}")
            signal.alarm(STALL_SECONDS)
            try:
                event = self._spool.read(self._spool.file(name))
            except (ValueError, OSError):
                break
            yield event
            done.append(type(event))
            size += len(event.body)
            if suspect:
                break
        self._put_down()

    def _put_down(self) -> None:
        signal.alarm(0)
        self._spool.in_hand.write(f"{self._suspect} {self._deaths}")

    def _give_up(self, name: str, reason: str) -> None:
        """The file is not opened: reading it or removing its credentials may be the very thing that fails."""
        exchange = exchange_of(name)
        with self._database.write() as connection:
            progress = exchanges.progress(connection, exchange)
            taken = not os.path.exists(self._spool.file(name))  # By the auditor of a killed `serve`.
            if progress == "answered" or taken:
                return
            if progress == "new":
                request = Request(id=exchange, time=time.time(), problem=reason)
                exchanges.add_request(connection, request, redacted=False)
            else:
                exchanges.add_response(connection, Response(id=exchange, time=time.time(), problem=reason))
            exchanges.set_unparsed(connection, exchange, reason)
        log.error("exchange %s was set aside, and is counted as unparsed: %s", exchange, reason)
