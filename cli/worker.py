"""The auditor's process: drains the spool and delivers alerts. `serve` starts it."""

import logging
import os

from sqlalchemy.exc import DBAPIError

from ..alerts.delivery import start_senders
from ..audit.pipeline import Auditor
from ..audit.sources.spool import drain
from ..core.child import Child, start_child
from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.spool import Spool
from ..core.tokens import TokenCounter
from ..store.database import Database, NewerStoreError

_IDLE = 0.04
_RETRY = 2

log = logging.getLogger("anchorwatch.auditor")


def _open_store(child: Child) -> Database | None:
    """A store that is locked, damaged or away must not stop `serve`: traffic flows, and the spool holds the calls."""
    complaint = ""
    while not child.stopping.is_set():
        try:
            return Database.open(child.settings)
        except NewerStoreError as error:
            child.fail(str(error))
        except UserError as error:
            if not complaint:
                child.ready()
            if complaint != str(error):
                log.error("%s Calls wait in the spool.", complaint := str(error))
            child.stopping.wait(_RETRY)
    return None


def main() -> None:
    child = start_child()
    settings, counter = child.settings, TokenCounter()
    database = _open_store(child)
    if database is None:
        return
    auditor = Auditor(database, settings, alert=True, counter=counter)
    spool = Spool(DataDir(settings.data_dir))
    counter.load_or_fetch(offline=settings.offline, own_port=settings.port)
    senders = start_senders(database, settings, child.stopping)
    child.ready()
    if hasattr(os, "nice"):
        os.nice(10)  # When cores are short, the agent's traffic goes first.
    while not child.stopping.is_set():
        try:
            if not drain(spool, auditor):
                child.stopping.wait(_IDLE)
                continue
        except DBAPIError as error:
            log.error("the store cannot be written (%s). Calls wait in the spool.", error.orig)
            child.stopping.wait(_RETRY)
        for sender in senders:
            sender.wake.set()
    database.close()


if __name__ == "__main__":
    main()
