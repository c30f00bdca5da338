"""The folder that OTEL_LOG_RAW_API_BODIES=file:FOLDER fills. Only its index gives the order and the pairs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....core.digest import short_id
from ....core.errors import DecodeError
from ...entry import Entry, Skip, as_time
from ...opening import CaptureFile
from ..base import RecordReader
from .headers import URL, headers

VIA = "Claude Code's raw bodies"
_CLIENT = re.compile(rb'"x-anthropic-billing-header: cc_version=(\d+\.\d+\.\d+)[^;"]*; cc_entrypoint=([\w-]+)')
_LONGEST_CALL = 3600


class BodiesIndex(RecordReader):
    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return record.keys() >= {"request_file", "session_id", "query_source"}

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry | Skip]:
        ended = as_time(record["timestamp"])
        if ended is None:
            raise ValueError("no time")
        request = self._beside(record["request_file"])
        try:
            body, written = _read(request), request.stat().st_mtime
        except (DecodeError, OSError) as error:
            yield Skip(f"{request.name} cannot be read: {getattr(error, 'strerror', None) or error}", index, calls=1)
            return
        client = _CLIENT.search(body)
        entry = Entry(
            id=short_id(VIA, request.name, record["timestamp"]),
            via=VIA,
            index=index,
            url=URL,
            headers=headers(
                version=client[1].decode() if client else "",
                entrypoint=client[2].decode() if client else "",
                session=record["session_id"],
                source=record["query_source"] or "",
            ),
            body=body,
            status=200,
            # The index has only the call's end. The file was written at its start, unless it has been copied since.
            started=written if 0 <= ended - written < _LONGEST_CALL else ended,
            ended=ended,
        )
        entry.reply = self._reply(record.get("response_file"))
        yield entry

    def _reply(self, name: str | None) -> bytes:
        try:
            return _read(self._beside(name)) if name else b""
        except (DecodeError, OSError):
            return b""  # The prompt can be judged without it.

    def _beside(self, name: str) -> Path:
        """An index may come from anyone, so it can name only files of its own folder."""
        return self.path.with_name(Path(name).name)


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise DecodeError("it is not beside the index")
    return CaptureFile(path).whole()
