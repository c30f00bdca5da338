"""Drains the proxy's spool into the store."""

import logging

from ...core import limits
from ...core.exchange import Event, Request
from ...core.spool import Spool
from ..pipeline import Auditor

_BATCH = 32
_BATCH_BYTES = 8 * limits.MB

log = logging.getLogger(__name__)


def drain(spool: Spool, auditor: Auditor) -> int:
    """Audit one batch, then free it. Returns its size. A crash in between is harmless: events are idempotent."""
    paths, events, size = [], [], 0
    for path in spool.waiting()[:_BATCH]:
        try:
            event: Event = spool.read(path)
        except ValueError:
            log.warning("%s in the spool is damaged, and is counted as unparsed", path.name)
            exchange = path.stem.partition("-")[2]
            event = Request(id=exchange, time=path.stat().st_mtime, problem="its copy in the spool was damaged")
        paths.append(path)
        events.append(event)
        size += len(event.body)
        if size > _BATCH_BYTES:
            break
    if events:
        auditor.handle(events)
    for path in paths:
        path.unlink()
    return len(paths)
