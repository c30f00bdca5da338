"""Capture files."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import ijson

from ...core.codings import GZIP_MAGIC
from ...core.errors import UserError
from ...core.exchange import Event
from .har import read_har


def read_capture(path: Path) -> Iterator[Event]:
    found = False
    try:
        with path.open("rb") as file:
            for event in read_har(gzip.open(file) if file.peek(2).startswith(GZIP_MAGIC) else file, str(path)):
                found = True
                yield event
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ijson.JSONError, KeyError, TypeError, ValueError, EOFError):
        found = False
    if not found:
        raise UserError(f"{path} is not a HAR file with entries. Save the capture as HAR.")
