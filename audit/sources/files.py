"""Capture files."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import ijson

from ...core.codings import GZIP_MAGIC
from ...core.errors import UserError
from ...core.exchange import Event
from .har import read_har


def read_capture(path: Path) -> Iterator[Event]:
    found = False
    try:
        with path.open("rb") as raw, gzip.open(raw) as unzipped:
            file = cast(IO[bytes], unzipped if raw.peek(2).startswith(GZIP_MAGIC) else raw)
            for event in read_har(file, str(path)):
                found = True
                yield event
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ijson.JSONError, KeyError, TypeError, ValueError, EOFError):
        found = False
    if not found:
        raise UserError(f"{path} is not a HAR file with entries. Save the capture as HAR.")
