"""Reads captures, files or folders, and keeps account of what had to be skipped."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import DecodeError, UserError
from ..core.records.exchange import Event
from .entry import Entry, Found, LimitError, Skip, as_text
from .formats import EMPTY, read_file
from .opening import CaptureFile
from .timeline import Timeline

MOST_NAMED = 1000
_MEND = "Give a HAR, mitmproxy, claude-tap or claude-trace capture, a folder of request bodies, or a harness's records."


class Reading:
    """What one run over some captures has met so far."""

    def __init__(self) -> None:
        self.entries = 0
        self.skipped: list[Skip] = []
        self.skipped_count = 0
        self.skipped_calls = 0
        self.timeline = Timeline()

    def sift(self, found: Found, path: Path) -> Iterator[Entry]:
        """Raises UserError if the path holds something, but nothing that can be read."""
        before, cause = self.entries, None
        for item in found:
            item.source = as_text(item.source or str(path))
            if isinstance(item, Entry):
                self.entries += 1
                yield item
                continue
            self.skipped_count += 1
            self.skipped_calls += item.calls
            if len(self.skipped) < MOST_NAMED:
                self.skipped.append(item)
            if cause is None and item.reason != EMPTY:
                cause = item
        if cause and self.entries == before:
            raise UserError(f"nothing in {path} can be read ({describe(cause)}). {_MEND}")


def describe(skip: Skip) -> str:
    return f"{'' if skip.entry is None else f'entry {skip.entry} of '}{skip.source}: {skip.reason}"


def read_capture(path: Path, reading: Reading | None = None) -> Iterator[Event]:
    """Each request, followed by its response. Raises UserError for a path that is no capture."""
    reading = reading or Reading()
    try:
        with _rereadable(path) as stored:
            folder = stored.is_dir()
            found = _read_folder(stored) if folder else read_file(CaptureFile(stored))
            yield from reading.timeline.events(
                reading.sift(found, path), modified=stored.stat().st_mtime, folder=path.resolve().name if folder else ""
            )
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None
    except LimitError as error:
        raise UserError(f"cannot read {path}: {error}. Remove that entry.") from None
    except DecodeError as error:
        raise UserError(f"cannot read {path}: {error}. {_MEND}") from None


def _read_folder(folder: Path) -> Found:
    from .folders import read_folder  # It brings the readers of harnesses' records.

    return read_folder(folder)


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """A pipe can be read only once, so it is copied."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "capture")
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy
