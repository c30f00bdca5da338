"""The folder that OTEL_LOG_RAW_API_BODIES=file:FOLDER fills. Only its index gives the order and the pairs."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from ....core.digest import short_id
from ....core.errors import DecodeError
from ...entry import Entry, Found, Skip, as_time
from ...opening import CaptureFile
from ..base import RecordReader
from .headers import URL, headers

VIA = "Claude Code's raw bodies"
_CLIENT = re.compile(rb'"x-anthropic-billing-header: cc_version=(\d+\.\d+\.\d+)[^;"]*; cc_entrypoint=([\w-]+)')
_SHORTEST_CALL, _LONGEST_CALL = 0.01, 3600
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
            # The index has only the call's end. The file was written at its start, unless it has been copied since.
            if not ended - _LONGEST_CALL < (found.started or 0) <= ended:
                found.started = ended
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
    written = sorted((path.stat().st_mtime, path) for path in requests)
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(written)]
    if gaps and median(gaps) < _SHORTEST_CALL:
        yield Skip(_NO_ORDER, source=str(requests[0].parent), calls=len(requests))
        return
    for _, path in written:
        found = _entry(path, 0, "")
        found.source = str(path)
        yield found


def _entry(request: Path, index: int, source: str) -> Entry | Skip:
    try:
        body, written = _read(request), request.stat().st_mtime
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
