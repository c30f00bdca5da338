"""The spool: a file per event, written by the proxy and freed by the auditor once its work is committed."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from .datadir import DataDir, write_private
from .exchange import Event, Intervention, Request, Response

_DECODER: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(Request | Response | Intervention)
_SUFFIX = ".event"

STILL_WAITING = "calls that may be this session's still wait in the spool, so nothing was deleted. Try again shortly."


class Note:
    """A line for another process. It is overwritten in place, so it works on a full disk once the file exists."""

    _SIZE = 512

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> str:
        with suppress(OSError):
            return self._path.read_text("utf-8", errors="ignore").strip()
        return ""

    def written_at(self) -> float:
        with suppress(OSError):
            return self._path.stat().st_mtime
        return 0

    def write(self, text: str) -> None:
        """Nothing may fail for want of a note."""
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, text.encode(errors="replace")[: self._SIZE].ljust(self._SIZE))
            finally:
                os.close(descriptor)


class Spool:
    def __init__(self, data: DataDir) -> None:
        self.folder = data.spool
        self.in_hand = Note(data.root / "in-hand")
        """The event that the auditor is working on, and which try this is."""
        self.store_error = Note(data.root / "store-error")
        """Why the auditor cannot empty the spool."""
        self._dropped = Note(data.root / "dropped")
        self._last = 0

    def put(self, event: Event) -> int:
        """Returns the bytes written. Names sort in the order of writing, even if the clock steps back."""
        self._last = max(self._last + 1, time.time_ns())
        data = msgspec.msgpack.encode(event)
        path = self.folder / f"{self._last:020d}-{event.id}{_SUFFIX}"
        try:
            write_private(path, data)
        except FileNotFoundError:
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)  # Someone has removed it.
            write_private(path, data)
        return len(data)

    def waiting(self, most: int | None = None) -> list[Path]:
        with suppress(FileNotFoundError):
            names = sorted(name for name in os.listdir(self.folder) if name.endswith(_SUFFIX))
            return [self.folder / name for name in names[:most]]
        return []

    def sweep(self) -> None:
        """Remove the half-written files of a proxy that was killed. One that is finishing its streams keeps its own."""
        for path in self.folder.glob(".*.part"):
            with suppress(OSError, ValueError):
                try:
                    os.kill(int(path.name.split(".")[-2]), 0)
                except ProcessLookupError:
                    path.unlink()

    def wait_until_past(self, seconds: float) -> bool:
        """Returns whether the events that wait now were taken in that time."""
        waiting, deadline = self.waiting(), time.monotonic() + seconds
        while waiting and waiting[-1].exists():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    @staticmethod
    def read(path: Path) -> Event:
        """Raises ValueError for a file that a power cut left incomplete."""
        return _DECODER.decode(path.read_bytes())

    def pending(self) -> int:
        """The number of exchanges that the auditor has yet to finish."""
        return len({path.name.partition("-")[2] for path in self.waiting()})

    def lag(self) -> float:
        """The age of the oldest event, in seconds."""
        return next((time.time() - int(path.name.partition("-")[0]) / 1e9 for path in self.waiting(1)), 0.0)

    def size(self) -> int:
        total = 0
        for path in self.waiting():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def dropped(self) -> int:
        """The number of exchanges that were relayed but could not be spooled."""
        with suppress(ValueError):
            return int(self._dropped.read())
        return 0

    def dropped_at(self) -> float:
        return self._dropped.written_at()

    def set_dropped(self, count: int) -> None:
        """Only the proxy calls this."""
        if str(count) != self._dropped.read():
            self._dropped.write(str(count))
