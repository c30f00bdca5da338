"""mitmproxy's own flow files."""

import io
import itertools
import re
from typing import Any

from ..core import limits
from . import websocket
from .entry import MALFORMED, Entry, Found, Skip, as_headers, as_status, as_text, as_time, too_large
from .opening import CaptureFile

START = re.compile(r"\d{1,12}:\d+:")
"""A flow is a length, then a mapping whose first key opens with a length too."""


def read_flows(capture: CaptureFile) -> Found:
    from mitmproxy import exceptions, http
    from mitmproxy.io import FlowReader

    with capture.binary() as file:
        for index in itertools.count():
            if not (data := _next_flow(file)):
                if data is None:
                    yield Skip("the flow is cut or broken, and nothing after it was read", index)
                return
            try:
                (flow,) = FlowReader(io.BytesIO(data)).stream()
                found = _entries(flow) if isinstance(flow, http.HTTPFlow) else []
            except (exceptions.FlowReadException, RecursionError, AssertionError, *MALFORMED):
                yield Skip("the flow is damaged, or comes from a newer mitmproxy", index)
                continue
            if not found:
                yield Skip("the flow is not HTTP", index)
            for entry in found:
                entry.index = index
                yield entry


def _next_flow(file: io.BufferedReader) -> bytes | None:
    """Framed here so that the size is checked first, and one bad flow does not end the file. Empty at the end."""
    length = b""
    while (byte := file.read(1)).isdigit() and len(length) < 13:
        length += byte
    if not length or byte != b":":
        return None if length or byte.strip() else b""
    if int(length) > limits.CAPTURE_ENTRY:
        raise too_large()
    data = file.read(int(length) + 1)
    return length + b":" + data if len(data) > int(length) else None


def _entries(flow: Any) -> list[Entry]:
    asked, answered = flow.request, flow.response
    entry = Entry(
        method=as_text(asked.method),
        url=as_text(asked.pretty_url),
        headers=as_headers(list(asked.headers.fields)),
        body=asked.raw_content or b"",
        problem=as_text(flow.error.msg) if flow.error else None,
        started=as_time(asked.timestamp_start),
    )
    if answered:
        entry.status = as_status(answered.status_code)
        entry.reply_headers = as_headers(list(answered.headers.fields))
        entry.reply, entry.ended = answered.raw_content or b"", as_time(answered.timestamp_end)
    messages = flow.websocket.messages if flow.websocket else []
    frames = (websocket.Frame(m.from_client, m.content, as_time(m.timestamp)) for m in messages)
    return websocket.calls(entry, frames)
