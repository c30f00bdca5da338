"""Splits a reply into its events, going by its bytes, since content types are often absent or wrong."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .. import limits
from ..bodies import rawjson
from ..errors import DecodeError
from . import aws_events
from .base import Json

_BLANK_LINE = re.compile(rb"(?:\r\n\r\n|\n\n|\r\r)[\r\n]*")
_LINE = re.compile(rb"[^\r\n]+")


def events(body: bytes) -> Iterator[Json]:
    """Server-sent or AWS events, JSON lines, an array, or one whole reply. A cut last event is left out."""
    if aws_events.is_event_stream(body):
        # As AWS's own SDKs give them: the payload under the event's name.
        frames = ((name, _parsed(payload)) for name, payload in aws_events.frames(body))
        yield from ({name: event} for name, event in frames if event is not None)
        return
    body = body.removeprefix(b"\xef\xbb\xbf")
    payloads: Iterable[bytes]
    if body.lstrip()[:1] not in (b"{", b"["):
        payloads = map(_data, _split(body))
    elif (whole := _parsed(body)) is None:
        payloads = (line[0] for line in _LINE.finditer(body))
    else:
        yield from (event for event in (whole if isinstance(whole, list) else [whole]) if isinstance(event, dict))
        return
    for payload in payloads:
        if len(payload) > limits.EVENT:
            raise DecodeError(limits.PAST_EVENT)
        if payload.lstrip().startswith(b"{") and (event := _parsed(payload)) is not None:
            yield event


def _parsed(payload: bytes) -> Any:
    """None for JSON that is cut or broken. A limit is not passed over in silence."""
    try:
        return rawjson.checked(payload)
    except DecodeError as error:
        if str(error) in limits.PAST_ANY:
            raise
        return None


def _split(body: bytes) -> Iterator[bytes]:
    """One at a time, since a list of millions of empty events would be many times the size of the body."""
    start = 0
    for gap in _BLANK_LINE.finditer(body):
        yield body[start : gap.start()]
        start = gap.end()
    yield body[start:]


def _data(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
