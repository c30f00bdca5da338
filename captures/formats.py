"""Tells a capture file's format from its content."""

import re

from ..core.errors import DecodeError
from . import flows, rawhttp
from .entry import Found, Skip, as_bytes
from .jsonfiles import read_json
from .opening import CaptureFile

EMPTY = "the file is empty"
_SQLITE = "SQLite format 3\0"
_JSON = re.compile(r"[\s\ufeff]*(?:\{|\[\s*[\[{\]])")


def read_file(capture: CaptureFile) -> Found:
    """Raises DecodeError for a file that cannot be read at all, or that breaks a limit."""
    with capture.text() as file:
        start = file.read(65536)
    if start.startswith(_SQLITE):
        from .records.openclaw.table import TrajectoryTable

        table = TrajectoryTable(capture.path)
        yield from table.read_on()
        yield from table.waiting()
    elif flows.START.match(start):
        yield from flows.read_flows(capture)
    elif not start.startswith(("{", "[")) and _is_binary_otlp(capture):
        from .records.otlp import binary

        yield from binary.read(capture)
    elif _JSON.match(start):
        yield from read_json(capture)
    elif rawhttp.REQUEST.search(rawhttp.with_line_feeds(as_bytes(start[:2048]))):
        yield from rawhttp.entries(capture.whole())
    elif '\n{"' in start:
        yield from read_json(capture)  # JSON lines whose beginning was cut off.
    elif start.strip():
        raise DecodeError("it is in no known capture format")
    elif not capture.damaged:
        yield Skip(EMPTY)
    if capture.damaged:
        yield Skip("the compressed data ends early or is damaged")


def _is_binary_otlp(capture: CaptureFile) -> bool:
    from .records.otlp import binary

    with capture.binary() as file:
        return binary.fits(file.read(65536))
