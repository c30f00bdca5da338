"""The folder that OTEL_LOG_RAW_API_BODIES=file:FOLDER fills. Only its index gives the order and the pairs."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from ....core.bodies.digest import short_id
from ....core.errors import DecodeError
from ...entry import MALFORMED, Entry, Found, Skip, as_time
from ...opening import CaptureFile
from ..base import RecordReader
from .headers import URL, headers

VIA = "Claude Code's raw bodies"
_CLIENT = re.compile(rb'"x-anthropic-billing-header: cc_version=(\d+\.\d+\.\d+)[^;"]*; cc_entrypoint=([\w-]+)')
_SHORTEST_CALL, _LONGEST_CALL = 0.01, 3600
_WRITTEN_LATE = 2
"""Claude Code does not wait for the file, so a quick call may end first."""
_NO_ORDER = (
    "these raw bodies have no index.jsonl, and their files have lost the times that gave their order. "
    "Check the folder where it was written, or copy it with cp -p"
)


class BodiesIndex(RecordReader):
    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return record.keys() >= {"request_file", "session_id", "query_source"}

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry | Skip]:
        ended = as_time(record["timestamp"])
        if ended is None:
            raise ValueError("no time")
        request = self._beside(record["request_file"])
        found = _entry(request, index, record["query_source"] or "")
        if isinstance(found, Entry):
            written = found.started or 0
            found.started = min(written, ended) if _is_start(written, ended) else ended
            found.status, found.ended, found.session = 200, ended, record["session_id"] or ""
            found.reply = self._reply(record.get("response_file"))
        yield found

    def _reply(self, name: str | None) -> bytes:
        try:
            return _read(self._beside(name)) if name else b""
        except (DecodeError, OSError):
            return b""  # The prompt can be judged without it.

    def _beside(self, name: str) -> Path:
        """An index may come from anyone, so it can name only files of its own folder."""
        return self.path.with_name(Path(name).name)


def without_index(requests: list[Path]) -> Found:
    """Older releases write no index. Then only the files' times give the order, and nothing pairs the replies."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(map(_written, requests)))]
    if gaps and median(gaps) < _SHORTEST_CALL:
        yield Skip(_NO_ORDER, source=str(requests[0].parent), calls=len(requests))
        return
    yield from _by_file_time(requests)


def not_in_index(requests: list[Path], index: Path) -> Found:
    """Calls that failed, and a last one whose line was lost as Claude Code exited. In a copy they have no time."""
    unlisted = {request.name: request for request in requests}
    are_times_kept = False
    with CaptureFile(index).text() as lines:
        for line in lines:
            with suppress(RecursionError, *MALFORMED):
                record = json.loads(line)
                request = unlisted.pop(record["request_file"])
                are_times_kept = _is_start(_written(request), as_time(record["timestamp"]) or 0)
    if are_times_kept:
        yield from _by_file_time(unlisted.values())


def _written(path: Path) -> float:
    return path.stat().st_mtime


def _is_start(written: float, ended: float) -> bool:
    """The index has only a call's end. Its file was written at its start, unless it has been copied since."""
    return ended - _LONGEST_CALL < written <= ended + _WRITTEN_LATE


def _by_file_time(requests: Iterable[Path]) -> Found:
    for path in sorted(requests, key=_written):
        found = _entry(path, 0, "")
        found.source = str(path)
        yield found


def _entry(request: Path, index: int, source: str) -> Entry | Skip:
    try:
        body, written = _read(request), _written(request)
    except (DecodeError, OSError) as error:
        return Skip(f"{request.name} cannot be read: {getattr(error, 'strerror', None) or error}", index, calls=1)
    client = _CLIENT.search(body)
    version, entrypoint = (client[1].decode(), client[2].decode()) if client else ("", "")
    return Entry(
        id=short_id(VIA, request.name),
        via=VIA,
        index=index,
        url=URL,
        headers=headers(version=version, entrypoint=entrypoint, session="", source=source),
        body=body,
        started=written,
    )


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise DecodeError("it is not beside the index")
    return CaptureFile(path).whole()
