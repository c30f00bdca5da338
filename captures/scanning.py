"""Finds what this machine's harnesses have recorded, and gives its calls in the order in which they were made."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import DecodeError
from ..core.records.exchange import Event
from . import records
from .entry import Entry, Found, Skip
from .files import MOST_NAMED
from .formats import EMPTY, read_file
from .merging import by_time
from .opening import CaptureFile
from .records.base import Place
from .records.unusable import UNUSABLE
from .timeline import rebuilt


@dataclass
class Surveyed:
    """One place, and what was read there."""

    place: Place
    files: list[Path]
    older_files: int
    calls: int = 0
    skipped: list[Skip] = field(default_factory=list)
    skipped_count: int = 0

    @property
    def folder(self) -> Path:
        return self.place.folder(os.environ)


def survey(since: float) -> list[Surveyed]:
    """A file that was written to since then is read whole, because a call is judged against those before it."""
    found = []
    for place in records.places():
        files = place.files()
        recent = [path for path in files if _last_written(path) >= since]
        found.append(Surveyed(place, recent, len(files) - len(recent)))
    return found


def unusable(since: float) -> list[Place]:
    """The records in use on this machine that do not hold the prompt."""
    return [place for place in UNUSABLE if any(_last_written(path) >= since for path in place.files())]


def _last_written(path: Path) -> float:
    """A database's newest rows may be in its log alone."""
    times = [0.0]
    for file in (path, path.with_name(f"{path.name}-wal")):
        with suppress(OSError):
            times.append(file.stat().st_mtime)
    return max(times)


def events(found: list[Surveyed], on_file_read: Callable[[], object]) -> Iterator[Event]:
    surveyed_by_path = {path: surveyed for surveyed in found for path in surveyed.files}

    def calls(path: Path) -> Found:
        yield from _calls(surveyed_by_path[path], path)
        on_file_read()

    starts = [(_start(surveyed.place, path), path) for path, surveyed in surveyed_by_path.items()]
    for entry in by_time(starts, calls):
        assert isinstance(entry, Entry)
        yield from rebuilt(entry)


def _start(place: Place, path: Path) -> float:
    with closing(_calls(Surveyed(place, [], 0), path)) as calls:
        first = next(calls, None)
    return (first and first.started) or math.inf


def _calls(surveyed: Surveyed, path: Path) -> Generator[Entry]:
    for item in _read(surveyed.place, path):
        item.source = item.source or str(path)
        if isinstance(item, Skip):
            _note(surveyed, item)
        elif item.via:
            surveyed.calls += 1
            yield item


def _note(surveyed: Surveyed, skip: Skip) -> None:
    if skip.reason == EMPTY:
        return
    surveyed.skipped_count += 1
    if len(surveyed.skipped) < MOST_NAMED:
        surveyed.skipped.append(skip)


def _read(place: Place, path: Path) -> Found:
    """One file that cannot be read must not hide the others."""
    try:
        if place.open is None:
            yield from read_file(CaptureFile(path))
            return
        source = place.open(path)
        yield from source.read_on()
        yield from source.waiting()
    except (DecodeError, OSError) as error:
        yield Skip(getattr(error, "strerror", None) or str(error))
