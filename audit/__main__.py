"""The auditor's process: drains the spool and delivers alerts. `serve` starts it."""

import faulthandler
import gc
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress

from ..alerts.delivery import start_senders
from ..core.child import Child, start_child
from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.spool import Spool
from ..core.tokens import TokenCounter
from ..store import nodes
from ..store.database import Database, NewerStoreError
from ..store.errors import DatabaseError
from ..store.retention import Schedule
from .drain import Drain, StoreError
from .guard.decide import Guard
from .guard.listener import Listener
from .judge import Judge
from .pipeline import Auditor
from .silence import Silence

_IDLE = 0.04
_RETRY = 2

log = logging.getLogger("anchorwatch.auditor")


def _complain(spool: Spool, problem: str) -> None:
    """Once in the log, and for as long as it lasts in `status` and the overview."""
    if not (noted := spool.store_error.read()) or not problem.startswith(noted):
        log.error("%s", problem)
        spool.store_error.write(problem)


def _open_store(child: Child, spool: Spool) -> Database | None:
    """A store that is locked, damaged or away must not stop `serve`: traffic flows, and the spool holds the calls."""
    while not child.stopping.is_set():
        try:
            return Database.open(child.settings)
        except NewerStoreError as error:
            child.fail(str(error))
        except UserError as error:
            _complain(spool, f"{error} Calls wait in the spool.")
            child.ready()
            child.stopping.wait(_RETRY)
    return None


def _log_crash(kind: type[BaseException], error: BaseException, _: object) -> None:
    """Only the place, since the message may quote a body that still has its credentials."""
    log.critical("stopped by a %s:\n%s", kind.__name__, "".join(traceback.format_tb(error.__traceback__)))


def main() -> None:
    child = start_child()
    sys.excepthook = _log_crash
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # Says where a stalled auditor was, before the signal ends it.
    settings, counter = child.settings, TokenCounter()
    spool = Spool(DataDir(settings.data_dir))
    spool.store_error.write("")
    database = _open_store(child, spool)
    if database is None:
        return
    spool.store_error.write("")
    auditor = Auditor(database, settings, alert=True, counter=counter)
    drain, retention = Drain(spool, database, auditor), Schedule(database, settings)
    silence = Silence(database, settings, spool, DataDir(settings.data_dir).serving_since())
    counter.load_or_fetch(offline=settings.offline, own_port=settings.port)
    senders = start_senders(database, settings, child.stopping)
    if settings.judge:
        auditor.analysis.judged = True
        judge = Judge(database, settings, settings.judge)
        threading.Thread(target=judge.run, args=(child.stopping,), name="judge", daemon=True).start()
    listener = Listener(Guard(auditor, settings), settings) if settings.guard else None
    child.ready()
    gc.freeze()
    gc.set_threshold(10_000)  # Decoding makes many objects and few cycles.
    if hasattr(os, "nice") and not listener:
        os.nice(5)  # When cores are short, the agent's traffic goes first. A guarded call waits on us.
    complained, reported = True, -math.inf
    while not child.stopping.is_set():
        if retention.tick():
            auditor.analysis.forget()
        try:
            drain.catch_up()
            audited = drain.batch(4 if listener else 32)
            asked = listener is not None and listener.answer_one(0 if audited else _IDLE, drain.batch)
        except StoreError as error:
            _complain(spool, f"the store cannot be written: {error}. Calls wait in the spool until it can.")
            complained = True
            child.stopping.wait(_RETRY)
            continue
        if time.monotonic() - reported > nodes.EVERY:
            reported = time.monotonic()
            with suppress(DatabaseError), database.write() as connection:
                nodes.report(connection, settings.node, spool)
        if complained:
            spool.store_error.write("")
            complained = False
        silence.tick()
        if not audited and not asked:
            child.stopping.wait(0 if listener else _IDLE)
            continue
        for sender in senders:
            sender.wake.set()
    database.close()


if __name__ == "__main__":
    main()
