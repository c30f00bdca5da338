"""Reads what a file or a database has gained, a little at a time.

A reader's state cannot be stored. One that is opened again reads from the start, and passes over what was taken.
"""

import os
import re
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

from msgspec.structs import replace

from ...core import limits
from ...core.bodies.digest import digest
from ...core.processes.following import Position
from ...core.records.exchange import ADDED, OLD, Event, Request
from ..dispatch import Dispatcher
from ..entry import Entry, Found, Skip
from ..jsonfiles import read_line
from ..jsonstream import parse
from ..records.base import Source
from ..timeline import Timeline
from .roots import opener_of

QUIET_SECONDS = 2
"""A file that has not changed for so long is not in the middle of a write."""
STREAMING_SECONDS = 120
"""The same, for a reply that does not say that it has ended."""
_UNFINISHED = re.compile(rb'"stop_reason": ?null')

_BATCH_CALLS, _BATCH_BYTES, _BATCH_SECONDS = 32, 4 * limits.MB, 0.1
_HEAD_BYTES, _MARK_BYTES = 65536, 1024
_UNTIMED_STEP = 1e-3

type Reply = Literal["complete", "so far", "awaited"]


class Stamp(NamedTuple):
    text: str
    size: int
    modified: float


def stamp_of(path: str) -> Stamp | None:
    """None for what is no plain file: a read of a pipe would wait."""
    if path.endswith(".zst"):
        return None  # Codex packs a rollout that has ended, so it holds nothing new.
    try:
        found = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    text, modified = f"{found.st_ino} {found.st_size} {found.st_mtime_ns}", found.st_mtime
    if not path.endswith(".jsonl"):
        with suppress(OSError):  # A database that is held open grows in its log.
            if (log := os.stat(f"{path}-wal")).st_size:
                text, modified = f"{text} {log.st_size} {log.st_mtime_ns}", max(modified, log.st_mtime)
    return Stamp(text, found.st_size, modified)


class Batch:
    """The calls that go into one transaction."""

    def __init__(self, position: Position, modified: float) -> None:
        self.skips: list[Skip] = []
        self._position, self._modified = position, modified
        self._calls: list[tuple[Entry, str, Reply]] = []
        self._bytes, self._deadline = 0, time.monotonic() + _BATCH_SECONDS

    def is_full(self) -> bool:
        return len(self._calls) >= _BATCH_CALLS or self._bytes >= _BATCH_BYTES or time.monotonic() > self._deadline

    def add(self, item: Entry | Skip, followed: str, reply: Reply = "complete") -> None:
        if isinstance(item, Skip):
            if followed == ADDED:
                self.skips.append(item)
            return
        item.source = self._position.path
        item.started = item.started or self._modified + item.index * _UNTIMED_STEP
        if item.started > self._position.rewritten_after or item.id in self._position.asked:
            self._calls.append((item, followed, reply))
            self._bytes += len(item.body)

    def events(self) -> list[Event]:
        """Notes them in the position. No request is given twice, since its session may have been deleted since."""
        position, events = self._position, list[Event]()
        asked, last = set(position.asked), 0.0
        for entry, followed, reply in sorted(self._calls, key=lambda call: call[0].started or 0):
            request, response = Timeline().events([entry], modified=self._modified)
            assert isinstance(request, Request)
            request.followed = followed
            request.time = last = max(request.time, last + 1e-5)  # A coarse clock must not lose their order.
            position.newest = max(position.newest, request.time)
            if request.id not in asked:
                events.append(request)
            if reply != "awaited":
                events.append(response)
            if reply == "complete":
                asked.discard(request.id)
            else:
                asked.add(request.id)
        position.asked = sorted(asked)
        return events


class Growing(ABC):
    def __init__(self, position: Position) -> None:
        self.position = position
        self.is_at_end = False

    def read(self, stamp: Stamp, *, beside_proxy: bool) -> tuple[list[Event], list[Skip]]:
        """Moves the position on. A call whose reply is still to come is given at once, unless a proxy may have it."""
        batch = Batch(self.position, stamp.modified)
        quiet, needed = abs(time.time() - stamp.modified), QUIET_SECONDS
        self.is_at_end = self._read_into(batch)
        if self.is_at_end and (quiet > QUIET_SECONDS or not beside_proxy):
            for entry in (item for item in self._waiting() if isinstance(item, Entry)):
                # A reply is stored once, so one that is written block by block must not be taken in a pause.
                patience = STREAMING_SECONDS if _UNFINISHED.search(entry.reply) else QUIET_SECONDS
                needed = max(needed, patience)
                batch.add(entry, self._age(entry), "so far" if entry.reply and quiet > patience else "awaited")
        self.position.stamp = stamp.text
        self.position.is_due = quiet <= needed or not self.is_at_end
        return batch.events(), batch.skips

    @abstractmethod
    def _read_into(self, batch: Batch) -> bool:
        """Returns whether it came to the end."""

    @abstractmethod
    def _waiting(self) -> Iterable[Entry | Skip]: ...

    @abstractmethod
    def _age(self, entry: Entry) -> str: ...


class Lines(Growing):
    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._dispatcher = Dispatcher(Path(position.path))
        self._offset = self._index = 0
        self._end = 0
        """Of the last record that was read."""

    def _read_into(self, batch: Batch) -> bool:
        position = self.position
        with open(position.path, "rb") as file:
            file.seek(self._offset)
            while line := _whole_line(file):
                self._take(line, batch)
                if batch.is_full():
                    break
            position.taken = max(position.taken, self._offset)
            position.head, position.mark = _head(file), _mark(file, position)
        return not line

    def _take(self, line: bytes, batch: Batch) -> None:
        # The line break may have come later than the record.
        end = self._offset + len(line.rstrip())
        is_unread, is_old = end > self.position.taken, end <= self.position.old
        if is_unread and not is_old and self._has_only_old():
            for item in self._waiting():
                batch.add(item, OLD, "awaited")
        text = line.decode(errors="replace").rstrip() if len(line) <= limits.CAPTURE_ENTRY else None
        for item in read_line(text, self._index, self._dispatcher):
            if is_unread:
                batch.add(item, OLD if is_old else ADDED)
        self._end = end
        self._offset += len(line)
        self._index += line.endswith(b"\n")

    def _has_only_old(self) -> bool:
        return self._end <= self.position.old

    def _waiting(self) -> Iterable[Entry | Skip]:
        return self._dispatcher.waiting()

    def _age(self, entry: Entry) -> str:
        return OLD if self._has_only_old() else ADDED


def _whole_line(file: IO[bytes]) -> bytes:
    """Nothing at the end of the file, or of what has been written whole."""
    line = file.readline(limits.CAPTURE_ENTRY + 1)
    if line.endswith(b"\n") or len(line) > limits.CAPTURE_ENTRY:
        return line
    # Some writers put the line break before the next record.
    if line.endswith(b"}"):
        with suppress(ValueError):
            text = line.decode("utf-8-sig", errors="replace").strip()
            if parse(text)[1] == len(text):
                return line
    return b""


def _head(file: IO[bytes]) -> str:
    file.seek(0)
    line = file.readline(_HEAD_BYTES)
    return digest(line).hex() if line.endswith(b"\n") or len(line) == _HEAD_BYTES else ""


def _mark(file: IO[bytes], position: Position) -> str:
    end = max(position.taken, position.old)
    start = file.seek(max(end - _MARK_BYTES, 0))
    return digest(file.read(end - start)).hex()


class Rows(Growing):
    """A database may use an index again, so a call counts as seen only if its time says so too."""

    def __init__(self, position: Position, source: Source) -> None:
        super().__init__(position)
        self._source = source
        self._pass: Found | None = None
        self._taken, self._newest = position.taken, position.newest

    def _read_into(self, batch: Batch) -> bool:
        is_resumed = self._pass is not None
        self._pass = self._pass or iter(self._source.read_on())
        for item in self._pass:
            if isinstance(item, Skip):
                batch.add(item, ADDED)
            elif not self._was_taken(item):
                batch.add(item, self._age(item))
                self.position.taken = max(self.position.taken, item.index + 1)
            if batch.is_full():
                return False
        self._pass = None
        return not is_resumed  # More may have been written since that pass began.

    def _was_taken(self, entry: Entry) -> bool:
        if entry.id in self.position.asked:
            return False
        return entry.index < self._taken and (entry.started or 0) <= self._newest

    def _waiting(self) -> Iterable[Entry | Skip]:
        return self._source.waiting()

    def _age(self, entry: Entry) -> str:
        is_old = entry.index < self.position.old and (entry.started or 0) <= self.position.old_until
        return OLD if is_old else ADDED


def open_at(position: Position) -> Growing:
    opener = opener_of(position.path)
    return Rows(position, opener(Path(position.path))) if opener else Lines(position)


def as_first_found(path: str, stamp: Stamp) -> Position:
    """The position of a file that is there at the first start: all that it holds is old."""
    position = Position(path=path, stamp=stamp.text)
    if opener := opener_of(path):
        for item in _everything(opener(Path(path))):
            if isinstance(item, Entry):
                position.old = max(position.old, item.index + 1)
                position.old_until = max(position.old_until, item.started or 0)
        return position
    position.old = stamp.size
    with open(path, "rb") as file:
        position.head, position.mark = _head(file), _mark(file, position)
    return position


def _everything(source: Source) -> Iterator[Entry | Skip]:
    yield from source.read_on()
    yield from source.waiting()


def head_of(path: str) -> str:
    with open(path, "rb") as file:
        return _head(file)


def goes_on(path: str, position: Position) -> bool:
    """Whether the file still holds what the position was taken of."""
    if not position.mark:
        return True
    with open(path, "rb") as file:
        return position.head in ("", _head(file)) and position.mark == _mark(file, position)


def rewritten(position: Position) -> Position:
    """For a file that begins as it did, and goes on otherwise."""
    unread_old = position.old if position.taken < position.old else 0
    return replace(position, mark="", taken=0, old=unread_old, rewritten_after=position.newest)


def rotated_to(position: Position) -> str | None:
    """The file beside it that now holds what it held."""
    folder, name = os.path.split(position.path)
    stem = name.partition(".")[0]
    with suppress(OSError):
        for other in os.listdir(folder) if position.mark and max(position.taken, position.old) else ():
            path = os.path.join(folder, other)
            if other != name and other.startswith(stem) and stamp_of(path) and goes_on(path, position):
                return path
    return None
