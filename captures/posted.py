"""Puts the calls of posted batches in the spool, where they are safe whatever the store is doing."""

import gzip
import io
import re
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from msgspec.structs import replace

from ..core import limits
from ..core.bodies.codings import zstd
from ..core.errors import DecodeError
from ..core.private.redact import scrub_headers
from ..core.processes.spool import Spool
from ..core.records.exchange import ADDED, Request, Response
from .entry import MALFORMED, Entry, LimitError, Skip
from .jsonstream import check_size, parse
from .records.base import RecordReader
from .records.litellm import LiteLlm
from .records.otlp import Otlp, binary
from .timeline import rebuilt

CODINGS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, most: body,
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": lambda body, most: zlib.decompressobj().decompress(body, most),
    "zstd": lambda body, most: zstd.ZstdFile(io.BytesIO(body)).read(most),
}
"""Each stops at so many bytes. Unlike a captured body, a batch that is cut must be refused."""
_VALUE = re.compile(r"[^\ufeff\s]")


class NoRoomError(Exception):
    """The sender should try again later."""


class Posted:
    """One for a process, since one call's records may come in several batches."""

    def __init__(self, spool: Spool, limit: int) -> None:
        self._spool, self._limit = spool, limit
        self._otlp, self._litellm = Otlp(Path()), LiteLlm(Path())
        self._lock = threading.Lock()
        self._unwritten: deque[Request | Response] = deque()
        """What a full disk held up. A reader gives some calls only once, so a second try could not bring them."""
        self._asked: LRUCache[str, bool] = LRUCache(4096)
        """Calls whose requests were spooled ahead of their replies."""
        self._size, self._recount_at = 0, 0.0

    def take(self, kind: str, body: bytes, coding: str, is_protobuf: bool) -> list[Skip]:
        """`kind` is traces, logs or litellm. Returns the records that could not be read."""
        with self._lock:
            plain = _plain(body, coding)
            self._check_room(len(plain))
            self._write()
            records = [binary.decode(plain, kind)] if is_protobuf else _json_records(plain)
            found = _read(self._litellm, records) if kind == "litellm" else self._read_otlp(records)
            entries = sorted((one for one in found if isinstance(one, Entry)), key=lambda entry: entry.started or 0)
            for entry in entries:
                self._queue(entry, kind, is_answered=True)
            # A loss is reported while the model is still answering, and also if it never does.
            for entry in self._otlp.unanswered(but=self._asked):
                self._queue(entry, kind, is_answered=False)
            self._write()
            return [one for one in found if isinstance(one, Skip)]

    def _read_otlp(self, batches: list[Any]) -> list[Entry | Skip]:
        try:
            # A batch with none of the known fields is an empty one, since unknown fields are to be ignored.
            return [one for batch in batches if Otlp.fits(batch) for one in self._otlp.take(batch, 0)]
        except MALFORMED:
            raise DecodeError("it is not in the form of OTLP") from None

    def _queue(self, entry: Entry, kind: str, *, is_answered: bool) -> None:
        entry.source = f"POST /v1/{kind}"
        request, response = rebuilt(entry)
        request.headers, request.entry, request.followed = scrub_headers(request.headers), None, ADDED
        if not self._asked.pop(request.id, False):
            self._unwritten.append(request)
        if is_answered:
            self._unwritten.append(replace(response, time=max(response.time, request.time)))
        else:
            self._asked[request.id] = True

    def _write(self) -> None:
        while self._unwritten:
            try:
                self._size += self._spool.put(self._unwritten[0])
            except OSError as error:
                raise NoRoomError(f"the spool cannot be written ({error.strerror})") from None
            self._unwritten.popleft()

    def _check_room(self, needed: int) -> None:
        # Other processes add and free files too. A long backlog is slow to count, and is counted that much less often.
        began = time.monotonic()
        if began >= self._recount_at:
            self._size = self._spool.size()
            self._recount_at = began + 20 * (time.monotonic() - began)
        if self._size + needed > self._limit:
            raise NoRoomError("the spool is at spool_limit_mb")


def _plain(body: bytes, coding: str) -> bytes:
    try:
        plain = CODINGS[coding](body, limits.POSTED + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise DecodeError(f"it is not valid {coding}") from None
    if len(plain) > limits.POSTED:
        raise LimitError(limits.PAST_POSTED)
    return plain


def _json_records(body: bytes) -> list[Any]:
    """LiteLLM sends an array, a record to a line, or a single one."""
    text = body.decode(errors="replace")
    check_size(text)
    try:
        return [record for value in _values(text) for record in (value if isinstance(value, list) else [value])]
    except LimitError:
        raise
    except ValueError:
        raise DecodeError("the JSON is cut or broken") from None


def _values(text: str) -> Iterator[Any]:
    end = 0
    while start := _VALUE.search(text, end):
        value, end = parse(text, start.start())
        yield value


def _read(reader: RecordReader, records: list[Any]) -> list[Entry | Skip]:
    if records and not any(isinstance(record, dict) and reader.fits(record) for record in records):
        raise DecodeError("it holds no record of LiteLLM's")
    found: list[Entry | Skip] = []
    for index, record in enumerate(records):
        try:
            found += reader.take(record, index)
        except MALFORMED:
            found.append(Skip("a part of the record is missing or of the wrong type", index, calls=1))
    return found
