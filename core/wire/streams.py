"""Splits a reply into its events, going by its bytes, since content types are often absent or wrong."""

import re
from collections.abc import Iterator
from contextlib import suppress

from .. import limits, rawjson
from ..errors import DecodeError
from .base import Json

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


def events(body: bytes) -> Iterator[Json]:
    """Server-sent events, JSON lines, an array of events or one whole reply. A cut last event is left out."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    if body.lstrip()[:1] in (b"{", b"["):
        try:
            whole = rawjson.loads(body)
        except DecodeError:
            payloads = body.splitlines()
        else:
            yield from (event for event in (whole if isinstance(whole, list) else [whole]) if isinstance(event, dict))
            return
    else:
        payloads = [_data(event) for event in _BLANK_LINE.split(body)]
    for payload in payloads:
        if len(payload) > limits.EVENT:
            raise DecodeError(f"an event is larger than the limit of {limits.EVENT // limits.MB} MB")
        if payload.lstrip().startswith(b"{"):
            with suppress(DecodeError):
                yield rawjson.loads(payload)


def _data(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
