"""Gives each JSON record of a file to the reader that knows it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import har, pairs, records
from .blobs import Blobs
from .entry import ID, MALFORMED, Entry, Skip
from .records.base import RecordReader


class Dispatcher:
    """One for each file. A capture's records each stand alone, while a harness's refer to earlier ones."""

    def __init__(self, path: Path, blobs: Blobs | None = None) -> None:
        self._path, self._blobs = path, blobs
        self._reader: RecordReader | None = None

    def take(self, record: Any, index: int) -> list[Entry | Skip]:
        if not isinstance(record, dict):
            return [Skip("it holds no request", index)]
        try:
            if self._reader is None and not har.fits(record) and (reader := records.reader_for(record)):
                self._reader = reader(self._path)
            if self._reader:
                return list(self._reader.take(record, index))
            return self._of_capture(record, index)
        except MALFORMED:
            return [Skip("a part of the record is missing or of the wrong type", index, calls=1)]

    def waiting(self) -> Iterable[Entry | Skip]:
        return self._reader.waiting() if self._reader else ()

    def _of_capture(self, record: Any, index: int) -> list[Entry | Skip]:
        if self._blobs and "record" in record:
            record = self._blobs.expand(record["record"])
        found = (har if har.fits(record) else pairs).entries(record) if isinstance(record, dict) else []
        for entry in found:
            entry.index = index
            with suppress(KeyError, TypeError):
                if len(found) == 1 and ID.fullmatch(record["_anchorwatch"]["id"]):
                    entry.id = record["_anchorwatch"]["id"]
        return [*found] or [Skip("it holds no request", index)]
