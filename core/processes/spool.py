"""The spool: a file per event, written by the proxy or an ingest route, and freed by the auditor once committed."""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from ..records.exchange import Event, Intervention, Request, Response
from .datadir import DataDir, write_private

_DECODER: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(Request | Response | Intervention)
_SUFFIX = ".event"
_AT_ONCE = 256
"""So many names the system lists in one step."""
_GLANCE = 1000
"""Up to so many events are counted by listing them, and more from two notes."""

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

    def number(self) -> int:
        with suppress(ValueError):
            return int(self.read())
        return 0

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
    def __init__(self, data: DataDir, *, of_posts: bool = False) -> None:
        """`of_posts` is for the process that takes posted records, which writes beside the proxy."""
        self.folder = data.spool
        self.in_hand = Note(data.root / "in-hand")
        """The event that the auditor is working on, and which try this is."""
        self.store_error = Note(data.root / "store-error")
        """Why the auditor cannot empty the spool."""
        self.meant_for = Note(data.root / "spool-for")
        """Which store the events belong in."""
        self._dropped = Note(data.root / "dropped")
        self._spooled = Note(data.root / "spooled")
        self._posted = Note(data.root / "posted")
        """How many requests were ever put. Each writing process has a note of its own."""
        self._own_count = self._posted if of_posts else self._spooled
        self._backlog = Note(data.root / "backlog")
        """For a long backlog: how many of those are done with, and the oldest event. It holds while that is there."""
        self._last = 0
        self._requests: int | None = None
        self._listed: deque[str] = deque()
        self._done: int | None = None

    def file(self, name: str) -> str:
        """Not a `Path`: on Python 3.12, each name that pathlib has seen stays in memory until the process ends."""
        return os.path.join(self.folder, name)

    def put(self, event: Event) -> int:
        """Returns the bytes written. Names sort in the order of writing, even if the clock steps back."""
        self._last = max(self._last + 1, time.time_ns())
        data = msgspec.msgpack.encode(event)
        path = self.file(f"{self._last:020d}-{event.id}{_SUFFIX}")
        try:
            write_private(path, data)
        except FileNotFoundError:
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)  # Someone has removed it.
            write_private(path, data)
        if isinstance(event, Request):
            self._requests = (self._requests or self._own_count.number()) + 1
            self._own_count.write(str(self._requests))
        return len(data)

    def waiting(self) -> list[Path]:
        return [self.folder / name for name in self._names()]

    def next_batch(self, most: int) -> list[str]:
        """Names for the auditor, which must `free` what it has done. One listing serves many batches."""
        if not self._listed:
            names = self._names()
            self._done = self._note_backlog(names)
            # A long listing may miss a request that is put meanwhile, and yet see its reply.
            self._listed.extend(names[: max(len(names) // 2, _AT_ONCE)])
        return list(islice(self._listed, most))

    def free(self, count: int, replies: int) -> None:
        """Remove the first events of the last batch, of which so many were replies."""
        names = [self._listed.popleft() for _ in range(count)]
        if self._done is not None and self._listed:
            self._done += replies
            self._backlog.write(f"{self._done} {self._listed[0]}")
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(self.file(name))

    def _names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self.folder) if name.endswith(_SUFFIX))
        return []

    def _ever_put(self) -> int:
        return self._spooled.number() + self._posted.number()

    def _note_backlog(self, names: Sequence[str]) -> int | None:
        if len(names) <= _GLANCE:
            return None
        done = self._ever_put() - _exchanges_in(names)
        self._backlog.write(f"{done} {names[0]}")
        return done

    def _survey(self) -> tuple[int, str | None]:
        """How many exchanges wait, and the oldest event. It takes no longer for a long backlog."""
        done, _, oldest = self._backlog.read().partition(" ")
        if oldest.endswith(_SUFFIX) and os.path.exists(self.file(oldest)):
            return max(self._ever_put() - int(done), 1), oldest
        names = self._names()
        self._note_backlog(names)
        return _exchanges_in(names), next(iter(names), None)

    def oldest(self) -> str | None:
        """The name of the event that has waited longest."""
        return self._survey()[1]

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
    def read(path: Path | str) -> Event:
        """Raises ValueError for a file that a power cut left incomplete."""
        with open(path, "rb") as file:
            return _DECODER.decode(file.read())

    def pending(self) -> int:
        """The number of exchanges that the auditor has yet to finish."""
        return self._survey()[0]

    def lag(self) -> float:
        """The age of the oldest event, in seconds."""
        oldest = self.oldest()
        return time.time() - int(oldest.partition("-")[0]) / 1e9 if oldest else 0.0

    def size(self) -> int:
        total = 0
        for name in self._names():
            with suppress(FileNotFoundError):
                total += os.path.getsize(self.file(name))
        return total

    def dropped(self) -> int:
        """The number of exchanges that were relayed but could not be spooled."""
        return self._dropped.number()

    def spooled_at(self) -> float:
        return self._spooled.written_at()

    def posted_at(self) -> float:
        return self._posted.written_at()

    def dropped_at(self) -> float:
        return self._dropped.written_at()

    def set_dropped(self, count: int) -> None:
        """Only the proxy calls this."""
        if str(count) != self._dropped.read():
            self._dropped.write(str(count))


def exchange_of(name: str) -> str:
    return name.partition("-")[2].removesuffix(_SUFFIX)


def _exchanges_in(names: Sequence[str]) -> int:
    return len({exchange_of(name) for name in names})
