"""Finds the records in a JSON capture: in an array, one to a line, or one after another."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .blobs import Blobs
from .dispatch import Dispatcher
from .entry import Found, LimitError, Skip, too_large
from .jsonstream import Cursor, check_size, lines, parse
from .opening import CaptureFile

_LISTS = ("entries", "rawPairs", "records", "pairs", "requests", "exchanges", "calls")
_RECORD = re.compile(r"[^\ufeff\0, \t\n]")
_BROKEN = "the JSON is cut or broken"


def read_json(capture: CaptureFile) -> Found:
    with capture.text() as file:
        cursor = Cursor(file)
        if _enter_list(cursor):
            with tempfile.SpooledTemporaryFile(2**24) as scratch:
                yield from _numbered(cursor, cursor.items(), Dispatcher(capture.path, Blobs(capture, scratch)))
            if cursor.after_closers() in ("{", "["):
                yield Skip("another capture follows the first. Save each in a file of its own")
            return
    with capture.text() as file:
        one_to_a_line = _one_to_a_line(lines(file))
    dispatcher = Dispatcher(capture.path)
    with capture.text() as file:
        if one_to_a_line:
            for index, line in enumerate(lines(file)):
                yield from read_line(line, index, dispatcher)
            yield from dispatcher.waiting()
        else:
            cursor = Cursor(file)
            yield from _numbered(cursor, _values(cursor), dispatcher)


def _enter_list(cursor: Cursor, *, in_log: bool = False) -> bool:
    """Move to the array of records, if the file has one."""
    if cursor.peek() == "[":
        return True
    try:
        for key in cursor.names():
            if key in _LISTS and cursor.peek() == "[":
                return True
            if key == "log" and not in_log and cursor.peek() == "{":
                return _enter_list(cursor, in_log=True)
            cursor.value()
    except ValueError as error:
        if in_log and isinstance(error, LimitError):
            raise
    return False


def _one_to_a_line(found: Iterator[str | None]) -> bool:
    """Indented JSON opens with a line that closes nothing. The second line decides if the first is damaged."""
    filled = (line for line in found if line is None or line.strip())
    for _, line in zip(range(2), filled, strict=False):
        if line is None or (line.startswith("{") and line.rstrip().endswith("}")):
            return True
    return False


def _values(cursor: Cursor) -> Iterator[Any]:
    while cursor.peek():
        yield cursor.value()


def _numbered(cursor: Cursor, records: Iterator[Any], dispatcher: Dispatcher) -> Found:
    index = 0
    try:
        for record in records:
            yield from dispatcher.take(record, index)
            index += 1
    except LimitError:
        raise
    except ValueError:
        yield Skip(f"{_BROKEN} here, and nothing after it was read", index, calls=_calls_left(cursor, index))
    yield from dispatcher.waiting()


def _calls_left(cursor: Cursor, read: int) -> int:
    """An estimate by size."""
    with suppress(ValueError):
        return max(int(read * cursor.rest_to_read()), 1)
    return 1


def read_line(line: str | None, index: int, dispatcher: Dispatcher) -> Found:
    """None stands for a line past the limit."""
    try:
        if line is None:
            raise too_large()
        check_size(line)
        # Files joined end to end may leave a byte-order mark, or no line break, between two records.
        end = 0
        while start := _RECORD.search(line, end):
            record, end = parse(line, start.start())
            yield from dispatcher.take(record, index)
    except ValueError as error:
        yield Skip(str(error) if isinstance(error, LimitError) else _BROKEN, index, calls=1)
