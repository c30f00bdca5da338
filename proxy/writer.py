"""Takes events from the event loop to the spool on a thread of its own, so that traffic never waits for the disk."""

import asyncio
import logging
import queue
import threading
import time
from concurrent.futures import Future

from msgspec.structs import replace

from ..core import limits
from ..core.private.redact import scrub_headers, scrub_url
from ..core.processes.spool import Spool
from ..core.records.exchange import Event, Intervention, Request, Response

log = logging.getLogger(__name__)

BACKLOG = 2 * limits.BODY
"""Bytes of bodies that may wait in memory for a slow disk."""

_RECOUNT_SECONDS = 0.2


class SpoolWriter:
    """An exchange whose request cannot be spooled counts as dropped. A reply that cannot is marked as not kept."""

    def __init__(self, spool: Spool, limit: int) -> None:
        self._spool = spool
        self._limit = limit
        self._queue: queue.SimpleQueue[tuple[Event, bool] | Future[None] | None] = queue.SimpleQueue()
        # Each counter has one writing thread, so their difference needs no lock.
        self._bytes_in = 0
        self._bytes_out = 0
        self._size = spool.size()
        self._recount_at = 0.0
        self._posted_at = spool.posted_at()
        self._dropped = spool.dropped()
        self._dropped_ids: set[str] = set()
        self._failing = False
        spool.set_dropped(self._dropped)
        spool.sweep()
        self._thread = threading.Thread(target=self._run, name="spool", daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        whole = self._bytes_in - self._bytes_out + len(event.body) <= BACKLOG
        if whole:
            self._bytes_in += len(event.body)
        self._queue.put((event if whole else replace(event, body=b""), whole))

    async def flushed(self) -> None:
        """Wait until all that was put so far is in the spool."""
        self._queue.put(reached := Future[None]())
        await asyncio.wrap_future(reached)

    def close(self, timeout: float = 5) -> None:
        self._queue.put(None)
        self._thread.join(timeout)

    def _run(self) -> None:
        while item := self._queue.get():
            if isinstance(item, Future):
                if item.set_running_or_notify_cancel():
                    item.set_result(None)
                continue
            event, whole = item
            if isinstance(event, Request):
                self._write_request(event, whole)
            elif isinstance(event, Response):
                self._write_response(event, whole)
            elif event.id not in self._dropped_ids and self._write(event, whole):
                self._write(replace(event, body=b""), True)
            self._bytes_out += len(event.body)

    def _write_request(self, request: Request, whole: bool) -> None:
        if problem := self._write(request, whole):
            self._dropped_ids.add(request.id)
            self._count_drop(problem)
        elif self._failing:
            self._failing = False
            log.info("calls are being recorded again")

    def _write_response(self, response: Response, whole: bool) -> None:
        if response.id in self._dropped_ids:
            self._dropped_ids.remove(response.id)
        elif problem := self._write(response, whole):
            # The note is tiny and closes an exchange that is already in the spool, so it may pass the cap.
            note = replace(response, headers=[], body=b"", problem=f"the reply was not kept: {problem}")
            try:
                self._size += self._spool.put(note)
            except OSError:
                self._count_drop(problem)

    def _write(self, event: Event, whole: bool) -> str | None:
        """Returns why the event was not written."""
        if not whole:
            return "the disk is too slow"
        try:
            if not self._has_room(len(event.body)):
                return "the spool is at spool_limit_mb"
            self._size += self._spool.put(_scrubbed(event))
        except OSError as error:
            return f"the spool cannot be written ({error.strerror})"
        except Exception as error:
            # This thread must outlive any one event. The message is left out, as it may quote a header.
            return f"the call could not be encoded ({type(error).__name__})"
        return None

    def _has_room(self, needed: int) -> bool:
        # Our sum only grows, while the auditor frees files. Look at the folder when the sum says that it is full.
        began = time.monotonic()
        recently = self._failing and began < self._recount_at
        if (self._size + needed > self._limit and not recently) or self._misses_posts(began):
            self._posted_at = self._spool.posted_at()
            self._size = self._spool.size()
            # A long backlog is slow to count, and is counted that much less often.
            self._recount_at = began + max(_RECOUNT_SECONDS, 20 * (time.monotonic() - began))
        return self._size + needed <= self._limit

    def _misses_posts(self, now: float) -> bool:
        """The ingest routes write to the spool too, which our sum does not see."""
        return now >= self._recount_at and self._spool.posted_at() != self._posted_at

    def _count_drop(self, problem: str) -> None:
        self._dropped += 1
        self._spool.set_dropped(self._dropped)
        if not self._failing:
            self._failing = True
            log.warning("calls are relayed but not recorded: %s", problem)


def _scrubbed(event: Event) -> Event:
    if isinstance(event, Intervention):
        return event
    if isinstance(event, Request):
        event = replace(event, url=scrub_url(event.url))
    return replace(event, headers=scrub_headers(event.headers))
