"""The spool: a file per event, written by the proxy and freed by the auditor once its work is committed."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from .datadir import DataDir, write_private
from .exchange import Event, Request, Response

_DECODER: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(Request | Response)
_SUFFIX = ".event"


class Spool:
    def __init__(self, data: DataDir) -> None:
        self.folder = data.spool
        self._dropped = data.root / "dropped"
        self._last = 0

    def put(self, event: Event) -> int:
        """Returns the bytes written. Names sort in the order of writing, even if the clock steps back."""
        self._last = max(self._last + 1, time.time_ns())
        data = msgspec.msgpack.encode(event)
        write_private(self.folder / f"{self._last:020d}-{event.id}{_SUFFIX}", data)
        return len(data)

    def waiting(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return [self.folder / name for name in sorted(os.listdir(self.folder)) if name.endswith(_SUFFIX)]
        return []

    @staticmethod
    def read(path: Path) -> Event:
        """Raises ValueError for a file that a power cut left incomplete."""
        return _DECODER.decode(path.read_bytes())

    def pending(self) -> int:
        """The number of exchanges that the auditor has yet to finish."""
        return len({path.name.partition("-")[2] for path in self.waiting()})

    def size(self) -> int:
        total = 0
        for path in self.waiting():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def dropped(self) -> int:
        """The number of exchanges that were relayed but could not be spooled."""
        with suppress(OSError, ValueError):
            return int(self._dropped.read_text())
        return 0

    def set_dropped(self, count: int) -> None:
        """Overwrites in place, so that it works on a full disk once the file exists. Only the proxy calls this."""
        descriptor = os.open(self._dropped, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, b"%020d" % count)
        finally:
            os.close(descriptor)
