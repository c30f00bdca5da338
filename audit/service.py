"""The auditor's loop: drains the spool and delivers alerts."""

import gc
import logging
import math
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..core.errors import UserError
from ..core.processes.child import Child
from ..core.processes.datadir import DataDir
from ..core.processes.spool import Spool
from ..core.processes.workers import PING, Board
from ..core.settings import Settings
from ..core.texts.tokens import TokenCounter
from ..store.engine import nodes, spools
from ..store.engine.claims import Claims
from ..store.engine.database import Database, NewerStoreError
from ..store.engine.files import OpenFiles
from ..store.errors import DatabaseError
from ..store.upkeep.room import Reserve
from .chores.notices import Notices
from .chores.pruner import Schedule
from .chores.silence import Silence
from .guard.decide import Guard
from .guard.listener import Listener
from .intake.drain import Drain, StoreError
from .intake.rest import RESTING_LOOK, Rest
from .pipeline import Auditor
from .turns.declared import DeclaredAnchors
from .workers import Job, Workers

if TYPE_CHECKING:
    from ..alerts.delivery import Sender
    from .intake.following import Follower

_IDLE = 0.04
_IDLE_WITHOUT_PROXY = 0.5
_RETRY = 2

log = logging.getLogger("anchorwatch.auditor")


def _complain(spool: Spool, problem: str) -> None:
    """Once in the log, and for as long as it lasts in `status` and the overview."""
    if not (noted := spool.store_error.read()) or not problem.startswith(noted):
        log.error("%s", problem)
        spool.store_error.write(problem)


class Service:
    """What rests on the settings or on the store is made again when either changes."""

    def __init__(self, child: Child) -> None:
        self._child, self._data = child, DataDir(child.settings.data_dir)
        self._spool, self._counter = Spool(self._data), TokenCounter()
        self._workers = Workers(Board.of_auditor(self._data))
        self._declared = DeclaredAnchors([])
        self._listener: Listener | None = None
        self._follower: Follower | None = None
        self._retention = Schedule()
        self._watching_since = self._data.serving_since()
        self._is_warm = False

    def run(self) -> None:
        self._spool.store_error.write("")
        self._workers.report()
        store_was_lost = False
        while database := self._open_store():
            files, reserve = OpenFiles(database), Reserve(database)
            notices = Notices(database, store_was_lost=store_was_lost)
            while not self._child.stopping.is_set() and not files.are_gone():
                self._audit(database, files, reserve, notices)
                self._watching_since = time.time()  # An expectation may be new, or the store empty.
            self._workers.replace({})
            if self._follower:
                self._follower.close()
                self._follower = None
            if not files.are_gone():
                reserve.give_back()
                database.close()
                return
            log.error("a file of the store was deleted, moved or replaced. Opening the store again.")
            store_was_lost = files.let_go()

    def _open_store(self) -> Database | None:
        """A store that is locked, damaged or away must not stop `serve`: traffic flows, and calls wait in the spool."""
        while not self._child.stopping.is_set():
            try:
                spools.claim(self._child.settings)
                database = Database.open(self._child.settings)
            except NewerStoreError as error:
                self._child.fail(str(error))
            except UserError as error:
                _complain(self._spool, f"{error} Calls wait in the spool.")
                self._workers.report()
                self._child.ready()
                self._child.stopping.wait(_RETRY)
            else:
                self._spool.store_error.write("")
                return database
        return None

    def _audit(self, database: Database, files: OpenFiles, reserve: Reserve, notices: Notices) -> None:
        """Returns when it is time to stop, the settings have changed, or the store has gone."""
        child, spool, settings = self._child, self._spool, self._child.settings
        auditor = self._make_auditor(database, settings)
        drain = Drain(spool, database, auditor)
        silence = Silence(database, settings, spool, self._watching_since)
        senders, listener = self._start_workers(database, settings), self._listener
        follower = self._follower_for(database, settings)
        idle = _IDLE if settings.has_proxy else _IDLE_WITHOUT_PROXY
        self._warm_up(settings)
        complained, reported = True, -math.inf
        rest = Rest(is_allowed=not settings.has_proxy)
        while not child.stopping.is_set() and child.settings is settings and not files.are_gone():
            self._workers.report(self._retention.states())
            reserve.tick()
            looks = rest.take_look()
            if looks:
                notices.tick(settings)
            if self._retention.tick(settings):
                auditor.analysis.forget()
            try:
                if looks and drain.catch_up():
                    rest.note_work()
                # Records are read before the spool is, so that the proxy's copy of a call is always the first.
                is_reading = follower is not None and follower.read()
                audited = drain.batch(4 if listener else 32)
                if follower and not audited:
                    follower.commit(auditor)
                audited = audited or is_reading
                asked = listener is not None and listener.answer_one(0 if audited else _IDLE, drain.batch)
            except StoreError as error:
                _complain(spool, f"the store cannot be written: {error}. Calls wait in the spool until it can.")
                complained = True
                child.stopping.wait(_RETRY)
                continue
            if time.monotonic() - reported > nodes.EVERY:
                reported = time.monotonic()
                with suppress(DatabaseError), database.write(Claims(settings.node)) as connection:
                    nodes.report(connection, settings.node, spool)
            if complained:
                spool.store_error.write("")
                complained = False
            if looks:
                silence.tick()
            if audited or asked:
                rest.note_work()
            for sender in senders:
                sender.look_every = RESTING_LOOK if rest.is_on else sender.LOOK_EVERY
            if not audited and not asked:
                child.stopping.wait(0 if listener else idle)
                continue
            for sender in senders:
                sender.wake.set()

    def _make_auditor(self, database: Database, settings: Settings) -> Auditor:
        auditor = Auditor(database, settings, alert=True, counter=self._counter)
        auditor.analysis.detection.reads_disk = True
        auditor.analysis.judged = settings.judge is not None
        auditor.analysis.declared.take_over(self._declared)
        self._declared = auditor.analysis.declared
        if self._listener:
            self._listener.guard = Guard(auditor, settings)  # The socket stays, so that no question is missed.
        elif settings.guard:
            self._listener = Listener(Guard(auditor, settings), settings)
        return auditor

    def _follower_for(self, database: Database, settings: Settings) -> "Follower | None":
        """It outlasts a change of settings, since its readers have read their files from the start."""
        if settings.follow and self._follower is None:
            from .intake.following import Follower

            self._follower = Follower(database, settings)
            with suppress(StoreError):  # The loop meets it again, and says so.
                self._follower.begin()
        return self._follower

    def _start_workers(self, database: Database, settings: Settings) -> list["Sender"]:
        """Each is imported only if it is wanted, since it brings the HTTP client."""
        senders = {}
        if settings.webhook:
            from ..alerts.delivery import senders_for

            senders = senders_for(database, settings)
        jobs: dict[str, Job] = {name: sender.run for name, sender in senders.items()}
        if settings.judge:
            from .chores.judge import Judge

            jobs["judge"] = Judge(database, settings, settings.judge).run
        if settings.ping_url:
            from .chores.ping import Ping

            jobs[PING] = Ping(database, settings, settings.ping_url).run
        self._workers.replace(jobs)
        return list(senders.values())

    def _warm_up(self, settings: Settings) -> None:
        if self._is_warm:
            return
        self._is_warm = True
        self._counter.load_or_fetch(offline=settings.offline, own_port=settings.port)
        self._child.ready()
        gc.freeze()
        gc.set_threshold(10_000)  # Decoding makes many objects and few cycles.
        if hasattr(os, "nice") and settings.has_proxy and not self._listener:
            os.nice(5)  # When cores are short, the agent's traffic goes first. A guarded call waits on us.
